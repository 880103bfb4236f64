import stat

import pytest

from flar.domain import hard_links
from flar.domain.hard_links import Access, Room, SharedFile
from flar.domain.manifest import LINK, STAMP, Folder, Manifest
from flar.domain.mounts import Layout, Mount, fresh, same

ME, OTHER = 1000, 1001


def shared(links, *mounts, owner=ME, mode=stat.S_IFREG | 0o444, own=(), **access):
    """One file, with the names `a` and `b` in the project."""
    listing = Manifest({"": Folder("work", "a/b", 2 * STAMP.pack(mode, 1, 7, 0, 0))})
    linked = {"": b"".join(LINK.pack(number, 1, links, owner) for number in (0, 1))}
    layout = Layout((same("rw", "/p", ""), *mounts))
    files = hard_links.shared_files(listing, linked, Access("/p", layout, ME, **access), own)
    return "".join(path for file in files for path in file.paths)


@pytest.mark.parametrize(
    ("links", "mounts", "facts", "expected"),
    [
        (2, [], {}, ""),
        (3, [], {}, "ab"),
        (3, [], {"own": [(1, 7)]}, ""),
        (3, [], {"own": [(2, 7)]}, "ab"),
        (2, [same("ro", "/p/a", "")], {}, "b"),
        (2, [fresh("blank", "/p/b", "")], {}, "a"),
        (2, [Mount("rw", "/p/a", "/copy", "")], {}, "b"),
        (3, [same("ro", "/p", "")], {}, ""),
        (3, [same("ro", "/p", "")], {"can_unmount": True}, "ab"),
        (3, [], {"opened": ["/p/a"]}, ""),
        (3, [], {"owner": OTHER}, ""),
        (3, [], {"owner": OTHER, "mode": stat.S_IFREG | 0o664}, "ab"),
        (3, [], {"mode": stat.S_IFLNK | 0o777}, ""),
    ],
)
def test_a_file_is_shared_unless_all_of_its_names_are_writable(links, mounts, facts, expected):
    assert shared(links, *mounts, **facts) == expected


@pytest.mark.parametrize(
    ("room", "tops"),
    [
        (Room(1, 1), ""),
        (Room(11, 1), "b"),
        (Room(14, 1), "ab"),
        (Room(1 << 50, 1), "ab"),
        (Room(5, 4096), "b"),
        (Room(6, 4096), "ab"),
        (Room(6, 4096, inodes=5), "b"),
    ],
)
def test_a_top_folder_is_copied_whole_or_not_at_all(room, tops):
    sizes = {"a/1": 3, "a/2": 3, "b": 1, "c": hard_links.MAX_COPIED}
    files = [SharedFile(1, 1, size, [path]) for path, size in sizes.items()]
    assert hard_links.fitting(files, room) == set(tops)


def test_many_files_are_covered_by_their_folders():
    paths = [f"data/{number % 2}/{number}" for number in range(101)]
    assert hard_links.covers([SharedFile(1, 1, 1, paths[:100])]) == sorted(paths[:100])
    assert hard_links.covers([SharedFile(1, 1, 1, ["a", *paths])]) == ["a", "data/0", "data/1"]
