"""What flar says at exit about a run's changes."""

import shlex
import stat

import pytest

from flar.domain import summaries
from flar.domain.changes import Change, Changes, ChangeSet, RepositoryChange
from flar.domain.manifest import NO_CONTENT, Entry
from flar.domain.workspace import Workspace

FILE = Entry(stat.S_IFREG, 0, 0, 0, 0, NO_CONTENT, "work")
FOLDER, BUILT = FILE._replace(mode=stat.S_IFDIR), FILE._replace(area="rebuildable")
SAME = ("", "")
GIT = RepositoryChange("", "", "", SAME, SAME, {}, ((), ()), SAME, (b"", b""), Changes())


@pytest.mark.parametrize(
    ("files", "others", "phrase"),
    [
        ([("a", None, FILE), ("b", FILE, None)], {}, "2 files (1 added, 1 deleted)"),
        ([("a", None, FOLDER), ("a/b", FILE, FILE)], {}, "1 file (1 modified)"),
        ([("a", None, FOLDER)], {}, "1 folder"),
        ([("a/__pycache__/b", None, BUILT)], {"units": {"a/__pycache__": "rebuildable"}}, "__pycache__"),
        ([], {"repositories": (GIT._replace(refs={"refs/heads/x": ("", "1")}, staged=("1", "2")),)}, "git's branch x, index"),
        ([], {"repositories": (GIT,)}, "git's unfinished merge or rebase"),
        ([], {"private": Changes([Change("a", None, FILE)])}, "private settings"),
    ],
)  # fmt: skip
def test_the_last_line(files, others, phrase):
    changes = ChangeSet("1", Changes(Change(*each) for each in files), **others)
    said = summaries.at_exit(changes, Workspace.at("/p"))
    assert said == f"changed {phrase}. `flar diff` shows that, and `flar undo` takes it back."


def test_the_commands_name_the_run_and_the_repository_where_that_is_needed():
    changes = ChangeSet("1", Changes(), overlapped=("2",))
    said = summaries.at_exit(changes, Workspace.at("/p")._replace(start="/p/a"))
    assert "`flar undo --repo --run 1`" in said


def test_names_nearest_the_top_come_first_and_the_rest_is_counted():
    assert summaries.names(["a/b/c", "z", "a/b", "y"], 3) == "y, z, a/b and 1 more"


@pytest.mark.parametrize("say", [summaries.made_private, summaries.set_aside])
@pytest.mark.parametrize(
    ("paths", "words"),
    [
        (["a;b"], ["cp", "/s t/a;b", "/p/a;b"]),
        (["-a", "$b"], ["(cd", "/s t", "&&", "cp", "--parents", "--", "-a", "$b", "/p)"]),
        (list("abcdefghi"), ["cp", "-R", "/s t/.", "/p"]),
    ],
)
def test_a_files_name_stays_one_word_in_a_command(say, paths, words):
    assert shlex.split(say(paths, "/s t", "/p").rpartition(": ")[2]) == words


def test_a_hard_link_covers_less_than_a_copy_and_more_than_nothing():
    linked, bare = summaries.not_covered([("big", FILE.as_linked()), ("locked", None)])
    assert "no copy of big (over 1.0 GiB" in linked
    assert "does not cover locked" in bare
