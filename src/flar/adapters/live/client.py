"""`flar allow`'s side of a live run."""

import os
from collections.abc import Sequence

from flar.adapters.linux.safefs import ABSENT, ROOT, Tree, resolve_links
from flar.adapters.live import control, paths
from flar.adapters.live.entry import entry_to
from flar.adapters.sandbox.remounting import protecting
from flar.adapters.state import writable
from flar.adapters.state.record import record_widening
from flar.domain.access import BY_RW
from flar.domain.mounts import Mount, same
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.run import Run
from flar.domain.widening import AddedTree, Widening
from flar.domain.workspace import Host


class LiveRunClient:
    def __init__(self, host: Host) -> None:
        self._host = host

    def mounts(self, run: Run) -> list[Mount]:
        """The launch's, and the writable ones since. The policy also has those that failed."""
        entry, real = entry_to(run), (resolve_links(path)[1] for path in run.policy.rw)
        outside = (path for path in real if not within(path, run.workspace.root))
        added = [same("rw", path, BY_RW) for path in outside if _is_writable(entry.root, path)]
        return [*added, *entry.mounts]

    def send(self, run: Run, request: Widening) -> list[str] | None:
        return control.send(run, request)

    def add_paths(self, run: Run, settings: Settings, trees: Sequence[AddedTree]) -> None:
        # The records come first: the run may be suspended, and then be killed.
        writable.remember(self._host, (each.top.dest for each in trees if each.top.kind == "rw"))
        record_widening(run, Settings(ro=settings.ro, rw=settings.rw))
        with protecting(run, trees):
            paths.add(entry_to(run), trees)


def _is_writable(root: Tree, path: str) -> bool:
    """Whether the sandbox can write the host's own entry there."""
    try:
        handle = root.handle(path)
    except ABSENT:
        return False
    try:
        own = ROOT.stat(path)
        is_read_only = os.fstatvfs(handle).f_flag & os.ST_RDONLY
        return bool(own and os.path.samestat(own, os.fstat(handle)) and not is_read_only)
    finally:
        os.close(handle)
