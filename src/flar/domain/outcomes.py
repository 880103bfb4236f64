"""Tells a swap that a vendor will not take from an answer that is only a login's expiry."""

from flar.domain.credentials import LOGIN, SECRET, UNCHECKED, Credential

# Under a wildcard, the sandbox can make up any number of hosts.
_MAX_HOSTS, _MAX_PROBLEMS = 1000, 10
_REMEDIES = {
    LOGIN: "If the agent works without flar, run it with --login token.",
    UNCHECKED: "If the agent works without flar, run it with --login token, or on a restricted "
    "network with --login copy.",
    SECRET: "If it works without flar, pass the variable with --env.",
}


def remedy(flag: str) -> str:
    return _REMEDIES.get(flag, "Check that the same works on the host.")


def challenged(host: str, flag: str) -> str:
    return f"{host} answered flar's connection with a bot challenge. {remedy(flag)}"


class Outcomes:
    """A failure counts only if the same never succeeded in this run. Nothing falls back."""

    def __init__(self) -> None:
        self._failures: dict[tuple[str, str], str] = {}
        self._successes: set[tuple[str, str]] = set()

    def answered(self, host: str, credential: Credential, status: int) -> None:
        key = ("credential", credential.name)
        if status < 400:
            self._successes.add(key)
        elif status in (401, 403):
            text = f"{host} refused {credential.name} ({status}). {remedy(credential.flag)}"
            self._failures[key] = text

    def challenged(self, host: str, flag: str) -> None:
        self._failures["challenge", host] = challenged(host, flag)

    def refused(self, host: str, why: str) -> None:
        """By flar itself. The sandbox can choose hosts under a wildcard, so only one is named."""
        self._failures.setdefault(("refusal", why), f"refused a request to {host}: {why}.")

    def withheld(self, host: str, credential: Credential) -> None:
        self._failures["withheld", credential.name] = (
            f"{host} got only the placeholder of {credential.name}: with -network host, a program "
            "inside could listen there, and plain HTTP cannot tell. Use https, or --allow-host "
            "in place of -network host."
        )

    def shook_hands(self, host: str, flag: str, has_worked: bool) -> None:
        if len(self._successes) + len(self._failures) >= _MAX_HOSTS:
            self._failures.pop(("handshake", host), None)
        elif has_worked:
            self._successes.add(("handshake", host))
        else:
            text = f"a program inside did not accept flar's certificate for {host}."
            self._failures["handshake", host] = f"{text} {remedy(flag)}"

    def problems(self) -> list[str]:
        left = [text for key, text in self._failures.items() if key not in self._successes]
        return left[:_MAX_PROBLEMS]
