"""Plans and findings as plain text. Values of variables and contents of files are never shown."""

from flar.app.terminal import printable
from flar.domain.autorun import Finding
from flar.domain.connections import RunLog
from flar.domain.egress import Rule
from flar.domain.plan import Plan

_HOSTS_IN_A_LINE = 3
_NETWORKS = {
    "isolated": "the public internet, through the proxy",
    "restricted": "only the hosts below, through the proxy",
    "none": "no internet",
    "host": "the host's own network, unfiltered",
}


def plan(plan: Plan) -> str:
    import shlex

    mounts: list[tuple[str, str, str]] = [
        (kind, dest if source in ("", dest) else f"{dest} -> {source}", why)
        for kind, dest, source, why in plan.mounts
    ]
    mounts += [("copy", file.path, f"{file.why}, in memory") for file in plan.files]
    sections = {
        "Command": [("run", shlex.join(plan.command), ""), ("in", plan.cwd, "")],
        "Files": mounts,
        "Variables": [("set", variable.name, variable.why) for variable in plan.variables],
        "Keyring": [
            (
                "item",
                " ".join(f"{k}={v}" for k, v in secret.attributes.items()),
                "the agent's login",
            )
            for secret in plan.secrets
        ],
        "Network": _reachable(plan),
        "Nested user namespaces": [("allowed" if plan.userns else "denied", "", "")],
    }
    lines = []
    for title, rows in sections.items():
        lines += [title] if rows else []
        lines += [
            f"  {kind:6} {printable(what):48} {why and f'({why})'}".rstrip()
            for kind, what, why in rows
        ]
    return "\n".join(lines)


def _reachable(plan: Plan) -> list[tuple[str, str, str]]:
    egress, upstream, _ = plan.routes
    rows = [(plan.network, _NETWORKS[plan.network], "")]
    rows += [("port", f"localhost:{port}", "-allow-port") for port in egress.ports]
    rows += [("in", f"localhost:{port}", "--publish") for port in plan.published]
    if plan.proxy_port:
        rows += [("host", _rule(rule), "--allow-host") for rule in egress.rules]
        rows += [("host", _rule(rule), "the agent's own") for rule in egress.agent_hosts]
    for gateway in filter(None, dict.fromkeys((upstream.tunnels, upstream.plain))):
        rows.append(("via", f"{gateway.host}:{gateway.port}", "your proxy"))
    if plan.renewal and plan.proxy_port is not None:
        rows.append(("tls", plan.renewal.rules.host, "flar refreshes the login"))
    return rows


def blocked(log: RunLog) -> list[str]:
    """One line, or none."""
    hosts = [each for each in log.hosts if each.verdict == "blocked" and each.flag]
    if not hosts:
        return []
    first, rest = hosts[:_HOSTS_IN_A_LINE], len(hosts) - _HOSTS_IN_A_LINE
    names = ", ".join(f"{each.host}:{each.port}" for each in first)
    flags = " ".join(dict.fromkeys(each.flag for each in first))
    more = f" and {rest} more (see `flar log --blocked`)" if rest > 0 else ""
    return [f"blocked {names}{more}. To allow: {flags}"]


def findings(found: list[Finding], root: str, when: str) -> list[str]:
    def short(path: str) -> str:
        return path.removeprefix(f"{root}/")

    lines = [
        f"{short(each.path)} {each.problem}"
        + (f" ({when}). It is set aside as {short(each.aside)}" if each.aside else ".")
        for each in found
        if each.problem != "changed"
    ]
    if any(each.aside for each in found):
        lines.append("if any of that was your own doing, rename it back.")
    if changed := [short(each.path) for each in found if each.problem == "changed"]:
        lines.append(f"{when} changed files that other programs run unasked: {', '.join(changed)}")
    return lines


def _rule(rule: Rule) -> str:
    return f"{rule.name or rule.addresses}{f':{rule.port}' if rule.port else ''}"
