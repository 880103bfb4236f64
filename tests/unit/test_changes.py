"""Comparing snapshots, and deciding an undo, on trees that are plain dicts."""

import hashlib
import stat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain import losses, manifest, patches, summaries, undo
from flar.domain.changes import (
    Change,
    Changes,
    ChangeSet,
    RepositoryChange,
    compare,
    is_same,
    units,
)
from flar.domain.manifest import Entry, Folder, Manifest
from flar.domain.undo import GitState

FOLDER = Entry(stat.S_IFDIR | 0o755, 0, 1, 0, 0)
UNCOPIED = Entry(stat.S_IFREG | 0o644, 9, 7, 1, 1)


def file(text, mode=0o644):
    digest = hashlib.sha256(text.encode()).digest()
    return Entry(stat.S_IFREG | mode, len(text), 2, digest[0], digest[1], digest)


def listing(tree, **areas):
    """`tree` has a text for each file, and None for each folder."""
    folders = {}
    for folder in ("", *(path for path, text in tree.items() if text is None)):
        names = sorted(path for path in tree if path.rpartition("/")[0] == folder)
        entries = [FOLDER if tree[path] is None else file(tree[path]) for path in names]
        folders[folder] = Folder(
            areas.get(folder.partition("/")[0], "work"),
            "/".join(path.rpartition("/")[2] for path in names),
            b"".join(each.stamp for each in entries),
            b"".join(each.digest for each in entries),
        )
    return Manifest(folders)


class FakeFiles:
    def __init__(self, tree, links=True):
        self.tree, self._links = listing(tree), links

    def look(self, path, with_digest):
        return self.tree.entry(path)

    def count(self, folder):
        return len(self.tree.folders[folder].listing())

    def can_restore(self, entry):
        return entry.is_folder or entry.is_copied

    def can_link(self):
        return self._links


def plan(before, after, now, interrupted=(), **areas):
    old, new = listing(before, **areas), listing(after, **areas)
    files = Changes(compare(old, new))
    made = undo.plan_files(
        ChangeSet("r", files, units(files, old, new)), FakeFiles(now), interrupted
    )
    steps = [("+" if step.after else "-") + step.path for step in made.steps.files]
    return steps, [path for path, _ in made.left], made.reinstall


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (file("a"), file("a")._replace(inode=9, mtime=9, ctime=9), True),
        (file("a"), file("a")._replace(digest=file("b").digest), False),
        (file("a"), file("a", 0o755), False),
        (UNCOPIED, UNCOPIED.as_linked(), True),
        (UNCOPIED, UNCOPIED._replace(ctime=0), False),
        (FOLDER, FOLDER._replace(inode=9), True),
        (FOLDER._replace(area="host git"), FOLDER._replace(area="new git"), False),
        (FOLDER, None, False),
    ],
)
def test_sameness(one, other, same):
    assert is_same(one, other) == same


def test_what_could_not_be_listed_is_not_added():
    before = listing({"a": None}, a="unread")
    assert list(compare(before, listing({"a": None, "a/b": None, "a/b/c": "x"}))) == []


@pytest.mark.parametrize(
    ("before", "after", "now", "steps", "left"),
    [
        ({"a": "1"}, {"a": "2"}, {"a": "2"}, ["+a"], []),
        ({"a": "1"}, {"a": "2"}, {"a": "1"}, [], []),
        ({"a": "1"}, {"a": "2"}, {"a": "3"}, [], ["a"]),
        ({"a": "1"}, {"a": "2"}, {}, [], ["a"]),
        ({}, {"d": None, "d/a": "1"}, {"d": None, "d/a": "1"}, ["-d", "-d/a"], []),
        ({}, {"d": None, "d/a": "1"}, {"d": None, "d/a": "1", "d/b": "2"}, ["-d/a"], ["d"]),
        ({"d": None, "d/a": "1"}, {"d": "x"}, {"d": "x"}, ["+d", "+d/a"], []),
        ({"d": None, "d/a": "1"}, {"d": "x"}, {"d": "y"}, [], ["d/a"]),
        ({"d": None, "d/a": "1"}, {"d": None}, {}, [], ["d/a"]),
    ],
)
def test_files(before, after, now, steps, left):
    assert plan(before, after, now) == (steps, left, [])


def test_a_half_done_step_is_taken_up_again():
    swapped = ({"d": "1"}, {"d": None}, {})
    assert (plan(*swapped)[0], plan(*swapped, interrupted={"d"})[0]) == ([], ["+d"])


def test_in_a_rebuildable_folder_nothing_comes_back():
    before, after = {"m": None, "m/a": "1", "m/b": "1"}, {"m": None, "m/a": "2", "m/c": "2"}
    assert plan(before, after, after, m="rebuildable") == (["-m/a", "-m/c"], [], ["m"])


def test_a_new_repository_with_later_changes_stays_whole():
    after = {"g": None, "g/a": "1", "g/b": "1"}
    assert plan({}, after, after | {"g/b": "2"}, g="new git") == ([], ["g"], [])


@pytest.mark.parametrize("links", [True, False])
def test_a_file_without_a_copy_goes_only_if_it_can_be_linked(links):
    added = Changes([Change("a", None, file("x")._replace(digest=manifest.NO_CONTENT))])
    made = undo.plan_files(ChangeSet("r", added), FakeFiles({"a": "x"}, links))
    assert [step.before.is_linked for step in made.steps.files] == [True] * links
    assert made.left == [("a", "no copy")] * (not links)


