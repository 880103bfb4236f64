from pathlib import Path

import pytest

from flar.domain.seeding import TRANSITIONS, SeedState


def machine(state, done, failing=False, is_behind=False):
    def work(name):
        def run():
            if failing:
                raise OSError
            done.append(name)

        return run

    return SeedState(
        state,
        seed=work("seed"),
        top_up=work("top_up"),
        erase=work("erase"),
        is_behind=lambda: is_behind,
    )


def test_the_first_run_seeds_and_later_runs_resume():
    done = []
    state = machine("unseeded", done)
    for trigger in (state.open, state.open, state.refresh, state.forget, state.refresh):
        trigger()
    assert (done, state.state) == (["seed", "top_up", "erase", "seed"], "seeded")


def test_work_that_fails_leaves_the_state():
    state = machine("unseeded", [], failing=True)
    with pytest.raises(OSError):  # noqa: PT011
        state.open()
    assert state.state == "unseeded"


def test_a_run_tops_up_a_fork_that_is_behind():
    done = []
    machine("seeded", done, is_behind=True).open()
    assert done == ["top_up"]


def test_the_diagram_in_the_docs_is_the_tables():
    arrows = [
        f"    {source} --> {dest}: {trigger}{f' [{condition}]' if condition else ''} / {work or 'resume'}"
        for trigger, source, dest, condition, work in TRANSITIONS
    ]
    diagram = "\n".join(["stateDiagram-v2", "    [*] --> unseeded", *arrows, "```"])
    assert diagram in (Path(__file__).parents[2] / "docs/history.md").read_text()
