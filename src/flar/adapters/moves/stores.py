"""Gives a moved project the stores of its old path.

Each store is adapted where it lies, and then renamed. Every step can be repeated, and no run starts
at the new path until the last is done.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack

from flar.adapters.host.configs import JsonConfigs
from flar.adapters.linux.safefs import ROOT
from flar.adapters.moves import hints, project, sessions
from flar.adapters.state import writable
from flar.adapters.state.runs import RunRecords
from flar.adapters.state.store import FolderStore, FolderStores
from flar.domain.errors import FlarError, UsageError
from flar.domain.moves import Move
from flar.domain.paths import absolute
from flar.domain.ports import Profiles
from flar.domain.workspace import Host, Workspace


class StoreMover:
    def __init__(
        self,
        host: Host,
        profiles: Profiles,
        stores: FolderStores,
        runs: RunRecords,
        configs: JsonConfigs,
        upgrade: Callable[[Workspace], None],
    ) -> None:
        self._host, self._stores, self._runs = host, stores, runs
        self._configs, self._upgrade = configs, upgrade
        self._owners = [*profiles.all.values(), None]

    def check(self, spelled: str, new: Workspace) -> Move:
        """`spelled` is the old path as the user gave it. A link may have taken its place."""
        path = absolute(spelled, self._host.cwd, self._host.home)
        above, name = os.path.split(path)
        meanings = (path, os.path.join(os.path.realpath(above), name), os.path.realpath(path))
        if unfinished := hints.unfinished_move(self._host, new):
            if unfinished not in meanings:
                raise hints.cut_short(unfinished, hints.marker_of(self._host, new))
            return Move(unfinished, new)
        old = next((each for each in meanings if self.stores(Move(each, new))), None)
        if old is None:
            raise UsageError(
                f"flar keeps nothing for {path}. `flar status --all` lists the places."
            )
        if not hints.is_gone(old):
            raise UsageError(
                f"{old} still exists, and its stores are its own. If this project is to have "
                "them, delete or rename that folder first."
            )
        return Move(old, new)

    def stores(self, move: Move) -> list[FolderStore]:
        return self._existing(Workspace.at(move.old))

    def apply(self, move: Move) -> list[str]:
        """Returns what the user should be told."""
        old, notes = Workspace.at(move.old), []
        self._upgrade(old)
        with ExitStack() as locks:
            for store in (*self._existing(old), *self._existing(move.new)):
                locks.enter_context(store.alone())
            self._check_all_is_delivered(old, move.new)
            saved = move.settings(self._configs.saved(old))
            writable.remember(self._host, [move.old, move.new.root])
            ROOT.write(marker := hints.marker_of(self._host, move.new), os.fsencode(move.old))
            runs = self._runs.all(old)
            names = move.names([run.workspace for run in runs if run.workspace.root == move.old])
            for profile in self._owners:
                store, newer = (self._stores.of(profile, each) for each in (old, move.new))
                if not store.exists():
                    continue
                if profile:
                    notes += sessions.rename_project(profile, store, names)
                    notes += sessions.add_sessions(profile, move.new, newer, store)
                else:
                    project.rename_project(move, store, runs)
                    if newer.exists():
                        project.add_runs(newer, store)
                notes += _replace(newer, store)
            if saved.explicit:
                self._configs.save(move.new, saved.overridden_by(self._configs.saved(move.new)))
                os.unlink(self._configs.path(old))
            ROOT.unlink(marker)
        return notes

    def _existing(self, workspace: Workspace) -> list[FolderStore]:
        stores = (self._stores.of(owner, workspace) for owner in self._owners)
        return [store for store in stores if store.exists()]

    def _check_all_is_delivered(self, old: Workspace, new: Workspace) -> None:
        for run in self._runs.unfinished(old):
            raise FlarError(
                f"run {run.id} in {old.root} is not finished, and its work would be lost. Move "
                "the project back, run `flar status` there, and then move it again."
            )
        for run in self._runs.unfinished(new):
            raise FlarError(f"run {run.id} is not finished. Mend the cause above first.")


def _replace(newer: FolderStore, store: FolderStore) -> list[str]:
    """Nothing is deleted: what is left of the store that is in the way goes into the other."""
    notes = []
    if ROOT.kind(newer.path):
        name = f"replaced/{os.urandom(4).hex()}"
        ROOT.move(newer.path, ROOT, f"{store.path}/{name}")
        notes.append(
            f"the sessions and runs made at the new path were added. The rest of that store, "
            f"such as its settings and tools, is in {newer.path}/{name}."
        )
    ROOT.write(f"{store.path}/project", os.fsencode(newer.project))
    ROOT.move(store.path, ROOT, newer.path)
    return notes
