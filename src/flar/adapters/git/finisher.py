"""Delivers what is left when a sandbox has ended, and says what the host lacks."""

import errno
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flar.adapters.git.added import made_by
from flar.adapters.git.client import Git, Gits
from flar.adapters.git.locating import Locator
from flar.adapters.git.mirror import PRIVATE, Mirror, is_untouched, mirrors_of
from flar.adapters.git.store import GitStore, layout_of
from flar.adapters.linux.safefs import ABSENT, ROOT, Tree, by_descriptor
from flar.domain.errors import SandboxError
from flar.domain.gitlayout import Conditions, GitLayout, Repository, is_hook, named
from flar.domain.paths import within, within_any
from flar.domain.ports import Stores
from flar.domain.run import Finding, Report, Run

if TYPE_CHECKING:
    from flar.adapters.git.disarming import Disarming

_PATIENCE_SECONDS = 2.0


class GitFinisher:
    def __init__(self, stores: Stores, gits: Gits) -> None:
        self._stores, self._gits = stores, gits

    def finish(self, run: Run, report: Report) -> None:
        store, git = GitStore(self._stores, run.workspace), self._gits.of(run.workspace)
        if ROOT.kind(f"{run.folder}/format-1"):
            from flar.adapters.git import format1

            format1.check(run, store, git, report)
        if (layout := layout_of(run)) is None:
            return
        ROOT.remove(f"{run.folder}/git")
        try:
            with store.locked():
                store.mark_ended(run)
                try:
                    _Ending(store, git, layout, report).run(run)
                finally:
                    _disarm_in_added_folders(run, store, git, layout, report)
        except OSError as error:
            raise SandboxError(
                f"git's changes have not all reached the host: {error.strerror}. They are safe, "
                "and the next flar command in this project delivers them."
            ) from None

    def make_private(self, run: Run, path: str, bare: bool, report: Report) -> None:
        """For a repository that the review has found to be new. It can be repeated.

        `path` holds a `.git` entry, or is a git directory if `bare`.
        """
        from flar.adapters.git.disarming import Disarming

        layout = layout_of(run) or GitLayout()
        # The layout has the project's path at launch, and it may have been moved since.
        writable = [run.workspace.root, *layout.writable]
        store, git = GitStore(self._stores, run.workspace), self._gits.of(run.workspace)
        disarming = Disarming(store, git, writable, set(layout.known), report)
        with store.locked():
            if bare:
                disarming.bare(path)
            else:
                disarming.checkout(path)


def _disarm_in_added_folders(
    run: Run, store: GitStore, git: Git, layout: GitLayout, report: Report
) -> None:
    """Those in the project are the review's to find."""
    found, old = made_by(run)
    if found:
        from flar.adapters.git.disarming import Disarming

        known = set(layout.known).union(*old.values())
        disarming = Disarming(store, git, [*layout.writable, *old], known, report)
        for path, bare in found:
            (disarming.bare if bare else disarming.checkout)(path)


