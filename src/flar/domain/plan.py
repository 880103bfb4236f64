"""Workspace, agent, policy and host facts give one immutable plan of a sandbox."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Literal, NamedTuple

from flar.domain import environment, publishing
from flar.domain.credentials import Credential
from flar.domain.egress import Egress, Rule, parse_rule
from flar.domain.environment import Variable
from flar.domain.mounts import Layout, Mount, fresh, same
from flar.domain.policy import Settings
from flar.domain.upstream import Upstream, upstream_of
from flar.domain.workspace import Host, Workspace

_FIRST_PROXY_PORT = 24680


class PrivateFile(NamedTuple):
    """A file that exists only in the sandbox's memory."""

    path: str
    content: bytes
    why: str
    mode: int = 0o600
    keyed_by: str = ""
    """If it is a list of logins, the field that names each."""


class Secret(NamedTuple):
    attributes: Mapping[str, str]
    value: bytes
    label: str


class Overlay(NamedTuple):
    """A read-only mount that takes writes all the same. They end with the run."""

    path: str
    otherwise_empty: tuple[str, ...] = ()
    """Where the kernel has no overlays, these folders are empty and writable instead."""


Stage = Literal["plan", "mount", "start"]


class Step(NamedTuple):
    """Something that must be done before the agent starts. Planning only describes it.

    After the steps of stage `plan`, the plan is made again. Those of `mount` come before
    bubblewrap starts, and those of `start` while it mounts.
    """

    description: str
    apply: Callable[[], None]
    stage: Stage = "mount"


class PlanFragment(NamedTuple):
    """What one subject (the system, the agent's home, git) adds to a sandbox."""

    mounts: tuple[Mount, ...] = ()
    restrictions: tuple[Mount, ...] = ()
    """Mounts inside writable trees, which must stay where they are."""
    covers: tuple[Mount, ...] = ()
    """The same, but the folders above them can be moved."""
    caches: tuple[Mount, ...] = ()
    """Mounted only where home is still empty."""
    folders: tuple[tuple[str, str], ...] = ()
    """Stores, each with the name of a folder that must exist in it."""
    variables: tuple[Variable, ...] = ()
    files: tuple[PrivateFile, ...] = ()
    secrets: tuple[Secret, ...] = ()
    hosts: tuple[str, ...] = ()
    """Open when the network is restricted."""
    notices: tuple[str, ...] = ()
    git_ignores: tuple[str, ...] = ()
    """Patterns that git inside gets beside the user's own."""
    network_overrides: Mapping[str, str] = {}
    """Proxies and authorities that the agent's own settings put over the host's variables."""
    authority_variables: tuple[str, ...] = ()
    authorities: tuple[bytes, ...] = ()
    steps: tuple[Step, ...] = ()
    overlays: tuple[Overlay, ...] = ()
    closed_ports: tuple[int, ...] = ()
    """Ports of the agent's base URLs that are on this machine, and not allowed."""
    credentials: tuple[Credential, ...] = ()
    """They stay outside. The variables and files have their placeholders."""
    ca_certificate: bytes = b""
    """flar's own, if the sandbox must trust it."""
    real_secrets: tuple[str, ...] = ()
    """The names of those among the variables and files."""
    vendor_hosts: tuple[str, ...] = ()
    """When the network is restricted, these take no key but the run's own."""
    mirrors: tuple[str, ...] = ()
    """The user's own hosts, which are open as if by --allow-host."""
    needs_proxy: bool = False
    """Whether the kernel has left programs that use no proxy without a network."""
    for_layout: "Callable[[Layout], PlanFragment] | None" = None
    """Gives the covers and steps that depend on what all the fragments mount."""


class Routes(NamedTuple):
    """Where flar may connect for a sandbox, and how."""

    egress: Egress
    upstream: Upstream
    authorities: tuple[bytes, ...]
    """What the agent trusts on the host beyond the system's, less what a sandbox can write."""


