"""Makes harmless a repository that was made during a run, and keeps its history.

It may be the user's own new clone. So git's locks are taken, and all that is taken out is kept.
"""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import closing

from flar.adapters.git.alternates import ALTERNATES, listed_in, read_alternates
from flar.adapters.git.aside import Aside
from flar.adapters.git.checkouts import Checkout, checkout_at, pointer_target
from flar.adapters.git.client import MAX_CONFIG, Git
from flar.adapters.git.configfile import edited
from flar.adapters.git.gitdir import UNREADABLE, BusyError, GitDir
from flar.adapters.git.indexfile import IndexEditor, IndexFile
from flar.adapters.git.journal import Journal
from flar.adapters.git.mirror import PRIVATE
from flar.adapters.git.moving import copy_tree
from flar.adapters.git.places import places_of
from flar.adapters.git.scratch import RejectedError, Scratch, lines
from flar.adapters.git.store import DISTRUSTED, GitStore
from flar.adapters.git.survey import modules_in
from flar.adapters.git.tracked import scratch_for, tracked
from flar.adapters.grants.provenance import mark_urls
from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ROOT, by_descriptor, resolve_links
from flar.domain import gitindex, gitstate
from flar.domain.gitconfig import Entry, is_harmless, render
from flar.domain.gitlayout import HOST_LFS, HOST_OBJECTS, named
from flar.domain.gitsettings import by_key, for_the_sandbox
from flar.domain.grants import SANDBOX_URLS
from flar.domain.paths import within_any
from flar.domain.run import Finding, Report, Run

_PATIENCE_SECONDS = 3.0
_MAX_SCRIPT = 16 << 20
_GITS_FOLDERS = (
    "objects",
    "refs",
    "logs",
    "info",
    "lfs",
    "reftable",
    "rr-cache",
    *gitstate.FOLDERS,
)


def check_after_format_1(run: Run, store: GitStore, git: Git, report: Report) -> None:
    """A release that shared `.git` with the sandbox was killed before its last check."""
    root, checkout = run.workspace.root, git.checkout
    journal = ROOT.read_or_none(f"{run.folder}/journal.json", 1 << 28) or b""
    gitdirs = [checkout.common] if checkout and checkout.top == root else []
    gitdirs += [each for common in gitdirs for each in modules_in(f"{common}/modules")]
    nested = [f"{top}/.git" for top in (tracked(git, checkout).gitlinks if checkout else ())]
    gitdirs += [each for each in nested if ROOT.kind(each) == "dir"]
    # Its journal names those that were there at launch, whose config and hooks were read-only.
    old = [each for each in gitdirs if os.fsencode(f'{each}/config"') in journal or not journal]
    disarming = Disarming(store, git, [root], set(map(identity_of, old)), report)
    with store.locked():
        for gitdir in old:
            disarming.shared_gitdir(gitdir)
        for gitdir in gitdirs:
            if gitdir not in old:
                disarming.bare(gitdir)


