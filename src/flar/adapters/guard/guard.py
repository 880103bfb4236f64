"""Guarantee 5: what can be mounted read-only is, and the rest is watched."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flar.adapters.git.checkouts import pointer_target
from flar.adapters.git.client import Git, Gits
from flar.adapters.guard import autoruns, packages
from flar.adapters.guard.indexes import Indexes
from flar.adapters.guard.journal import Journal
from flar.adapters.guard.layout import Role, Scope, Walk, is_worktree_elsewhere
from flar.adapters.guard.marks import Mark, mark
from flar.adapters.guard.reading import small_file
from flar.adapters.guard.seals import Seals
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.parsing.validation import load_record
from flar.adapters.state.store import FolderStores
from flar.domain import gitconfig
from flar.domain.autorun import Finding
from flar.domain.errors import SandboxError
from flar.domain.mounts import Mount, same
from flar.domain.paths import within, within_any
from flar.domain.plan import PlanFragment
from flar.domain.policy import Settings
from flar.domain.ports import Profiles, Watch
from flar.domain.workspace import Host, Workspace, check_writable

_MOUNTED = ("config", "hooks", "script", "gitfile", "commondir")
# File times come from a clock that lags by up to one tick.
_CLOCK_TICK_NS = 20_000_000


class GitGuard:
    def __init__(self, host: Host, profiles: Profiles, stores: FolderStores, gits: Gits) -> None:
        self._host, self._profiles, self._stores, self._gits = host, profiles, stores, gits

    def survey(
        self, workspace: Workspace, policy: Settings, transcripts: str, gate: bool, live: bool
    ) -> "Surveyed":
        root, git = workspace.root, self._gits.of(workspace)
        shared = self._shared_gitdir(git, root)
        scope = self._scope(workspace, policy, git, shared)
        indexes = Indexes(git)
        marks: list[Mark] = []

        def visit(path: str, role: Role, via: str) -> None:
            is_default = role == "hooks" and ROOT.kind(f"{os.path.dirname(path)}/HEAD")
            if live and is_default and not ROOT.kind(path):
                ROOT.make_folder(path)
            marks.append(mark(path, role))

        Walk(scope, git, indexes.at_launch, visit).run()
        # The records of a worktree that is gone must stay prunable, so they are only watched.
        stale = [m.path for m in marks if m.role == "gitdir" and not gate and _is_stale(m.path)]
        in_use = (found for found in marks if not within_any(found.path, stale))
        restrictions = [each for found in in_use for each in _mounts_for(found, scope, gate)]
        mounts = [same("ro" if gate else "rw", path, "the project's repository") for path in shared]
        folders = packages.package_folders(root) if gate else []
        for folder in folders:
            mounts += packages.linked(folder, workspace)
            restrictions += [] if within_any(folder, scope.exempt) else packages.frozen(folder)
        frozen = [each.dest for each in (*mounts, *restrictions) if gate and each.kind == "ro"]
        # Mounts on the way to a submodule would make `git mv` fail there. The watch covers that.
        pointers = {found.path for found in marks if found.role == "gitfile"}
        part = PlanFragment(
            mounts=tuple(mounts),
            restrictions=tuple(each for each in restrictions if each.dest not in pointers),
            covers=tuple(each for each in restrictions if each.dest in pointers),
        )
        agent_files = tuple(
            dict.fromkeys(
                name for each in self._profiles.all.values() for name in each.project_files
            )
        )
        journal = Journal(
            root=root,
            started_ns=time.time_ns() - _CLOCK_TICK_NS,
            scope=scope._replace(exempt=(*scope.exempt, *frozen)),
            marks=tuple(marks),
            mounted=(
                *(each.dest for each in restrictions if each.kind == "ro"),
                *scope.hidden,
                *scope.protected,
            ),
            agent_files=agent_files,
            seen=tuple(autoruns.snapshot(root, agent_files)),
            transcripts=transcripts,
            packages=tuple(folders) if gate else None,
        )
        runs = f"{self._stores.of(None, workspace).path}/guard"
        return Surveyed(part, runs, journal, git, indexes)

    def collect(self, workspace: Workspace) -> list[Finding]:
        """The findings of runs that are over. One that was killed gets its last check now."""
        runs, git = f"{self._stores.of(None, workspace).path}/guard", self._gits.of(workspace)
        findings: list[Finding] = []
        for name, _ in ROOT.entries(runs):
            folder = f"{runs}/{name}"
            with _claimed(folder) as is_ours:
                journal = _load(folder) if is_ours else None
                if journal and not journal.finished:
                    # git replaces a config often, and it may have got its inode number back.
                    seals = Seals((m for m in journal.mounted_marks() if m.role != "config"), True)
                    _watch(folder, journal, git, Indexes(git), seals).finish()
                    journal = _load(folder)
                if journal:
                    findings += journal.findings
                    ROOT.remove(folder)
        return findings

    def _shared_gitdir(self, git: Git, root: str) -> list[str]:
        """For a linked worktree or a submodule, the repository that lies outside the project."""
        checkout = git.checkout
        if not checkout or checkout.top != root or within(checkout.common, root):
            return []
        remedy = "Move the repository elsewhere."
        check_writable(checkout.common, self._host.home, self._profiles.private, remedy)
        return [checkout.common]

    def _scope(self, workspace: Workspace, policy: Settings, git: Git, shared: list[str]) -> Scope:
        root = workspace.root
        asked = [resolve_links(path)[1] for path in policy.rw]
        added = [path for path in asked if not within_any(path, (root, *shared))]
        entries = git.user_config.entries
        return Scope(
            home=self._host.home,
            writable=(root, *shared, *added),
            exempt=tuple(path for path in asked if path != root and path not in added),
            tops=(root, *added),
            outer=(git.checkout,) if git.checkout and git.checkout.top != root else (),
            user_files=git.user_config.files,
            user_entries=tuple(
                (k, v) for k, v in entries if k == "core.hookspath" or gitconfig.program_words(k, v)
            ),
            stores=tuple(self._profiles.private),
            hidden=tuple(resolve_links(path)[1] for path in policy.hide),
            protected=tuple(resolve_links(path)[1] for path in policy.ro if os.path.exists(path)),
            userns=bool(policy.userns),
        )


class Surveyed:
    def __init__(
        self, part: PlanFragment, runs: str, journal: Journal, git: Git, indexes: Indexes
    ) -> None:
        self.part, self._runs = part, runs
        self._journal, self._git, self._indexes = journal, git, indexes
        self._seals = Seals(journal.mounted_marks(), journal.scope.userns)

    @contextmanager
    def watching(self) -> Iterator[Watch]:
        folder = f"{self._runs}/{os.urandom(8).hex()}"
        ROOT.make_folder(folder)
        with _claimed(folder, wait=True):
            yield _watch(folder, self._journal, self._git, self._indexes, self._seals)


def _watch(folder: str, journal: Journal, git: Git, indexes: Indexes, seals: Seals) -> Watch:
    # A launch gets here while bubblewrap is at work, so the import costs no time.
    from flar.adapters.guard.watch import RunWatch

    watch = RunWatch(folder, journal, git, indexes, seals)
    watch.save()
    return watch


def _is_stale(gitdir: str) -> bool:
    is_worktree = os.path.dirname(gitdir).endswith("/worktrees")
    back = pointer_target(f"{gitdir}/gitdir") if is_worktree else None
    return back is not None and not ROOT.kind(resolve_links(back)[1])


def _mounts_for(found: Mark, scope: Scope, gate: bool) -> list[Mount]:
    path = found.path
    if found.role == "gitdir" and found.kind == "dir" and path not in scope.tops:
        if gate or is_worktree_elsewhere(path, scope):
            return [same("ro", path, "git's records")]
        has_back = ROOT.kind(f"{path}/gitdir") == "file"
        pointer = [same("ro", f"{path}/gitdir", "git runs what this leads to")] * has_back
        return [same("rw", path, "cannot be swapped"), *pointer]
    if found.role in _MOUNTED and found.kind in ("file", "dir"):
        is_folder_by_chance = found.role == "script" and found.kind == "dir"
        if not is_folder_by_chance and path not in scope.tops:
            return [same("ro", path, "git runs what this leads to")]
    return []


@contextmanager
def _claimed(folder: str, wait: bool = False) -> Iterator[bool]:
    """A run holds this lock, and its sentry inherits it, until both have ended."""
    fd = -1
    try:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except (BlockingIOError, FileNotFoundError):
            yield False
        else:
            yield True
    finally:
        if fd >= 0:
            os.close(fd)


def _load(folder: str) -> Journal | None:
    raw = small_file(f"{folder}/journal.json", 1 << 28)
    try:
        return None if raw is None else load_record(Journal, raw)
    except ValueError as error:
        raise SandboxError(
            f"the record of an earlier run is damaged ({error}). Check the project's .git folder "
            f"by hand, then delete {folder}."
        ) from None
