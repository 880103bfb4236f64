"""Makes a project's own store fit its new path: runs, undo, git's private state and trust."""

import json
from collections.abc import Iterator, Sequence

from flar.adapters.git.store import key_of, layout_of
from flar.adapters.linux.safefs import ROOT
from flar.adapters.moves.trees import merge
from flar.adapters.parsing.validation import build
from flar.adapters.snapshots import records
from flar.adapters.snapshots.store import change_ids, load_changes, save_changes
from flar.adapters.snapshots.walk import walk
from flar.adapters.state.approvals import HELD, TRUST, held_in
from flar.adapters.state.runs import RUNS, write_record
from flar.adapters.state.store import FolderStore
from flar.domain import policy
from flar.domain.manifest import Manifest, join
from flar.domain.moves import Move
from flar.domain.policy import Settings
from flar.domain.run import Run


def rename_project(move: Move, store: FolderStore, runs: Sequence[Run]) -> None:
    for old in sorted(set(_private_git_folders(move, runs))):
        source, dest = (f"{store.path}/git/{key_of(path)}" for path in (old, move.path(old)))
        if ROOT.kind(source) and not ROOT.kind(dest):
            ROOT.move(source, ROOT, dest)
    held = move.settings(held_in(store))
    store.write(HELD, held.canonical() if held.explicit else None)
    if approved := store.read(TRUST):
        store.write(TRUST, move.settings(build(Settings, json.loads(approved))).canonical())
    for run in runs:
        for name in change_ids(run):
            _rename_in_changes(move, run, name)
        if not run.is_damaged:
            write_record(run._replace(workspace=move.workspace(run.workspace)))


def add_runs(source: FolderStore, store: FolderStore) -> None:
    """Adds those made at the new place, before the move was known. No restriction is lost."""
    held = policy.tightest(held_in(source), held_in(store))
    store.write(HELD, held.canonical() if held.explicit else None)
    store.write(TRUST, source.read(TRUST) or store.read(TRUST))
    # It names contents that are about to leave.
    ROOT.unlink(f"{source.path}/snapshots/latest")
    parts = (f"snapshots/{name}" for name in ("packs", "links/kept", "private", "authors"))
    for name in (*parts, RUNS):
        merge(ROOT, f"{source.path}/{name}", f"{store.path}/{name}")


def _private_git_folders(move: Move, runs: Sequence[Run]) -> Iterator[str]:
    """The old paths of all that may have a private copy. Layouts lack what the last run made."""
    for layout in filter(None, map(layout_of, runs)):
        yield from (repository.gitdir for repository in layout.repositories)
        yield from (*layout.hook_folders, *layout.empty_submodules)
    for path, is_bare in walk(move.new.root, Manifest({})).repositories:
        yield join(move.old, path if is_bare else join(path, ".git")).rstrip("/")


def _rename_in_changes(move: Move, run: Run, name: str) -> None:
    try:
        changed = load_changes(run, name)
    except records.DamagedRecordError:
        return  # `flar undo` says so.
    if changed and changed.repositories:
        repositories = tuple(
            each._replace(gitdir=move.path(each.gitdir), common=move.path(each.common))
            for each in changed.repositories
        )
        save_changes(run, changed._replace(repositories=repositories))
