"""Keeps a run from writing, through a hard link, a file that it was not given.

A run's first plan has a step that copies such files. Its second mounts those that are left.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import partial

from flar.adapters.review.protection import opened
from flar.adapters.snapshots.records import DamagedRecordError
from flar.adapters.snapshots.separating import Separator, drafts_in
from flar.adapters.snapshots.store import SnapshotStore
from flar.adapters.snapshots.survey import Surveys
from flar.adapters.snapshots.walk import Walked
from flar.domain import hard_links, summaries
from flar.domain.hard_links import Access, SharedFile
from flar.domain.manifest import STAMP, Folder, Manifest
from flar.domain.mounts import Layout, same
from flar.domain.plan import PlanFragment, Step
from flar.domain.run import Finding, Report, Run

_SLOW_FILES, _SLOW_BYTES = 5000, 1 << 28


class SharedFiles:
    def __init__(
        self, run: Run, store: SnapshotStore, surveys: Surveys, say: Callable[[str], object]
    ) -> None:
        self._run, self._store, self._surveys, self._say = run, store, surveys, say

    def plan_copies(self, layout: Layout) -> PlanFragment:
        found = self._find(layout)
        if not (files := [file for file in found if file.is_own]):
            if drafts_in(self._surveys.of(self._run).walked.manifest):
                # One may be the copy of a file that this run hides.
                step = Step("remove unfinished copies", partial(self._copy, []), "plan")
                return PlanFragment(steps=(step,))
            # Without a step there may be no second plan.
            return self._covering(found)
        tops = summaries.names({hard_links.top_of(file) for file in files}, 3)
        description = f"replace {summaries.count(len(files), 'hard link')} with copies: {tops}"
        return PlanFragment(steps=(Step(description, partial(self._copy, files), "plan"),))

    def plan_mounts(self, layout: Layout) -> PlanFragment:
        return self._covering(self._find(layout))

    def _covering(self, files: list[SharedFile]) -> PlanFragment:
        if not (paths := hard_links.covers(files)):
            return PlanFragment()
        root = self._run.workspace.root
        say = partial(self._say_once, hard_links.read_only(paths))
        return PlanFragment(
            covers=tuple(same("ro", f"{root}/{path}", "hard-linked") for path in paths),
            steps=(Step("name the hard links that are read-only", say, "start"),),
        )

    def _find(self, layout: Layout) -> list[SharedFile]:
        run, walked = self._run, self._surveys.of(self._run).walked
        access = Access(
            run.workspace.root, layout, os.geteuid(), opened(run), bool(run.policy.userns)
        )
        own = self._store.contents.links.identities()
        return hard_links.shared_files(walked.manifest, walked.linked, access, own)

    def _copy(self, files: list[SharedFile]) -> None:
        listing = self._surveys.of(self._run).walked.manifest
        separator = Separator(self._run.workspace.root)
        own, installed, stamps = [], set(), {}
        with self._store.contents.writing():
            separator.remove_drafts(listing)
            files = hard_links.replaceable(files, self._store.mount_points())
            fitting, others = separator.fitting(files), self._store.open_runs()
            self._announce([file for file in files if hard_links.top_of(file) in fitting])
            try:
                for file, old, new in separator.separate(files, fitting):
                    if others:
                        stamps[old] = new
                    for path in file.paths:
                        if listing.folders[path.rpartition("/")[0]].area == "rebuildable":
                            installed.add(path.partition("/")[0])
                        else:
                            own.append(path)
            finally:
                if own:
                    self._say(hard_links.copied(own))
                if installed:
                    self._say_once(hard_links.packages_copied(installed))
                for other in others if stamps else ():
                    self._tell(other, stamps)
        # Also if nothing was copied here: another launch may just have done it.
        self._surveys.forget(self._run)

    def _tell(self, run_id: str, stamps: Mapping[bytes, bytes]) -> None:
        """A live run knows a rebuildable file by its stamp alone, and would take it for changed."""

        def renewed(folder: Folder) -> Folder:
            old, size = folder.stamps, STAMP.size
            each = (old[at : at + size] for at in range(0, len(old), size))
            return folder._replace(stamps=b"".join(stamps.get(stamp, stamp) for stamp in each))

        # That run's own review says that its snapshot is damaged.
        with suppress(DamagedRecordError):
            if before := self._store.baseline(run_id):
                for path, folder in before.folders.items():
                    if folder.area == "rebuildable":
                        before.folders[path] = renewed(folder)
                self._store.replace_baseline(run_id, before)

    def _announce(self, files: Collection[SharedFile]) -> None:
        if len(files) >= _SLOW_FILES or sum(file.size for file in files) >= _SLOW_BYTES:
            self._say(hard_links.copying(files))

    def _say_once(self, text: str) -> None:
        if self._store.is_new(text):
            self._say(text)


def report_new_links(
    run: Run, store: SnapshotStore, before: Manifest, walked: Walked, report: Report
) -> None:
    """Those that the host made while the run was live. Nothing can keep a run from them."""
    root, listing = run.workspace.root, walked.manifest
    access = Access(root, Layout([same("rw", root, "")]), os.geteuid(), opened(run))
    files = hard_links.shared_files(
        listing, walked.linked, access, store.contents.links.identities()
    )
    tops = {
        hard_links.top_of(file)
        for file in files
        if not (was := before.entry(file.paths[0])) or was.inode != file.inode
    }
    if tops and store.is_new(text := hard_links.made_meanwhile(tops)):
        report(Finding(text))