class Plan(NamedTuple):
    command: tuple[str, ...]
    cwd: str
    home: str
    mounts: tuple[Mount, ...]
    folders: tuple[tuple[str, str], ...]
    variables: tuple[Variable, ...]
    files: tuple[PrivateFile, ...]
    secrets: tuple[Secret, ...]
    network: str
    routes: Routes
    proxy_port: int | None
    """0 on the host's own network, until a free port has been found."""
    published: tuple[publishing.Publication, ...]
    userns: bool
    as_nobody: bool
    """Root without capabilities may not map itself into a nested namespace; any other id may."""
    steps: tuple[Step, ...] = ()
    closed_ports: tuple[int, ...] = ()
    notices: tuple[str, ...] = ()
    overlays: tuple[Overlay, ...] = ()
    credentials: tuple[Credential, ...] = ()
    real_secrets: tuple[str, ...] = ()
    """`exposure.real_secrets` gives the whole list."""
    vendor_hosts: tuple[Rule, ...] = ()
    mirrors: tuple[Rule, ...] = ()
    """Those among the rules of `routes` that grants have added."""
    publishes_all: bool = False
    proxy_user: str = ""

    def apply_steps(self, stage: Stage) -> bool:
        """Whether that stage has any."""
        steps = [step for step in self.steps if step.stage == stage]
        for step in steps:
            step.apply()
        return bool(steps)

    def with_proxy(self, port: int, user: str) -> "Plan":
        known = {each.name: each for each in environment.proxy_variables(port, user)}
        variables = (known[v.name] if v.why == environment.PROXY else v for v in self.variables)
        return self._replace(variables=tuple(variables), proxy_port=port, proxy_user=user)


def network_environ(host: Host, fragments: Iterable[PlanFragment]) -> dict[str, str]:
    environ = dict(host.environ)
    for fragment in fragments:
        for name in fragment.network_overrides:
            environ.pop(name.lower(), None)
        environ |= fragment.network_overrides
    return environ


def private_folder(home: str) -> str:
    """Inside the sandbox, where the run's own copies and sockets are."""
    return f"{home}/.flar"


def wrapper_folder(home: str) -> str:
    """First on PATH, if a plan has files in it."""
    return f"{private_folder(home)}/bin"


def bus_path(home: str) -> str:
    return f"{private_folder(home)}/bus"


def make_plan(
    host: Host,
    workspace: Workspace,
    policy: Settings,
    command: tuple[str, ...],
    fragments: list[PlanFragment],
    private: Mapping[str, str],
) -> Plan:
    """`private` holds flar's and the agents' own folders, which no mount may reveal."""
    layout = _layout(host, workspace, fragments, private)
    for added in [each.for_layout(layout) for each in fragments if each.for_layout]:
        fragments = [*fragments, added]
        for cover in added.covers:
            layout.restrict(cover, pin=False)
    routes = _routes(host, policy, fragments)
    is_shared = policy.network == "host"
    published = () if is_shared else publishing.checked(policy.publish, policy.allow_ports)
    credentials = tuple(each for fragment in fragments for each in fragment.credentials)
    is_swapping = any(each.destinations or each.refresh for each in credentials)
    proxy_port = 0 if is_shared and (is_swapping or routes.upstream.tunnels) else None
    if policy.network in ("isolated", "restricted"):
        taken = {*policy.allow_ports, *(each.inner for each in published)}
        proxy_port = next(port for port in count(_FIRST_PROXY_PORT) if port not in taken)
    secrets = tuple(secret for fragment in fragments for secret in fragment.secrets)

    variables = environment.passed(
        host.environ, environment.TERMINAL_AND_LOCALE, "terminal, locale"
    )
    variables.append(Variable("HOME", host.environ.get("HOME") or host.home, "home"))
    variables += [variable for fragment in fragments for variable in fragment.variables]
    if proxy_port is not None:
        is_only_way = any(fragment.needs_proxy for fragment in fragments)
        variables += environment.proxy_variables(
            proxy_port, "flar" if is_shared else "", is_only_way
        )
    if secrets:
        address = "unix:path=" + _escape_for_dbus(bus_path(host.home))
        variables.append(Variable("DBUS_SESSION_BUS_ADDRESS", address, "the private keyring"))
    given = (file for fragment in fragments for file in fragment.files)
    files = tuple(file._replace(path=layout.resolve(file.path)) for file in given)
    if any(file.path.startswith(f"{wrapper_folder(host.home)}/") for file in files):
        on_path = (each for each in variables if each.name == "PATH")
        variables += [v._replace(value=f"{wrapper_folder(host.home)}:{v.value}") for v in on_path]
    # With --secret for the same name, the placeholder stands.
    withheld = {secret.partition("@")[0].strip() for secret in policy.secrets}
    requested = environment.requested(host.environ, policy.env)
    variables += [each for each in requested if each.name not in withheld]
    vendors = [name for fragment in fragments for name in fragment.vendor_hosts]

    return Plan(
        command=command,
        cwd=workspace.spelled,
        home=host.home,
        mounts=layout.ordered(),
        folders=tuple(folder for fragment in fragments for folder in fragment.folders),
        variables=tuple(sorted({variable.name: variable for variable in variables}.values())),
        files=files,
        secrets=secrets,
        network=policy.network or "none",
        routes=routes,
        proxy_port=proxy_port,
        published=published,
        publishes_all=publishing.AUTO in policy.publish and not is_shared,
        userns=bool(policy.userns),
        as_nobody=bool(policy.userns) and host.uid == 0,
        steps=tuple(step for fragment in fragments for step in fragment.steps),
        closed_ports=tuple(
            dict.fromkeys(port for fragment in fragments for port in fragment.closed_ports)
        ),
        overlays=tuple(
            overlay
            for fragment in fragments
            for overlay in fragment.overlays
            if (mount := layout.holding(overlay.path)) and mount[:2] == ("ro", overlay.path)
        ),
        credentials=credentials,
        real_secrets=tuple(name for fragment in fragments for name in fragment.real_secrets),
        mirrors=routes.egress.rules[len(policy.allow_hosts) :],
        vendor_hosts=_host_rules(vendors) if policy.network == "restricted" else (),
        notices=tuple(notice for fragment in fragments for notice in fragment.notices),
    )


