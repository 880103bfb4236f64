"""Index entries: how two indexes differ, and which entries may reach the host."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

GITLINK = "160000"
_MODES = ("100644", "100755", "120000", GITLINK)
_BLOCK = 1 << 14


class Entry(NamedTuple):
    mode: str
    id: str
    stage: str
    skip_worktree: bool = False
    assume_unchanged: bool = False
    intent_to_add: bool = False

    def without_flags(self) -> "Entry":
        return self._replace(skip_worktree=False, assume_unchanged=False)


Entries = tuple[Entry, ...]
"""Of one path: none, one, or the stages of a conflict."""


def parse(records: Iterable[bytes]) -> dict[str, Entries]:
    """Records of `git ls-files -v --stage -z`. The tag `N` marks an intent to add."""
    found: dict[str, Entries] = defaultdict(tuple)
    for record in records:
        if record:
            fields, _, path = record.decode(errors="surrogateescape").partition("\t")
            tag, mode, id, stage = fields.split()
            found[path] += (Entry(mode, id, stage, tag in "Ss", tag.islower(), tag == "N"),)
    return dict(found)


def entries_of(listing: bytes, paths: Iterable[str]) -> dict[str, Entries]:
    wanted = {path.encode(errors="surrogateescape") for path in paths}
    if len(wanted) > 20:
        records = [each for each in listing.split(b"\0") if each.partition(b"\t")[2] in wanted]
    else:
        records = [each for path in wanted for each in _records_ending(listing, b"\t%s\0" % path)]
    found = parse(records)
    names = (path.decode(errors="surrogateescape") for path in wanted)
    return {name: found.get(name, ()) for name in names}


def _records_ending(listing: bytes, ending: bytes) -> Iterable[bytes]:
    at = listing.find(ending)
    while at >= 0:
        yield listing[listing.rfind(b"\0", 0, at) + 1 : at + len(ending) - 1]
        at = listing.find(ending, at + 1)


def changed_paths(before: bytes, after: bytes) -> set[str]:
    """Equal blocks at both ends are skipped, so a small change in a large index costs little."""
    start, end, shorter = 0, 0, min(len(before), len(after))
    while (
        start + _BLOCK <= shorter
        and before[start : start + _BLOCK] == after[start : start + _BLOCK]
    ):
        start += _BLOCK
    start = before.rfind(b"\0", 0, start) + 1
    while start + end + _BLOCK <= shorter and _block_before(before, end) == _block_before(
        after, end
    ):
        end += _BLOCK
    if end:
        end = len(before) - before.find(b"\0", len(before) - end) - 1
    old, new = (set(each[start : len(each) - end].split(b"\0")) for each in (before, after))
    return {each.partition(b"\t")[2].decode(errors="surrogateescape") for each in old ^ new if each}


def _block_before(listing: bytes, end: int) -> bytes:
    return listing[len(listing) - end - _BLOCK : len(listing) - end]


def content(entries: Entries) -> Entries:
    return tuple(entry.without_flags() for entry in entries)


def is_plain(path: str, entries: Entries) -> bool:
    """git checks a path when it adds an entry, but not when it checks one out."""
    is_escape = re.search(r"(?i)(\A|/)(\.\.?|\.git|)(/|\Z)", path)
    return not is_escape and all(entry.mode in _MODES for entry in entries)


def for_the_host(
    path: str, private: Entries, host: Entries, is_left_out: bool, is_masking: bool
) -> Entries:
    """What the host's entries become. Flags that hide a change stay private.

    A file that a sparse checkout `is_left_out` of keeps its flag, or the host would commit its
    deletion.
    """
    if not is_plain(path, private):
        return host
    wanted = tuple(
        entry.without_flags()._replace(skip_worktree=entry.skip_worktree and is_left_out)
        for entry in private
    )
    # The user's own flags stay, unless they were cleared inside. Masks clear them unasked.
    keeps_flags = (wanted != private or is_masking) and not is_left_out
    return host if keeps_flags and content(private) == content(host) else wanted


def has_gitlink(entries: Entries) -> bool:
    return any(entry.mode == GITLINK for entry in entries)


def index_info(changes: Mapping[str, Entries], id_length: int) -> bytes:
    """Input for `git update-index -z --index-info`. Removals first: a file may become a folder."""
    lines = [f"0 {'0' * id_length}\t{path}" for path in sorted(changes, reverse=True)]
    for path in sorted(changes):
        kept = (entry for entry in changes[path] if not entry.intent_to_add)
        lines += [f"{entry.mode} {entry.id} {entry.stage}\t{path}" for entry in kept]
    return "".join(f"{line}\0" for line in lines).encode(errors="surrogateescape")


def is_masked(path: str, masks: frozenset[str]) -> bool:
    """A mask is a tracked file or folder that is hidden or read-only in the sandbox."""
    while masks and path:
        if path in masks:
            return True
        path = path.rpartition("/")[0]
    return False


_MASKS_HEADER = b"# Hidden or read-only in flar's sandbox\n"


def patterns_with_masks(patterns: bytes | None, masks: Iterable[str]) -> bytes:
    """Sparse patterns are the one way to make git leave a file alone, even in a checkout."""
    escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", mask).replace("\n", "?") for mask in sorted(masks))
    lines = "".join(f"!/{mask}\n!/{mask}/**\n" for mask in escaped)
    own = (patterns or b"/*").rstrip(b"\n")
    return own + b"\n" + _MASKS_HEADER + lines.encode(errors="surrogateescape")


def may_unignore(rules: bytes, name: str) -> bool:
    """Whether a `!` line among ignore rules could apply to a file of that name. It errs to yes."""
    from fnmatch import fnmatchcase

    lines = rules.decode("utf-8-sig", "surrogateescape").lower().split("\n")
    lasts = (line[1:].rstrip("\r ").rpartition("/")[2] for line in lines if line.startswith("!"))
    return any("[" in last or "\\" in last or fnmatchcase(name.lower(), last) for last in lasts)


def patterns_without_masks(patterns: bytes) -> bytes:
    return patterns.partition(_MASKS_HEADER)[0]
