"""Carries objects to the host. git works out each id anew, as it does for a fetch.

Nothing of the host's is replaced or deleted, and the private copies stay until no git uses them.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from flar.adapters.git.gitdir import UNREADABLE, GitDir, is_recent, stamp_of
from flar.adapters.git.scratch import RejectedError, Scratch, lines
from flar.adapters.linux.safefs import ABSENT, ROOT, check_size
from flar.domain.gitlayout import HOST_OBJECTS

# From this many on, git too keeps what it receives as a pack.
_UNPACK_LIMIT = 100
_PACK_FILES = (".pack", ".promisor", ".rev", ".idx")


class Objects:
    def __init__(self, host: GitDir, private: GitDir) -> None:
        self._host, self._private = host, private
        self._done: set[str] = set()
        self._listed: dict[str, int] = {}

    def forget(self) -> None:
        """The host's `git gc` may have pruned what was delivered before a ref named it."""
        self._done.clear()
        self._listed.clear()

    def deliver(self, scratch: Scratch, is_partial: bool) -> None:
        listed: dict[str, int] = {}
        loose = self._new("objects", 1, r"[0-9a-f]{38}|[0-9a-f]{62}", listed)
        if loose:
            self._deliver_loose(scratch, loose)
            self._done.update(loose)
        # After the loose ones, which `git gc` removes only once their pack is there.
        for path in self._missing("objects/pack", r"[\w-]+-[0-9a-f]{40,64}\.pack"):
            self._deliver_pack(scratch, path, is_partial)
            self._done.add(path)
        for path in self._new("lfs/objects", 2, "[0-9a-f]{64}", listed):
            self._deliver_large_file(scratch, path)
            self._done.add(path)
        self._listed |= listed

    def purge(self, has_lfs_mount: bool) -> None:
        """After a delivery, when no git runs inside."""
        tree = self._private.tree
        for name, _ in tree.entries("objects"):
            if name != "info" and not f"objects/{name}".startswith(HOST_OBJECTS):
                tree.remove(f"objects/{name}")
        for name, _ in tree.entries("objects/info"):
            if name != "alternates":
                tree.remove(f"objects/info/{name}")
        if has_lfs_mount:
            tree.remove("lfs/objects")

    def _new(self, folder: str, depth: int, names: str, listed: dict[str, int]) -> list[str]:
        found = []
        for name, kind in self._private.tree.entries(folder):
            path = f"{folder}/{name}"
            if kind != "dir" or not re.fullmatch("[0-9a-f]{2}", name):
                continue
            if depth > 1:
                found += self._new(path, depth - 1, names, listed)
            elif (now := self._private.tree.stat(path)) and self._listed.get(path) != stamp_of(now):
                listed[path] = 0 if is_recent(now) else stamp_of(now)
                found += self._missing(path, names)
        return found

    def _missing(self, folder: str, names: str) -> Iterator[str]:
        for name, kind in self._private.tree.entries(folder):
            path = f"{folder}/{name}"
            if path not in self._done and kind == "file" and re.fullmatch(names, name):
                # A pack counts only with its index, which is put in last.
                if self._host.tree.kind(re.sub(r"\.pack$", ".idx", path)):
                    self._done.add(path)
                else:
                    yield path

    def _deliver_loose(self, scratch: Scratch, paths: list[str]) -> None:
        folder, ids = scratch.folder(), []
        with ROOT.sub(folder) as copies:
            for path in paths:
                # One that is gone was packed or pruned. What needs an unreadable one is refused.
                with suppress(*ABSENT, *UNREADABLE):
                    self._private.tree.copy(path, copies, path)
                    ids.append(path.removeprefix("objects/").replace("/", ""))
        batches = [ids] if ids else []
        while batches:
            batch = batches.pop()
            try:
                self._transfer(scratch, folder, batch)
            except RejectedError:
                if len(batch) > 1:
                    batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        ROOT.remove(folder)

    def _transfer(self, scratch: Scratch, folder: str, ids: list[str]) -> None:
        with open(f"{folder}/pack", "w+b") as pack:
            env = {"GIT_OBJECT_DIRECTORY": f"{folder}/objects"}
            options = ("-q", "--stdout", "--window=0", "--compression=1")
            scratch.git("pack-objects", *options, stdin=lines(ids), stdout=pack, env=env)
            os.lseek(pack.fileno(), 0, os.SEEK_SET)
            is_few = len(ids) < _UNPACK_LIMIT
            scratch.git(
                *(("unpack-objects", "-q") if is_few else ("index-pack", "--stdin")), stdin=pack
            )
        self.move_in(scratch)

    def _deliver_pack(self, scratch: Scratch, path: str, is_partial: bool) -> None:
        is_promised = is_partial and self._private.tree.kind(path[:-5] + ".promisor")
        with suppress(*ABSENT, *UNREADABLE, RejectedError), self._private.tree.open(path) as pack:
            scratch.git(
                "index-pack", "--stdin", *(["--promisor"] if is_promised else []), stdin=pack
            )
        self.move_in(scratch)

    def move_in(self, scratch: Scratch) -> None:
        """All that git has written in the scratch repository."""
        with ROOT.sub(f"{scratch.gitdir}/objects") as made:
            for folder, _ in made.entries():
                if folder == "info":
                    continue
                with made.sub(folder) as source:
                    names = [name for name, _ in source.entries() if not name.startswith("tmp_")]
                    for name in sorted(names, key=_place_in_order):
                        self._host.add(source, name, f"objects/{folder}/{name}")
                made.remove(folder)

    def _deliver_large_file(self, scratch: Scratch, path: str) -> None:
        name, digest, folder = path.rpartition("/")[2], hashlib.sha256(), scratch.folder()
        with suppress(*ABSENT, *UNREADABLE), self._private.tree.open(path) as source:
            status = os.fstat(source.fileno())
            if status.st_size > status.st_blocks * 1024:
                check_size(status, path)
            with open(f"{folder}/{name}", "wb") as copy:
                while block := source.read(1 << 20):
                    digest.update(block)
                    copy.write(block)
        if digest.hexdigest() == name and path == f"lfs/objects/{name[:2]}/{name[2:4]}/{name}":
            with ROOT.sub(folder) as checked:
                self._host.add(checked, name, path)


def _place_in_order(name: str) -> int:
    suffix = os.path.splitext(name)[1]
    return _PACK_FILES.index(suffix) if suffix in _PACK_FILES else 0
