"""Line differences as hunks, in time that a hostile file cannot blow up.

difflib alone is cubic at worst. So lines that occur once on each side are matched first, as in
git's patience diff, and difflib sees only the small gaps between them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

CONTEXT = 3
_MAX_GAP = 40_000
"""The product of both sides' lines. A larger gap is shown as replaced whole."""
_MAX_LEVELS = 4

Lines = Sequence[bytes]


class Edit(NamedTuple):
    old: range
    new: range


class Hunk(NamedTuple):
    old: range
    new: range
    lines: list[tuple[str, bytes]]
    """Each with its mark: a space, a minus or a plus."""


def split(content: bytes) -> list[bytes]:
    """Only a line feed ends a line, and stays with it."""
    *lines, rest = content.split(b"\n")
    return [line + b"\n" for line in lines] + ([rest] if rest else [])


def hunks(old: Lines, new: Lines) -> Iterator[Hunk]:
    group: list[Edit] = []
    for edit in _edits(old, new, range(len(old)), range(len(new)), _MAX_LEVELS):
        if group and edit.old.start - group[-1].old.stop > 2 * CONTEXT:
            yield _hunk(old, new, group)
            group = []
        group.append(edit)
    if group:
        yield _hunk(old, new, group)


def _hunk(old: Lines, new: Lines, edits: list[Edit]) -> Hunk:
    first, last = edits[0], edits[-1]
    lead, tail = min(CONTEXT, first.old.start), min(CONTEXT, len(old) - last.old.stop)
    at, lines = first.old.start - lead, list[tuple[str, bytes]]()
    for edit in edits:
        lines += ((" ", line) for line in old[at : edit.old.start])
        lines += (("-", old[number]) for number in edit.old)
        lines += (("+", new[number]) for number in edit.new)
        at = edit.old.stop
    lines += ((" ", line) for line in old[at : at + tail])
    return Hunk(
        range(first.old.start - lead, last.old.stop + tail),
        range(first.new.start - lead, last.new.stop + tail),
        lines,
    )


def _edits(old: Lines, new: Lines, left: range, right: range, levels: int) -> Iterator[Edit]:
    while left and right and old[left[0]] == new[right[0]]:
        left, right = left[1:], right[1:]
    while left and right and old[left[-1]] == new[right[-1]]:
        left, right = left[:-1], right[:-1]
    if not (left and right):
        if left or right:
            yield Edit(left, right)
    elif anchors := _anchors(old, new, left, right) if levels else []:
        start = (left.start, right.start)
        for i, j in (*anchors, (left.stop, right.stop)):
            if (i, j) != start:
                yield from _edits(old, new, range(start[0], i), range(start[1], j), levels - 1)
            start = (i + 1, j + 1)
    elif len(left) * len(right) <= _MAX_GAP:
        sides = old[left.start : left.stop], new[right.start : right.stop]
        for kind, i, end_i, j, end_j in SequenceMatcher(None, *sides).get_opcodes():
            if kind != "equal":
                yield Edit(left[i:end_i], right[j:end_j])
    else:
        yield Edit(left, right)


def _anchors(old: Lines, new: Lines, left: range, right: range) -> list[tuple[int, int]]:
    """The longest run, in order on both sides, of lines that each side has once."""
    in_old, in_new = Counter(old[i] for i in left), Counter(new[j] for j in right)
    where = {new[j]: j for j in right if in_new[new[j]] == 1}
    pairs = [(i, where[old[i]]) for i in left if in_old[old[i]] == 1 and old[i] in where]
    ends: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    run: list[tuple[int, int]] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(run):
            run.append(pair)
    return run[::-1]
