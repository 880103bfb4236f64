"""Which files of a git directory a snapshot holds. Copying them takes no git process."""

from collections.abc import Iterable
from contextlib import suppress

from flar.adapters.git.checkouts import Checkout, checkout_at
from flar.adapters.snapshots.walk import walk_some
from flar.domain.manifest import Folder, FoundRepository

OPERATION = frozenset(
    ("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG", "AUTO_MERGE", "REBASE_HEAD")
) | {"CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply", "rebase-merge", "sequencer"}
_REFS = frozenset(("HEAD", "packed-refs", "refs", "reftable"))
_STASH_LOG = ("logs", "logs/refs", "logs/refs/stash")


def checkouts(repositories: Iterable[FoundRepository]) -> list[Checkout]:
    found = []
    for path, bare in repositories:
        # Another user's repository can be neither read here nor written inside.
        with suppress(PermissionError):
            found.append(Checkout(path, path, path) if bare else checkout_at(path))
    return list({each.gitdir: each for each in reversed(found) if each}.values())[::-1]


def list_state(found: Iterable[Checkout]) -> dict[str, Folder]:
    folders: dict[str, Folder] = {}
    for gitdir in dict.fromkeys(path for each in found for path in (each.common, each.gitdir)):
        with suppress(PermissionError):
            folders |= walk_some(gitdir, _is_state)
    return folders


def is_index(path: str) -> bool:
    return path == "index" or path.startswith("sharedindex.")


def _is_state(path: str) -> bool:
    top = path.partition("/")[0]
    is_wanted = top in _REFS or top in OPERATION or is_index(path) or path in _STASH_LOG
    return is_wanted and not path.endswith(".lock")
