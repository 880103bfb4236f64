"""Guarantee 5: what can be mounted read-only is, and the rest is watched."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from flar.adapters.guard import autoruns
from flar.adapters.guard.indexes import Indexes
from flar.adapters.guard.layout import Role, Scope, Walk
from flar.adapters.guard.marks import Mark, mark
from flar.adapters.guard.watch import Journal, RunWatch
from flar.adapters.history.store import FolderStores
from flar.adapters.host.checkouts import pointer_target
from flar.adapters.host.git import Git, Gits
from flar.adapters.safefs import ROOT, trace
from flar.adapters.validation import load_record
from flar.domain import gitconfig
from flar.domain.autorun import Finding
from flar.domain.errors import SandboxError
from flar.domain.mounts import Mount, fresh, same
from flar.domain.paths import within, within_any
from flar.domain.plan import Part
from flar.domain.policy import Settings
from flar.domain.ports import Profiles
from flar.domain.workspace import Host, Workspace, check_writable

_MOUNTED = ("config", "hooks", "script", "gitfile", "commondir")
# File times come from a clock that lags by up to one tick.
_CLOCK_TICK_NS = 20_000_000
_PACKAGE_DEPTH = 3
_TOOL_CACHES = (".cache", ".vite", ".vite-temp")


class GitGuard:
    def __init__(self, host: Host, profiles: Profiles, stores: FolderStores, gits: Gits) -> None:
        self._host, self._profiles, self._stores, self._gits = host, profiles, stores, gits

    def survey(
        self, workspace: Workspace, policy: Settings, transcripts: str, gate: bool, live: bool
    ) -> "Surveyed":
        root, git = workspace.root, self._gits.of(workspace)
        shared = self._shared_gitdir(git, root)
        scope = self._scope(workspace, policy, git, shared)
        indexes = Indexes(git)
        marks: list[Mark] = []

        def visit(path: str, role: Role, via: str) -> None:
            is_default = role == "hooks" and ROOT.kind(f"{os.path.dirname(path)}/HEAD")
            if live and is_default and not ROOT.kind(path):
                ROOT.make_folder(path)
            marks.append(mark(path, role))

        Walk(scope, git, indexes.at_launch, visit).run()
        restrictions = [each for found in marks for each in _mounts_for(found, scope, gate)]
        mounts = [same("ro" if gate else "rw", path, "the project's repository") for path in shared]
        packages = _package_folders(root, _PACKAGE_DEPTH) if gate else []
        for folder in packages:
            mounts += _linked_packages(folder, workspace)
            restrictions += _frozen_packages(folder) if not within_any(folder, scope.exempt) else []
        frozen = [each.dest for each in (*mounts, *restrictions) if gate and each.kind == "ro"]
        agent_files = tuple(
            dict.fromkeys(
                name for each in self._profiles.all.values() for name in each.project_files
            )
        )
        journal = Journal(
            root=root,
            started_ns=time.time_ns() - _CLOCK_TICK_NS,
            scope=scope._replace(exempt=(*scope.exempt, *frozen)),
            marks=tuple(marks),
            agent_files=agent_files,
            seen=tuple(autoruns.snapshot(root, agent_files)),
            transcripts=transcripts,
            must_not_appear=tuple(
                path
                for path in [f"{root}/node_modules"]
                if gate and path not in packages and not within_any(path, scope.exempt)
            ),
        )
        runs = f"{self._stores.of(None, workspace).path}/runs"
        return Surveyed(Part(tuple(mounts), tuple(restrictions)), runs, journal, git, indexes)

    def collect(self, workspace: Workspace) -> list[Finding]:
        """The findings of runs that are over. One that was killed gets its last check now."""
        runs, git = f"{self._stores.of(None, workspace).path}/runs", self._gits.of(workspace)
        findings: list[Finding] = []
        for name, _ in ROOT.entries(runs):
            folder = f"{runs}/{name}"
            with _claimed(folder) as is_ours:
                journal = _load(folder) if is_ours else None
                if journal and not journal.finished:
                    watch = RunWatch(folder, journal, git, Indexes(git))
                    watch.sweeper.seal(
                        {m.path for m in journal.marks if m.role in ("hooks", "script")}
                    )
                    watch.finish()
                    journal = _load(folder)
                if journal:
                    findings += journal.findings
                    ROOT.remove(folder)
        return findings

    def _shared_gitdir(self, git: Git, root: str) -> list[str]:
        """For a linked worktree or a submodule, the repository that lies outside the project."""
        checkout = git.checkout
        if not checkout or checkout.top != root or within(checkout.common, root):
            return []
        remedy = "Move the repository elsewhere."
        check_writable(checkout.common, self._host.home, self._profiles.private, remedy)
        return [checkout.common]

    def _scope(self, workspace: Workspace, policy: Settings, git: Git, shared: list[str]) -> Scope:
        root = workspace.root
        asked = [trace(path)[1] for path in policy.rw]
        added = [path for path in asked if not within_any(path, (root, *shared))]
        entries = git.user_config.entries
        return Scope(
            home=self._host.home,
            writable=(root, *shared, *added),
            exempt=tuple(path for path in asked if path != root and path not in added),
            tops=(root, *added),
            outer=(git.checkout,) if git.checkout and git.checkout.top != root else (),
            user_files=git.user_config.files,
            user_entries=tuple(
                (k, v) for k, v in entries if k == "core.hookspath" or gitconfig.program_words(k, v)
            ),
            userns=bool(policy.userns),
        )


class Surveyed:
    def __init__(self, part: Part, runs: str, journal: Journal, git: Git, indexes: Indexes) -> None:
        self.part, self._runs = part, runs
        self._journal, self._git, self._indexes = journal, git, indexes

    @contextmanager
    def watching(self) -> Iterator[RunWatch]:
        folder = f"{self._runs}/{os.urandom(8).hex()}"
        ROOT.make_folder(folder)
        with _claimed(folder, wait=True):
            watch = RunWatch(folder, self._journal, self._git, self._indexes)
            marks = self._journal.marks
            watch.sweeper.seal({each.path for each in marks if each.kind and each.role in _MOUNTED})
            watch.save()
            yield watch


def _mounts_for(found: Mark, scope: Scope, gate: bool) -> list[Mount]:
    path = found.path
    if found.role == "gitdir" and found.kind == "dir" and path not in scope.tops:
        back = pointer_target(f"{path}/gitdir")
        # Inside, a hidden checkout looks deleted, and `git worktree prune` would drop its records.
        if gate or (back and not within_any(trace(back)[1], scope.writable)):
            return [same("ro", path, "git's records")]
        pointer = [same("ro", f"{path}/gitdir", "git runs what this leads to")] if back else []
        return [same("rw", path, "cannot be swapped"), *pointer]
    if found.role in _MOUNTED and found.kind in ("file", "dir"):
        is_folder_by_chance = found.role == "script" and found.kind == "dir"
        if not is_folder_by_chance and path not in scope.tops:
            return [same("ro", path, "git runs what this leads to")]
    return []


def _package_folders(folder: str, depth: int) -> list[str]:
    found = []
    for name, kind in ROOT.entries(folder):
        if name == "node_modules":
            found.append(f"{folder}/{name}")
        elif kind == "dir" and depth > 1 and not name.startswith("."):
            found += _package_folders(f"{folder}/{name}", depth - 1)
    return found


def _linked_packages(folder: str, workspace: Workspace) -> list[Mount]:
    """A worktree often links to its main checkout's packages."""
    theirs = workspace.repository + folder.removeprefix(workspace.root)
    is_linked = theirs != folder and trace(folder)[1] == theirs and ROOT.kind(theirs) == "dir"
    return [same("ro", theirs, "installed packages")] if is_linked else []


def _frozen_packages(folder: str) -> list[Mount]:
    real = trace(folder)[1]
    if ROOT.kind(real) != "dir":
        return []
    caches = [path for name in _TOOL_CACHES if ROOT.kind(path := f"{real}/{name}") == "dir"]
    scratch = [fresh("tmpfs", path, "for this run only") for path in caches]
    return [same("ro", real, "installed packages"), *scratch]


@contextmanager
def _claimed(folder: str, wait: bool = False) -> Iterator[bool]:
    """A run holds this lock, and its sentry inherits it, until both have ended."""
    fd = -1
    try:
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except (BlockingIOError, FileNotFoundError):
            yield False
        else:
            yield True
    finally:
        if fd >= 0:
            os.close(fd)


def _load(folder: str) -> Journal | None:
    raw = ROOT.read_or_none(f"{folder}/journal.json", 1 << 28)
    try:
        return None if raw is None else load_record(Journal, raw)
    except ValueError as error:
        raise SandboxError(
            f"the record of an earlier run is damaged ({error}). Check the project's .git folder "
            f"by hand, then delete {folder}."
        ) from None
