"""Finding programs on PATH without ever picking one that a sandbox could have written."""

import os
from collections.abc import Iterator

from flar.adapters.linux.safefs import resolve_links
from flar.adapters.state.writable import was_ever_writable
from flar.domain.paths import within
from flar.domain.workspace import Host, Workspace


def candidates(name: str, host: Host, workspace: Workspace) -> Iterator[tuple[str, list[str]]]:
    """Each match outside the project, with the links and the file that it resolves through."""
    for folder in host.environ.get("PATH", os.defpath).split(":"):
        path = os.path.join(folder, name)
        if os.path.isabs(path) and os.access(path, os.X_OK) and os.path.isfile(path):
            links, real = resolve_links(path)
            steps = [*(link for link, _ in links), real]
            if not any(within(s, workspace.root) or within(s, host.state_dir) for s in steps):
                yield os.path.normpath(path), steps


def for_the_host(name: str, host: Host, workspace: Workspace) -> str | None:
    """A program that flar runs outside the sandbox: from no folder that a sandbox could write."""
    for _, steps in candidates(name, host, workspace):
        if not was_ever_writable(host, steps):
            return steps[-1]
    return None


def trusted_path(host: Host, workspace: Workspace) -> str:
    """PATH, less the folders that a sandbox could have written."""
    kept = []
    for folder in host.environ.get("PATH", os.defpath).split(":"):
        links, real = resolve_links(folder)
        steps = [*(link for link, _ in links), real]
        if os.path.isabs(folder) and not was_ever_writable(host, steps):
            kept += [] if any(within(step, workspace.root) for step in steps) else [folder]
    return ":".join(kept) or os.defpath
