"""`flar seed`: show or make a project's fork of an agent's history."""

from collections.abc import Callable
from typing import Literal

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.opening import Opener
from flar.app.reports import SeedReport, SessionReport, moment
from flar.app.seeder import Seeder
from flar.domain.history import coverage
from flar.domain.ports import History, Sharing, Stores


class Seed:
    def __init__(
        self, opener: Opener, stores: Stores, sharing: Sharing, history: History, seeder: Seeder
    ) -> None:
        self._opener, self._stores, self._sharing = opener, stores, sharing
        self._history, self._seeder = history, seeder

    def __call__(self, request: Request) -> int:
        opened = self._opener.open(request)
        profile, workspace = self._opener.agent(opened), opened.workspace
        store = self._stores.of(profile, workspace)
        how = self._sharing.decide(profile, workspace, opened.policy.history or "shared")
        dry_run = "dry_run" in request.switches
        action: Literal["seed", "refresh", "none"] = "seed"
        if store.state() == "seeded":
            is_due = "refresh" in request.switches or not store.covers(coverage(workspace, how))
            action = "refresh" if is_due else "none"
        plan = None
        if action != "none" and dry_run:
            plan = self._history.plan(profile, workspace, how, detailed=True)
        elif action != "none":
            # A refresh swaps files that a running agent holds open.
            with store.alone() if action == "refresh" else store.in_use(), store.changing():
                machine = self._seeder.machine(store, profile, workspace, how, detailed=True)
                trigger: Callable[[], bool] = (
                    machine.refresh if action == "refresh" else machine.open
                )
                trigger()
            plan = self._seeder.done
        report = SeedReport(
            agent=profile.name,
            project=workspace.root,
            action=action if plan else "none",
            dry_run=dry_run,
            shared=bool(how and how.shared),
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
