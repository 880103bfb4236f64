"""The life of a project's fork of an agent's history."""

from collections.abc import Callable
from typing import Literal, NoReturn

State = Literal["unseeded", "seeded"]

# trigger, from, to, a condition, and the work that must succeed first. The first fit is taken.
TRANSITIONS: tuple[tuple[str, State, State, str | None, str | None], ...] = (
    ("open", "unseeded", "seeded", None, "seed"),
    ("open", "seeded", "seeded", "is_behind", "top_up"),
    ("open", "seeded", "seeded", None, None),
    ("refresh", "unseeded", "seeded", None, "seed"),
    ("refresh", "seeded", "seeded", None, "top_up"),
    ("forget", "seeded", "unseeded", None, "erase"),
    ("forget", "unseeded", "unseeded", None, "erase"),
)


def _not_given() -> NoReturn:
    raise NotImplementedError


class SeedState:
    """Chooses between seeding and resuming. Work that fails leaves the state as it was."""

    state: State

    def __init__(
        self,
        state: State,
        *,
        seed: Callable[[], None] = _not_given,
        top_up: Callable[[], None] = _not_given,
        erase: Callable[[], None] = _not_given,
        is_behind: Callable[[], bool] = _not_given,
    ) -> None:
        """`is_behind` says whether this run needs history that the fork does not cover."""
        from transitions import Machine

        self.state = state
        self.seed, self.top_up, self.erase, self.is_behind = seed, top_up, erase, is_behind
        machine = Machine(
            self,
            states=["unseeded", "seeded"],
            initial=state,
            auto_transitions=False,
            model_override=True,
        )
        for trigger, source, dest, condition, work in TRANSITIONS:
            machine.add_transition(trigger, source, dest, conditions=condition, before=work)

    # The machine replaces these three. They are declared so that a misspelt trigger fails mypy.
    def open(self) -> bool:
        raise NotImplementedError

    def refresh(self) -> bool:
        raise NotImplementedError

    def forget(self) -> bool:
        raise NotImplementedError
