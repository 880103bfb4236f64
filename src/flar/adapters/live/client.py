"""`flar allow`'s side of a live run."""

from collections.abc import Sequence

from flar.adapters.live import control, paths
from flar.adapters.live.entry import entry_to
from flar.adapters.state import writable
from flar.adapters.state.record import record_widening
from flar.domain.mounts import Mount
from flar.domain.policy import Settings
from flar.domain.run import Run
from flar.domain.widening import AddedTree, Widening
from flar.domain.workspace import Host


class LiveRunClient:
    def __init__(self, host: Host) -> None:
        self._host = host

    def mounts(self, run: Run) -> list[Mount]:
        return entry_to(run).mounts

    def send(self, run: Run, request: Widening) -> list[str] | None:
        return control.send(run, request)

    def add_paths(self, run: Run, settings: Settings, trees: Sequence[AddedTree]) -> None:
        # The records come first: the run may be suspended, and then be killed.
        writable.remember(self._host, (each.top.dest for each in trees if each.top.kind == "rw"))
        record_widening(run, Settings(ro=settings.ro, rw=settings.rw))
        paths.add(entry_to(run), trees)
