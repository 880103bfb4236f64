"""The supervisor and the finishing of runs, on fakes."""

from contextlib import contextmanager

import pytest

from flar.app.finishing import RunFinisher
from flar.app.supervisor import Supervisor
from flar.domain.errors import SandboxError
from flar.domain.plan import PlanFragment, Step, make_plan
from flar.domain.policy import DEFAULTS
from flar.domain.run import Finding, Run
from flar.domain.workspace import Host, Workspace

WORKSPACE = Workspace.at("/p")
RUN = Run("id", "/state", WORKSPACE, "exec", "", DEFAULTS)


class Fake:
    """The record, the sandbox, one finisher and the terminal. `failing` names what fails."""

    def __init__(self, *failing, state="planned"):
        self.failing, self.run = set(failing), RUN._replace(state=state)
        self.done, self.findings, self.read, self.said = [], [], 0, []

    def do(self, name):
        if name in self.failing:
            raise SandboxError(f"no {name}.")
        self.done.append(name)

    @contextmanager
    def create(self, run):
        yield self

    def abandoned(self, workspace):
        return [self] if self.run.state != "finished" else []

    def save_state(self, state):
        self.run = self.run._replace(state=state)
        self.done.append(state.upper())

    def report(self, finding):
        self.findings += [] if finding in self.findings else [finding]

    def unread(self):
        return self.findings[self.read :]

    def mark_read(self):
        self.read = len(self.findings)

    def finish(self, run, report):
        report(Finding("found"))
        self.do("finisher")

    def say(self, message):
        self.said += [] if "terminal" in self.failing else [message]
        return "terminal" not in self.failing

    prune = refresh = is_watched = lambda *_: None

    @contextmanager
    def start(self, plan, record):
        self.do("bubblewrap")
        try:
            yield FakeSandbox(self)
        finally:
            self.done.append("sandbox gone")

    @property
    def finisher(self):
        return RunFinisher(self, lambda: [self], lambda _: None, self)

    def supervise(self):
        steps = tuple(Step("", lambda s=s: self.do(f"{s} step"), s) for s in ("start", "mount"))
        host = Host("/home/me", "/c", "/s", "/p", 1, {})
        plan = make_plan(host, WORKSPACE, DEFAULTS, (), [PlanFragment(steps=steps)], {})
        return Supervisor(self, self, self.finisher).run(RUN, plan)


class FakeSandbox:
    def __init__(self, fake):
        self.set_up = lambda take_over: fake.do("set-up")
        self.run = lambda: fake.do("command") or 7


def test_the_order_of_states_and_work():
    fake = Fake()
    assert (fake.supervise(), fake.run.status, fake.said) == (7, 7, ["found"])
    assert ", ".join(fake.done) == (
        "mount step, bubblewrap, PREPARED, STARTING, start step, set-up, RUNNING, command, "
        "sandbox gone, ENDED, finisher, REVIEWED, FINISHED"
    )


@pytest.mark.parametrize("what", ["mount step", "bubblewrap", "start step", "set-up", "command"])
def test_a_failure_starts_no_command_and_still_finishes_the_run(what):
    fake = Fake(what)
    with pytest.raises(SandboxError, match=what):
        fake.supervise()
    assert "command" not in fake.done
    assert fake.done[-4:] == ["ENDED", "finisher", "REVIEWED", "FINISHED"]
    assert ("bubblewrap" in fake.done) == ("sandbox gone" in fake.done)


def test_a_finisher_that_fails_is_named_and_repeated_and_the_status_stays():
    fake = Fake("finisher")
    assert (fake.supervise(), fake.run.state) == (7, "ended")
    assert fake.said == [
        "run id is not finished: no finisher. The next flar command tries again.",
        "found",
    ]
    fake.failing, fake.said = set(), []
    fake.finisher.recover(WORKSPACE)
    assert (fake.run.state, fake.said) == ("finished", [])


def test_findings_that_could_not_be_printed_wait_for_the_next_command():
    fake = Fake("terminal")
    assert (fake.supervise(), fake.run.state) == (7, "reviewed")
    fake.failing = set()
    fake.finisher.recover(WORKSPACE)
    assert (fake.done.count("finisher"), fake.said) == (1, ["run id: found"])


@pytest.mark.parametrize("state", ["planned", "prepared", "starting", "running"])
def test_the_recovery_process_reviews_and_the_next_command_reports(state):
    fake = Fake(state=state)
    fake.finisher.take_over(fake)
    assert (fake.done, fake.said) == (["ENDED", "finisher", "REVIEWED"], [])
    fake.finisher.recover(WORKSPACE)
    assert ("was killed" in fake.said[0], fake.said[1:]) == (True, ["run id: found"])
