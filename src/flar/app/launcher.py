"""Plans a sandbox and runs it. `run`, `exec` and `gate` differ only in what they ask for."""

import logging
import time
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from flar.app import render
from flar.app.opening import Opened
from flar.app.seeder import Seeder
from flar.domain import policy as policies
from flar.domain.agent import Profile
from flar.domain.connections import ConnectionLog
from flar.domain.errors import UsageError
from flar.domain.history import Transcripts
from flar.domain.plan import Plan, make_plan
from flar.domain.policy import Settings
from flar.domain.ports import (
    Configs,
    Guard,
    Guarded,
    Homes,
    Installs,
    Loan,
    Logs,
    Machine,
    Sandbox,
    Sharing,
    Stores,
    Terminal,
)
from flar.domain.workspace import Host

log = logging.getLogger(__name__)


class Launch(NamedTuple):
    opened: Opened
    command: tuple[str, ...]
    profile: Profile | None = None
    is_gate: bool = False
    dry_run: bool = False


class _Planned(NamedTuple):
    plan: Plan
    guarded: Guarded
    loan: Loan | None
    transcripts: Transcripts | None


class Launcher:
    def __init__(
        self,
        host: Host,
        machine: Machine,
        installs: Installs,
        homes: Homes,
        stores: Stores,
        sharing: Sharing,
        seeder: Seeder,
        guard: Guard,
        sandbox: Sandbox,
        configs: Configs,
        logs: Logs,
        terminal: Terminal,
    ) -> None:
        self._host, self._machine, self._installs, self._homes = host, machine, installs, homes
        self._stores, self._sharing, self._seeder, self._guard = stores, sharing, seeder, guard
        self._sandbox, self._configs, self._terminal = sandbox, configs, terminal
        self._logs = logs

    def __call__(self, launch: Launch) -> int:
        workspace = launch.opened.workspace
        if launch.dry_run:
            print(render.plan(self._plan(launch).plan))
            return 0
        self._sandbox.check(workspace)
        with ExitStack() as locks:
            for owner in (None, launch.profile) if launch.profile else (None,):
                locks.enter_context(self._stores.of(owner, workspace).in_use())
            self._report(launch, "an earlier run")
            planned = self._plan(launch)
            for line in (
                render.plan(planned.plan).splitlines() if log.isEnabledFor(logging.INFO) else ()
            ):
                log.info("%s", line)
            self._prepare(launch, planned)
            for folder, restrictions in launch.opened.restrictions.items():
                self._configs.hold(folder, restrictions)
            try:
                return self._run(launch, planned)
            finally:
                self._report(launch, "this run")
                self._release(launch.opened)

    def _run(self, launch: Launch, planned: _Planned) -> int:
        plan, workspace, loan = planned.plan, launch.opened.workspace, planned.loan
        # A gate has no network, so the log stays that of the run whose work it checks.
        keep = None if launch.is_gate else partial(self._logs.keep, workspace)
        connections = ConnectionLog(plan.network, time.time, keep)
        status = self._sandbox.run(plan, workspace, planned.guarded, loan, connections)
        for port in dict.fromkeys(loan.closed_ports) if loan and status else ():
            reason = "a base URL of the agent's is on this machine"
            connections.note("localhost", port, "blocked", reason, f"-allow-port {port}")
        for line in (*(loan.losses if loan else ()), *render.blocked(connections.save())):
            self._terminal.say(line)
        return status

    def _plan(self, launch: Launch) -> _Planned:
        host, profile, live = self._host, launch.profile, not launch.dry_run
        workspace, policy, _ = launch.opened
        self._machine.prefetch(workspace)
        parts = [self._machine.caches(self._stores.of(None, workspace).caches, launch.is_gate)]
        loan, how, shared = None, None, ""
        if profile:
            if program := self._installs.find(profile, workspace):
                parts.append(self._installs.part(program, profile, workspace, live))
            loan = self._homes.lend(profile, workspace, policy, live)
            how = self._sharing.decide(profile, workspace, policy.history or "shared")
            shared = self._sharing.host_folder(profile, how)
            parts += [loan.part, self._sharing.part(profile, workspace, how)]
        guarded = self._guard.survey(workspace, policy, shared, launch.is_gate, live)
        parts = [*self._machine.parts(workspace, policy, parts), *parts, guarded.part]
        private = self._machine.private_folders()
        plan = make_plan(host, workspace, policy, launch.command, parts, private)
        for notice in (notice for part in parts for notice in part.notices):
            self._terminal.say(notice)
        return _Planned(plan, guarded, loan, how)

    def _prepare(self, launch: Launch, planned: _Planned) -> None:
        profile, workspace, how = launch.profile, launch.opened.workspace, planned.transcripts
        if profile is None or planned.loan is None:
            return
        store = self._stores.of(profile, workspace)
        with store.changing():
            self._seeder.open(store, profile, workspace, how)
            self._sharing.prepare(profile, workspace, how)
            planned.loan.prepare()

    def _report(self, launch: Launch, when: str) -> None:
        workspace = launch.opened.workspace
        for line in render.findings(self._guard.collect(workspace), workspace.root, when):
            self._terminal.say(line)

    def _release(self, opened: Opened) -> None:
        """Restrictions that left `.flar.json` during the run stay in force until `flar trust`."""
        for folder, restrictions in opened.restrictions.items():
            if restrictions.explicit:
                try:
                    now = self._configs.project(folder)
                except UsageError:
                    now = Settings()
                self._configs.hold(folder, policies.removed_restrictions(restrictions, now))