class _Ending:
    def __init__(self, store: GitStore, git: Git, layout: GitLayout, report: Report) -> None:
        self._store, self._git, self._layout, self._report = store, git, layout, report
        self._live, self._ended = store.live(), [layout, *store.ended()]
        is_last = not self._live
        conditions = Conditions.of(self._live, self._ended)
        self._conditions = conditions._replace(is_idle=is_last, is_final=is_last)
        self._locator = Locator(git, conditions.writable)
        self._stranded: dict[str, str] = {}
        """By name, what to say of each repository that is owed work and cannot be found."""

    @cached_property
    def _disarming(self) -> "Disarming":
        return self._disarming_in(self._conditions.writable)

    def _disarming_in(self, writable: Sequence[str]) -> "Disarming":
        from flar.adapters.git.disarming import Disarming

        known = set.intersection(*(set(layout.known) for layout in self._ended))
        return Disarming(self._store, self._git, writable, known, self._report)

    def run(self, run: Run) -> None:
        if self._live:
            for name, repository in mirrors_of([self._layout]).items():
                self._deliver(name, repository)
            self._store.leave(self._layout, instead_of=run)
        else:
            self._end_the_last_run()
        own = mirrors_of([self._layout]) if self._stranded else {}
        for name in self._stranded.keys() - own.keys():
            self._report(Finding(self._stranded[name]))
        # That keeps the run unfinished, and `flar forget` from deleting the work.
        if texts := [text for name, text in self._stranded.items() if name in own]:
            raise SandboxError(" ".join(texts))

    def _end_the_last_run(self) -> None:
        mirrors = mirrors_of(self._ended)
        covered = {folder for layout in self._ended for folder in layout.empty_submodules}
        filled = {
            private: self._now(each)
            for each in sorted(covered)
            if ROOT.entries(private := self._private(each))
        }
        parents = [each for each in mirrors.values() if each and self._may_have_modules(each.name)]
        if filled or parents:
            from flar.adapters.git import submodules

            self._add_writable(filled.values())
            for private, folder in filled.items():
                submodules.move_in_files(private, folder, self._report)
            for parent in parents:
                if host := self._open(parent.name, parent):
                    with host:
                        place = os.readlink(by_descriptor(host.fd))
                    # A repository may also have been moved out of a folder that stays.
                    gone = [path for path in self._conditions.writable if not ROOT.kind(path)]
                    tops = filter(None, (*gone, parent.top))
                    self._add_writable(parent.after_move(top, place) for top in tops)
                    mirrors |= submodules.adopt(
                        self._store, self._git, parent, place, mirrors, self._conditions
                    )
        # A submodule's commits come before the gitlink that names them.
        for name in sorted(mirrors, reverse=True):
            self._deliver(name, mirrors[name])
        for private, folder in filled.items():
            submodules.move_in_repository(private, folder, self._disarming)
        for top, hooks in (each for layout in self._ended for each in layout.top_hooks):
            folder = self._now(top)
            for name in (n for n, _ in ROOT.entries(folder) if is_hook(n) and n not in hooks):
                self._disarming.new_script(f"{folder}/{name}")
        for path in sorted({p for each in self._ended for p in each.placeholders}, reverse=True):
            _remove_if_empty(self._now(path))
        left = (layout.only(self._stranded) for layout in self._ended)
        self._store.clear_ended([layout for layout in left if layout.repositories])
        self._store.prune(mirrors)

    def _now(self, path: str) -> str:
        """Where a path from the launch lies, since it moves with its repository."""
        known = [each for layout in self._ended for each in layout.repositories]
        holders = [each for each in known if within(path, each.top or os.path.dirname(each.gitdir))]
        holder = max(holders, key=lambda each: len(each.top), default=None)
        if not holder or not (host := self._locator.open(holder.name, holder)):
            return path
        with host:
            return holder.after_move(path, os.readlink(by_descriptor(host.fd)))

    def _add_writable(self, folders: Iterable[str]) -> None:
        """The new places of what a sandbox could write. Call it before `_disarming` is used."""
        writable = self._conditions.writable
        moved = (folder for folder in folders if not within_any(folder, writable))
        self._conditions = self._conditions._replace(writable=(*writable, *moved))

    def _private(self, name: str) -> str:
        return f"{self._store.folder_for(name)}/{PRIVATE}"

    def _may_have_modules(self, name: str) -> bool:
        return any(ROOT.kind(f"{self._private(name)}/{each}") for each in ("modules", "worktrees"))

    def _open(self, name: str, repository: Repository | None) -> Tree | None:
        """The host's side. If there is none, what it lacks is noted as stranded."""
        if (host := self._locator.open(name, repository)) or not repository:
            return host
        from flar.adapters.git.stranded import Stranded

        stranded = Stranded(folder := self._store.folder_for(name))
        if stranded.has_work():
            if stranded.fits(self._git, repository.gitdir):
                return ROOT.sub(repository.gitdir)
            self._stranded[name] = (
                f"{repository.gitdir} was moved or deleted before all of git's changes had "
                f"reached it. Move it back or, to give them up, delete {folder}."
            )
        return None

    def _disarm(self, mirror: Mirror, folder: str) -> None:
        """`folder` is named as at launch."""
        repository, gitdir = mirror.repository, mirror.host.path
        if repository and gitdir != mirror.path:
            moved = repository.after_move(folder, gitdir)
            self._disarming_in([*self._conditions.writable, moved]).checkout(moved)
        self._disarming.checkout(folder)

    def _deliver(self, name: str, repository: Repository | None) -> None:
        folder = self._store.folder_for(name)
        # What the host alone has changed can wait for the next launch.
        if self._conditions.is_idle and is_untouched(folder, repository, self._conditions):
            return
        if not (host := self._open(name, repository)):
            return
        mirror = Mirror(name, host, folder, self._git, repository)
        is_final, deadline = self._conditions.is_final, time.monotonic() + _PATIENCE_SECONDS
        disarm, path = partial(self._disarm, mirror) if is_final else None, mirror.host.path
        with mirror:
            if not mirror.sync(self._conditions, disarm=disarm):
                return
            if mirror.is_pending:
                mirror.sync(self._conditions, disarm=disarm)
            while mirror.undelivered and time.monotonic() < deadline:
                time.sleep(0.01)
                mirror.sync(self._conditions, disarm=disarm)
            self._say(mirror)
            if mirror.undelivered:
                raise SandboxError(
                    f"git's changes have not all reached the host: {path}/{mirror.undelivered[0]} "
                    "is in use. If no git is running, delete that lock. The next flar command in "
                    "this project delivers them."
                )
            if is_final:
                mirror.settle()
            elif mirror.is_pending:
                text = f"some of git's changes reach {path} when the project's last run ends."
                self._report(Finding(text, routine=True))

    def _say(self, mirror: Mirror) -> None:
        journal, repository = mirror.journal, mirror.repository
        for text in list(journal["unsaid"]):
            self._report(Finding(text))
            journal.set("unsaid", text, None)
        now = {table: dict(journal[table]) for table in ("lacking", "kept")}
        lacking, kept = (
            sorted(key for key, mark in marks.items() if journal["said"].get(key) != mark)
            for marks in now.values()
        )
        if lacking and repository:
            self._report(
                Finding(
                    f"only the sandbox has these changes to {mirror.path}, and the host's git "
                    f"lacks them: {named(lacking)}. To have them outside, make them there."
                )
            )
        elif lacking:
            kept = [f"{mirror.path}/{name}" for name in lacking]
        if kept:
            text = f"the host keeps its version of {named(kept)}, which is protected."
            self._report(Finding(text))
        for key in list(journal["said"]):
            journal.set("said", key, None)
        for key, mark in (now["lacking"] | now["kept"]).items():
            journal.set("said", key, mark)
        journal.save()


def _remove_if_empty(path: str) -> None:
    status = ROOT.stat(path)
    if status and ROOT.kind(path) == "file" and not status.st_size:
        ROOT.unlink(path)
    elif status and ROOT.kind(path) == "dir":
        with suppress(*ABSENT), ROOT.sub(os.path.dirname(path)) as parent:
            try:
                os.rmdir(os.path.basename(path), dir_fd=parent.fd)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EBUSY):
                    raise
