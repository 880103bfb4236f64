"""The history's planner and finisher, on fakes."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from flar.app.history import HistoryFinisher, HistoryPlanner
from flar.domain.agent import HistoryRules, Profile, SharingRules
from flar.domain.policy import DEFAULTS
from flar.domain.run import Finding, Run
from flar.domain.workspace import Workspace

FOLDER = HistoryRules(resume=("-r", "{id}"), sharing=SharingRules("projects/{slug}"))
ALL = {
    "follows": Profile("f", "~/.f", "follows", history=FOLDER),
    "once": Profile("o", "~/.o", "once"),
}
PROFILES = SimpleNamespace(all=ALL, named=ALL.get)


def stores(state):
    store = SimpleNamespace(path="/s", state=lambda: state, covers=bool, changing=nullcontext)
    store.in_use = nullcontext
    return SimpleNamespace(of=lambda *_: store)


def run(agent, mode="fork", kind="run"):
    return Run("1", "", Workspace.at("/p"), kind, agent, DEFAULTS._replace(history=mode), status=0)


@pytest.mark.parametrize(
    ("agent", "mode", "state", "stages", "work"),
    [
        ("", "fork", "unseeded", [], []),
        ("once", "shared", "unseeded", ["mount"], ["open"]),
        ("once", "fork", "seeded", [], []),
        ("follows", "fork", "unseeded", ["mount"], ["open"]),
        ("follows", "fork", "seeded", ["start"], ["open"]),
        ("follows", "shared", "seeded", ["mount"], ["open", "pulled"]),
    ],
)
def test_planning_only_describes_and_mounts_only_the_store(agent, mode, state, stages, work):
    done = []
    seeder = SimpleNamespace(prefetch=lambda profile: None, open=lambda *_: done.append("open"))
    shared, terminal = SimpleNamespace(pull=lambda *_: ["pulled"]), SimpleNamespace(say=done.append)
    planner = HistoryPlanner(
        PROFILES, stores(state), lambda _: "/h", seeder, lambda: shared, terminal
    )
    fragment = planner.plan(run(agent, mode))
    assert (done, [step.stage for step in fragment.steps]) == ([], stages)
    assert all(mount.source.startswith("/s/") for mount in fragment.mounts)
    for step in fragment.steps:
        step.apply()
    assert done == work


RESUME = Finding("to resume this session in the sandbox: flar -m follows -- -r x", routine=True)


@pytest.mark.parametrize(
    ("finished", "state", "is_watched", "findings"),
    [
        (run("follows"), "seeded", True, [RESUME]),
        (run("follows"), "seeded", False, []),
        (run("follows", kind="exec"), "seeded", True, []),
        (run("follows", "shared"), "seeded", True, [Finding("pushed"), RESUME]),
        (run("follows", "shared"), "unseeded", False, []),
        (run("once", "shared"), "seeded", True, []),
        (run("a profile that is gone"), "seeded", True, []),
    ],
)
def test_finishing(finished, state, is_watched, findings):
    shared, last = SimpleNamespace(push=lambda *_: ["pushed"]), SimpleNamespace(find=lambda *_: "x")
    parts = (SimpleNamespace(cwd="/p"), PROFILES, stores(state))
    reported = []
    HistoryFinisher(
        *parts, lambda: shared, lambda: last, bytes, SimpleNamespace(is_watched=lambda: is_watched)
    ).finish(finished, reported.append)
    assert reported == findings
