import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain.images import format_of, may_name_images, readings
from flar.domain.keys import MAX_HELD_PASTE, PASTE_END, PASTE_START, KeyReader
from flar.domain.login_pages import login_page


def read(*parts):
    reader = KeyReader()
    pieces = [piece for part in parts for piece in reader.feed(part)]
    assert b"".join(piece.data for piece in pieces) + reader.pause() == b"".join(parts)
    return [piece for piece in pieces if piece.kind != "other"]


def splits(data):
    return [*([data[:at], data[at:]] for at in range(len(data))), [bytes([b]) for b in data]]


@pytest.mark.parametrize(
    "key",
    [
        *(b"\r", "é”".encode(), b"\x1bc", b"\x1bOA", b"\x1b[A", b"\x1b[99;5u", b"\x1b[3~"),
        *(b"\x1b[<0;5;5M", b"\x1b[<0;5;5m", b"\x1b[M !!", b"\x1b[118;5:3u", b"\x1b[118;6u"),
    ],
)
def test_keys_and_clicks(key):
    assert read(b"\x1b[0n" + key + b"\x1b[I") == [("key", key)]


@pytest.mark.parametrize(
    "key", [b"\x16", b"\x1b[118;5u", b"\x1b[118;133:1u", b"\x1b[1084::118;5u", b"\x1b[27;5;118~"]
)
def test_ctrl_v_in_each_protocol(key):
    assert read(b"a" + key) == [("key", b"a"), ("ctrl-v", key)]
    assert read(b"\x1b", key) == [("ctrl-v", key)]


@pytest.mark.parametrize(
    "answer",
    [
        *(b"\x1b[<35;5;5M", b"\x1b[MC!!", b"\x1b[MC\x16!", b"\x1b[MC\xc2\xa1!", b"\x1b[I\x1b[O"),
        *(b"\x1b[1;1R", b"\x1b[?62;c", b"\x1b[?1u", b"\x1b[0n", b"\x1b]11;rgb:0/0/0\x07"),
        *(b"\x1bP>|xterm(1)\x1b\\", b"\x1bP0$r\x07\x16\x1b\\", "\x1b]lÜ title\x1b\\".encode()),
        *(b"\x9b0n", b"\xc2\x9b0n", b"\x9dltitle\x9c", b"\x1b/Z", b"\x1b]l" + b"x" * 200 + b"\a"),
        b"\x1b]l" + PASTE_START + b"/a.png" + PASTE_END + b"\x1b\\",
    ],
)
def test_what_a_sandbox_can_provoke_is_no_key(answer):
    for parts in splits(answer):
        assert read(*parts) == [], parts


def test_a_paste_is_one_piece_and_holds_no_keys():
    for parts in splits(PASTE_START + b"a\x16\x1b[Ab" + PASTE_END + b"\x16"):
        assert read(*parts)[1:] == [("paste", b"a\x16\x1b[Ab"), ("ctrl-v", b"\x16")], parts


def test_a_long_paste_is_not_held_back():
    start = PASTE_START + b"\x16" * (MAX_HELD_PASTE + 1)
    assert b"".join(piece.data for piece in KeyReader().feed(start)) == start
    for parts in splits(PASTE_END + b"k"):
        assert read(start, *parts)[1:] == [("key", b"k")], parts


def test_keys_count_again_after_a_pause():
    reader = KeyReader()
    reader.distrust()
    assert (reader.feed(b"\x16"), reader.needs_pause) == ([("other", b"\x16")], True)
    reader.pause()
    assert (reader.feed(b"\x16"), reader.needs_pause) == ([("ctrl-v", b"\x16")], False)


PARTS = [PASTE_START, PASTE_END, *(bytes([b]) for b in b"\x1b[]M201~\x16\a\\\x9bk"), "é".encode()]