RUN = RepositoryChange(
    *("", "g", "g"),
    head=("main", "new"),
    tip=("1", "3"),
    refs={"main": ("1", "2"), "new": ("", "3"), "gone": ("0", "")},
    stash=((("a", ""), ("b", "")), (("c", ""), ("b", ""))),
    staged=("i", "j"),
    index_files=(b"", b""),
    files=Changes(),
)
LEFT_BY_RUN = GitState("new", "3", {"main": "2", "new": "3"}, RUN.stash[1], "j")


@pytest.mark.parametrize(
    ("now", "in_use", "missing", "left"),
    [
        ({}, (), (), []),
        ({"staged": "k"}, (), (), ["the index"]),
        ({"tip": "4", "refs": {"main": "2", "new": "4"}}, (), (), ["new", "HEAD", "the index"]),
        ({"refs": {"main": "5", "new": "3"}}, (), (), ["main"]),
        ({}, ("main",), (), ["main", "new", "HEAD", "the index"]),
        ({}, (), ("0",), ["gone"]),
    ],
)
def test_repositories(now, in_use, missing, left):
    steps, found = undo.plan_repository(RUN, LEFT_BY_RUN._replace(**now), in_use, missing)
    assert [name for name, _ in found] == left
    assert steps.refs.keys() == RUN.refs.keys() - set(left)
    assert (steps.head[1] == "main") == ("HEAD" not in left)


@pytest.mark.parametrize(
    ("now", "wanted"), [("cb", "ab"), ("dcb", "dab"), ("c", "a"), ("abcb", "ab")]
)
def test_the_stash_keeps_what_was_done_since(now, wanted):
    state = LEFT_BY_RUN._replace(stash=tuple((commit, "") for commit in now))
    assert "".join(dict(undo.plan_repository(RUN, state, (), ())[0].stash[1])) == wanted


@pytest.mark.parametrize(
    ("name", "names", "siblings", "is_rebuildable"),
    [
        ("node_modules", [], [], True),
        ("target", [], ["Cargo.toml"], True),
        ("target", [], ["Makefile"], False),
        ("a/.venv", ["pyvenv.cfg", "bin", "lib"], [], True),
        ("py-env311", ["pyvenv.cfg", "bin", "lib"], [], True),
        (".venv", ["pyvenv.cfg", "bin", "main.py", "CACHEDIR.TAG"], [], False),
        ("envoy", ["pyvenv.cfg", "src"], [], False),
        (".pixi/envs/default", ["conda-meta", "lib", "CACHEDIR.TAG"], [], True),
        ("env", ["conda-meta", "lib", "index.ts"], [], False),
        ("tools", ["conda-meta", "lib"], [], False),
        (".mypy_cache", ["CACHEDIR.TAG"], [], True),
        (".mypy_cache", [], [], False),
        ("src/cache", ["CACHEDIR.TAG"], [], False),
        (".github", ["CACHEDIR.TAG"], [], False),
        ("build", [], [], False),
    ],
)
def test_rebuildable_folders(name, names, siblings, is_rebuildable):
    assert manifest.is_rebuildable(name, names, siblings) == is_rebuildable


def test_a_long_list_of_changes_keeps_its_order():
    each = [Change(str(n), None, manifest.Entry(0, n, 0, 0, 0)) for n in range(3500)]
    changes = Changes(each)
    assert (list(changes), list(reversed(changes))) == (each, each[::-1])
    some = changes.where(lambda change: not 500 <= change.after.size < 900)
    assert (list(some), len(some)) == (each[:500] + each[900:], 3100)


def test_each_entry_of_a_large_folder_is_found():
    names = sorted(f"f{number}" for number in range(0, 6000, 2))
    stamps = b"".join(manifest.STAMP.pack(0, int(name[1:]), 0, 0, 0) for name in names)
    listing = manifest.Manifest({"": manifest.Folder("work", "/".join(names), stamps)})
    found = [listing.entry(name) for name in ("a", "z", *(f"f{each}" for each in range(6000)))]
    assert [each.size for each in found if each] == list(range(0, 6000, 2))


@given(st.lists(st.integers(0, 100)), st.integers(0, 500))
def test_what_is_copied_fits(sizes, room):
    largest = manifest.largest_to_copy(sizes, room)
    assert sum(size for size in sizes if size <= largest) <= room
    assert sum(sizes) > room or largest == manifest.MAX_FILE


def test_a_move_destroys_nothing():
    found = compare(listing({"a": "1", "b": "2", "c": ""}), listing({"d": "1"}))
    assert [each.path for each in losses.candidates(Changes(found), bool)] == ["b"]


def test_names_are_counted_past_the_limit():
    assert summaries.names(["a/b", "c", "b", "a/a"], 3) == "b, c, a/a and 1 more"


LINES = st.lists(st.sampled_from([b"%d\n" % number for number in range(12)]), max_size=40)


@given(LINES, LINES)
def test_hunks_turn_the_old_lines_into_the_new(old, new):
    result, at = [], 0
    for hunk in patches.hunks(old, new):
        assert [line for mark, line in hunk.lines if mark != "+"] == [old[n] for n in hunk.old]
        result += old[at : hunk.old.start]
        assert len(result) == hunk.new.start
        result += (line for mark, line in hunk.lines if mark != "-")
        at = hunk.old.stop
    assert result + old[at:] == new


def test_a_large_file_gets_small_hunks():
    old = [b"%d\n" % number for number in range(50_000)]
    new = [b"x\n" if number % 1000 == 500 else line for number, line in enumerate(old)]
    assert [len(hunk.lines) for hunk in patches.hunks(old, new)] == [8] * 50
