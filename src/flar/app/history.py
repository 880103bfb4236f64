"""An agent's history in the life of a run: before it starts, and after it has ended."""

from collections.abc import Callable
from functools import partial

from flar.app.seeder import Seeder
from flar.domain import resume
from flar.domain.agent import Profile
from flar.domain.agent_ports import LastSession, SharedSessions
from flar.domain.history import (
    SHARED_COPY,
    coverage,
    filled,
    follows_host,
    is_shared,
    project_folder,
)
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment, Stage, Step
from flar.domain.ports import Profiles, Store, Stores, Terminal
from flar.domain.run import Finding, Report, Run
from flar.domain.workspace import Host

_HOME = "fork/home"


class HistoryPlanner:
    def __init__(
        self,
        profiles: Profiles,
        stores: Stores,
        real_home: Callable[[Profile], str],
        seeder: Seeder,
        shared: Callable[[], SharedSessions],
        terminal: Terminal,
    ) -> None:
        """`real_home` gives the path of an agent's home with its symlinks resolved."""
        self._profiles, self._stores, self._real_home = profiles, stores, real_home
        self._seeder, self._shared, self._terminal = seeder, shared, terminal

    def plan(self, run: Run) -> PlanFragment:
        if not run.agent:
            return PlanFragment()
        profile = self._profiles.named(run.agent)
        store, home = self._stores.of(profile, run.workspace), self._real_home(profile)
        mounts = [Mount("rw", home, f"{store.path}/{_HOME}", "this project's history")]
        folder, rules = project_folder(profile, run.workspace), profile.history.sharing
        shares, folders = is_shared(profile, run.policy.history), []
        if folder and shares:
            path = filled(rules.folder, slug=folder.slug)
            source = f"{store.path}/{SHARED_COPY}/{path}"
            mounts.append(Mount("rw", f"{home}/{path}", source, "transcripts, copied to the host"))
            if memory := filled(rules.memory, slug=folder.slug):
                source = f"{store.path}/{_HOME}/{memory}"
                mounts.append(Mount("rw", f"{home}/{memory}", source, "memory, forked"))
                folders.append((f"{store.path}/{_HOME}", memory))
        if not (is_seeded := store.state() == "seeded"):
            self._seeder.prefetch(profile)
        is_covered = is_seeded and store.covers(coverage(profile, run.workspace))
        # The usual check for the host's new sessions runs while bubblewrap mounts.
        stage: Stage = "start" if is_covered and follows_host(profile) and not shares else "mount"
        what = "take in the host's new" if is_covered else "fork this project's"
        steps = []
        if follows_host(profile) or not is_covered:
            work = partial(self._open, store, profile, run)
            steps.append(Step(f"{what} {profile.name} sessions", work, stage))
        return PlanFragment(mounts=tuple(mounts), folders=tuple(folders), steps=tuple(steps))

    def _open(self, store: Store, profile: Profile, run: Run) -> None:
        with store.changing():
            self._seeder.open(store, profile, run.workspace)
            if is_shared(profile, run.policy.history):
                for note in self._shared().pull(profile, run.workspace):
                    self._terminal.say(note)


class HistoryFinisher:
    def __init__(
        self,
        host: Host,
        profiles: Profiles,
        stores: Stores,
        shared: Callable[[], SharedSessions],
        last_session: Callable[[], LastSession],
        last_output: Callable[[], bytes],
        terminal: Terminal,
    ) -> None:
        """`last_output` gives the end of what the agent printed on the terminal."""
        self._host, self._profiles, self._stores = host, profiles, stores
        self._shared, self._last_session, self._last_output = shared, last_session, last_output
        self._terminal = terminal

    def finish(self, run: Run, report: Report) -> None:
        profile = self._profiles.all.get(run.agent)
        if profile is None:
            return
        shares = is_shared(profile, run.policy.history)
        if shares and (store := self._stores.of(profile, run.workspace)).state() == "seeded":
            with store.in_use(), store.changing():
                for note in self._shared().push(profile, run.workspace):
                    report(Finding(note))
        # The line shows only on a terminal, and only when the run's own flar saw it end.
        is_shown = run.kind == "run" and run.status is not None and self._terminal.is_watched()
        if not (is_shown and profile.history.resume):
            return
        id = resume.printed_id(profile, self._last_output()) or self._last_session().find(
            profile, run.workspace, run.started, shares
        )
        if id:
            command = resume.command(profile, run, id, self._host.cwd)
            report(Finding(f"to resume this session in the sandbox: {command}", routine=True))
