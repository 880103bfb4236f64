"""The object folders of other repositories that a `--shared` or `--reference` clone uses."""

import os
from collections.abc import Callable

from flar.adapters.linux.safefs import ROOT, RefusedFileError, resolve_links

ALTERNATES = "info/alternates"
DISTRUSTED = "info/flar-distrusted-alternates"
"""A copy of alternates that a sandbox may have written. It lies beside them, so that it outlasts
a move of the project and `flar forget`."""
_MAX_DEPTH = 5


def read_alternates(objects: str) -> bytes:
    try:
        return ROOT.read_or_none(f"{objects}/{ALTERNATES}", 1 << 16) or b""
    except RefusedFileError:
        return b""


def listed_in(alternates: bytes) -> list[str]:
    lines = os.fsdecode(alternates).split("\n")
    return [line for line in lines if line and not line.startswith("#") and "\0" not in line]


def borrowed_by(
    objects: str, is_trusted: Callable[[str], bool], depth: int = _MAX_DEPTH
) -> list[str]:
    """Real paths. `is_trusted` says whether no sandbox can have written a file or link."""
    if not depth or not is_trusted(f"{objects}/{ALTERNATES}"):
        return []
    found = []
    for line in listed_in(read_alternates(objects)):
        links, real = resolve_links(os.path.join(objects, line))
        if all(is_trusted(link) for link, _ in links) and ROOT.kind(f"{real}/pack") == "dir":
            found += [real, *borrowed_by(real, is_trusted, depth - 1)]
    return list(dict.fromkeys(found))
