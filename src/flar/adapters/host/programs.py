"""Finding programs on PATH without ever picking one that a sandbox could have written."""

import os
from collections.abc import Iterator

from flar.adapters.history.store import PROJECTS, FolderStore
from flar.adapters.safefs import trace
from flar.domain.paths import parents, within
from flar.domain.workspace import Host, Workspace


def candidates(name: str, host: Host, workspace: Workspace) -> Iterator[tuple[str, list[str]]]:
    """Each match outside the project, with the links and the file that it resolves through."""
    for folder in host.environ.get("PATH", os.defpath).split(":"):
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.access(path, os.X_OK) and os.path.isfile(path):
            links, real = trace(path)
            steps = [*(link for link, _ in links), real]
            if not any(within(s, workspace.root) or within(s, host.state_dir) for s in steps):
                yield os.path.normpath(path), steps


def for_the_host(name: str, host: Host, workspace: Workspace) -> str | None:
    """A program that flar runs outside the sandbox: not from any folder that was ever a project."""
    for _, steps in candidates(name, host, workspace):
        folders = {folder for step in steps for folder in parents(step)}
        stores = (FolderStore(host.state_dir, PROJECTS, folder).path for folder in folders)
        if not any(map(os.path.exists, stores)):
            return steps[-1]
    return None
