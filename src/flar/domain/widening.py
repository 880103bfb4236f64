"""What `flar allow` can add to a live run, and how that changes its plan."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flar.domain import publishing
from flar.domain.access import BY_RO, BY_RW
from flar.domain.egress import parse_rule
from flar.domain.errors import FlarError, UsageError
from flar.domain.mounts import Layout, Mount, same
from flar.domain.paths import within
from flar.domain.plan import Plan
from flar.domain.policy import Settings
from flar.domain.run import Run

KEYS = ("allow_ports", "allow_hosts", "publish", "grants", "ro", "rw")
RESTART = "Start the run again with that flag."


class Widening(NamedTuple):
    settings: Settings
    mounts: tuple[Mount, ...] = ()
    """Those that its paths have added."""


class AddedTree(NamedTuple):
    """A path of the host's, as it is to appear in a live sandbox."""

    top: Mount
    below: tuple[Mount, ...]
    """What is hidden, read-only or held in place within it, parents first."""
    links: tuple[Mount, ...]
    """Those on the way to it."""


def checked(settings: Settings, base: str, home: str) -> Settings:
    if other := settings.explicit.keys() - set(KEYS):
        raise UsageError(f"{min(other)} cannot change in a live run. {RESTART}")
    return settings.checked("flar allow", base, home)


def check_applies(run: Run, settings: Settings) -> None:
    if run.kind == "gate" and settings.explicit.keys() - {"ro", "rw"}:
        raise UsageError(f"run {run.id} is a gate, which has no network and no grants.")
    if settings.allow_hosts and run.policy.network == "none":
        raise FlarError(f"run {run.id} has -network none. Start it again with -network restricted.")


def widened(plan: Plan, policy: Settings, mounts: Iterable[Mount]) -> Plan:
    """`policy` has passed the checks of a launch."""
    egress = plan.routes.egress._replace(
        rules=(*map(parse_rule, policy.allow_hosts), *plan.mirrors)
    )
    if plan.network != "host":
        egress = egress._replace(ports=policy.allow_ports)
        plan = plan._replace(
            published=publishing.checked(policy.publish, policy.allow_ports),
            publishes_all=publishing.AUTO in policy.publish,
        )
    routes = plan.routes._replace(egress=egress)
    return plan._replace(routes=routes, mounts=Layout((*plan.mounts, *mounts)).ordered())


def added_trees(
    paths: Iterable[str], planned: Sequence[Mount], live: Sequence[Mount], project: str
) -> list[AddedTree]:
    """`paths` are real paths. `planned` are the mounts of a launch that has them."""
    now, wanted, trees = Layout(live), Layout(planned), []
    links = tuple(each for each in planned if each.kind == "link" and each.why in (BY_RO, BY_RW))
    for path in sorted(set(paths)):
        if within(path, project):
            raise FlarError(f"{path} is in the project, whose mounts cannot change. {RESTART}")
        have, top = now.holding(path), wanted.holding(path)
        if top is None or not top.shows_host:
            raise FlarError(f"{path} stays hidden inside{f' ({top.why})' if top else ''}.")
        if have and have.shows_host and have.kind == top.kind:
            continue
        for mount in live:
            is_superseded = mount.shows_host and mount.kind == "ro"
            if within(mount.dest, path) and mount.kind != "link" and not is_superseded:
                raise FlarError(f"{path} would cover {mount.dest} ({mount.why}). {RESTART}")
        below = (each for each in planned if within(each.dest, path) and each.dest != path)
        top = same(top.kind, path, top.why)
        trees.append(AddedTree(top, tuple(_as_cover(m) for m in below if m.kind != "link"), links))
        now.add(top)
    return trees


def _as_cover(mount: Mount) -> Mount:
    """What a launch would replace by a private copy, such as `.git`, is read-only instead."""
    if mount.kind in ("empty", "blank") or mount.shows_host:
        return mount
    if mount.kind == "tmpfs":
        return mount._replace(kind="empty")
    return same("rw" if mount.kind == "pin" else "ro", mount.dest, mount.why)
