"""Drives a store's seed state machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from flar.domain.agent import Profile
from flar.domain.agent_ports import HistoryWriter, HostChanges
from flar.domain.history import SeedPlan, coverage, follows_host, project_folder
from flar.domain.ports import Store, Terminal
from flar.domain.seeding import SeedState
from flar.domain.workspace import Workspace

_LONG_SESSIONS = 2000
_LONG_BYTES = 200 << 20


class Seeder:
    def __init__(
        self, history: Callable[[], HistoryWriter], changes: HostChanges, terminal: Terminal
    ) -> None:
        """`history` is a factory, so that a resumed run loads none of the seeding code."""
        self._history, self._changes, self._terminal = history, changes, terminal

    def open(self, store: Store, profile: Profile, workspace: Workspace) -> None:
        """For a run. Call with the store's `changing` lock held: another may just have seeded."""

        def fork() -> None:
            self.fork(profile, workspace, detailed=False)

        def is_behind() -> bool:
            if not self.is_behind(store, profile, workspace):
                return False
            # A top-up swaps databases, which another live run would hold open.
            return project_folder(profile, workspace) is not None or store.has_one_user()

        SeedState(store.state(), seed=fork, top_up=fork, is_behind=is_behind).open()

    def prefetch(self, profile: Profile) -> None:
        """For a first seeding that is about to come. It writes nothing."""
        if profile.history.databases:
            self._history().prefetch(profile)

    def is_behind(self, store: Store, profile: Profile, workspace: Workspace) -> bool:
        if follows_host(profile):
            return self._changes.has_changed(profile, workspace)
        return not store.covers(coverage(profile, workspace))

    def fork(self, profile: Profile, workspace: Workspace, detailed: bool) -> SeedPlan:
        history = self._history()
        with history.ready(profile):
            plan = history.plan(profile, workspace, detailed)
            with self._progress(profile, plan) as advance:
                notes = history.fork(profile, workspace, plan, advance)
        for note in notes:
            self._terminal.say(note)
        return plan

    @contextmanager
    def _progress(self, profile: Profile, plan: SeedPlan) -> Iterator[Callable[[int], None]]:
        size = sum(session.size for session in plan.sessions)
        is_long = size > _LONG_BYTES or len(plan.sessions) > _LONG_SESSIONS
        if not (is_long and size and self._terminal.can_ask()):
            yield lambda _: None
            return
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(f"Forking {profile.name}'s history", total=size)
            yield lambda done: bar.advance(task, done)
