"""Follows a project that the user moves while a run is live, so that it is still reviewed."""

import os

from flar.adapters.linux.safefs import ROOT, Tree, by_descriptor
from flar.domain.run import Run


class ProjectFolders:
    def __init__(self) -> None:
        self._held: dict[str, Tree] = {}

    def hold(self, run: Run) -> None:
        """Before the command starts. The recovery process inherits the descriptor."""
        self._held[run.id] = ROOT.sub(run.workspace.root)

    def moved_to(self, run: Run) -> str | None:
        """None if it is where it was, is deleted, or was not held by this process."""
        held = self._held.get(run.id)
        if held is None or not os.fstat(held.fd).st_nlink:
            return None
        path = os.readlink(by_descriptor(held.fd))
        return None if path == run.workspace.root else path
