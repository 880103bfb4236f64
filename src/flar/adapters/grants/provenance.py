"""Records which URLs in a repository's config came from a sandbox.

The record lies in the host's git directory, which no sandbox can write. There it moves with the
repository, serves all of its worktrees, and outlasts `flar forget`.
"""

from collections.abc import Iterable

from flar.adapters.linux.safefs import RefusedFileError, Tree
from flar.domain.gitconfig import Entry
from flar.domain.grants import SANDBOX_URLS
from flar.domain.remotes import ALL_URLS, marks_for

_MAX_SIZE = 32 << 20
_HEADER = "# A sandbox added these URLs, so grants skip them. To approve one, delete its line."


def mark_urls(gitdir: Tree, added: Iterable[Entry], present: Iterable[Entry] = ()) -> None:
    """Call it before `added` reaches the config, which holds `present` until then."""
    if marks := marks_for(added, present):
        lines = _lines(gitdir) or [_HEADER]
        if new := set(marks).difference(lines):
            gitdir.clear(SANDBOX_URLS, "file")
            gitdir.write(SANDBOX_URLS, "\n".join([*lines, *sorted(new), ""]).encode())


def marked_urls(gitdir: Tree) -> set[str]:
    return set(_lines(gitdir))


def _lines(gitdir: Tree) -> list[str]:
    try:
        content = gitdir.read_or_none(SANDBOX_URLS, _MAX_SIZE) or b""
    except (RefusedFileError, PermissionError):
        # A sandbox can leave anything under this name in a repository that it makes.
        return [_HEADER, ALL_URLS]
    is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return [line.strip() for line in text.splitlines()]
