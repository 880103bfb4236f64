import base64
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain.clipboard import MAX_COPY, ClipboardFilter
from flar.domain.terminal_modes import PLAIN_TEXT, ModeTracker, has_suspend_key

COPY, QUERY = b"\x1b]52;c;aGk=\x07", b"\x1b]52;c;?\x07"


def splits(data):
    """Whole, cut once at each place, and byte by byte."""
    return [*([data[:at], data[at:]] for at in range(len(data))), [bytes([b]) for b in data]]


def output(pieces, may_copy=False):
    clipboard = ClipboardFilter()
    return b"".join(clipboard.filter_output(each, may_copy) for each in pieces if each)


def copy_of(text):
    return b"\x1b]52;c;" + base64.b64encode(os.fsencode(text)) + b"\x07"


def is_refused(before, after):
    return after != before and after.replace(b"9999", b"") == before


@pytest.mark.parametrize(
    "query",
    [
        QUERY,
        b"\x1b]52;;?\x1b\\",
        b"\x1b]00052;pc;?\x07",
        b"\x1b\x00]5\n2\r;c;?\x07",
        b"\x1b]52;c;\n?\x07",
        b"\x1b]52;c\x00;?\x07",
        b"\x1b]52;" + b"c" * 40 + b";?\x07",
        b"\xc2\x9d52;c;?\x07",
        b" \x9d52;c;?\x07",
        b"\x1bPtmux;\x1b\x1b]52;c;?\x07\x1b\\",
        b"\x1b]5522;type=read;dGV4dC9wbGFpbg==\x1b\\",
    ],
)
def test_a_query_never_passes_however_it_is_split(query):
    for pieces in splits(query):
        assert is_refused(query, output(pieces, may_copy=True)), pieces


@pytest.mark.parametrize(
    "copy",
    [
        COPY,
        b"\x1b]52;;aGk\x1b\\",
        b"\x1bPtmux;\x1b" + COPY + b"\x1b\\",
        *map(copy_of, ("/src/a.py", "see /a.png", "é\tb\r\n", "")),
    ],
)
def test_a_copy_passes_only_after_a_key(copy):
    for pieces in splits(copy):
        assert output(pieces, may_copy=True) == copy, pieces
        assert is_refused(copy, output(pieces)), pieces


@pytest.mark.parametrize(
    "copy",
    [
        *map(copy_of, ("/home/me/a.png", " '~/a b.JPG'\n", "file:///a.gif", "\u200b/a.p\u200bng")),
        *map(copy_of, ("\x16", "a\x1b[201~b", "\x9b", "\udcff")),
        b"\x1b]52;c;L2Eu\ncG5n\x07",
        b"\x1b]52;c;L2Eu\x1bxcG5n\x07",
        b"\x1b]5522;type=write\x1b\\",
        b"\x1b]1337;Copy=:aGk=\x07",
    ],
)
def test_a_copy_that_could_choose_an_image_never_passes(copy):
    for pieces in splits(copy):
        assert is_refused(copy, output(pieces, may_copy=True)), pieces


def test_a_copy_is_held_back_only_up_to_a_limit():
    start = b"\x1b]52;c;" + b"YWFh" * (MAX_COPY // 4)
    assert is_refused(start, output([start[:9], start[9:]], may_copy=True))


@pytest.mark.parametrize(
    ("answer", "passed"),
    [
        (b"\x1b]52;c;c2VjcmV0\x07x", b"\x1b]52;c;\x07x"),
        (b"a\x1b]52;;c2VjcmV0\x1b\\" * 2, b"a\x1b]52;;\x1b\\" * 2),
        (b"\x1b]5522;type=read:status=DATA;c2VjcmV0\x1b\\", b"\x1b]5522;\x1b\\"),
    ],
)
def test_an_answer_arrives_empty(answer, passed):
    for pieces in splits(answer):
        clipboard = ClipboardFilter()
        assert b"".join(clipboard.filter_input(each) for each in pieces if each) == passed, pieces


PIECES = [b"\x1b", b"]", b"5", b"2", b"0", b";", b"c", b"?", b"\x07", b"\n", "”é".encode(), b"[1m"]


@given(st.lists(st.lists(st.sampled_from(PIECES)).map(b"".join)))
def test_all_else_passes_unchanged(pieces):
    whole = b"".join(pieces) + b"." * 20
    passed = output([*pieces, b"." * 20])
    assert passed.replace(b"9999", b"") == whole
    commands = rb"\x1b\]0*52;"
    assert not re.search(commands, passed.replace(b"\n", b""))
    assert passed == whole or re.search(commands, re.sub(rb"\n", b"", whole))


@pytest.mark.parametrize(
    "text", ["”52;c;?", "\x1b]8;;http://a.test\x1b\\", "\x1b]1337;File=x\x07", "\x1b]520;?\x07"]
)
def test_text_and_other_commands_pass(text):
    for pieces in splits(text.encode()):
        assert output(pieces) == text.encode(), pieces


@pytest.mark.parametrize(
    ("written", "reset"),
    [
        (b"plain \x1b[1m\x1b[?25l\x1b[?25h\x1b[?12345h", b""),
        (b"\x1b[?25l", b"\x1b[?25h"),
        (b"\x1b[m\x1b[1m\x1b[?25l\x1b[0;1m\x1b[m\x1b=", b"\x1b[?25h\x1b>"),
        (b"\x1b[8m\x1b]0;never ended", b""),
        (b"\x1b[1;5r\x1b[6 q", b"\x1b7\x1b[r\x1b8\x1b[0 q"),
        (b"\x1b[1;5r\x1b[6 q\x1b[r\x1b[0 q", b""),
        (b"\x1b[?1002;1006h\x1b[?2004h", b"\x1b[?1002l\x1b[?1006l\x1b[?2004l"),
        (b"\x1b[>1u\x1b[>5u\x1b[<u", b"\x1b[<1u"),
        (b"\x1b[>1u\x1b[?1049h\x1b[>1u\x1b[>1u", b"\x1b[<2u\x1b[?1049l\x1b[<1u"),
        (b"\x1b[>4;2m\x1b=\x1b[=1;1u", b"\x1b[>4m\x1b>\x1b[=0u"),
        (b"\x1b[>4;2m\x1b=\x1b[>4m\x1b>\x1b[<9u", b""),
    ],
)
def test_the_reset_undoes_what_was_left_on(written, reset):
    for pieces in splits(written):
        tracker = ModeTracker()
        for piece in pieces:
            tracker.feed(piece)
        assert tracker.reset == PLAIN_TEXT + reset, pieces


@pytest.mark.parametrize(
    ("typed", "expected"),
    [(b"\x1a", True), (b"\x1b[122;5u", True), (b"\x1b[27;5;122~", True), (b"z\x1b[122;1u", False)],
)
def test_ctrl_z_in_each_protocol(typed, expected):
    assert has_suspend_key(typed, b"\x1a") is expected
