"""The life of a project's fork of an agent's history."""

from collections.abc import Callable
from typing import Literal

from transitions import Machine

State = Literal["unseeded", "seeded"]

# trigger, from, to, and the work that must succeed first
TRANSITIONS: tuple[tuple[str, State, State, str | None], ...] = (
    ("open", "unseeded", "seeded", "seed"),
    ("open", "seeded", "seeded", None),
    ("refresh", "unseeded", "seeded", "seed"),
    ("refresh", "seeded", "seeded", "top_up"),
    ("forget", "seeded", "unseeded", "erase"),
    ("forget", "unseeded", "unseeded", "erase"),
)


class SeedState:
    """Chooses between seeding and resuming. Work that fails leaves the state as it was."""

    state: State

    def __init__(
        self,
        state: State,
        *,
        seed: Callable[[], None],
        top_up: Callable[[], None],
        erase: Callable[[], None],
    ) -> None:
        work = {"seed": seed, "top_up": top_up, "erase": erase}
        self.state = state
        machine = Machine(
            self,
            states=["unseeded", "seeded"],
            initial=state,
            auto_transitions=False,
            model_override=True,
        )
        for trigger, source, dest, before in TRANSITIONS:
            machine.add_transition(trigger, source, dest, before=work[before] if before else None)

    # The machine replaces these three. They are declared so that a misspelt trigger fails mypy.
    def open(self) -> bool:
        raise NotImplementedError

    def refresh(self) -> bool:
        raise NotImplementedError

    def forget(self) -> bool:
        raise NotImplementedError


def diagram() -> str:
    """The transition table as Mermaid, for the docs."""
    arrows = [
        f"    {source} --> {dest}: {trigger} / {work or 'resume'}"
        for trigger, source, dest, work in TRANSITIONS
    ]
    return "\n".join(["stateDiagram-v2", "    [*] --> unseeded", *arrows])
