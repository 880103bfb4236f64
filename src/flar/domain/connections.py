"""Where a run connected: hosts, ports and byte counts, never URLs or payloads."""

from collections import deque
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

from flar.domain.policy import Settings

Verdict = Literal["allowed", "blocked", "failed"]
# Per verdict, so that a flood of one kind cannot push the others out.
MAX_CONNECTIONS = MAX_HOSTS = 1000
OTHER_HOSTS = "(others)"
_HOSTS_IN_A_LINE = 3


class Connection(NamedTuple):
    """One connection or, summed, all with the same host, port and verdict since `time`."""

    time: float
    host: str
    port: int
    """0 for a lookup."""
    verdict: Verdict
    reason: str
    flag: str
    """What would allow a blocked one."""
    connections: int
    sent: int
    received: int


def destination(host: str, port: int) -> str:
    host = f"[{host}]" if ":" in host and port else host
    return f"{host}:{port}" if port else host


class RunLog(NamedTuple):
    hosts: tuple[Connection, ...] = ()
    connections: tuple[Connection, ...] = ()

    def refusals(self, allowed: Settings) -> list[Connection]:
        """Those that a flag would allow, unless the run has been given that flag since."""
        given = {"", *(f"--allow-host {host}" for host in allowed.allow_hosts)}
        given |= {f"-allow-port {port}" for port in allowed.allow_ports}
        return [each for each in self.hosts if each.verdict == "blocked" and each.flag not in given]

    def blocked_summary(self, allowed: Settings) -> str:
        """One line on what was blocked and could be allowed; empty if nothing was."""
        hosts = self.refusals(allowed)
        if not hosts:
            return ""
        first, rest = hosts[:_HOSTS_IN_A_LINE], len(hosts) - _HOSTS_IN_A_LINE
        names = ", ".join(destination(each.host, each.port) for each in first)
        flags = " ".join(dict.fromkeys(each.flag for each in first))
        more = f" and {rest} more (see `flar log --blocked`)" if rest > 0 else ""
        return f"blocked {names}{more}. To allow: flar allow --save {flags}"


class Entry:
    """A `Connection` that is still being counted."""

    __slots__ = ("_facts", "_sum", "connections", "received", "sent")

    def __init__(
        self, facts: tuple[float, str, int, Verdict, str, str], of: "Entry | None"
    ) -> None:
        self._facts, self._sum = facts, of
        self.connections, self.sent, self.received = 1 if of else 0, 0, 0

    def add(self, sent: int, received: int) -> None:
        self.sent += sent
        self.received += received
        if self._sum:
            self._sum.add(sent, received)

    def fixed(self) -> Connection:
        return Connection(*self._facts, self.connections, self.sent, self.received)


class ConnectionLog:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.on_note: Callable[[str, int, Verdict, str], None] = lambda *_: None
        self._sums: dict[Verdict, dict[tuple[str, int], Entry]] = {v: {} for v in get_args(Verdict)}
        self._latest = {verdict: deque[Entry](maxlen=MAX_CONNECTIONS) for verdict in self._sums}

    def note(self, host: str, port: int, verdict: Verdict, reason: str, flag: str = "") -> Entry:
        now, sums = self._clock(), self._sums[verdict]
        facts, key = (now, host, port, verdict, reason, flag), (host, port)
        if key not in sums and len(sums) >= MAX_HOSTS:
            key = (OTHER_HOSTS, 0)
            sums.setdefault(key, Entry((now, *key, verdict, "", ""), None))
        total = sums.get(key) or sums.setdefault(key, Entry(facts, None))
        total.connections += 1
        self._latest[verdict].append(entry := Entry(facts, total))
        self.on_note(host, port, verdict, reason)
        return entry

    def snapshot(self) -> RunLog:
        hosts = (entry.fixed() for sums in self._sums.values() for entry in sums.values())
        latest = (entry.fixed() for entries in self._latest.values() for entry in entries)
        return RunLog(tuple(sorted(hosts)), tuple(sorted(latest)))
