from pathlib import Path
from typing import get_args

import pytest
from transitions import MachineError

from flar.domain import run as runs
from flar.domain.errors import UsageError
from flar.domain.lifecycle import TRANSITIONS, Lifecycle
from flar.domain.policy import DEFAULTS
from flar.domain.run import Finding, Run, State
from flar.domain.workspace import Workspace

TRIGGERS = sorted({trigger for trigger, _, _ in TRANSITIONS})


def run(id, kind="run", **more):
    return Run(id, "/state", Workspace.at("/p"), kind, "", DEFAULTS)._replace(**more)


@pytest.mark.parametrize("state", get_args(State))
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_only_the_tables_edges_are_taken_and_each_is_saved(state, trigger):
    saved = []
    life = Lifecycle(state, saved.append)
    expected = [dest for each, source, dest in TRANSITIONS if (each, source) == (trigger, state)]
    if expected:
        getattr(life, trigger)()
    else:
        with pytest.raises(MachineError):
            getattr(life, trigger)()
    assert (saved, life.state) == (expected, expected[0] if expected else state)


@pytest.mark.parametrize("state", get_args(State))
def test_another_process_can_finish_a_run_from_any_state(state):
    reached = {state}
    for trigger, source, dest in TRANSITIONS:
        if source in reached and trigger in ("recover", "review", "report"):
            reached.add(dest)
    assert "finished" in reached


def diagram():
    labels = {}
    for trigger, source, dest in TRANSITIONS:
        labels.setdefault((source, dest), []).append(trigger)
    arrows = [f"{source} --> {dest}: {', '.join(each)}" for (source, dest), each in labels.items()]
    return "\n    ".join(["stateDiagram-v2", "[*] --> planned", *arrows, "finished --> [*]"])


def test_the_diagram_in_the_docs_is_the_tables():
    assert f"{diagram()}\n```" in (Path(__file__).parents[2] / "docs/runs.md").read_text()


@pytest.mark.parametrize(("wanted", "found"), [("ab12", "ab12"), ("AB3", "ab34"), ("c", "c000")])
def test_a_run_is_chosen_by_the_start_of_its_id(wanted, found):
    assert runs.choose([run("ab12"), run("ab34"), run("c000")], wanted).id == found


@pytest.mark.parametrize(("wanted", "words"), [("ab", "ab12 .*ab34"), ("d", "no run d")])
def test_an_unclear_id_is_an_error(wanted, words):
    with pytest.raises(UsageError, match=words):
        runs.choose([run("ab12"), run("ab34")], wanted)


def test_the_log_means_the_only_live_run_or_else_the_newest_that_is_no_gate():
    gate, new, old = known = [run("g", "gate"), run("new"), run("old")]
    assert runs.logged(known, [gate]) == new
    assert runs.logged(known, [gate, old]) == old
    assert runs.logged([gate], []) is None
    with pytest.raises(UsageError, match=r"--run: new .*old"):
        runs.logged(known, [new, old])


@pytest.mark.parametrize(
    ("newer", "days", "is_expired"),
    [
        (0, 400, False),
        (1, 29, False),
        (1, 31, True),
        (99, 0, False),
        (100, 0, True),
        (5, -9, False),
    ],
)
def test_pruning(newer, days, is_expired):
    assert runs.is_expired(newer, 1e9 - days * 86400, 1e9) is is_expired


def test_a_record_has_no_value_of_a_variable():
    flags = ("--env", "A=secret", "-env=B=secret", "--ro=a=b", "--env", "C")
    kept = runs.for_the_record(run("a", flags=flags, policy=DEFAULTS._replace(env=("A=secret",))))
    assert (kept.flags, kept.policy.env) == (
        ("--env", "A", "-env=B", "--ro=a=b", "--env", "C"),
        ("A",),
    )


@pytest.mark.parametrize(
    ("is_own", "is_watched", "lines"),
    [
        (True, True, ["found", "summary"]),
        (True, False, ["found"]),
        (False, True, ["run a: found"]),
    ],
)
def test_what_is_printed(is_own, is_watched, lines):
    findings = [Finding("summary", routine=True), Finding("found"), Finding("x", is_printed=True)]
    assert runs.summary(run("a"), findings, is_own, is_watched) == lines


def test_findings_past_the_limit_are_counted():
    lines = runs.summary(run("a"), [Finding(str(n)) for n in range(500)], True, False)
    assert (len(lines), lines[-1]) == (31, "and 470 more. `flar log --run a` lists them all.")
