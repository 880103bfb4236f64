"""The life of a run, from planned to finished."""

from collections.abc import Callable

from flar.domain.run import Finding, Run, State

_BEFORE_THE_END: tuple[State, ...] = ("planned", "prepared", "starting", "running")

# trigger, from, to
TRANSITIONS: tuple[tuple[str, State, State], ...] = (
    ("prepare", "planned", "prepared"),
    ("start", "prepared", "starting"),
    ("release", "starting", "running"),
    ("end", "running", "ended"),
    *(("fail", source, "ended") for source in _BEFORE_THE_END),
    *(("recover", source, "ended") for source in _BEFORE_THE_END),
    ("review", "ended", "reviewed"),
    ("report", "reviewed", "finished"),
)


def interruption(run: Run) -> Finding:
    """What the user is told of a run whose supervisor did not see it end."""
    when = "while it was running" if run.state == "running" else "before its command started"
    return Finding(f"flar was killed, or the machine went down, {when}.")


class Lifecycle:
    """Refuses, with `MachineError`, a trigger that the table does not have for this state."""

    state: State

    def __init__(self, state: State, save: Callable[[State], None]) -> None:
        from transitions import Machine

        self.state = state
        machine = Machine(
            self,
            states=[*_BEFORE_THE_END, "ended", "reviewed", "finished"],
            initial=state,
            auto_transitions=False,
            model_override=True,
            after_state_change=lambda: save(self.state),
        )
        for trigger, source, dest in TRANSITIONS:
            machine.add_transition(trigger, source, dest)

    @property
    def has_ended(self) -> bool:
        return self.state not in _BEFORE_THE_END

    # The machine replaces these methods. They are declared so that a misspelt trigger fails mypy.
    def prepare(self) -> bool:
        """The plan's steps that come before bubblewrap are done."""
        raise NotImplementedError

    def start(self) -> bool:
        """bubblewrap is at work, and the steps that go with it are about to start."""
        raise NotImplementedError

    def release(self) -> bool:
        """The sandbox stands and is checked. The command is about to start."""
        raise NotImplementedError

    def end(self) -> bool:
        """The command has ended, and with it every process inside."""
        raise NotImplementedError

    def fail(self) -> bool:
        """A step failed or a child died, and the supervisor has ended the sandbox."""
        raise NotImplementedError

    def recover(self) -> bool:
        """The supervisor is gone, and another process takes over."""
        raise NotImplementedError

    def review(self) -> bool:
        """Every finisher has succeeded."""
        raise NotImplementedError

    def report(self) -> bool:
        """The findings have been written to the user's stderr."""
        raise NotImplementedError
