"""Where an agent's model is, and what the user must add for the sandbox to reach it."""

from contextlib import suppress

from flar.adapters.home.settings import AgentFiles
from flar.domain.agent import Profile
from flar.domain.documents import matches
from flar.domain.egress import is_localhost
from flar.domain.policy import Settings


def endpoints(profile: Profile, files: AgentFiles) -> list[tuple[str, int]]:
    found = []
    for url in (url for setting in profile.endpoints for url in files.strings(setting)):
        from urllib.parse import urlsplit

        # The agent reports a malformed URL itself.
        with suppress(ValueError):
            parts = urlsplit(url)
            found.append(
                (parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            )
    return found


def hints(profile: Profile, files: AgentFiles, policy: Settings) -> list[str]:
    passed = [item.partition("=")[0] for item in (*policy.env, *policy.ro, *policy.rw)]
    passed.append(f"--login {policy.login}")
    lines = []
    for hint in profile.hints:
        values = {str(v).lower() for setting in hint.when for v in files.values(setting) if v}
        is_on = hint.equals in values if hint.equals else values - {"0", "false"}
        if is_on and not any(matches(item, pattern) for pattern in hint.unless for item in passed):
            lines.append(hint.say)
    # With several providers, one on loopback need not be the one in use.
    closed = closed_ports(profile, files, policy)
    if closed and len(closed) == len(endpoints(profile, files)):
        lines.append(
            f"{profile.name}'s base URL is on this machine. "
            f"To reach it, add -allow-port {closed[0]}."
        )
    return lines


def closed_ports(profile: Profile, files: AgentFiles, policy: Settings) -> list[int]:
    """Those of base URLs on this machine. Inside, they are refused without reaching the proxy."""
    local = (port for name, port in endpoints(profile, files) if is_localhost(name))
    return [port for port in local if port not in policy.allow_ports and policy.network != "host"]
