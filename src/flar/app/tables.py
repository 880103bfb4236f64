"""Reports as tables for people. Every cell is plain text, never markup."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from flar.app.reports import (
    ConnectionReport,
    DoctorReport,
    HostReport,
    SeedReport,
    StatusReport,
)
from flar.app.run_reports import LogReport
from flar.app.terminal import printable
from flar.domain.summaries import names

MAX_ROWS = 200
_REASONS = {
    "other_project": "of other projects",
    "also_elsewhere": "also used from another project",
    "foreign_parent": "forked from a session that is not this project's",
    "unattributed": "not attributed to any project",
    "damaged": "damaged or oversized entries",
    "too_large": "too large",
}
_COLOURS = {"ok": "green", "held": "green", "note": "yellow", "failed": "red", "broken": "red"}
_COLOURS |= {"allowed": "green", "blocked": "red"}


def seed(report: SeedReport) -> None:
    if report.action == "none":
        line(f"{report.agent} is seeded already. `flar seed --refresh` adds newer host sessions.")
        return
    rows = [
        (when(each.date), " ".join(each.title.split()) or each.id, decimal(each.size))
        for each in report.sessions[:MAX_ROWS]
    ]
    table(("Date", "Title", "Size"), rows)
    if len(report.sessions) > MAX_ROWS:
        line(f"... and {len(report.sessions) - MAX_ROWS} older ones; --json lists them all.")
    size = decimal(sum(each.size for each in report.sessions))
    verb = "Would fork" if report.dry_run else "Forked"
    line(f"{verb} {len(report.sessions)} {report.agent} session(s), {size}.")
    if report.shared:
        line("Their transcripts stay shared with the host; the rest is copied.")
    for reason, count in report.withheld.items():
        line(f"Withheld: {count} {_REASONS[reason]}.")


def status(report: StatusReport, with_projects: bool) -> None:
    rows: dict[str, list[tuple[str, ...]]] = defaultdict(list)
    for store in report.stores:
        rows[store.project + (" (gone)" if store.gone else "")].append(
            (
                store.agent,
                store.state + (", shared" if store.shared else ""),
                when(store.seeded_at) if store.seeded_at else "-",
                str(store.sessions),
                str(store.newer_on_host),
                decimal(store.size),
                store.path if store.size else "-",
            )
        )
    for name, folders in (("(caches)", report.caches), ("(snapshots)", report.snapshots)):
        for each in folders:
            row = (name, *"----", decimal(each.size), each.path)
            rows[each.project + (" (gone)" if each.gone else "")].append(row)
    for project, stores in sorted(rows.items()):
        line(project)
        table(("Agent", "State", "Seeded", "Sessions", "Newer on host", "Size", "Path"), stores)
        for store in report.stores:
            if store.layer and project in (store.project, f"{store.project} (gone)"):
                line(f"{store.agent}'s layer, changed inside: {names(store.layer)}.")
                line(f"To drop it: flar forget -m {store.agent} --layer")
    if with_projects and not rows:
        line("flar has no stores yet.")


def log(report: LogReport) -> None:
    if report.started is None:
        line(f"There has been no run in {report.project}.")
        return
    line(f"Run {report.run} of {when(report.started)}, with -network {report.network}.")
    if report.network == "host":
        line("In that mode, connections that do not go through the proxy are not logged.")
    latest = report.connections[-MAX_ROWS:]
    rows = [(f"{each.time.astimezone():%H:%M:%S}", *_connection(each)) for each in latest]
    columns = ("Host", "Port", "Verdict", "Sent", "Received", "Reason")
    table(("Time", *columns), rows)
    if earlier := sum(host.connections for host in report.hosts) - len(latest):
        line(f"... and {earlier} earlier ones.")
    line("" if report.hosts else "No connections to show.")
    table(("Count", *columns), [(str(h.connections), *_connection(h)) for h in report.hosts])
    for finding in report.findings:
        line(finding)


def _connection(each: ConnectionReport | HostReport) -> tuple[str, ...]:
    reason = f"{each.reason}; flar allow {each.flag}" if each.flag else each.reason
    return (
        each.host,
        str(each.port or ""),
        each.verdict,
        decimal(each.sent),
        decimal(each.received),
        reason,
    )


def doctor(report: DoctorReport) -> None:
    table(("Check", "Status", "Detail"), [(c.name, c.status, c.detail) for c in report.checks])
    line("")
    table(
        ("Guarantee", "Status", "Detail"), [(g.name, g.status, g.detail) for g in report.guarantees]
    )


def when(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M")


def line(text: str) -> None:
    print(printable(text))


def table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(
            name, overflow="fold", no_wrap=name not in ("Title", "Path", "Detail", "Reason", "Host")
        )
    for row in rows:
        table.add_row(*(Text(printable(cell), _COLOURS.get(cell, "")) for cell in row))
    if table.rows:
        _console().print(table)


@cache
def _console() -> Console:
    width = None if sys.stdout.isatty() else 10_000
    return Console(width=width, emoji=False, markup=False, highlight=False)
