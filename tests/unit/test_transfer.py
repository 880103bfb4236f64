"""Where sessions and memory go, which sessions are chosen, and the resume command."""

import uuid
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flar.domain import history, resume
from flar.domain.agent import HistoryRules, Profile, SharingRules
from flar.domain.history import Session, Source
from flar.domain.policy import DEFAULTS
from flar.domain.run import Run
from flar.domain.transfer import Versions, merged_memory, place
from flar.domain.workspace import Workspace

ID = "11111111-2222-4333-8444-555555555555"
PROJECT = Workspace.at("/p")


def profile(*arguments, **sharing):
    rules = HistoryRules(resume=arguments, sharing=SharingRules(**sharing))
    return Profile("agent", "~/.a", name="a", history=rules)


def session(id, size=1, modified=0, **more):
    return Session(id, Source("/", True), (id,), size, modified, **more)


@pytest.mark.parametrize(
    ("relations", "may_extend", "placement"),
    [
        ({}, True, ("create", "new")),
        ({"a": "contains"}, True, ("nothing", "a")),
        ({"a": "behind"}, True, ("extend", "a")),
        ({"a": "behind"}, False, ("create", "new")),
        ({"a": "diverged"}, True, ("create", "new")),
        ({"a": "diverged", "b": "behind"}, True, ("extend", "b")),
        ({"a": "behind", "b": "contains"}, True, ("nothing", "b")),
    ],
)
def test_placement(relations, may_extend, placement):
    assert place(relations, "new", may_extend) == placement


@pytest.mark.parametrize("id", [ID, "short"])
def test_versions_know_each_other(id):
    versions, ids = Versions([f"{id[:-1]}0"]), []
    for _ in range(3):
        ids.append(versions.unused(id))
        versions.add(ids[-1])
    assert (ids[0], len(set(ids)), versions.of(id)) == (id, 3, ids)
    if id == ID:
        assert {uuid.UUID(each).version for each in ids} == {4}
        assert set(versions.of(ids[1])) >= set(ids)


@pytest.mark.parametrize(
    ("base", "host", "inside", "merged"),
    [
        (None, b"h\n", None, b"h\n"),
        (b"a\n", b"a\n", None, None),
        (b"a\n", b"b\n", None, b"b\n"),
        (b"a\n", b"b\n", b"a\n", b"b\n"),
        (b"a\n", b"a\nh\n", b"a\ni", b"a\ni\nh\n"),
        (b"a\n", b"a\nh\n", b"", b"h\n"),
        (b"a\n", b"", b"a\ni\n", b"a\ni\n"),
        (None, b"a\r\nh\r\n", b"a\n", b"a\nh\n"),
    ],
)
def test_memory(base, host, inside, merged):
    assert merged_memory(base, host, inside) == merged


@given(*[st.lists(st.sampled_from([b"a", b"b", b"c", b"d"]))] * 3)
def test_memory_loses_no_line_that_either_side_gained(base, host, inside):
    merged = merged_memory(*(b"\n".join(each) for each in (base, host, inside)))
    assert {*host, *inside} - set(base) <= set(merged.split())


@pytest.mark.parametrize(
    ("arguments", "output", "id"),
    [
        (["--resume", "{id}"], f"agent --yolo --resume {ID}\r\n", ID),
        (["--resume={id}"], f"\x1b[1magent\x1b[0m --resume=\x1b[2m{ID}\x1b[0m", ID),
        (["resume", "{id}"], f"agent resume {'0' * 30}\nagent resume {ID}\nagent resume --all", ID),
        (["--resume", "{id}"], 'agent --resume "a name"', ""),
        (["--resume", "{id}"], f"agent --resume -{ID}", ""),
        (["--resume", "{id}"], f"other --resume {ID}", ""),
    ],
)
def test_the_printed_id(arguments, output, id):
    assert resume.printed_id(profile(*arguments), output.encode()) == id


@pytest.mark.parametrize(
    ("flags", "cwd", "line"),
    [
        ((), "/p", "flar -m a -- -r x"),
        (("--agent=a", "--ro", "m n"), "/p", "flar --agent=a --ro 'm n' -- -r x"),
        (("--env", "A=secret"), "/p", "flar -m a --env A -- -r x"),
        (("--ro", "m"), "/", "flar -m a --ro m /p -- -r x"),
    ],
)
def test_the_resume_command(flags, cwd, line):
    run = Run("1", "", PROJECT, "run", "a", DEFAULTS, flags=flags)
    assert resume.command(profile("-r", "{id}"), run, "x", cwd) == line


def test_choose_takes_the_longest_copy_of_each_new_session_and_no_orphan():
    withheld = Counter()
    found = [session("a"), session("a", 2), session("a", 0), session("there")]
    found += [session("b", modified=9, parent="there"), session("orphan", parent="gone")]
    chosen = history.choose(found, frozenset({"there"}), withheld)
    assert [(each.id, each.size) for each in chosen] == [("b", 1), ("a", 2)]
    assert withheld == {"foreign_parent": 1}


@pytest.mark.parametrize(("collides", "ids"), [(False, ["a", "b"]), (True, ["a"])])
def test_attribution(collides, ids):
    found = [session("a", folder="/p"), session("b")]
    assert [each.id for each in history.attributed(found, PROJECT, collides, Counter())] == ids


@pytest.mark.parametrize(
    ("sharing", "shared", "covered"),
    [
        ({}, False, {"/p"}),
        ({"folder": "{slug}"}, True, {"-p/asked"}),
        ({"folder": "{slug}", "always_forked": True}, False, {"-p/asked"}),
    ],
)
def test_kinds_of_history(sharing, shared, covered):
    assert history.is_shared(profile(**sharing), "shared") == shared
    assert not history.is_shared(profile(**sharing), "fork")
    assert history.coverage(profile(**sharing), PROJECT) == covered


@pytest.mark.parametrize(("rule", "slug"), [("alphanumeric", "-w-t"), ("separators", "-a_link")])
def test_memory_belongs_to_the_main_checkout(rule, slug):
    worktree = Workspace("/w_t", "/w_t", "/a_link", "/main")
    assert history.project_folder(profile(folder="{slug}", slug=rule), worktree) == (slug, "-main")


@pytest.mark.parametrize(
    ("text", "is_id"), [(ID, True), ("../x", False), ("-x", False), (1, False)]
)
def test_ids(text, is_id):
    assert history.is_id(text) == is_id
