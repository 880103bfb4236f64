"""Where an agent's model is, and what the user must add for the sandbox to reach it."""

from contextlib import suppress
from urllib.parse import urlsplit

from flar.adapters.home.settings import AgentFiles
from flar.domain.agent import Profile
from flar.domain.documents import matches
from flar.domain.egress import is_localhost
from flar.domain.policy import Settings


def endpoints(profile: Profile, files: AgentFiles) -> list[tuple[str, int]]:
    found = []
    for url in (url for setting in profile.endpoints for url in files.strings(setting)):
        with suppress(ValueError):
            parts = urlsplit(url)
            found.append(
                (parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
            )
    return found


def hints(profile: Profile, files: AgentFiles, policy: Settings) -> list[str]:
    passed = [item.partition("=")[0] for item in (*policy.env, *policy.ro, *policy.rw)]
    lines = []
    for hint in profile.hints:
        values = {str(v).lower() for setting in hint.when for v in files.values(setting) if v}
        is_on = hint.equals in values if hint.equals else values - {"0", "false"}
        if is_on and not any(matches(item, pattern) for pattern in hint.unless for item in passed):
            lines.append(hint.say)
    # With several providers, one on loopback need not be the one in use.
    places = endpoints(profile, files)
    is_closed = all(is_localhost(name) and port not in policy.allow_ports for name, port in places)
    if places and is_closed and policy.network != "host":
        lines.append(
            f"{profile.name}'s base URL is on this machine. "
            f"To reach it, add -allow-port {places[0][1]}."
        )
    return lines
