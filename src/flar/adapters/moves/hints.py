"""Notices that a project has probably been moved, and holds runs back during an unfinished move."""

import os
from functools import partial

from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ROOT
from flar.adapters.state.store import PROJECTS, FolderStores
from flar.domain.errors import FlarError
from flar.domain.plan import PlanFragment, Step
from flar.domain.run import Run
from flar.domain.workspace import Host, Workspace

_IDENTITY = "folder-identity"


def marker_of(host: Host, workspace: Workspace) -> str:
    """Holds the old path from the start of a move to its end."""
    return f"{host.state_dir}/.moves/{workspace.key}"


def unfinished_move(host: Host, workspace: Workspace) -> str | None:
    old = ROOT.read_or_none(marker_of(host, workspace), 64 * 1024)
    return os.fsdecode(old) if old else None


def cut_short(old: str, marker: str) -> FlarError:
    return FlarError(
        f"taking this project's stores along was cut short. Run {_command(old)} again or, to "
        f"give up what has not arrived, delete {marker}."
    )


class MoveHints:
    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores

    def plan(self, run: Run) -> PlanFragment:
        if old := unfinished_move(self._host, run.workspace):
            raise cut_short(old, marker_of(self._host, run.workspace))
        store, identity = self._stores.of(None, run.workspace), identity_of(run.workspace.root)
        if store.read(_IDENTITY) == identity.encode():
            return PlanFragment()
        note = partial(store.write, _IDENTITY, identity.encode())
        steps = (Step("note which folder the project is", note),)
        return PlanFragment(steps=steps, notices=tuple(self.hints(run.workspace)))

    def hints(self, workspace: Workspace) -> list[str]:
        """For the folder that this one was or, as after a copy to another disk, was called like."""
        if not os.path.isdir(workspace.root):
            return []
        identity, name = identity_of(workspace.root), os.path.basename(workspace.root)
        # Another project's store may be damaged, or newer. That is no concern of this one's.
        others = self._stores.all(lambda _: None, PROJECTS)
        gone = [store for store in others if is_gone(store.project)]
        likely = [store for store in gone if store.read(_IDENTITY) == identity.encode()]
        likely = likely or [store for store in gone if os.path.basename(store.project) == name]
        return [
            f"if this project was {store.project}, {_command(store.project)} takes its sessions, "
            "tools and undo history along."
            for store in likely[:3]
        ]


def is_gone(root: str) -> bool:
    """Whether a project is no longer at its path. Also if a link has taken its place."""
    return not os.path.isdir(root) or os.path.realpath(root) != root


def _command(old: str) -> str:
    import shlex

    return f"`flar seed --moved-from {shlex.quote(old)}`"
