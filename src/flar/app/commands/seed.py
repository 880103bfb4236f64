"""`flar seed`: show or make a project's fork of an agent's history."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Literal

from flar.app import reports, tables
from flar.app.cli import Command, Request
from flar.app.reports import SeedReport, SessionReport, moment
from flar.app.resolver import PolicyResolver
from flar.app.seeder import Seeder
from flar.domain.agent_ports import HistoryReader
from flar.domain.errors import LiveRunError
from flar.domain.history import SeedPlan, follows_host, is_shared
from flar.domain.ports import Stores
from flar.domain.seeding import SeedState


class Seed:
    def __init__(
        self,
        resolver: PolicyResolver,
        stores: Stores,
        history: HistoryReader,
        seeder: Seeder,
        move: Callable[[], Command],
    ) -> None:
        self._resolver, self._stores = resolver, stores
        self._history, self._seeder, self._move = history, seeder, move

    def __call__(self, request: Request) -> int:
        if request.moved_from:
            return self._move()(request)
        resolved = self._resolver.resolve(request)
        profile, workspace = self._resolver.agent(resolved), resolved.workspace
        store = self._stores.of(profile, workspace)
        dry_run = "dry_run" in request.switches
        action: Literal["seed", "refresh", "none"] = "none"
        plan: SeedPlan | None = None

        def work(name: Literal["seed", "refresh"]) -> None:
            nonlocal action, plan
            make = self._history.plan if dry_run else self._seeder.fork
            action, plan = name, make(profile, workspace, detailed=True)

        with ExitStack() as locks:
            if not dry_run:
                locks.enter_context(store.in_use())
                locks.enter_context(store.changing())

            def top_up() -> None:
                # It swaps files that a running agent holds open.
                if not (dry_run or follows_host(profile) or store.has_one_user()):
                    raise LiveRunError(workspace.root)
                work("refresh")

            state = SeedState(
                store.state(),
                seed=lambda: work("seed"),
                top_up=top_up,
                is_behind=lambda: self._seeder.is_behind(store, profile, workspace),
            )
            (state.refresh if "refresh" in request.switches else state.open)()
        report = SeedReport(
            agent=profile.name,
            project=workspace.root,
            action=action,
            dry_run=dry_run,
            shared=is_shared(profile, resolved.policy.history),
            sessions=[
                SessionReport(
                    id=each.id,
                    date=moment(each.modified),
                    title=each.title,
                    size=each.size,
                    source="host" if each.source.trusted else "go-flar",
                )
                for each in (plan.sessions if plan else ())
            ],
            withheld=dict(plan.withheld) if plan else {},
        )
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.seed(report)
        return 0
