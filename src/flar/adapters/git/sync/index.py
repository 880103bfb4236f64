"""One checkout's index. Indexes are compared by their entries, since `git status` rewrites them.

The host never gets the sandbox's file, whose cached trees and file times could lie. git applies
the changed entries to the host's own.
"""

from flar.adapters.git.gitdir import UNREADABLE, BusyError, GitDir
from flar.adapters.git.indexeditor import IndexEditor
from flar.adapters.git.indexfile import IndexFile
from flar.adapters.git.scratch import RejectedError
from flar.adapters.git.store import bases_of
from flar.adapters.git.sync.checks import may_link, types_of
from flar.adapters.git.sync.context import Context
from flar.adapters.git.sync.refs import host_refs, rescue
from flar.adapters.linux.safefs import ROOT
from flar.domain import gitindex
from flar.domain.gitindex import GITLINK, Entries, content, entries_of, is_masked
from flar.domain.gitlayout import named
from flar.domain.gitsettings import is_sparse

Listings = list[tuple[bytes | None, bytes]]
"""The last few indexes that git has listed."""
_KEPT_LISTINGS = 3


class IndexSync:
    def __init__(self, context: Context, area: str, top: str, listings: Listings) -> None:
        self._context, self._journal = context, context.journal
        self._area, self._top, self._listings = area, top, listings
        self._name, self._masks = f"{area}index", context.masks(top)
        self._bases = bases_of(context.mirror.folder, area)
        state = self._journal["index"].get(self._name)
        self._is_new = state is None
        self._unsent: dict[str, list[str] | None] = dict((state or {}).get("unsent", {}))
        """Paths that the host is still to get, with the ids that it may have got already."""
        self._owed: set[str] = set((state or {}).get("owed", ()))
        """Paths that the sandbox is still to get."""
        self._differs: bool = (state or {}).get("differs", False)
        """Whether the private index has entries or flags that stay there."""
        self._published: IndexFile | None = None

    def run(self) -> None:
        context, name = self._context, self._name
        has_new_masks = context.has_new(name, sorted(self._masks))
        if not (name in context.changes.all or has_new_masks) or context.is_withheld(name):
            return
        try:
            host = IndexFile.read(context.host.tree, self._area)
        except UNREADABLE:
            return
        private, inside = self._read_private()
        if has_new_masks or inside is None:
            self._owed.add("")
        host_base = IndexFile() if self._is_new else IndexFile.read(ROOT, f"{self._bases}/host")
        try:
            self._reconcile(host, host_base, private, inside)
        except RejectedError as error:
            # The host's index is damaged. The sandbox's stays as it is until that is mended.
            context.tell(f"git cannot read the index ({error}), so staged changes did not cross.")
            context.changes.postpone(name)
        self._record()

    def list_ahead(self) -> None:
        """The next change would wait for this listing, which is slow for a large index."""
        if self._published and not self._context.conditions.is_idle:
            self._list(self._published)

    def _read_private(self) -> tuple[IndexFile, set[str] | None]:
        """The index and the paths changed in it. None if it has to be made anew."""
        tree = self._context.private.tree
        base = IndexFile() if self._is_new else IndexFile.read(ROOT, f"{self._bases}/private")
        try:
            private = IndexFile.read(tree, self._area)
        except UNREADABLE:
            tree.remove(self._name)
            return IndexFile(), None
        if private.content == base.content:
            return private, set()
        if private.content is None or not self._context.conditions.publishes:
            return private, None
        # A sparse index names trees.
        if private.may_be_sparse:
            self._context.deliver_objects()
        try:
            return private, gitindex.changed_paths(self._list(base), self._list(private))
        except RejectedError:
            return private, None

    def _reconcile(
        self, host: IndexFile, host_base: IndexFile, private: IndexFile, inside: set[str] | None
    ) -> None:
        outward = set() if inside is None else inside | self._unsent.keys()
        is_host_same = host.content == host_base.content
        # With no sandbox running and nothing private to keep, the host's file can be taken whole.
        is_replaceable = inside is None or not (outward or self._differs)
        if is_replaceable and (inside is None or self._context.conditions.is_idle or self._is_new):
            if not is_host_same or self._owed:
                self._copy_in(host, private)
            self._save_bases(host, None if not is_host_same or inside is None else private)
            return
        if not is_host_same:
            moved = gitindex.changed_paths(self._list(host_base), self._list(host))
            self._owed |= moved - self._already_sent(host, moved)
        if outward:
            try:
                host = self._publish(host, private, outward)
            except BusyError as error:
                self._context.changes.postpone(self._name, locked=str(error))
        self._record()
        self._save_bases(host, private)
        if self._owed and is_replaceable:
            self._copy_in(host, private)
        elif self._owed:
            self._merge_in(host, private)

    def _already_sent(self, host: IndexFile, moved: set[str]) -> set[str]:
        sent = {path: ids for path in moved if (ids := self._unsent.get(path)) is not None}
        now = entries_of(self._list(host), sent)
        return {path for path, ids in sent.items() if [each.id for each in now[path]] == ids}

    def _publish(self, host: IndexFile, private: IndexFile, paths: set[str]) -> IndexFile:
        context = self._context
        ours = entries_of(self._list(private), paths)
        theirs = entries_of(self._list(host), paths)
        self._unsent = {path: self._unsent.get(path) for path in paths}
        changes, held, lost = {}, set(), []
        sparse = is_sparse(
            context.host_config(), context.host_config(f"{self._area}config.worktree")
        )
        for path, entries in ours.items():
            if path in self._owed:
                if content(entries) != content(theirs[path]):
                    lost.append(path)
                continue
            is_skipped = sparse and any(entry.skip_worktree for entry in entries)
            is_plain = is_skipped and gitindex.is_plain(path, entries)
            is_left_out = is_plain and not ROOT.kind(f"{self._top}/{path}")
            wanted = gitindex.for_the_host(
                path, entries, theirs[path], is_left_out, bool(self._masks)
            )
            is_private = wanted != entries and not is_masked(path, self._masks)
            self._differs |= is_private
            self._journal.set("lacking", f"the index flags of {path}", is_private or None)
            if wanted == theirs[path]:
                continue
            if gitindex.has_gitlink(wanted) and not may_link(context, self._top, path):
                held.add(path)
            else:
                changes[path] = wanted
        changes = self._with_objects(changes)
        if lost:
            self._rescue(private, lost)
        self._unsent = {path: ids for path, ids in self._unsent.items() if path not in self._owed}
        if changes:
            editor = IndexEditor(context.scratch, host)
            editor.apply(changes)
            editor.refresh(self._top, changes, context.settings)
            edited = editor.result()
            # An intent to add names the empty blob.
            context.objects.move_in(context.scratch)
            context.require_intact()
            self._unsent |= {path: [e.id for e in entries] for path, entries in changes.items()}
            self._record()
            self._journal.save()
            self._install(context.host, host, edited)
            for path in (path for path in changes if is_masked(path, self._masks)):
                self._note_masked(path, theirs[path], changes[path])
            host = self._published = edited
        self._unsent = dict.fromkeys(held)
        if held:
            context.changes.postpone(self._name)
        return host

    def _note_masked(self, path: str, before: Entries, after: Entries) -> None:
        """A checkout has changed the entry, and has left the file as it was."""
        key, ids = f"{self._name}/{path}", [each.id for each in after]
        on_disk = self._journal["masked"].get(key, [each.id for each in before])
        self._journal.set("masked", key, None if on_disk == ids else on_disk)
        self._journal.set("kept", f"{self._top}/{path}", None if on_disk == ids else ids)

    def _with_objects(self, changes: dict[str, Entries]) -> dict[str, Entries]:
        context = self._context
        blobs = {
            (path, entry.id)
            for path, entries in changes.items()
            for entry in entries
            if entry.mode != GITLINK and not entry.intent_to_add
        }
        good = ("blob", "missing") if context.is_partial else ("blob",)
        for _ in range(2):
            if blobs:
                context.deliver_objects()
                types = types_of(context, sorted({id for _, id in blobs}))
                if blobs := {(path, id) for path, id in blobs if types[id] not in good}:
                    context.objects.forget()
        broken = {path for path, _ in blobs}
        if broken:
            self._differs = True
            context.tell(f"what was staged for {named(sorted(broken))} is damaged, and stays out.")
        return {path: entries for path, entries in changes.items() if path not in broken}

    def _rescue(self, private: IndexFile, paths: list[str]) -> None:
        context = self._context
        entries = gitindex.parse(self._list(private).split(b"\0"))
        kept: dict[str, Entries] = {
            path: (each[0].without_flags(),)
            for path, each in entries.items()
            if each[0].stage == "0" and gitindex.is_plain(path, each) and each[0].mode != GITLINK
        }
        editor = IndexEditor(context.scratch, IndexFile())
        editor.apply(self._with_objects(kept))
        commit = editor.commit("What was staged in the sandbox")
        context.objects.move_in(context.scratch)
        if not (name := rescue(context, host_refs(context), "index", commit)):
            raise BusyError("refs/flar")
        context.tell(
            f"{named(sorted(paths))} was staged both in the sandbox and on the host. The host's "
            f"stays, and the sandbox's is kept in {name}."
        )

    def _copy_in(self, host: IndexFile, private: IndexFile) -> None:
        wanted = host
        if self._masks and host.content:
            try:
                editor = IndexEditor(self._context.scratch, host)
                editor.flag("--skip-worktree", self._masked(self._list(host)))
                wanted = editor.result()
            except RejectedError:
                wanted = host
        self._unsent = {}
        if self._replace_private(private, wanted):
            self._differs = False

    def _merge_in(self, host: IndexFile, private: IndexFile) -> None:
        paths = self._owed - {""}
        if "" in self._owed:
            old = frozenset(self._journal["made for"].get(self._name, ()))
            paths |= set(self._masked(self._list(host), old | self._masks))
        changes = entries_of(self._list(host), paths - self._unsent.keys())
        for path, entries in changes.items():
            if is_masked(path, self._masks):
                changes[path] = tuple(entry._replace(skip_worktree=True) for entry in entries)
        editor = IndexEditor(self._context.scratch, private)
        editor.apply(changes)
        editor.refresh(self._top, changes, self._context.settings)
        edited = editor.result()
        if self._replace_private(private, edited) and self._differs and not self._masks:
            self._differs = self._list(edited) != self._list(host)

    def _masked(self, listing: bytes, masks: frozenset[str] | None = None) -> list[str]:
        masks = self._masks if masks is None else masks
        starts = tuple(mask.encode(errors="surrogateescape") for mask in masks)
        near = (
            each for each in listing.split(b"\0") if each.partition(b"\t")[2].startswith(starts)
        )
        found = gitindex.parse(near).items()
        return [
            path for path, entries in found if is_masked(path, masks) and entries[0].stage == "0"
        ]

    def _replace_private(self, old: IndexFile, new: IndexFile) -> bool:
        try:
            self._install(self._context.private, old, new)
        except BusyError:
            self._owed.add("")
            self._context.changes.postpone(self._name)
            return False
        if self._context.mirror.is_lasting:
            new.save(f"{self._bases}/private")
        self._owed &= self._unsent.keys()
        self._journal.set("made for", self._name, sorted(self._masks) or None)
        return True

    def _install(self, gitdir: GitDir, old: IndexFile, new: IndexFile) -> None:
        if new.content is None:
            gitdir.tree.unlink(self._name)
            return
        for name, shared in new.shared.items():
            gitdir.write(self._area + name, shared)
        gitdir.swap(self._name, old.content, new.content, new.mtime_ns)

    def _save_bases(self, host: IndexFile, private: IndexFile | None) -> None:
        if not self._context.mirror.is_lasting:
            return
        for side, index in (("host", host), ("private", private)):
            folder = f"{self._bases}/{side}"
            if index and IndexFile.read(ROOT, folder).content != index.content:
                self._journal.save()
                index.save(folder)

    def _record(self) -> None:
        state = {"unsent": dict(self._unsent), "owed": sorted(self._owed), "differs": self._differs}
        self._journal.set("index", self._name, state)

    def _list(self, index: IndexFile) -> bytes:
        if index.content is None:
            return b""
        listing = next((text for raw, text in self._listings if raw == index.content), None)
        if listing is None:
            listing = IndexEditor(self._context.scratch, index).listing()
        others = [each for each in self._listings if each[1] is not listing]
        self._listings[:] = [(index.content, listing), *others[:_KEPT_LISTINGS]]
        return listing
