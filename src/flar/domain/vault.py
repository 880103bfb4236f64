"""The credentials of a live run, by placeholder and by destination."""

from collections.abc import Iterable

from flar.domain.agent import Login
from flar.domain.credentials import LOGIN, Credential, Destination, is_local


class Vault:
    """It grows while the run lasts: with a refresh, a new login on the host, or a new grant."""

    def __init__(self) -> None:
        self._newest: dict[str, Credential] = {}
        self._issued: dict[str, dict[str, Credential]] = {}
        self._bound: dict[Destination, dict[str, list[str]]] = {}
        """By destination and name, the values that a server there may know."""
        self.real_keys: set[str] = set()
        """Those of the agent's login that flar has handed to the sandbox."""
        self.login, self.is_login_made_inside = Login(), False

    def add(self, credentials: Iterable[Credential]) -> None:
        for credential in credentials:
            name = credential.name
            self._newest[name] = credential
            self._issued.setdefault(credential.placeholder, {})[name] = credential
            for target in (*credential.destinations, *_token_host(credential)):
                values = self._bound.setdefault(target, {}).setdefault(name, [])
                if credential.value not in values:
                    # The last value may still be valid. Those before it have expired.
                    values[:] = [*values[-1:], credential.value]

    def named(self, name: str) -> Credential:
        return self._newest[name]

    def behind(self, placeholder: str) -> list[Credential]:
        """An agent may hold a placeholder for hours. It always stands for the newest value."""
        return [self._newest[name] for name in self._issued.get(placeholder, ())]

    def targets(self, name: str, port: int) -> list[Destination]:
        """A forwarded port is `localhost`, however its URL spells that."""
        return [
            target
            for target in self._bound
            if target.covers(name, port)
            or (name == "localhost" and target.port == port and is_local(target))
        ]

    def values_for(self, name: str, port: int) -> list[tuple[str, str]]:
        """The names and values that an answer from there must not hold."""
        known = (self._bound[target] for target in self.targets(name, port))
        return [(key, v) for each in known for key, values in each.items() for v in values]

    def flag_of(self, name: str, port: int) -> str:
        """Why flar answers for that host."""
        return next((self._newest[key].flag for key, _ in self.values_for(name, port)), LOGIN)

    def refresh_tokens(self, name: str, port: int, path: str) -> list[Credential]:
        """Those that are refreshed at this URL, as each placeholder was issued."""
        issued = (each for by_name in self._issued.values() for each in by_name.values())
        return [
            each
            for each in issued
            if (plan := each.refresh)
            and (plan.rules.host, plan.rules.port, plan.rules.path) == (name, port, path)
        ]


def hosts_of(credentials: Iterable[Credential]) -> list[Destination]:
    """Where flar answers for the server, so as to see the requests."""
    return [target for each in credentials for target in (*each.destinations, *_token_host(each))]


def _token_host(credential: Credential) -> tuple[Destination, ...]:
    plan = credential.refresh
    return (Destination(plan.rules.host, plan.rules.port),) if plan and plan.rules.host else ()
