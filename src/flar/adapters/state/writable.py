"""Remembers every folder that a sandbox could ever write, so that flar runs no program from one.

The list outlasts `flar forget`, and so holds only digests of the paths.
"""

import hashlib
import os
from collections.abc import Iterable

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.store import PROJECTS, FolderStore
from flar.domain.paths import parents
from flar.domain.policy import Settings
from flar.domain.workspace import Host, Workspace


def writable_roots(workspace: Workspace, policy: Settings) -> list[str]:
    """The real paths of the host's that one run can write."""
    return [workspace.root, *(resolve_links(path)[1] for path in policy.rw)]


def remember(host: Host, folders: Iterable[str]) -> None:
    for folder in folders:
        ROOT.touch(_marker(host, folder))


def is_remembered(host: Host, folder: str) -> bool:
    return bool(ROOT.kind(_marker(host, folder)))


def was_ever_writable(host: Host, paths: Iterable[str]) -> bool:
    """Whether one of these real paths is, or lies in, such a folder."""
    folders = {folder for path in paths for folder in (path, *parents(path))}
    # A store of format 1 has no marker.
    return any(
        is_remembered(host, folder) or ROOT.kind(FolderStore(host.state_dir, PROJECTS, folder).path)
        for folder in folders
    )


def _marker(host: Host, folder: str) -> str:
    return f"{host.state_dir}/.writable/{hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]}"