@given(st.lists(st.lists(st.sampled_from(PARTS)).map(b"".join)))
def test_no_input_is_lost_or_changed(parts):
    assert all(piece.data in b"".join(parts) for piece in read(*parts))


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("/a/Screenshot from 1.png", ["/a/Screenshot from 1.png"]),
        ("/a/it's.PNG\r", ["/a/it's.PNG"]),
        ("'/a/b c.jpg' ", ["/a/b c.jpg"]),
        (r"/a/b\ c.webp /d.gif", ["/a/b c.webp", "/d.gif"]),
        ("file:///a/b%20%C3%A9.png\r\nfile://localhost/c.png\r\n", ["/a/b é.png", "/c.png"]),
        ("~/a.jpeg", ["/home/me/a.jpeg"]),
    ],
)
def test_paths_as_terminals_and_file_managers_write_them(text, paths):
    assert paths in readings(text, "/home/me")
    assert may_name_images(text)


@pytest.mark.parametrize(
    "text",
    ["", "a.png", "see /a.png", "/a.png is it", "/a.txt", "/a%2Epng", "file://b/a.png", "/\0.png"],
)
def test_other_text_names_no_image(text):
    assert readings(text, "/home/me") == []


def test_an_image_is_known_by_its_content():
    contents = (b"\xff\xd8\xff\xe0", b"RIFF\n\0\0\0WEBP", b"GIF89a", b"RIFF\0\0\0\0WAVE", b"")
    assert [format_of(each) for each in contents] == ["jpeg", "webp", "gif", None, None]


PAGES = ["https://a.test/login?client_id=ours&prompt=ask"]
GOOD = "https://a.test/login?client_id=ours&redirect_uri=http%3A%2F%2Flocalhost%3A1455%2Fcb&s=a+b"


def test_a_login_page_gets_the_parameters_of_the_profile():
    assert login_page(GOOD, PAGES) == (f"{GOOD}&prompt=ask", 1455)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(("a.test", host) for host in ("b.test", "a.test.b.test", "a.test@b.test", "a.test:8")),
        *(("login", path) for path in ("login/../x", "login2")),
        *(("localhost", host) for host in ("b.test", "localhost.b.test")),
        *(("1455", port) for port in ("631", "70000", "1455%40b.test")),
        *(("a+b", rest) for rest in ("a b", "a#b", "a'b", "$(a)", "a;b", "é", "%s", "a" * 4000)),
        *(("&s=", f"&{more}&s=") for more in ("prompt=none", "client_id=ours", "redirect_uri=x")),
        *(("ours", "theirs"), ("https", "http"), ("redirect_uri", "other"), ("cb", "cb%3Fa")),
    ],
)
def test_any_other_address_is_refused(old, new):
    assert login_page(GOOD.replace(old, new), PAGES) is None


# A process of its own, since what is registered for forks stays.
FORK_DURING_A_READ = """
import os, sys, threading
from types import SimpleNamespace as Fake
from flar.adapters.desktop.pasting import ImagePaster
from flar.adapters.desktop.services import ImageService

reading, forking = threading.Event(), threading.Event()

def read(self, piece):
    reading.set()
    forking.wait()
    reading.clear()

ImagePaster.replace, user = read, Fake()
ImageService(None, Fake(user=user)).open(Fake(run=Fake(kind="run")))
os.register_at_fork(before=forking.set)
# No thread runs now until the other one blocks.
sys.setswitchinterval(1000)
threading.Thread(target=user.replace, args=(None,)).start()
reading.wait()
if os.fork() == 0:
    os.write(1, b"during" if reading.is_set() else b"after")
    os._exit(0)
os.wait()
"""


def test_no_helper_is_forked_while_the_clipboard_is_read():
    """It would hold the reader's pipes open, and the terminal would hang."""
    line = [sys.executable, "-c", FORK_DURING_A_READ]
    assert subprocess.run(line, capture_output=True, check=True, timeout=60).stdout == b"after"
