"""Turns a survey into mounts, and into the record that the watcher and the finisher work from."""

import os
from collections import defaultdict
from collections.abc import Callable

from flar.adapters.git.alternates import ALTERNATES, DISTRUSTED, borrowed_by, read_alternates
from flar.adapters.git.mirror import PRIVATE
from flar.adapters.git.places import Place
from flar.adapters.git.store import GitStore, key_of
from flar.adapters.git.survey import Survey
from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.access import BY_RO, BY_RW
from flar.domain.gitlayout import GITS_FOLDERS, HOST_LFS, GitLayout, Repository, is_hook, nearest
from flar.domain.mounts import Kind, Mount, fresh, pin, same
from flar.domain.paths import parents, within, within_any
from flar.domain.run import Run

_RUN_BY_GIT = "your git runs what this leads to"


class Arrangement:
    def __init__(
        self,
        run: Run,
        store: GitStore,
        survey: Survey,
        writable: list[str],
        hidden: set[str],
        is_secret: Callable[[str], bool],
    ) -> None:
        self._store, self._survey, self._writable = store, survey, writable
        self._run_folder = run.folder
        self._gate = run if run.kind == "gate" else None
        self._hidden, self._is_secret = hidden, is_secret
        self._rw = {resolve_links(path)[1] for path in run.policy.rw}
        self._ro = {resolve_links(path)[1] for path in run.policy.ro} - self._rw
        self._lifted = self._rw - set(writable)
        self._gitdirs = set(survey.repositories)
        self.mounts: list[Mount] = []
        self.restrictions: list[Mount] = []
        self.missing: dict[str, bool] = {}
        """The placeholders to make, and for each whether it is a file."""
        self.gitfiles: dict[str, str] = {}
        """Each `.git` file, with where its copy goes."""
        self.notices: list[str] = []
        self._identities = {path: identity_of(path) for path in (*self._gitdirs, *survey.fixtures)}
        self._hook_folders: list[str] = []
        self._empty_submodules: list[str] = []
        self._withheld: list[str] = []
        self._top_hooks: list[tuple[str, list[str]]] = []
        self._mirrored: dict[str, Repository] = {}
        self._others = [*store.live(), *store.ended()]
        self._in_use: dict[str, list[Repository]] = defaultdict(list)
        for each in (each for layout in self._others for each in layout.repositories):
            self._in_use[each.gitdir].append(each)

    def make(self) -> GitLayout:
        survey = self._survey
        for gitdir in sorted(self._gitdirs):
            self._repository(survey.repositories[gitdir])
        for path in sorted({*self._rw, *self._ro, *self._hidden}):
            self._named(path)
        for place in sorted(survey.places, key=lambda place: place.role != "hooks"):
            self._place(place)
        for folder in survey.fixtures:
            if not self._is_lifted(folder):
                self.restrictions.append(same("ro", folder, "a repository among tracked files"))
        for folder in sorted(survey.gitlinks - survey.tops):
            self._empty_submodule(folder)
        copied = set(self._hook_folders)
        masks = (m for m in survey.masks if m in self._hidden or not self._is_lifted(m))
        return GitLayout(
            writable=self._writable,
            repositories=list(self._mirrored.values()),
            protected=sorted(survey.tops | survey.gitlinks),
            known=sorted(self._identities.values()),
            lifted=sorted(self._lifted),
            masks=sorted(mask for mask in masks if not nearest(mask, copied)),
            withheld=self._withheld,
            hook_folders=self._hook_folders,
            empty_submodules=self._empty_submodules,
            placeholders=sorted(self.missing),
            top_hooks=self._top_hooks,
        )

    def _private(self, path: str) -> str:
        return f"{self._store.folder_for(path, self._gate)}/{PRIVATE}"

    def _is_lifted(self, path: str) -> bool:
        return nearest(path, self._lifted) is not None

    def _is_read_only(self, path: str) -> bool:
        return nearest(path, self._ro | self._rw) in self._ro

    def _repository(self, repository: Repository) -> None:
        gitdir = repository.gitdir
        if nearest(gitdir, self._lifted & self._gitdirs):
            return
        if not _can_be_mirrored(gitdir):
            self.mounts.append(same("ro", gitdir, "a git directory that flar cannot copy"))
            self.restrictions.append(pin(gitdir))
            if ROOT.kind(f"{gitdir}/HEAD") and repository.top in self._writable:
                self.notices.append(f"{gitdir} has links or is not yours, so it is read-only.")
            return
        objects, lfs = f"{gitdir}/objects", f"{gitdir}/lfs/objects"
        borrowed = self._borrowed(gitdir) if read_alternates(objects) else []
        repository = repository._replace(
            borrowed=len(borrowed),
            has_lfs=ROOT.kind(lfs) == "dir",
            identity=self._identities[gitdir],
        ).beside(self._in_use[gitdir])
        self._mirrored[gitdir] = repository
        kind: Kind = "ro" if self._is_read_only(gitdir) else "rw"
        private = Mount(kind, gitdir, self._private(repository.name), "a private git directory")
        if gitdir in self._writable:
            self.restrictions.append(private)
        else:
            self.mounts.append(private)
            self.restrictions.append(pin(gitdir))
        for folder, source in zip(repository.object_folders(), (objects, *borrowed), strict=True):
            self.mounts.append(Mount("ro", f"{gitdir}/{folder}", source, "git's objects"))
            if ROOT.kind(f"{source}/{ALTERNATES}") == "file":
                self.mounts.append(fresh("blank", f"{gitdir}/{folder}/{ALTERNATES}", "other paths"))
        if repository.has_lfs:
            self.mounts.append(Mount("ro", f"{gitdir}/{HOST_LFS}/lfs/objects", lfs, "LFS objects"))
        # Worktrees often lie in a bare repository's own folder.
        names = {top[len(gitdir) + 1 :].partition("/")[0] for top in self._tops_in(repository)}
        for name in sorted(names.difference(GITS_FOLDERS)):
            self.mounts.append(same(kind, f"{gitdir}/{name}", "a worktree"))

    def _tops_in(self, repository: Repository) -> list[str]:
        if repository.top or not ROOT.kind(f"{repository.gitdir}/worktrees"):
            return []
        return [top for top in self._survey.tops if top.startswith(f"{repository.gitdir}/")]

    def _borrowed(self, gitdir: str) -> list[str]:
        """A sandbox could name any repository there, to have it mounted in a later run."""

        def is_trusted(path: str) -> bool:
            owner = nearest(path, self._gitdirs)
            if owner is None:
                return not within_any(path, self._writable)
            distrusted = ROOT.read_or_none(f"{owner}/objects/{DISTRUSTED}", 1 << 16)
            is_old = all(self._identities[owner] in layout.known for layout in self._others)
            return is_old and distrusted != read_alternates(f"{owner}/objects")

        def is_open(path: str) -> bool:
            return within_any(path, (*self._writable, *self._ro, *self._gitdirs))

        objects = f"{gitdir}/objects"
        trusted = borrowed_by(objects, is_trusted)
        usable = []
        for folder in borrowed_by(objects, lambda _: True):
            if nearest(folder, self._hidden) or self._is_secret(folder):
                continue
            if folder in trusted or is_open(folder):
                usable.append(folder)
            else:
                self.notices.append(
                    f"{gitdir} was made during a run, and uses the objects in {folder}. "
                    "If it is yours, name that folder with --ro."
                )
        return usable

    def _named(self, path: str) -> None:
        """--rw, --ro or --hide of something in a git directory means the host's own."""
        gitdir = nearest(path, self._gitdirs)
        if gitdir not in self._mirrored or path == gitdir or not (found := ROOT.kind(path)):
            return
        name = path[len(gitdir or "") + 1 :]
        is_config = os.path.basename(name) in ("config", "config.worktree")
        if path in self._hidden:
            self.mounts.append(fresh("empty" if found == "dir" else "blank", path, "--hide"))
        elif path in self._ro:
            self.mounts.append(same("ro", path, BY_RO))
        elif is_config or name.partition("/")[0] in ("modules", "worktrees", "objects", "refs"):
            return
        else:
            self.mounts.append(same("rw", path, BY_RW))
        self._withheld.append(path)

    def _place(self, place: Place) -> None:
        path, role = place
        if self._is_lifted(path) or nearest(path, self._hidden):
            return
        found = ROOT.kind(path)
        owner = nearest(path, self._gitdirs)
        if owner and not (nearest(path, self._survey.tops) or "").startswith(f"{owner}/"):
            is_carried = path[len(owner) + 1 :].partition("/")[0] in ("hooks", "")
            if owner in self._mirrored and role in ("hooks", "script") and not is_carried:
                self.mounts += [same("ro", path, "your hooks")] if found in ("dir", "file") else []
        elif nearest(path, set(self._hook_folders)) or self._is_read_only(path):
            return
        elif role == "gitfile" and found == "file":
            # `git checkout --recurse-submodules` writes it again, in place.
            self.gitfiles[path] = f"{self._run_folder}/git/{key_of(path)}.gitfile"
            self.restrictions.append(Mount("rw", path, self.gitfiles[path], "a copy"))
        elif role == "link":
            self.restrictions.append(pin(path))
        elif role == "hooks" and (path in self._survey.tops or path in self._writable):
            hooks = [name for name, _ in ROOT.entries(path) if is_hook(name)]
            self._top_hooks.append((path, hooks))
            for name in hooks:
                self._place(Place(f"{path}/{name}", "argument"))
        elif role == "hooks" and (found == "dir" or (not found and self._make(path, False))):
            self._hook_folders.append(path)
            self.restrictions.append(Mount("rw", path, self._private(path), "a copy of your hooks"))
        elif (
            found == "file"
            or (role == "script" and found == "dir" and not ROOT.entries(path))
            or (not found and role in ("script", "config") and self._make(path, role == "config"))
        ):
            self.restrictions.append(same("ro", path, _RUN_BY_GIT))
        elif found and role != "argument":
            self.restrictions.append(pin(path))

    def _empty_submodule(self, folder: str) -> None:
        """The host's `git status` would enter a repository that appeared there."""
        found = ROOT.kind(folder)
        if self._is_lifted(folder) or self._is_read_only(folder) or folder in self._writable:
            return
        if found == "dir" and ROOT.entries(folder):
            self.restrictions.append(same("ro", folder, "a submodule without a repository"))
        elif found == "dir" or (not found and self._make(folder, False)):
            self._empty_submodules.append(folder)
            why = "a submodule, moved in when the run ends"
            self.restrictions.append(Mount("rw", folder, self._private(folder), why))
        elif found:
            self.restrictions.append(pin(folder))

    def _make(self, path: str, is_file: bool) -> bool:
        """Notes a placeholder. If a file or link is in the way, that is kept there instead."""
        absent = [path]
        for folder in parents(path):
            if not (found := ROOT.kind(folder)):
                absent.append(folder)
            elif found == "dir":
                break
            else:
                self.restrictions.append(pin(folder))
                return False
        if not any(within(path, top) for top in self._writable) or not _is_ours(folder):
            return False
        self.missing |= dict.fromkeys(absent, False) | {path: is_file}
        return True


def _is_ours(folder: str) -> bool:
    """Whether the sandbox could make something in it."""
    status = ROOT.stat(folder)
    return os.access(folder, os.W_OK) or bool(status and status.st_uid == os.geteuid())


def _can_be_mirrored(gitdir: str) -> bool:
    if not os.access(gitdir, os.R_OK | os.W_OK | os.X_OK):
        return False
    kinds = [ROOT.kind(f"{gitdir}/{name}") for name in ("HEAD", "objects", "refs")]
    others = {ROOT.kind(f"{gitdir}/{name}") for name in ("config", "packed-refs")}
    return kinds == ["file", "dir", "dir"] and others <= {"file", ""}
