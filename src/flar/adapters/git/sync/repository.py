"""One pass over a repository, and building its private directory."""

from flar.adapters.git.gitdir import UNREADABLE
from flar.adapters.git.mirror import Disarm, Mirror, Touched
from flar.adapters.git.sync.changes import Changes
from flar.adapters.git.sync.config import ConfigSync
from flar.adapters.git.sync.context import Context, WreckedError
from flar.adapters.git.sync.hooks import bring_in
from flar.adapters.git.sync.index import IndexSync, Listings
from flar.adapters.git.sync.objects import Objects
from flar.adapters.git.sync.operations import sync_operations
from flar.adapters.git.sync.refs import RefSync, host_refs
from flar.adapters.git.sync.refstore import PACKED, FileRefs
from flar.adapters.git.sync.shallow import sync_shallow
from flar.adapters.git.sync.worktrees import sync_worktrees
from flar.adapters.linux.safefs import ROOT
from flar.domain import gitstate
from flar.domain.gitlayout import HOST_LFS, Conditions, Repository, is_inward_only
from flar.domain.gitrefs import ref_of, split_area

# What a rebuild keeps: the project's own settings, and what may be a mount point or hold commits.
_KEPT_TABLES = ("own settings", "removed urls", "said", "unsaid")
_KEPT_FOLDERS = ("objects", "lfs", HOST_LFS, "modules", "hooks", "info", "worktrees")
_ALTERNATES = "objects/info/alternates"


