"""Finds out whether another folder has the same slug as the project, as `a-b` and `a/b` do."""

import os

from flar.adapters.linux.safefs import ABSENT, resolve_links
from flar.adapters.state.store import FolderStore
from flar.domain import slugs
from flar.domain.agent import Profile
from flar.domain.history import ProjectFolder
from flar.domain.workspace import Workspace

_COLLIDED = "collided"


def is_neighbour(folder: str, slug: str, profile: Profile, workspace: Workspace) -> bool:
    """Whether a session of `folder` is another project's, filed under the same slug."""
    return (
        slugs.slug(folder, profile.history.sharing.slug) == slug
        and folder not in workspace.names
        and resolve_links(folder)[1] != workspace.start
    )


def collides(
    profile: Profile, workspace: Workspace, folder: ProjectFolder, store: FolderStore
) -> bool:
    """Also if the other folder is gone by now: its sessions and memory may have stayed."""
    rule = profile.history.sharing.slug
    path = workspace.start if slugs.resolves_links(rule) else workspace.spelled
    is_known = folder.slug in store.names(_COLLIDED)
    return is_known or _has_twin("/", slugs.dashed(path, rule), rule, workspace.start)


def remember_collision(folder: ProjectFolder, store: FolderStore) -> None:
    store.write_names(_COLLIDED, store.names(_COLLIDED) | {folder.slug})


def memory_collides(profile: Profile, workspace: Workspace) -> bool:
    rule, repository = profile.history.sharing.slug, workspace.repository
    if repository == workspace.start:
        return False
    return _has_twin("/", slugs.dashed(repository, rule), rule, repository)


def _has_twin(folder: str, wanted: str, rule: str, ours: str) -> bool:
    """Whether another existing folder has the same slug. Only matching branches are listed."""
    try:
        with os.scandir(folder) as entries:
            spelled = [(entry.path, slugs.dashed(entry.path, rule)) for entry in entries]
    except (*ABSENT, PermissionError):
        # A folder that the user cannot list is not searched. Its sessions still name it.
        return False
    matching = [
        (path, dashed)
        for path, dashed in spelled
        if (wanted + "-").startswith(dashed + "-")
        and os.path.isdir(path)
        and not (slugs.resolves_links(rule) and os.path.islink(path))
    ]
    return any(
        resolve_links(path)[1] != ours if dashed == wanted else _has_twin(path, wanted, rule, ours)
        for path, dashed in matching
    )
