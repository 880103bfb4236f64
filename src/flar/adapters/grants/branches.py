"""Remembers which branches the project's runs created on a remote, and where they left them."""

import hashlib
import os
from collections.abc import Iterable

from flar.adapters.linux.safefs import ROOT
from flar.domain.remotes import Address

_MAX_RECORD = 1 << 20


class OwnBranches:
    def __init__(self, folder: str, address: Address) -> None:
        self._folder, self._remote = folder, address.identity()

    def tips(self, ref: str) -> list[str]:
        """Two while a push is under way, and after one whose end was not seen."""
        return (ROOT.read_or_none(self._path(ref), _MAX_RECORD) or b"").decode().split()

    def set(self, ref: str, tips: Iterable[str]) -> None:
        if content := " ".join(filter(None, tips)):
            ROOT.write(self._path(ref), content.encode())
        else:
            ROOT.unlink(self._path(ref))

    def _path(self, ref: str) -> str:
        return f"{self._folder}/{hashlib.sha256(os.fsencode(f'{self._remote} {ref}')).hexdigest()}"
