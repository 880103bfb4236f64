"""What the user adds or protects, and the protection of flar's own code."""

import os
import sys
from collections.abc import Mapping

import flar
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.writable import writable_roots
from flar.domain.access import BY_RO, BY_RW
from flar.domain.errors import UsageError
from flar.domain.mounts import Kind, Mount, same
from flar.domain.paths import within, within_any
from flar.domain.policy import Settings
from flar.domain.workspace import Host, Workspace, check_readable, check_writable


def requested(
    view: View, host: Host, private: Mapping[str, str], workspace: Workspace, policy: Settings
) -> list[Mount]:
    """Adds `ro` and `rw` paths to the view, and returns what restricts the project."""
    restrictions = []
    wishes: list[tuple[Kind, str, tuple[str, ...]]]
    wishes = [("ro", BY_RO, policy.ro), ("rw", BY_RW, policy.rw)]
    for kind, why, paths in wishes:
        for path in paths:
            real = _resolved(path, workspace, policy)
            # In the project, an earlier run may have locked a folder on the way with chmod.
            if not (ROOT.kind(real) if within(real, workspace.root) else os.path.exists(real)):
                continue
            if within(real, workspace.root):
                if kind == "ro" and path not in policy.rw:
                    restrictions.append(same("ro", real, BY_RO))
                continue
            if kind == "rw":
                check_writable(real, host.home, private, "Drop it from --rw.")
            else:
                check_readable(path, real, host)
            view.lead_to(path, why)
            view.mounts.append(same(kind, real, why))
    return restrictions


def _resolved(path: str, workspace: Workspace, policy: Settings) -> str:
    links, real = resolve_links(path)
    for writable in (
        workspace.root,
        *(resolve_links(other)[1] for other in policy.rw if other != path),
    ):
        if Workspace.at(writable).chooses(links, real):
            raise UsageError(
                f"{path} leads to {real} by a link that the sandbox could have written. "
                "If you mean it, name the real path."
            )
    return real


def own_code(workspace: Workspace, policy: Settings) -> list[Mount]:
    """If flar is installed in the project, the next launch would run what is written there."""
    writable = writable_roots(workspace, policy)
    package = os.path.dirname(flar.__file__)
    places = {resolve_links(path)[1] for path in (sys.prefix, sys.base_prefix, package, *sys.path)}
    return [
        same("ro", place, "flar's own code")
        for place in sorted(places)
        if within_any(place, writable) and place not in writable and os.path.exists(place)
    ]
