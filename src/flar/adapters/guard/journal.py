"""What the guard knows of one run. From it a later launch can finish the check."""

from typing import NamedTuple

from flar.adapters.guard.autoruns import Seen
from flar.adapters.guard.layout import Scope
from flar.adapters.guard.marks import Mark
from flar.domain.autorun import Finding


class Journal(NamedTuple):
    root: str
    started_ns: int
    scope: Scope
    marks: tuple[Mark, ...]
    mounted: tuple[str, ...]
    agent_files: tuple[str, ...]
    seen: tuple[Seen, ...]
    transcripts: str
    packages: tuple[str, ...] | None
    """For a gate, the `node_modules` that there were."""
    findings: tuple[Finding, ...] = ()
    finished: bool = False

    def mounted_marks(self) -> list[Mark]:
        mounted = set(self.mounted)
        return [
            each for each in self.marks if each.path in mounted and each.kind in ("file", "dir")
        ]
