"""The fuzzer's targets, on a few seeded mutations. tests/fuzz/run.py goes much further."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.parsers import SAMPLES

PIECES = st.binary(max_size=3) | st.sampled_from(
    [b"\\ud800", b"\\u0000", b"\0", b"\r\n", b"[", b'"', b"e999", b"../", b"%"]
)
EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 3), PIECES), max_size=4)


@pytest.mark.parametrize("target", SAMPLES, ids=lambda target: target.__name__)
@settings(max_examples=200)
@given(st.integers(0, 9), EDITS)
def test_damaged_input_is_refused_or_read_soundly(target, choice, edits):
    data = bytearray(SAMPLES[target][choice % len(SAMPLES[target])])
    for at, length, piece in edits:
        at %= len(data)
        data[at : at + length] = piece
    target(bytes(data))
