"""Refs and reflogs of a private git directory: which side wins, and what may reach the host.

A ref is named by its path in the git directory, such as `worktrees/topic/HEAD`. Its value is an
object id, `ref: NAME`, or None if it does not exist.
"""

import re
import zlib
from collections import Counter
from collections.abc import Hashable
from typing import Literal

from flar.domain.gitconfig import without_tokens

Direction = Literal["none", "agreed", "inward", "outward", "conflict"]
Action = Literal["offer", "offer the log", "keep private", "leave", "take"]

UNBORN = "ref: refs/heads/flar-not-yet-known"
"""A new HEAD on the host, until the sandbox's has been checked."""
STASH = "refs/stash"
RESCUED = "refs/flar/rescued"
ROOT_REFS = frozenset(
    """HEAD ORIG_HEAD CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD AUTO_MERGE MERGE_AUTOSTASH
    BISECT_HEAD BISECT_EXPECTED_REV""".split()  # noqa: SIM905
)
OBJECT_ID = r"(?:[0-9a-f]{64}|[0-9a-f]{40})"
MAX_LOG = 64 << 20
_PER_WORKTREE = ("refs/bisect/", "refs/worktree/", "refs/rewritten/")
# A replacement changes what the host's git shows of a commit.
_PRIVATE = ("refs/replace/", "refs/flar/")
_BAD_NAME = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/[.-]|\.lock(/|\Z)|[./]\Z"
_LOG_LINE = rf"{OBJECT_ID} {OBJECT_ID} [^<>\n\0]*<[^<>\n\0]*> \d+ [+-]\d{{4}}(?:\t[^\n\0]*)?\n"


def direction(base: tuple[Hashable, Hashable], host: Hashable, private: Hashable) -> Direction:
    """`base` holds the host's and the private value when they were last compared."""
    host_changed, private_changed = host != base[0], private != base[1]
    if not host_changed and not private_changed:
        return "none"
    if host == private:
        return "agreed"
    if host_changed and private_changed:
        return "conflict"
    return "inward" if host_changed else "outward"


def action(
    ref: str,
    base: tuple[str | None, str | None],
    host: str | None,
    private: str | None,
    has_new_entries: bool,
) -> Action:
    """What is offered is checked before the host gets it. `take` gives the sandbox the host's."""
    way = direction(base, host, private)
    if way in ("outward", "conflict") and may_publish(ref, private):
        return "offer"
    if way == "outward" and private:
        return "keep private"
    if has_new_entries and host:
        return "offer the log"
    return "leave" if way == "none" and host != private else "take"


def split_area(path: str) -> tuple[str, str]:
    """`worktrees/NAME/`, or nothing for the main checkout, and the rest of the path."""
    if not path.startswith("worktrees/"):
        return "", path
    name, _, rest = path[len("worktrees/") :].partition("/")
    return f"worktrees/{name}/", rest


def log_path(ref: str) -> str:
    area, name = split_area(ref)
    return f"{area}logs/{name}"


def ref_of(path: str) -> str | None:
    """The ref that a file in a git directory holds, or holds the log of."""
    area, name = split_area(path)
    name = name.removeprefix("logs/")
    is_ref = name in ROOT_REFS or name.startswith(_PER_WORKTREE if area else "refs/")
    return area + name if is_ref else None


def is_shared(ref: str) -> bool:
    """Whether all checkouts of the repository have this ref in common."""
    return ref.startswith("refs/") and not ref.startswith(_PER_WORKTREE)


def is_valid_name(name: str) -> bool:
    """git's rules, and no part that a command would take for an option."""
    return name.startswith("refs/") and not re.search(_BAD_NAME, name)


def is_valid_value(value: str) -> bool:
    if value.startswith("ref: "):
        return is_valid_name(value[5:])
    return bool(re.fullmatch(OBJECT_ID, value))


def may_publish(ref: str, value: str | None) -> bool:
    name = split_area(ref)[1]
    if name not in ROOT_REFS and (not is_valid_name(name) or name.startswith(_PRIVATE)):
        return False
    if value is None:
        return name != "HEAD"
    if name == "HEAD" and value.startswith("ref: "):
        return value.startswith("ref: refs/heads/") and is_valid_value(value)
    return is_valid_value(value) and not value[5:].startswith(_PRIVATE)


def is_checked_out_by_name(ref: str) -> bool:
    """Such a ref must name a commit."""
    name = split_area(ref)[1]
    return name in ("HEAD", STASH) or name.startswith("refs/heads/")


def is_worth_rescuing(ref: str, value: str | None) -> bool:
    name = split_area(ref)[1]
    is_id = value is not None and not value.startswith("ref: ")
    return is_id and (name not in ROOT_REFS or name in ("HEAD", "MERGE_AUTOSTASH"))


def log_lines(log: bytes) -> list[bytes]:
    """The well-formed entries."""
    return re.findall(f"(?m)^{_LOG_LINE}".encode(), log[: log.rfind(b"\n") + 1]) if log else []


def mark_of(log: bytes) -> list[int] | None:
    """Tells later how much of a log is old. A line that git is still writing counts as new."""
    log = log[: log.rfind(b"\n") + 1]
    return [len(log), zlib.crc32(log)] if log else None


def new_entries(private: bytes, host: bytes, mark: list[int] | None) -> list[bytes]:
    """Logs only grow on the host, so that nothing inside can wipe its way back."""
    if mark and zlib.crc32(private[: mark[0]]) == mark[1]:
        return log_lines(private[mark[0] :])
    if private == (shown := log_for_sandbox(host)):
        return []
    had = {*log_lines(shown), *log_lines(host)}
    return [line for line in log_lines(private) if line not in had]


def ids_in(lines: list[bytes]) -> set[str]:
    ids = {word.decode() for line in lines for word in line.split(b" ", 2)[:2]}
    return {each for each in ids if each.strip("0")}


def log_for_sandbox(log: bytes) -> bytes:
    """`git pull URL` records its arguments."""
    return without_tokens(log.decode("latin-1")).encode("latin-1") if b"://" in log else log


def merge_stash(base: list[bytes], host: list[bytes], private: list[bytes]) -> list[bytes]:
    """The host's entries, less those dropped inside, and then those made inside. Oldest first."""
    before, inside = Counter(map(_stash_key, base)), Counter(map(_stash_key, private))
    on_host = Counter(map(_stash_key, host))
    dropped = (before - inside) - (before - on_host)
    added = (inside - before) - (on_host - before)
    merged = []
    for line in host:
        if dropped[_stash_key(line)]:
            dropped[_stash_key(line)] -= 1
        else:
            merged.append(line)
    for line in private:
        if added[_stash_key(line)]:
            added[_stash_key(line)] -= 1
            merged.append(line)
    chained, previous = [], b""
    for line in merged:
        _, new, rest = line.split(b" ", 2)
        chained.append(b" ".join((previous or b"0" * len(new), new, rest)))
        previous = new
    return chained


def _stash_key(line: bytes) -> bytes:
    return line.split(b" ", 2)[1]