class Disarming:
    """Its user holds the project's git lock."""

    def __init__(
        self,
        store: GitStore,
        git: Git,
        writable: Sequence[str],
        known: Collection[str],
        report: Report,
    ) -> None:
        """`known` holds the identities of the git directories that are left alone."""
        self._store, self._git, self._writable = store, git, writable
        self._known, self._report = known, report
        self._done: set[str] = set()

    def checkout(self, top: str, name: str = ".git") -> None:
        """`name` is what its `.git` is called for the moment."""
        pending = [(top, name)]
        while pending:
            top, name = pending.pop()
            entry = f"{top}/{name}"
            if entry in self._done or not within_any(top, self._writable) or not ROOT.kind(entry):
                continue
            self._done.add(entry)
            aside = self._aside((entry, f"{top}/.git"))
            try:
                if checkout := self._follow(top, entry, aside):
                    self._scripts(checkout, aside)
                    pending += [(link, ".git") for link in tracked(self._git, checkout).gitlinks]
            finally:
                self._say(top, aside)

    def bare(self, gitdir: str) -> None:
        aside = self._aside()
        try:
            if self._is_new(gitdir):
                self._gitdir(gitdir, aside)
                worktree = dict(self._git.entries_in(f"{gitdir}/config")).get("core.worktree")
                top = os.path.normpath(os.path.join(gitdir, worktree)) if worktree else ""
                checkout = Checkout(top, gitdir, gitdir)
                self._scripts(checkout, aside)
                for link in tracked(self._git, checkout).gitlinks if top else ():
                    self.checkout(link)
        finally:
            self._say(gitdir, aside)

    def shared_gitdir(self, gitdir: str) -> None:
        """Only what the sandbox could write in it: its config and hooks are the user's."""
        aside = self._aside()
        self._pointers(gitdir, aside)
        self._links(gitdir, aside, ("refs", "logs"), at_the_top=False)
        self._say(gitdir, aside)

    def new_script(self, path: str) -> None:
        aside = self._aside()
        aside.take(path, os.path.basename(path))
        self._say(os.path.dirname(path), aside)

    def _aside(self, renamed: tuple[str, str] | None = None) -> Aside:
        return Aside(f"{self._store.path}/aside", renamed)

    def _say(self, path: str, aside: Aside) -> None:
        if aside.names:
            names = named(list(dict.fromkeys(aside.names)))
            self._report(
                Finding(
                    f"in {path}, these appeared during the run, and your git no longer has them: "
                    f"{names}. If they are yours, run: {aside.command}"
                )
            )

    def _is_new(self, gitdir: str) -> bool:
        return ROOT.kind(gitdir) == "dir" and identity_of(gitdir) not in self._known

    def _follow(self, top: str, entry: str, aside: Aside) -> Checkout | None:
        """None if there is no new checkout, or no longer."""
        kind = ROOT.kind(entry)
        if kind == "dir":
            if not self._is_new(entry):
                return None
            self._gitdir(entry, aside)
            return Checkout(top, entry, entry)
        target = entry if kind == "link" else pointer_target(entry, b"gitdir: ")
        links, gitdir = resolve_links(target or "/")
        is_direct = all(link == entry or not within_any(link, self._writable) for link, _ in links)
        if target and is_direct and ROOT.kind(gitdir) == "dir":
            above = os.path.dirname(gitdir)
            common = os.path.dirname(above) if above.endswith("/worktrees") else gitdir
            if (
                within_any(common, self._writable)
                and self._is_new(common)
                and self._is_loose(common)
            ):
                self._gitdir(common, aside)
                if common != gitdir:
                    self._record(gitdir, common, aside)
                return Checkout(top, gitdir, common)
            if self._leads_back(top, gitdir, common):
                return Checkout(top, gitdir, common)
        # A file that leads nowhere now could lead to what a later run makes.
        aside.take(entry, ".git")
        return None

    def _is_loose(self, gitdir: str) -> bool:
        """Whether it is a git directory that lies in none that was there at launch."""
        folder = os.path.dirname(gitdir)
        while within_any(folder, self._writable):
            if ROOT.kind(f"{folder}/HEAD") and not self._is_new(folder):
                return False
            folder = os.path.dirname(folder)
        return bool(ROOT.kind(f"{gitdir}/HEAD"))

    def _leads_back(self, top: str, gitdir: str, common: str) -> bool:
        if common != gitdir:
            back = pointer_target(f"{gitdir}/gitdir")
            return bool(back) and resolve_links(os.path.dirname(back or ""))[1] == top
        if not ROOT.kind(f"{gitdir}/HEAD"):
            return False
        if worktree := dict(self._git.entries_in(f"{gitdir}/config")).get("core.worktree"):
            return resolve_links(os.path.join(gitdir, worktree))[1] == top
        # `git submodule deinit` unsets that.
        return "/modules/" in gitdir and (
            within_any(gitdir, self._writable) or bool(checkout_at(top))
        )

    def _gitdir(self, gitdir: str, aside: Aside) -> None:
        pending = [gitdir]
        while pending:
            gitdir = pending.pop()
            if f"{gitdir}/" in self._done or not self._is_new(gitdir):
                continue
            self._done.add(f"{gitdir}/")
            _restore_access(gitdir)
            self._check_marks(gitdir)
            self._config(gitdir, "config", aside)
            self._pointers(gitdir, aside)
            self._hooks(gitdir, aside)
            self._links(gitdir, aside, _GITS_FOLDERS, at_the_top=True)
            self._alternates(gitdir, aside)
            self._area(gitdir, "", aside)
            pending += modules_in(f"{gitdir}/modules")
            for name, kind in ROOT.entries(f"{gitdir}/worktrees"):
                if kind == "dir":
                    self._record(f"{gitdir}/worktrees/{name}", gitdir, aside)
                    pending += modules_in(f"{gitdir}/worktrees/{name}/modules")

    def _record(self, record: str, common: str, aside: Aside) -> None:
        _restore_access(record)
        self._links(record, aside, _GITS_FOLDERS, at_the_top=True)
        if (target := pointer_target(f"{record}/commondir")) and resolve_links(target)[1] != common:
            aside.take(f"{record}/commondir", "commondir")
        if not ROOT.kind(f"{record}/commondir"):
            ROOT.write(f"{record}/commondir", b"../..\n", 0o644)
        # `git worktree repair` would write a `.git` file wherever this says.
        back = pointer_target(f"{record}/gitdir")
        if back and not within_any(dot_git := resolve_links(back)[1], self._writable):
            is_mutual = resolve_links(pointer_target(dot_git, b"gitdir: ") or "/")[1] == record
            if not is_mutual and os.path.lexists(os.path.dirname(dot_git)):
                aside.take(f"{record}/gitdir", "a worktree's path")
        self._area(common, record[len(common) + 1 :] + "/", aside)

    def _area(self, gitdir: str, area: str, aside: Aside) -> None:
        self._config(gitdir, f"{area}config.worktree", aside)
        self._index(gitdir, area, aside)
        for folder in gitstate.FOLDERS:
            self._operation(f"{gitdir}/{area}", folder, aside)
        for name in gitstate.loose_files("bisection"):
            self._state_file(f"{gitdir}/{area}", name, aside)

    def _hooks(self, gitdir: str, aside: Aside) -> None:
        private = f"{self._store.folder_for(aside.final(gitdir))}/{PRIVATE}"
        names = [f"hooks/{n}" for n, _ in ROOT.entries(f"{gitdir}/hooks") if ".sample" not in n]
        for name in ["hooks"] if ROOT.kind(f"{gitdir}/hooks") == "link" else names:
            ROOT.remove(f"{private}/{name}")
            ROOT.clear(os.path.dirname(f"{private}/{name}"), "dir")
            copy_tree(f"{gitdir}/{name}", f"{private}/{name}")
            aside.take(f"{gitdir}/{name}", name)
            ROOT.unlink(f"{os.path.dirname(private)}/settled")

    def _links(self, gitdir: str, aside: Aside, folders: Sequence[str], at_the_top: bool) -> None:
        """git would write through a link, and wait for ever on a pipe."""
        found = [(f"{gitdir}/{name}", kind) for name, kind in ROOT.entries(gitdir)]
        # A bare repository may lie among other files, which are not git's.
        is_alone = gitdir.endswith("/.git") or "/.git/" in gitdir
        found = [(p, kind) for p, kind in found if at_the_top and (is_alone or _is_gits(p))]
        for folder in folders:
            found += ROOT.walk(f"{gitdir}/{folder}", files=False)
        for folder in ("modules", "worktrees") if at_the_top else ():
            found += (
                each
                for each in ROOT.walk(f"{gitdir}/{folder}", files=False)
                if "/hooks" not in each[0][len(gitdir) :]
            )
        for path, kind in found:
            if kind in ("link", "other", "deep") and ROOT.kind(path):
                aside.take(path, path[len(gitdir) + 1 :])

    def _pointers(self, gitdir: str, aside: Aside) -> None:
        if ROOT.kind(f"{gitdir}/commondir"):
            aside.take(f"{gitdir}/commondir", "commondir")
        for folder in ("remotes", "branches") if self._is_new(gitdir) else ():
            for name, _ in ROOT.entries(f"{gitdir}/{folder}"):
                aside.take(f"{gitdir}/{folder}/{name}", f"{folder}/{name}")

    def _check_marks(self, gitdir: str) -> None:
        """The sandbox must not keep its URLs from being recorded, by leaving something there."""
        path = f"{gitdir}/{SANDBOX_URLS}"
        try:
            ROOT.read_or_none(path, MAX_CONFIG)
        except UNREADABLE:
            ROOT.remove(path)

    def _is_harmless(self, folder: str, entry: Entry) -> bool:
        if entry[0] != "core.worktree":
            return is_harmless(*entry)
        links, top = resolve_links(os.path.join(folder, entry[1]))
        return not links and within_any(top, self._writable)

    def _config(self, gitdir: str, name: str, aside: Aside) -> None:
        path, deadline = f"{gitdir}/{name}", time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                raw = ROOT.read_or_none(path, MAX_CONFIG)
            except UNREADABLE:
                raw = b"["
            if raw is None:
                return
            if (entries := self._git.entries(raw)) is None:
                aside.take(path, name)
                return
            risky = [each for each in entries if not self._is_harmless(os.path.dirname(path), each)]
            with ROOT.sub(gitdir) as tree:
                mark_urls(tree, (each for each in entries if each not in risky))
            if not risky:
                return
            try:
                self._take_settings(gitdir, name, raw, entries, risky, aside)
                return
            except BusyError:
                # A git that is alive holds it for a moment. One that the sandbox left is no reason.
                if time.monotonic() > deadline:
                    ROOT.remove(f"{path}.lock")

    def _take_settings(
        self, gitdir: str, name: str, raw: bytes, all: list[Entry], risky: list[Entry], aside: Aside
    ) -> None:
        keys, kept = list(by_key(risky)), [entry for entry in all if entry not in risky]
        with closing(self._scratch(gitdir)) as scratch:
            try:
                content = edited(scratch, raw, {key: by_key(kept).get(key, []) for key in keys})
            except RejectedError:
                content = raw
        if sorted(self._git.entries(content) or ()) != sorted(kept):
            content = render(kept)
        with ROOT.sub(gitdir) as tree, GitDir(tree, "").lock(name, content) as commit:
            if tree.read_or_none(name, MAX_CONFIG) != raw:
                raise BusyError(name)
            aside.keep_settings(f"{gitdir}/{name}", render(risky), keys)
            commit()
        # The user's own clone may have a token in it, which must not get in this way.
        inside = by_key(for_the_sandbox((e for e in all if e[0] in keys), lambda _: True))
        folder = self._store.folder_for(aside.final(gitdir))
        journal = Journal(f"{folder}/journal")
        journal.load()
        journal.set("own settings", name, journal["own settings"].get(name, {}) | inside or None)
        journal.set("config", name, None)
        journal.set("made for", name, None)
        journal.save()
        ROOT.unlink(f"{folder}/settled")

    def _scratch(self, gitdir: str) -> Scratch:
        return scratch_for(self._git, gitdir, f"{self._store.path}/aside")

    def _alternates(self, gitdir: str, aside: Aside) -> None:
        """A clone or copy made inside has the host's objects in a folder that only flar mounts."""
        objects = f"{gitdir}/objects"
        listed, kept = listed_in(read_alternates(objects)), []
        for line in listed:
            above, _, name = line.rpartition("/")
            if (
                f"objects/{name}".startswith(HOST_OBJECTS)
                and ROOT.kind(f"{objects}/{name}") == "dir"
            ):
                for path, kind in list(ROOT.walk(f"{objects}/{name}")):
                    below = path[len(f"{objects}/{name}") :]
                    if kind == "file" and not below.startswith("/info/"):
                        ROOT.move(path, ROOT, objects + below)
            elif f"objects/{name}".startswith(HOST_OBJECTS):
                kept += [above] if above else []
            elif not line.endswith(f"/{HOST_LFS}/objects"):
                kept.append(line)
        if kept != listed:
            ROOT.write(f"{objects}/{ALTERNATES}", lines(kept), 0o644)
            for name, _ in ROOT.entries(objects):
                if f"objects/{name}".startswith(HOST_OBJECTS):
                    ROOT.remove(f"{objects}/{name}")
        if kept:
            distrusted = f"{self._store.folder_for(aside.final(gitdir))}/{DISTRUSTED}"
            ROOT.write(distrusted, read_alternates(objects))
        elif listed:
            ROOT.unlink(f"{objects}/{ALTERNATES}")

    def _index(self, gitdir: str, area: str, aside: Aside) -> None:
        """`git checkout .` writes wherever an entry's path says."""
        path = f"{gitdir}/{area}index"
        if not ROOT.kind(path) or not self._git.program:
            return
        with closing(self._scratch(gitdir)) as scratch:
            try:
                index = IndexFile.read(ROOT, f"{gitdir}/{area}")
                entries = gitindex.parse(IndexEditor(scratch, index).listing().split(b"\0"))
                plain = {p: each for p, each in entries.items() if gitindex.is_plain(p, each)}
                if len(plain) == len(entries):
                    return
                editor = IndexEditor(scratch, IndexFile())
                editor.apply(plain)
                content = editor.result().content
            except (RejectedError, *UNREADABLE):
                content = None
        aside.take(path, "the index")
        if content:
            ROOT.write(path, content, 0o644)

    def _operation(self, area: str, folder: str, aside: Aside) -> None:
        for name, _ in ROOT.entries(area + folder):
            self._state_file(area, f"{folder}/{name}", aside)

    def _state_file(self, area: str, name: str, aside: Aside) -> None:
        try:
            raw = ROOT.read_or_none(area + name, 1 << 28)
        except UNREADABLE:
            aside.take(area + name, name)
            return
        if raw is not None and (kept := gitstate.for_the_host({name: raw}, {}).get(name)) != raw:
            aside.take(area + name, name)
            if kept is not None:
                ROOT.write(area + name, kept, 0o644)

    def _scripts(self, checkout: Checkout, aside: Aside) -> None:
        """A relative `core.hooksPath` leads into the new checkout. Copies of the user's stay."""
        top = checkout.top or checkout.gitdir
        originals = [self._writable[0], checkout.main]
        for path, role in list(places_of(self._git, checkout)):
            if not path.startswith(f"{top}/") or path.startswith(f"{checkout.gitdir}/"):
                continue
            paths = [path]
            if role == "hooks" and ROOT.kind(path) == "dir":
                paths = [each for each, kind in ROOT.walk(path) if kind != "dir"]
            for each in paths:
                name, content = each[len(top) + 1 :], _content(each)
                copies = [_content(f"{other}/{name}") for other in originals if other != top]
                if content is not None and content not in copies:
                    aside.take(each, name)


def _restore_access(folder: str) -> None:
    with ROOT.sub(folder) as tree:
        if (mode := os.fstat(tree.fd).st_mode) & 0o700 != 0o700:
            os.chmod(by_descriptor(tree.fd), mode & 0o7777 | 0o700)


def _content(path: str) -> bytes | str | None:
    """A link's text, a file's bytes, or None for a folder or nothing."""
    kind = ROOT.kind(path)
    try:
        if kind == "link":
            return ROOT.link_text(path)
        return None if kind in ("", "dir") else ROOT.read(path, _MAX_SCRIPT)
    except UNREADABLE:
        return path


def _is_gits(path: str) -> bool:
    name = os.path.basename(path)
    others = (
        "config",
        "config.worktree",
        "index",
        "packed-refs",
        "shallow",
        "modules",
        "worktrees",
    )
    return name.isupper() or name in (
        *_GITS_FOLDERS,
        *others,
        "gc.log",
        "gc.pid",
        "remotes",
        "branches",
    )
