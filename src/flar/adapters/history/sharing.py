"""Decides whether a project's folder of transcripts is shared with the host, or forked."""

import json
import os
from binascii import crc32
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from flar.adapters.history.heads import filled, has_strayed, read_head
from flar.adapters.linux.safefs import ROOT, Tree, resolve_links
from flar.adapters.state.store import FolderStores
from flar.domain import slugs
from flar.domain.agent import Finder, Profile
from flar.domain.documents import matches
from flar.domain.history import Transcripts
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment
from flar.domain.workspace import Host, Workspace

_CHECKED = "checked.json"
_ENDS = "/ends"
_LONG, _TAIL = 256 * 1024, 4096

Checked = dict[str, dict[str, Any]]
"""A stamp by folder and name. Under `_ENDS`, the progress by path."""


def own_entries(tree: Tree, glob: str, slug: str) -> list[str]:
    """The entries that a finder's glob names. The slug itself may hold wildcard characters."""
    base, has_slug, pattern = glob.rpartition("{slug}/")
    return list(tree.glob(pattern, base + slug if has_slug else ""))


def is_neighbour(folder: str, slug: str, profile: Profile, workspace: Workspace) -> bool:
    """Whether a session of `folder` is another project's, filed under the same slug."""
    return (
        slugs.slug(folder, profile.history.sharing.slug) == slug
        and folder not in workspace.names
        and resolve_links(folder)[1] != workspace.start
    )


class SlugSharing:
    def __init__(self, host: Host, stores: FolderStores) -> None:
        self._host, self._stores = host, stores
        self._unsaved: dict[str, Checked] = {}
        """By store, what `decide` has found clean, for `prepare` to write."""

    def decide(self, profile: Profile, workspace: Workspace, mode: str) -> Transcripts | None:
        sharing = profile.history.sharing
        if not sharing.folder:
            return None
        folder = workspace.start if slugs.resolves_links(sharing.slug) else workspace.spelled
        slug = slugs.slug(folder, sharing.slug)
        # Memory is filed under the repository's main checkout.
        is_plain = workspace.repository == workspace.start
        memory_slug = slug if is_plain else slugs.slug(workspace.repository, sharing.slug)
        found = self._inspect(profile, workspace, slug)
        spelled = slugs.dashed(folder, sharing.slug)
        collides = found == "neighbour" or _has_twin("/", spelled, sharing.slug, workspace.start)
        store = self._stores.of(profile, workspace)
        collides = collides or slug in store.names("collided")
        is_mixed = collides or found == "strayed" or slug in store.names("mixed")
        if not is_plain and _has_twin(
            "/",
            slugs.dashed(workspace.repository, sharing.slug),
            sharing.slug,
            workspace.repository,
        ):
            memory_slug = slug
        is_shared = mode == "shared" and not (is_mixed or sharing.always_forked)
        return Transcripts(slug, memory_slug, is_shared, collides, is_mixed)

    def host_folder(self, profile: Profile, how: Transcripts | None) -> str:
        """The real path of the shared folder; empty if nothing is shared."""
        if how is None or not how.shared:
            return ""
        folder = filled(profile.history.sharing.folder, slug=how.slug)
        return resolve_links(f"{profile.history_on(self._host)}/{folder}")[1]

    def part(self, profile: Profile, workspace: Workspace, how: Transcripts | None) -> PlanFragment:
        home, store = (
            resolve_links(profile.home_on(self._host))[1],
            self._stores.of(profile, workspace),
        )
        mounts = [Mount("rw", home, store.home, "this project's history")]
        if how and how.shared:
            sharing = profile.history.sharing
            folder = f"{home}/{filled(sharing.folder, slug=how.slug)}"
            mounts.append(Mount("rw", folder, self.host_folder(profile, how), "shared transcripts"))
            if memory := filled(sharing.memory, slug=how.slug):
                source = f"{store.home}/{memory}"
                mounts.append(Mount("rw", f"{home}/{memory}", source, "memory, forked"))
        notices = []
        could_share = not profile.history.sharing.always_forked
        if how and how.is_mixed and could_share and how.slug not in store.names("mixed"):
            notices.append(
                f"{profile.name} keeps another folder's words with this project's sessions, so "
                "from now on these are forked: new ones will not show outside flar."
            )
        return PlanFragment(mounts=tuple(mounts), notices=tuple(notices))

    def prepare(self, profile: Profile, workspace: Workspace, how: Transcripts | None) -> None:
        if how is None:
            return
        store = self._stores.of(profile, workspace)
        if store.path in self._unsaved:
            store.write(_CHECKED, json.dumps(self._unsaved.pop(store.path)).encode())
        for record, applies in (("collided", how.collides), ("mixed", how.is_mixed)):
            if applies:
                store.write_names(record, store.names(record) | {how.slug})
        if memory := filled(profile.history.sharing.memory, slug=how.slug):
            with ROOT.sub(store.home) as home:
                home.clear(memory, "dir")

    def _inspect(self, profile: Profile, workspace: Workspace, slug: str) -> str:
        """`neighbour` if the folder holds a session of one, even of one that is gone by now;
        `strayed` if one of ours went on in another project; else empty.

        The store remembers which transcripts were clean and, for a long one, up to where.
        """
        checked: Checked = {_ENDS: {}}
        store, found = self._stores.of(profile, workspace), ""
        if not os.path.isdir(root := profile.history_on(self._host)):
            return ""
        known = _load_checked(store.read(_CHECKED))
        ends = checked[_ENDS] = dict(known.get(_ENDS, {}))
        with Tree.at(root, linked_top=True).for_bulk_work() as tree:
            for finder, folder, pattern in _folders(tree, profile, slug):
                stamps = tree.stamps(folder) or dict.fromkeys(dict(tree.entries(folder)), 0)
                checked[folder], done = stamps, known.get(folder, {})
                for name in [n for n, stamp in stamps.items() if done.get(n) != stamp or not stamp]:
                    if name.startswith(".") or not matches(name, pattern):
                        continue
                    path = f"{folder}/{name}"
                    start, end = _progress(tree, path, ends.pop(path, [0, 0]))
                    verdict = _judge(tree, finder, path, start, profile, workspace, slug)
                    if verdict == "neighbour":
                        return verdict
                    if verdict != "clean":
                        found = verdict or found
                        del stamps[name]
                    elif end:
                        ends[path] = end
        if checked != known:
            self._unsaved[store.path] = checked
        return found