class RepositorySync:
    def __init__(self, mirror: Mirror, repository: Repository) -> None:
        self._mirror, self._repository = mirror, repository
        self._objects = Objects(mirror.host, mirror.private)
        self._private_refs = FileRefs(mirror.private)
        self._host_files = FileRefs(mirror.host)
        self._listings: Listings = []

    def sync(self, conditions: Conditions, touched: Touched | None, disarm: Disarm | None) -> None:
        mirror = self._mirror
        mirror.host.remove_own_locks()
        # Without a HEAD the host's is being deleted or made, and is no repository to follow.
        if "HEAD" not in mirror.host.stamps:
            return
        if not mirror.is_unreadable:
            mirror.private.remove_own_locks()
        if conditions.is_idle:
            self._remove_leftovers()
        is_built = bool(mirror.journal["made for"].get("built"))
        try:
            if not is_built or mirror.is_unreadable:
                raise WreckedError
            self._pass(conditions, touched, disarm)
        except WreckedError:
            self._build(conditions, is_built)

    def _remove_leftovers(self) -> None:
        """A git that was killed inside leaves its lock where the user cannot reach it."""
        private = self._mirror.private
        while private.locks:
            private.tree.remove(private.locks.pop())
        ROOT.remove(f"{self._mirror.folder}/scratch")

    def _context(
        self, conditions: Conditions, touched: Touched | None, disarm: Disarm | None
    ) -> Context:
        changes = Changes(self._mirror, touched)
        return Context(self._mirror, self._repository, conditions, changes, self._objects, disarm)

    def _pass(self, conditions: Conditions, touched: Touched | None, disarm: Disarm | None) -> None:
        with self._context(conditions, touched, disarm) as context:
            context.require_intact()
            self._lay_out()
            try:
                self._carry(context)
            except UNREADABLE as error:
                if error.filename == PACKED and not _is_readable(context):
                    raise WreckedError from None
                raise
            if conditions.is_final and not self._mirror.undelivered:
                context.deliver_objects()
                self._objects.purge(self._repository.has_lfs)

    def _carry(self, context: Context) -> None:
        withheld = sorted(context.conditions.withheld)
        if context.has_new("withheld", withheld):
            context.changes.host.update(context.host.stamps)
        if context.changes.is_full_scan:
            _add_vanished(context)
        sync_worktrees(context)
        areas = context.areas
        is_masking = any(map(context.masks, areas.values()))
        for name in ("config", *(f"{area}config.worktree" for area in areas)):
            ConfigSync(context, name, is_masking).run()
        bring_in(
            self._mirror,
            context.changes,
            lambda path: is_inward_only(path) and not context.is_withheld(path),
        )
        sync_shallow(context)
        sync_operations(context, is_early=True)
        indexes = [IndexSync(context, area, top, self._listings) for area, top in areas.items()]
        for index in indexes:
            index.run()
        host = host_refs(context) if context.is_reftable else self._host_files
        RefSync(context, host, self._private_refs).run()
        sync_operations(context, is_early=False)
        context.changes.record()
        context.journal.set("made for", "withheld", withheld or None)
        for index in indexes:
            index.list_ahead()

    def _lay_out(self) -> None:
        private, repository = self._mirror.private, self._repository
        wanted = repository.alternates()
        if self._mirror.journal["made for"].get("alternates") != repr(wanted):
            for folder in ("objects/pack", "objects/info", *repository.object_folders()):
                private.tree.clear(folder, "dir")
                private.tree.make_folder(folder)
            if repository.has_lfs:
                private.tree.clear(f"{HOST_LFS}/objects", "dir")
                private.tree.make_folder(f"{HOST_LFS}/objects")
            private.tree.clear(_ALTERNATES, "file")
            private.write(_ALTERNATES, wanted)
            self._mirror.journal.set("made for", "alternates", repr(wanted))

    def _build(self, conditions: Conditions, was_built: bool) -> None:
        """From the host's alone. Files that flar does not carry are left as they are."""
        mirror, tree = self._mirror, self._mirror.private.tree
        mirror.journal.forget("", keep=_KEPT_TABLES)
        if was_built:
            mirror.journal.save()
        for name, kind in tree.entries():
            is_kept = name in _KEPT_FOLDERS and kind == "dir"
            if (
                _is_carried(name)
                or (name in _KEPT_FOLDERS and not is_kept and name != "hooks")
                or (mirror.is_unreadable and name in ("hooks", "info", "worktrees"))
            ):
                tree.remove(name)
        for name, _ in tree.entries("worktrees"):
            tree.remove(f"worktrees/{name}/gitdir")
        tree.remove(gitstate.SPARSE)
        for folder in ("refs/heads", "refs/tags", "hooks", "info"):
            if not tree.kind(folder):
                tree.make_folder(folder)
        mirror.private.write(PACKED, b"")
        self._lay_out()
        mirror.is_unreadable = False
        mirror.private.scan()
        inward = conditions._replace(publishes=False, is_idle=True, is_final=False)
        with self._context(inward, None, None) as context:
            context.changes.host.add("config")
            self._carry(context)
            if was_built:
                context.tell("the sandbox's git directory was damaged, and was rebuilt from yours.")
        mirror.journal.set("made for", "built", True)
        if conditions.is_final and was_built:
            mirror.private.scan()
            self._pass(conditions, None, None)


def _add_vanished(context: Context) -> None:
    """A file that came and went between two scans differs from neither, but may have crossed."""
    journal = context.journal
    paths = {PACKED, "shallow", *journal["index"], *journal["config"], *journal["copied"]}
    paths.update(area.rstrip("/") for area in journal["worktrees"])
    for area, group in map(split_area, journal["operations"]):
        paths.add(area + (gitstate.loose_files(group) or (group,))[0])
    for gitdir, changed in (
        (context.host, context.changes.host),
        (context.private, context.changes.private),
    ):
        changed.update(path for path in paths if path == PACKED or path not in gitdir.stamps)


def _is_carried(name: str) -> bool:
    others = ("refs", "logs", "index", "shallow", "config", "config.worktree", "commondir", PACKED)
    return name in others or bool(ref_of(name) or gitstate.group_of(name))


def _is_readable(context: Context) -> bool:
    try:
        context.private.read(PACKED)
    except UNREADABLE:
        return False
    return True
