"""Plans as plain text. Values of variables and contents of files are never shown."""

from flar.app.terminal import printable
from flar.domain.credentials import Credential
from flar.domain.egress import Rule
from flar.domain.exposure import real_secrets
from flar.domain.plan import Plan

_NETWORKS = {
    "isolated": "the public internet, through flar",
    "restricted": "only the hosts below, through flar",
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
        "Preparation": [("step", step.description, "") for step in plan.steps],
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
        "Placeholders": [("for", each.name, _sent_to(each)) for each in plan.credentials],
        "Real secrets": [("inside", name, "") for name in real_secrets(plan)],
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


def _sent_to(credential: Credential) -> str:
    hosts = ", ".join(dict.fromkeys(each.authority for each in credential.destinations))
    if hosts:
        return f"real on requests to {hosts}"
    return "flar refreshes the login" if credential.refresh else "sent nowhere"


def _reachable(plan: Plan) -> list[tuple[str, str, str]]:
    egress, upstream, _ = plan.routes
    rows = [(plan.network, _NETWORKS[plan.network], "")]
    rows += [("port", f"localhost:{port}", "-allow-port") for port in egress.ports]
    rows += [("in", f"localhost:{each.host}", f"--publish {each.value}") for each in plan.published]
    if plan.publishes_all:
        rows.append(("in", "each port on which something listens", "--publish auto"))
    if plan.proxy_port:
        rows += [("host", _rule(rule), "--allow-host") for rule in egress.rules]
        rows += [("host", _rule(rule), "the agent's own") for rule in egress.agent_hosts]
    for gateway in filter(None, dict.fromkeys((upstream.tunnels, upstream.plain))):
        rows.append(("via", f"{gateway.host}:{gateway.port}", "your proxy"))
    return rows


def _rule(rule: Rule) -> str:
    return f"{rule.name or rule.addresses}{f':{rule.port}' if rule.port else ''}"
