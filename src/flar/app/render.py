"""Plans and findings as plain text. Values of variables and contents of files are never shown."""

from flar.app.terminal import printable
from flar.domain.autorun import Finding
from flar.domain.egress import Rule
from flar.domain.plan import Plan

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
    egress = plan.egress
    reachable = [(plan.network, _NETWORKS[plan.network], "")]
    reachable += [("port", f"localhost:{port}", "-allow-port") for port in egress.ports]
    if plan.proxy_port:
        reachable += [("host", _rule(rule), "--allow-host") for rule in egress.rules]
        reachable += [("host", _rule(rule), "the agent's own") for rule in egress.agent_hosts]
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
        "Network": reachable,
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
