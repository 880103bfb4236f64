"""Moves LFS objects between a remote and a folder of flar's, with the host's own git-lfs."""

import os
from collections import Counter
from collections.abc import Mapping

import trio

from flar.adapters.grants.hostgit import HostGit
from flar.adapters.grants.programs import HostError
from flar.adapters.linux.safefs import ROOT


class LfsObjects:
    def __init__(self, git: HostGit) -> None:
        self.git, self._lock = git, trio.Lock()
        self._waiting: list[str] = []
        self._outcomes: dict[str, HostError | None] = {}
        self._users: Counter[str] = Counter()

    def path_of(self, oid: str) -> str:
        return f"{self.git.path}/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}"

    def hold(self, oid: str) -> None:
        self._users[oid] += 1

    def release(self, oid: str) -> None:
        """An object takes room on the host only while a transfer needs it."""
        self._users[oid] -= 1
        if self._users[oid] <= 0:
            del self._users[oid]
            ROOT.unlink(self.path_of(oid))

    async def download(self, sizes: Mapping[str, int]) -> str:
        """Holds each, and returns why some may be missing."""
        # git-lfs fetches by commit, so this makes one.
        ref = f"refs/wanted/{os.urandom(8).hex()}"
        commands = [f"commit {ref}\ncommitter flar <flar@localhost> 0 +0000\ndata 0\n"]
        for oid, size in sizes.items():
            self.hold(oid)
            pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
            commands.append(f"M 100644 inline {oid}\ndata {len(pointer)}\n{pointer}\n")
        await self.git.run("fast-import", "--quiet", stdin="".join(commands).encode())
        result = await self.git.attempt("lfs", "fetch", "origin", ref)
        return str(self.git.failure(result)) if result.status else ""

    async def upload(self, oid: str) -> None:
        """Objects that arrive while others are on their way share the next login."""
        self._waiting.append(oid)
        async with self._lock:
            if oid in self._waiting:
                batch, self._waiting = self._waiting, []
                failure = HostError("the upload was interrupted. Try again.")
                self._outcomes |= dict.fromkeys(batch, failure)
                result = await self.git.attempt("lfs", "push", "--object-id", "origin", *batch)
                self._outcomes |= dict.fromkeys(
                    batch, self.git.failure(result) if result.status else None
                )
        if outcome := self._outcomes[oid]:
            raise outcome
