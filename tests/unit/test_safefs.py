import os

import pytest

from flar.adapters.linux.safefs import TooLargeError, Tree, resolve_links


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("canary")
    return tmp_path / "outside"


@pytest.fixture
def tree(tmp_path, outside):
    inside = tmp_path / "inside"
    inside.mkdir()
    (inside / "folder").symlink_to(outside)
    (inside / "link").symlink_to(outside / "file")
    (inside / "plain").write_text("short\n" + "x" * 50 + "\nlast")
    os.mkfifo(inside / "fifo")
    with Tree.at(str(inside)) as opened:
        yield opened


@pytest.mark.parametrize("path", ["link", "../outside/file", "fifo", "a\0b"])
def test_only_regular_files_inside_are_read(tree, path):
    assert tree.read_or_none("plain", 100)
    with pytest.raises(OSError, match=r"not a (regular file|plain path)"):
        tree.read_or_none(path, 100)


@pytest.mark.parametrize("path", ["missing", "missing/file", "plain/file", "folder/file"])
def test_what_is_missing_or_behind_a_link_is_absent(tree, path):
    assert (tree.read_or_none(path, 100), tree.kind(path), tree.entries(path)) == (None, "", [])


@pytest.mark.parametrize("method", ["stat", "kind", "entries", "stamps", "disk_usage"])
def test_a_failure_is_not_absence(tree, method):
    with pytest.raises(OSError, match="too long"):
        getattr(tree, method)("x" * 300)


def test_changes_stay_inside(tree, outside):
    with pytest.raises(NotADirectoryError):
        tree.write("folder/file", b"x")
    tree.write("link", b"x")
    assert [path for path, _ in tree.walk("")] == ["fifo", "folder", "link", "plain"]
    tree.remove("folder")
    assert (outside / "file").read_text() == "canary"


def test_reads_are_bounded(tree):
    with pytest.raises(TooLargeError):
        tree.read("plain", 10)
    assert list(tree.lines("plain", 10)) == [b"short\n", None, b"last"]


def test_clearing_a_place_loses_nothing(tree):
    tree.clear("plain/below", "dir")
    (aside,) = tree.glob("plain.flar-aside-*")
    assert tree.read(aside, 100).startswith(b"short")


def test_trace_agrees_with_the_kernel_and_survives_a_loop(tree, tmp_path, outside):
    assert resolve_links(f"{tmp_path}/inside/folder/../inside/link") == (
        [
            (f"{tmp_path}/inside/folder", str(outside)),
            (f"{tmp_path}/inside/link", f"{outside}/file"),
        ],
        f"{outside}/file",
    )
    (tmp_path / "loop").symlink_to("loop")
    assert resolve_links(f"{tmp_path}/loop")[1] == f"{tmp_path}/loop"
