"""Applies the run's grants to a request, and logs each use and refusal."""

from collections.abc import Callable, Sequence

from flar.adapters.grants.project import Project
from flar.domain import grants
from flar.domain.connections import ConnectionLog, Entry, Verdict
from flar.domain.grants import Denial
from flar.domain.policy import Settings
from flar.domain.remotes import Address, Direction, Remote, matching
from flar.domain.run import Run

SIGNING_KEY = ("signing-key", 0)
_MAX_REASON = 300


class Access:
    def __init__(
        self, project: Callable[[], Project], run: Callable[[], Run], connections: ConnectionLog
    ) -> None:
        """Both can change while a run lasts."""
        self._project, self._run, self._connections = project, run, connections

    @property
    def project(self) -> Project:
        return self._project()

    @property
    def policy(self) -> Settings:
        return self._run().policy

    def candidates(self, address: Address | None) -> list[Remote]:
        return matching(self.project.remotes, address) if address else []

    def choose(self, candidates: Sequence[Remote], direction: Direction) -> Remote | Denial:
        return grants.choose(self.policy, candidates, direction)

    def note(self, remote: Remote, verdict: Verdict, what: str) -> Entry:
        reason = f"{remote.name}: {what}"[:_MAX_REASON]
        return self._connections.note(*remote.address.destination, verdict, reason)

    def note_signing(self, verdict: Verdict, what: str) -> None:
        self._connections.note(*SIGNING_KEY, verdict, what)

    def refuse(self, destination: tuple[str, int], denial: Denial) -> str:
        """Returns what to tell the caller."""
        host, port = destination
        self._connections.note(host[:253], port, "blocked", denial.reason, denial.flag)
        return f"flar: {denial}"
