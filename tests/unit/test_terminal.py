import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain.clipboard import ClipboardFilter
from flar.domain.terminal_modes import ModeTracker, has_suspend_key

COPY, QUERY = b"\x1b]52;c;aGk=\x07", b"\x1b]52;c;?\x07"


def splits(data):
    """Whole, cut once at each place, and byte by byte."""
    return [*([data[:at], data[at:]] for at in range(len(data))), [bytes([b]) for b in data]]


def output(pieces, typed=b"", seconds_later=1):
    clipboard = ClipboardFilter()
    clipboard.filter_input(typed, 100)
    return b"".join(clipboard.filter_output(each, 100 + seconds_later) for each in pieces if each)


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
        assert is_refused(query, output(pieces, typed=b"k")), pieces


@pytest.mark.parametrize(
    "copy",
    [
        COPY,
        b"\x1bPtmux;\x1b" + COPY + b"\x1b\\",
        b"\x1b]5522;type=write\x1b\\",
        b"\x1b]1337;Copy=:aGk=\x07",
    ],
)
def test_a_copy_passes_only_shortly_after_a_key(copy):
    for pieces in splits(copy):
        assert output(pieces, typed=b"k") == copy, pieces
        assert is_refused(copy, output(pieces, typed=b"k", seconds_later=6)), pieces


@pytest.mark.parametrize(
    ("typed", "is_key"),
    [
        *((key, True) for key in (b"\r", b"\x1bc", b"\x1b[A", b"\x1b[99;5u", b"\x1b[3~")),
        *((click, True) for click in (b"\x1b[<0;5;5M", b"\x1b[<0;5;5m", b"\x1b[M !!")),
        *((motion, False) for motion in (b"\x1b[<35;5;5M", b"\x1b[MC!!", b"\x1b[I", b"\x1b[O")),
        *((answer, False) for answer in (b"\x1b[1;1R", b"\x1b[?62;c", b"\x1b[?1u", b"\x1b[0n")),
        (b"\x1b]11;rgb:0/0/0\x07", False),
        (b"\x1bP>|xterm(1)\x1b\\", False),
    ],
)
def test_what_the_sandbox_can_provoke_is_no_key(typed, is_key):
    for pieces in splits(typed) if not is_key else [[typed]]:
        clipboard = ClipboardFilter()
        assert b"".join(clipboard.filter_input(each, 0) for each in pieces if each) == typed
        assert (clipboard.filter_output(COPY, 1) == COPY) is is_key, pieces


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
        assert b"".join(clipboard.filter_input(each, 0) for each in pieces if each) == passed, (
            pieces
        )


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
        assert tracker.reset == reset, pieces


@pytest.mark.parametrize(
    ("typed", "expected"),
    [(b"\x1a", True), (b"\x1b[122;5u", True), (b"\x1b[27;5;122~", True), (b"z\x1b[122;1u", False)],
)
def test_ctrl_z_in_each_protocol(typed, expected):
    assert has_suspend_key(typed, b"\x1a") is expected