def with_credentials(plan: Plan, added: PlanFragment) -> Plan:
    """For a grant that a live run gains."""
    mirrors, (egress, upstream, authorities) = _host_rules(added.mirrors), plan.routes
    egress = egress._replace(rules=(*egress.rules, *mirrors))
    vendors = _host_rules(added.vendor_hosts) if plan.network == "restricted" else ()
    return plan._replace(
        routes=Routes(egress, upstream, (*authorities, *added.authorities)),
        credentials=(*plan.credentials, *added.credentials),
        mirrors=(*plan.mirrors, *mirrors),
        vendor_hosts=(*plan.vendor_hosts, *vendors),
    )


def _layout(
    host: Host, workspace: Workspace, fragments: list[PlanFragment], private: Mapping[str, str]
) -> Layout:
    layout = Layout(mount for fragment in fragments for mount in fragment.mounts)
    layout.add(fresh("proc", "/proc", "the sandbox's own processes"))
    layout.add(fresh("dev", "/dev", "harmless devices"))
    for temporary in ("/tmp", "/var/tmp"):
        layout.add(fresh("tmpfs", temporary, "private"))
    layout.add(fresh("tmpfs", host.home, "home is hidden"))
    layout.add(same("rw", workspace.root, "the project"))
    if host.uid == 0:
        # Sysctls check the user id alone, so root without capabilities could still set them.
        layout.add(same("ro", "/proc/sys", "kernel settings"))
    for path, owner in private.items():
        holder = layout.holding(path)
        if holder and holder.shows_host and holder.dest != path:
            layout.add(fresh("empty", path, f"hides {owner}"))
    for cache in (cache for fragment in fragments for cache in fragment.caches):
        is_in_the_way = cache.kind == "link" and layout.has_below(cache.dest)
        if (
            (holder := layout.holding(cache.dest))
            and holder.dest == host.home
            and not is_in_the_way
        ):
            layout.add(cache)
    for file in (file for fragment in fragments for file in fragment.files):
        if layout.holding(path := layout.resolve(file.path)) is None:
            layout.add(fresh("tmpfs", path.rpartition("/")[0], f"holds {file.why}"))
    restrictions = [mount for fragment in fragments for mount in fragment.restrictions]
    for mount in sorted(restrictions, key=lambda mount: mount.dest.count("/")):
        layout.restrict(mount)
    for mount in (mount for fragment in fragments for mount in fragment.covers):
        layout.restrict(mount, pin=False)
    return layout


def _routes(host: Host, policy: Settings, fragments: list[PlanFragment]) -> Routes:
    environ = network_environ(host, fragments)
    hosts = (name for fragment in fragments for name in fragment.hosts)
    mirrors = (name for fragment in fragments for name in fragment.mirrors)
    egress = Egress(
        public=policy.network == "isolated",
        rules=(*map(parse_rule, policy.allow_hosts), *_host_rules(mirrors)),
        agent_hosts=_host_rules(hosts) if policy.network == "restricted" else (),
        ports=policy.allow_ports if policy.network != "host" else (),
        unfiltered=policy.network == "host",
    )
    authorities = tuple(bundle for fragment in fragments for bundle in fragment.authorities)
    upstream = Upstream() if policy.network == "none" else upstream_of(environ)
    return Routes(egress, upstream, authorities)


def _host_rules(names: Iterable[str]) -> tuple[Rule, ...]:
    rules = []
    for name in dict.fromkeys(names):
        # A base URL on loopback is not a host: it goes by -allow-port.
        with suppress(ValueError):
            rule = parse_rule(name)
            rules.append(rule._replace(name=str(rule.addresses[0])) if rule.addresses else rule)
    return tuple(rules)


def _escape_for_dbus(path: str) -> str:
    raw = path.encode(errors="surrogateescape")
    return "".join(chr(b) if bytes([b]).isalnum() or b in b"-_/." else f"%{b:02x}" for b in raw)