def _progress(tree: Tree, path: str, earlier: list[int]) -> tuple[int, list[int] | None]:
    """Where to go on reading, and the note for next time: a size, and a sum of the last bytes.

    A transcript that was cut and has grown again has other bytes there, and is read anew.
    """

    def check_sum(end: int) -> int:
        return crc32(os.pread(file.fileno(), _TAIL, max(end - _TAIL, 0)))

    with suppress(OSError), tree.open(path) as file:
        if (size := os.fstat(file.fileno()).st_size) > _LONG:
            is_same = earlier[0] <= size and check_sum(earlier[0]) == earlier[1]
            return earlier[0] if is_same else 0, [size, check_sum(size)]
    return 0, None


def _folders(tree: Tree, profile: Profile, slug: str) -> Iterator[tuple[Finder, str, str]]:
    """Each folder of transcripts, with the pattern of their names."""
    for finder in profile.history.finders:
        above, _, pattern = finder.glob.rpartition("/")
        for folder in (
            own_entries(tree, above, slug) if "*" in above else [filled(above, slug=slug)]
        ):
            yield finder, folder, pattern


def _load_checked(raw: bytes | None) -> Checked:
    """It is only a cache: without it, everything is read again."""
    with suppress(ValueError):
        if isinstance(checked := json.loads(raw or b""), dict):
            return checked
    return {}


def _judge(
    tree: Tree,
    finder: Finder,
    path: str,
    start: int,
    profile: Profile,
    workspace: Workspace,
    slug: str,
) -> Literal["neighbour", "strayed", "clean", ""]:
    """Empty for a transcript that does not say yet."""
    try:
        folder = read_head(tree, finder, path, slug).folder
        if folder and is_neighbour(folder, slug, profile, workspace):
            return "neighbour"
        if has_strayed(tree, finder, path, workspace, folder, start):
            return "strayed"
    except (OSError, ValueError):
        return ""
    return "clean" if folder else ""


def _has_twin(folder: str, wanted: str, rule: str, ours: str) -> bool:
    """Whether another existing folder has the same slug. Only matching branches are listed."""
    try:
        with os.scandir(folder) as entries:
            spelled = [(entry, slugs.dashed(entry.path, rule)) for entry in entries]
            matching = [
                (entry.path, dashed)
                for entry, dashed in spelled
                if (wanted + "-").startswith(dashed + "-")
                and entry.is_dir(follow_symlinks=not slugs.resolves_links(rule))
            ]
    except OSError:
        return False
    return any(
        resolve_links(path)[1] != ours if dashed == wanted else _has_twin(path, wanted, rule, ours)
        for path, dashed in matching
    )
