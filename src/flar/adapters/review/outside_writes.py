"""Keeps, or at least names, what a run wrote outside the project."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from flar.adapters.linux.safefs import ROOT, Tree
from flar.adapters.snapshots.store import store_of
from flar.adapters.snapshots.walk import entered, open_file
from flar.domain import outside_writes, summaries
from flar.domain.manifest import join
from flar.domain.plan import PlanFragment, private_folder
from flar.domain.ports import Profiles, Stores
from flar.domain.run import Finding, Report, Run
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.sandbox.live import LiveSandbox

_MAX_DEPTH = 100


class OutsideWrites:
    def __init__(self, host: Host, profiles: Profiles, stores: Stores) -> None:
        self._host, self._home, self._profiles, self._stores = host, host.home, profiles, stores
        self._run: Run | None = None
        self._trees: dict[str, Tree] = {}
        self._known: set[str] = set()

    def plan(self, run: Run) -> PlanFragment:
        return PlanFragment(caches=outside_writes.beside_project(run.workspace.root, self._home))

    def open(self, sandbox: "LiveSandbox") -> None:
        """A tmpfs can be read after the sandbox has ended, as long as it is held open."""
        self._run, mounts = sandbox.run, sandbox.plan.mounts
        self._known = {private_folder(self._home), *(mount.dest for mount in mounts)}
        if sandbox.run.agent:
            # These are saved with the agent's home.
            profile = self._profiles.named(sandbox.run.agent).with_variables(self._host)
            home = profile.home_on(self._host)
            self._known.update(profile.locate(each, self._host, home) for each in profile.settings)
        root = sandbox.run.workspace.root
        for top in (self._home, *outside_writes.TEMPORARY):
            is_memory = any(mount[:2] == ("tmpfs", top) for mount in mounts)
            if is_memory and (top != "/tmp" or root.rpartition("/")[0].startswith("/tmp/")):
                with sandbox.root.sub(top) as tree:
                    self._trees[top] = Tree(os.dup(tree.fd), force_access=True)
        self._known.update([path for _, path, _ in self._new_entries()])

    async def serve(self, loop: object) -> None:
        pass

    def close(self, report: Report) -> None:
        if (run := self._run) is None:
            return
        folder, room, number = f"{run.folder}/outside", outside_writes.MAX_BYTES, 0
        kept, lost, named = set[str](), set[str](), set[str]()
        for top, path, kind in self._new_entries():
            outcome = outside_writes.outcome(path, run.workspace.root, self._home)
            name = outside_writes.short_name(path, run.workspace.root, self._home)
            if outcome == "named":
                named.add(name)
            elif outcome == "kept":
                number += 1
                dest = folder + outside_writes.harmless_name(path.removeprefix(self._home))
                size = None
                if number <= outside_writes.MAX_FILES:
                    size = _keep(self._trees[top], path[len(top) + 1 :], kind, dest, room)
                room -= size or 0
                (lost if size is None else kept).add(name)
        where = "outside the project"
        if kept:
            report(Finding(f"kept what was written {where} ({summaries.names(kept)}) in {folder}"))
        if lost:
            limits = (
                f"{summaries.size(outside_writes.MAX_BYTES)} in {outside_writes.MAX_FILES:,} files"
            )
            text = f"could not keep all of {summaries.names(lost)}, {where}."
            report(Finding(f"{text} The limit is {limits}."))
        store = store_of(self._stores, run.workspace)
        if new := [name for name in sorted(named)[:100] if store.is_new(f"discarded {name}")]:
            text = f"what was written to {summaries.names(new, 100)} lasts for one run only."
            report(Finding(text, routine=True))

    def _new_entries(self) -> Iterator[tuple[str, str, str]]:
        """The tmpfs, the path and the kind of each. Other mounts are not entered."""
        for top, tree in self._trees.items():
            pending = [""]
            while pending:
                folder = pending.pop()
                for name, kind in tree.entries(folder):
                    path = join(folder, name)
                    if f"{top}/{path}" in self._known or kind == "other" or name == "__pycache__":
                        continue
                    if kind == "dir" and path.count("/") < _MAX_DEPTH:
                        pending.append(path)
                    else:
                        yield top, f"{top}/{path}", kind


def _keep(tree: Tree, path: str, kind: str, dest: str, room: int) -> int | None:
    """The bytes that it took, or None if it could not be kept. A link becomes a note."""
    try:
        if kind == "link":
            ROOT.write(f"{dest}.link", os.fsencode(tree.link_text(path)) + b"\n")
            return 0
        status = tree.stat(path)
        if kind != "file" or status is None or status.st_size > room:
            return None
        parent, _, name = path.rpartition("/")
        with (
            entered(parent, top=tree) as folder,
            open(open_file(folder, name), "rb") as source,
            ROOT.replacing(dest, 0o600 | status.st_mode & 0o100) as file,
        ):
            file.writelines(iter(lambda: source.read(1 << 20), b""))
        return status.st_size
    except OSError:
        # A full disk or an impossible name. The caller says that the file is lost.
        return None
