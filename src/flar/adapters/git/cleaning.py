"""Takes out of a new git directory whatever would make the host's git run or write something."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import closing

from flar.adapters.git.alternates import ALTERNATES, DISTRUSTED, listed_in, read_alternates
from flar.adapters.git.aside import Aside
from flar.adapters.git.checkouts import pointer_target
from flar.adapters.git.client import MAX_CONFIG, Git
from flar.adapters.git.configfile import edited
from flar.adapters.git.gitdir import UNREADABLE, BusyError, GitDir
from flar.adapters.git.indexeditor import IndexEditor
from flar.adapters.git.indexfile import IndexFile
from flar.adapters.git.journal import Journal
from flar.adapters.git.mirror import PRIVATE
from flar.adapters.git.moving import copy_tree
from flar.adapters.git.scratch import RejectedError, Scratch, lines, scratch_for
from flar.adapters.git.store import GitStore
from flar.adapters.grants.provenance import mark_urls
from flar.adapters.linux.safefs import ROOT, by_descriptor, resolve_links
from flar.domain import gitindex, gitstate
from flar.domain.gitconfig import Entry, is_harmless, render
from flar.domain.gitlayout import GITS_FOLDERS, HOST_LFS, HOST_OBJECTS
from flar.domain.gitsettings import by_key, for_the_sandbox
from flar.domain.grants import SANDBOX_URLS
from flar.domain.paths import within, within_any

_PATIENCE_SECONDS = 3.0
_GITS_FILES = r"[A-Z_]+|config(\.worktree)?|index|packed-refs|shallow|gc\.(log|pid)"


class Cleaner:
    def __init__(self, store: GitStore, git: Git, writable: Sequence[str], aside: Aside) -> None:
        self._store, self._git, self._writable, self._aside = store, git, writable, aside

    def clean(self, gitdir: str) -> None:
        """All but its links and its submodules."""
        _restore_access(gitdir)
        self._check_marks(gitdir)
        self._config(gitdir, "config")
        named_remotes = [
            p for f in ("remotes", "branches") for p, _ in ROOT.walk(f"{gitdir}/{f}", 1)
        ]
        for path in (f"{gitdir}/commondir", *named_remotes):
            if ROOT.kind(path):
                self._aside.take(path, path[len(gitdir) + 1 :])
        self._hooks(gitdir)
        self._alternates(gitdir)
        self._area(gitdir, "")
        for name, kind in ROOT.entries(f"{gitdir}/worktrees"):
            if kind == "dir":
                self._record(f"{gitdir}/worktrees/{name}", gitdir)

    def remove_links(self, gitdir: str, names: Sequence[str] = ()) -> None:
        """git would write through a link, and wait for ever on a pipe."""
        for name, kind in ROOT.entries(gitdir):
            # A bare repository may lie among other files, which are not git's.
            is_gits = name in GITS_FOLDERS or re.fullmatch(_GITS_FILES, name)
            if name in names if names else is_gits or gitdir.endswith("/.git"):
                entry = f"{gitdir}/{name}"
                for path, found in [(entry, kind), *ROOT.walk(entry, files=False)]:
                    if found in ("link", "other", "deep"):
                        self._aside.take(path, path[len(gitdir) + 1 :])

    def _record(self, record: str, common: str) -> None:
        _restore_access(record)
        target = resolve_links(pointer_target(f"{record}/commondir") or "/")
        if ROOT.kind(f"{record}/commondir") and target != ([], common):
            self._aside.take(f"{record}/commondir", "commondir")
        if not ROOT.kind(f"{record}/commondir"):
            ROOT.write(f"{record}/commondir", b"../..\n", 0o644)
        # `git worktree repair` would write a `.git` file wherever this says.
        back = pointer_target(f"{record}/gitdir")
        if back and not within_any(dot_git := resolve_links(back)[1], self._writable):
            is_mutual = resolve_links(pointer_target(dot_git, b"gitdir: ") or "/")[1] == record
            if not is_mutual and os.path.lexists(os.path.dirname(dot_git)):
                self._aside.take(f"{record}/gitdir", "a worktree's path")
        self._area(common, record[len(common) + 1 :] + "/")

    def _area(self, gitdir: str, area: str) -> None:
        self._config(gitdir, f"{area}config.worktree")
        self._index(gitdir, area)
        for folder in gitstate.FOLDERS:
            self._operation(f"{gitdir}/{area}", folder)
        for name in gitstate.loose_files("bisection"):
            self._state_file(f"{gitdir}/{area}", name)

    def _hooks(self, gitdir: str) -> None:
        private = f"{self._store.folder_for(self._aside.final(gitdir))}/{PRIVATE}"
        names = [f"hooks/{n}" for n, _ in ROOT.entries(f"{gitdir}/hooks") if ".sample" not in n]
        for name in ["hooks"] if ROOT.kind(f"{gitdir}/hooks") == "link" else names:
            ROOT.remove(f"{private}/{name}")
            ROOT.clear(os.path.dirname(f"{private}/{name}"), "dir")
            copy_tree(f"{gitdir}/{name}", f"{private}/{name}")
            self._aside.take(f"{gitdir}/{name}", name)
            ROOT.unlink(f"{os.path.dirname(private)}/settled")

    def _check_marks(self, gitdir: str) -> None:
        """The sandbox must not keep its URLs from being recorded, by leaving something there."""
        path = f"{gitdir}/{SANDBOX_URLS}"
        try:
            ROOT.read_or_none(path, MAX_CONFIG)
        except UNREADABLE:
            ROOT.remove(path)

    def _is_harmless(self, folder: str, entry: Entry) -> bool:
        if entry[0] != "core.worktree":
            # A push to a private directory would run the hooks in it.
            place = self._git.place(os.path.dirname(folder), entry[1].removeprefix("file://"))
            is_flars = within(resolve_links(place)[1], self._git.host.state_dir)
            return is_harmless(*entry) and not is_flars
        links, top = resolve_links(os.path.join(folder, entry[1]))
        return not links and within_any(top, self._writable)

    def _config(self, gitdir: str, name: str) -> None:
        path, deadline = f"{gitdir}/{name}", time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                raw = ROOT.read_or_none(path, MAX_CONFIG)
            except UNREADABLE:
                raw = b"["
            if raw is None:
                return
            if (entries := self._git.entries(raw)) is None:
                self._aside.take(path, name)
                return
            risky = [each for each in entries if not self._is_harmless(os.path.dirname(path), each)]
            with ROOT.sub(gitdir) as tree:
                mark_urls(tree, _without(entries, risky))
            if not risky:
                return
            try:
                self._take_settings(gitdir, name, raw, entries, risky)
                return
            except BusyError:
                # A git that is alive holds it for a moment. One that the sandbox left is no reason.
                lock = ROOT.stat(f"{path}.lock")
                is_old = lock and time.time() - lock.st_ctime > _PATIENCE_SECONDS
                if is_old or time.monotonic() > deadline:
                    ROOT.remove(f"{path}.lock")

    def _take_settings(
        self, gitdir: str, name: str, raw: bytes, entries: list[Entry], risky: list[Entry]
    ) -> None:
        keys, kept = by_key(risky), _without(entries, risky)
        values = by_key(kept)
        with closing(self._scratch(gitdir)) as scratch:
            try:
                content = edited(scratch, raw, {key: values.get(key, []) for key in keys})
            except RejectedError:
                content = raw
        if sorted(self._git.entries(content) or ()) != sorted(kept):
            content = render(kept)
        with ROOT.sub(gitdir) as tree, GitDir(tree, "").lock(name, content) as commit:
            if tree.read_or_none(name, MAX_CONFIG) != raw:
                raise BusyError(name)
            self._aside.keep_settings(f"{gitdir}/{name}", render(risky), list(keys))
            commit()
        # The user's own clone may have a token in it, which must not get in this way.
        inside = by_key(for_the_sandbox((e for e in entries if e[0] in keys), lambda _: True))
        folder = self._store.folder_for(self._aside.final(gitdir))
        journal = Journal(f"{folder}/journal")
        journal.load()
        journal.set("own settings", name, journal["own settings"].get(name, {}) | inside or None)
        journal.set("config", name, None)
        journal.set("made for", name, None)
        journal.save()
        ROOT.unlink(f"{folder}/settled")

    def _scratch(self, gitdir: str) -> Scratch:
        return scratch_for(self._git, gitdir, self._store.path)

    def _alternates(self, gitdir: str) -> None:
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
            ROOT.clear(distrusted := f"{objects}/{DISTRUSTED}", "file")
            ROOT.write(distrusted, read_alternates(objects))
        elif listed:
            ROOT.unlink(f"{objects}/{ALTERNATES}")

    def _index(self, gitdir: str, area: str) -> None:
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
        self._aside.take(path, "the index")
        if content:
            ROOT.write(path, content, 0o644)

    def _operation(self, area: str, folder: str) -> None:
        for name, _ in ROOT.entries(area + folder):
            self._state_file(area, f"{folder}/{name}")

    def _state_file(self, area: str, name: str) -> None:
        try:
            raw = ROOT.read_or_none(area + name, 1 << 28)
        except UNREADABLE:
            self._aside.take(area + name, name)
            return
        if raw is not None and (kept := gitstate.for_the_host({name: raw}, {}).get(name)) != raw:
            self._aside.take(area + name, name)
            if kept is not None:
                ROOT.write(area + name, kept, 0o644)


def _without(entries: list[Entry], others: list[Entry]) -> list[Entry]:
    unwanted = set(others)
    return [entry for entry in entries if entry not in unwanted]


def _restore_access(folder: str) -> None:
    with ROOT.sub(folder) as tree:
        if (mode := os.fstat(tree.fd).st_mode) & 0o700 != 0o700:
            os.chmod(by_descriptor(tree.fd), mode & 0o7777 | 0o700)
