"""Makes an agent's store fit the project's new path, so that the agent finds its sessions."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import closing, suppress

from flar.adapters.history import sqlite
from flar.adapters.history.metadata import MAX_LINE, json_value
from flar.adapters.history.sources import UNREADABLE
from flar.adapters.history.staging import Staging
from flar.adapters.history.survey import Survey
from flar.adapters.history.worker import DatabaseWorker
from flar.adapters.linux.safefs import ROOT, Tree
from flar.adapters.moves.trees import merge, rename_in
from flar.adapters.state.store import COVERS, FolderStore
from flar.domain import slugs
from flar.domain.agent import Finder, Profile
from flar.domain.errors import UnusableError
from flar.domain.history import SHARED_COPY, SeedPlan, Source, filled, follows_host
from flar.domain.moves import FORMER, Renamer
from flar.domain.workspace import Workspace

_HOMES = ("fork/home", SHARED_COPY, "fork/host-memory")


def rename_project(profile: Profile, store: FolderStore, names: Mapping[str, str]) -> list[str]:
    """Returns what the user should be told."""
    renamer, history = Renamer(names), profile.history
    store.write_names(FORMER, store.names(FORMER) | names.keys())
    # The next launch takes in what the host has for the new path.
    store.write(f"fork/{COVERS}", None)
    with Tree.at(store.path, force_access=True) as tree:
        for folder in (
            *tree.glob("kept"),
            *tree.glob("by-access/*/kept"),
            *tree.glob("by-access/*/layer"),
        ):
            for path, _ in list(tree.walk(folder)):
                rename_in(tree, path, renamer)
        for pair in names.items() if history.sharing.folder else ():
            old, new = (_folder(profile, slugs.slug(name, history.sharing.slug)) for name in pair)
            for each in _HOMES:
                merge(tree, f"{each}/{old}", f"{each}/{new}")
    if store.state() != "seeded":
        return []
    with Tree.at(store.home, force_access=True) as home:
        for path in _naming_the_folder(profile, home):
            rename_in(home, path, renamer)
        for finder in (each for each in history.finders if each.parent and each.visits):
            for path in list(home.glob(finder.glob)):
                _repeat_last_visit(home, path, finder, renamer)
        notes = []
        for name in [name for database in history.databases for name in home.glob(database.glob)]:
            try:
                _rename_in_database(store, home, name, names, renamer)
            except UnusableError as error:
                notes.append(f"{profile.name}'s {name} still has the old path ({error}).")
            finally:
                ROOT.remove(store.staging)
    return notes


def add_sessions(
    profile: Profile, workspace: Workspace, source: FolderStore, store: FolderStore
) -> list[str]:
    """Adds those that were made at the new place, before the move was known."""
    if source.state() != "seeded":
        return []
    if store.state() != "seeded":
        ROOT.move(source.fork, ROOT, store.fork)
        return []
    home = Source(source.home, trusted=False)
    plan = SeedPlan((home,), tuple(Survey(profile, workspace).sessions(home)), {})
    ROOT.remove(store.staging)
    with (
        closing(DatabaseWorker(tuple)) as worker,
        Staging(store.staging, store.home, worker) as new,
    ):
        notes = new.build(profile, workspace, plan, lambda _: None)
        new.publish(store.fork)
    ROOT.remove(store.staging)
    if profile.history.sharing.folder:
        # Memory and attachments, which belong to no one session.
        folder = _folder(profile, "").rstrip("/")
        with Tree.at(os.path.dirname(store.path), force_access=True) as stores:
            for each in _HOMES:
                old, ours = (os.path.basename(one.path) for one in (source, store))
                merge(stores, f"{old}/{each}/{folder}", f"{ours}/{each}/{folder}")
    return notes


def _folder(profile: Profile, slug: str) -> str:
    return filled(profile.history.sharing.folder, slug=slug)


def _naming_the_folder(profile: Profile, home: Tree) -> list[str]:
    """Transcripts stay as they are where the host may hold the same ones, and where a fork names
    a position in its parent. Those agents go by the folder, a database or the last record.
    """
    paths = [index.path for index in profile.history.indexes]
    for finder in profile.history.finders:
        if not (follows_host(profile) or finder.parent):
            for path in home.glob(filled(finder.glob, slug="*")):
                paths += {each.replace("{path}", path) for each in (finder.head, finder.log)}
    return paths


def _repeat_last_visit(home: Tree, path: str, finder: Finder, renamer: Renamer) -> None:
    """Adds the record that says where a session was last continued again, with the new path."""
    with suppress(*UNREADABLE):
        visit, last = b"", b""
        for line in home.lines(path, MAX_LINE):
            last = line or b""
            visit = last if re.search(finder.visits.encode(), last) else visit
        record, before = json_value(renamed := renamer.line(visit)), json_value(last)
        if renamed == visit or not (isinstance(record, dict) and isinstance(before, dict)):
            return
        if isinstance(number := before.get("ordinal"), int):
            record["ordinal"] = number + 1
        with home.open(path) as old:
            with home.replacing(path) as new:
                new.writelines(iter(lambda: old.read(1 << 20), b""))
                added = json.dumps(record, separators=(",", ":")).encode()
                new.write(added + b"\n" if last.endswith(b"\n") else b"\n" + added + b"\n")
            home.set_times(path, os.fstat(old.fileno()))


def _rename_in_database(
    store: FolderStore, home: Tree, name: str, names: Mapping[str, str], renamer: Renamer
) -> None:
    """On a copy, since a sandbox wrote the database and the files beside it."""
    ROOT.remove(store.staging)
    with ROOT.sub(store.staging, create=True) as staging:
        sqlite.snapshot(store.home, name, f"{store.staging}/before")
        staging.copy("before", staging, "after")
        sqlite.replace_values(f"{store.staging}/after", names, renamer.values)
        # Replayed onto its own checkpoint a log changes nothing, so that copy goes first.
        staging.move("before", home, name)
        for suffix in ("-wal", "-shm", "-journal"):
            home.remove(name + suffix)
        staging.move("after", home, name)
