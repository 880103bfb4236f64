"""The repositories in folders that --rw adds outside the project, and which of them are new."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from flar.adapters.git.store import layout_of
from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.manifest import FoundRepository, is_git_directory
from flar.domain.paths import within_any
from flar.domain.run import Run

if TYPE_CHECKING:
    from flar.adapters.sandbox.live import LiveSandbox

_RECORD = "git-added.json"
_MAX_RECORD = 1 << 28
_MARKS = ("HEAD", "objects", "refs", "commondir")


def near_the_top(top: str) -> Iterator[FoundRepository]:
    """Such a folder is not searched in depth: it may be a large cache."""
    children = (f"{top}/{name}" for name, kind in ROOT.entries(top) if kind == "dir")
    for folder in (top, *(child for child in children if not child.endswith("/.git"))):
        # Another user's folder is closed to the sandbox as well.
        with suppress(PermissionError):
            if ROOT.kind(f"{folder}/.git"):
                yield FoundRepository(folder, False)
            elif ROOT.kind(f"{folder}/HEAD"):
                if is_git_directory([name for name in _MARKS if ROOT.kind(f"{folder}/{name}")]):
                    yield FoundRepository(folder, True)


def record(run: Run, folders: Iterable[str]) -> None:
    """Before the sandbox can write them."""
    known = _recorded(run)
    new = {top: list(map(_identity, near_the_top(top))) for top in folders if top not in known}
    if new:
        ROOT.write(f"{run.folder}/{_RECORD}", json.dumps(known | new).encode())


def made_by(run: Run) -> tuple[list[FoundRepository], dict[str, list[str]]]:
    """The new repositories, and by folder the identities of those that it had."""
    known = _recorded(run)
    old = {identity for each in known.values() for identity in each}
    found = (each for top in known for each in near_the_top(top))
    return [each for each in found if _identity(each) not in old], known


class AddedFolders:
    """Follows `flar allow --rw`."""

    def widen(self, sandbox: "LiveSandbox") -> list[str]:
        run, layout = sandbox.run, layout_of(sandbox.run)
        own = [
            run.workspace.root,
            *(each.gitdir for each in (layout.repositories if layout else ())),
        ]
        paths = (resolve_links(path)[1] for path in run.policy.rw)
        record(run, (p for p in paths if ROOT.kind(p) == "dir" and not within_any(p, own)))
        return []


def _identity(found: FoundRepository) -> str:
    return identity_of(found.path if found.bare else f"{found.path}/.git")


def _recorded(run: Run) -> dict[str, list[str]]:
    raw = ROOT.read_or_none(f"{run.folder}/{_RECORD}", _MAX_RECORD)
    # A power cut can leave a file that was just written empty.
    return dict(json.loads(raw)) if raw else {}
