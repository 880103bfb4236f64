"""Submodules that were first checked out inside. They reach the host when no sandbox is left.

A new one's git directory becomes the private half of an empty repository on the host, so that it
crosses by the same allow-list as any other.
"""

import os
from collections.abc import Container, Mapping

from flar.adapters.git.client import Git
from flar.adapters.git.disarming import Disarming
from flar.adapters.git.mirror import PRIVATE, Mirror
from flar.adapters.git.moving import move_tree
from flar.adapters.git.store import GitStore
from flar.adapters.git.survey import modules_of
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitconfig import render
from flar.domain.gitlayout import Conditions, GitLayout, Repository
from flar.domain.gitrefs import UNBORN
from flar.domain.gitsettings import by_key, for_a_new_submodule
from flar.domain.paths import within_any
from flar.domain.run import Finding, Report

_MOVING = ".flar-moving"


def move_in_files(private: str, folder: str, report: Report) -> None:
    """All but `.git`, without which the host's git does not enter the folder."""
    marker = os.path.dirname(private) + f"/{_MOVING}"
    if not ROOT.kind(marker) and (ROOT.kind(folder) != "dir" or ROOT.entries(folder)):
        aside = ROOT.set_aside(private)
        text = f"{folder} changed on the host during the run. The sandbox's is kept in {aside}."
        report(Finding(text))
        return
    ROOT.touch(marker)
    for name, _ in ROOT.entries(private):
        if name != ".git":
            move_tree(f"{private}/{name}", f"{folder}/{name}")


def move_in_repository(private: str, folder: str, disarming: Disarming) -> None:
    if ROOT.kind(f"{private}/.git"):
        move_tree(f"{private}/.git", f"{folder}/{_MOVING}")
    if ROOT.kind(f"{folder}/{_MOVING}"):
        disarming.checkout(folder, _MOVING)
    if ROOT.kind(f"{folder}/{_MOVING}"):
        ROOT.move(f"{folder}/{_MOVING}", ROOT, f"{folder}/.git")
    ROOT.remove(os.path.dirname(private) + f"/{_MOVING}")


def adopt(
    store: GitStore,
    git: Git,
    parent: Repository,
    gitdir: str,
    taken: Container[str],
    conditions: Conditions,
) -> dict[str, Repository]:
    """`gitdir` is where the parent's git directory is now. `taken` have a private one already."""
    adopted: dict[str, Repository] = {}
    pending = [(parent.name, gitdir)]
    for name, place in pending:
        private = f"{store.folder_for(name)}/{PRIVATE}"
        for source in list(modules_of(private)):
            # One that was there at launch is an empty mount point here.
            if ROOT.kind(f"{source}/objects") == "dir":
                module = place + source.removeprefix(private)
                if module not in taken:
                    adopted[module] = _adopt(store, git, source, module, conditions)
                    pending.append((module, module))
    return adopted


def _adopt(
    store: GitStore, git: Git, source: str, gitdir: str, conditions: Conditions
) -> Repository:
    config = f"{source}/config"
    settings = dict(git.entries_in(config)) if ROOT.kind(config) == "file" else {}
    top = os.path.normpath(os.path.join(gitdir, settings.get("core.worktree", "")))
    is_plain = "/.git/" not in f"{top}/" and ROOT.kind(top) == "dir"
    repository = Repository(
        gitdir, top if is_plain and within_any(top, conditions.writable) else ""
    )
    store.leave(GitLayout(writable=conditions.writable, repositories=[repository]))
    is_new = not ROOT.kind(f"{gitdir}/HEAD")
    if is_new:
        _make_empty(repository, settings)
    folder = store.folder_for(gitdir)
    ROOT.remove(folder)
    with Mirror(gitdir, ROOT.sub(gitdir), folder, git, repository) as mirror:
        journal = mirror.journal
        journal.set("made for", "built", True)
        if is_new:
            journal.set("refs.host", "HEAD", UNBORN)
            base = by_key(git.entries_in(f"{gitdir}/config"))
            journal.set("config", "config", {"host": base, "private": base})
        journal.save()
    for name in ("refs/heads", "objects/info"):
        ROOT.clear(f"{source}/{name}", "dir")
        ROOT.make_folder(f"{source}/{name}")
    if not ROOT.kind(f"{source}/packed-refs"):
        ROOT.touch(f"{source}/packed-refs")
    ROOT.clear(f"{source}/objects/info/alternates", "file")
    ROOT.write(f"{source}/objects/info/alternates", repository.alternates())
    ROOT.move(source, ROOT, f"{folder}/{PRIVATE}")
    return repository


def _make_empty(repository: Repository, settings: Mapping[str, str]) -> None:
    gitdir = repository.gitdir
    kept = for_a_new_submodule(settings)
    if repository.top:
        kept["core.worktree"] = os.path.relpath(repository.top, gitdir)
    for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags"):
        ROOT.make_folder(f"{gitdir}/{name}")
    ROOT.write(f"{gitdir}/config", render(sorted(kept.items())), 0o644)
    ROOT.write(f"{gitdir}/HEAD", f"{UNBORN}\n".encode(), 0o644)
