"""Finds the repositories that a sandbox could write, and what they lead to in the work tree."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

from flar.adapters.git.added import near_the_top
from flar.adapters.git.checkouts import Checkout, checkout_at, pointer_target
from flar.adapters.git.client import MAX_CONFIG, Git
from flar.adapters.git.places import Place, leading_to, other_systems, places_of
from flar.adapters.git.tracked import tracked
from flar.adapters.linux.safefs import MAX_DEPTH, ROOT, RefusedFileError, resolve_links
from flar.domain.gitlayout import GITS_FOLDERS, Repository, nearest
from flar.domain.manifest import FoundRepository
from flar.domain.paths import parents, within, within_any


def modules_in(folder: str, depth: int = MAX_DEPTH) -> Iterator[str]:
    """The git directories below a `modules` folder, but not their own submodules."""
    is_gitdir = depth < MAX_DEPTH and ROOT.kind(f"{folder}/HEAD") == "file"
    if is_gitdir:
        yield folder
    for name, kind in ROOT.entries(folder) if depth else ():
        if kind == "dir" and not (is_gitdir and name in GITS_FOLDERS):
            yield from modules_in(f"{folder}/{name}", depth - 1)


def modules_of(gitdir: str) -> Iterator[str]:
    """Those of its main checkout and of each linked one."""
    yield from modules_in(f"{gitdir}/modules")
    for name, _ in ROOT.entries(f"{gitdir}/worktrees"):
        yield from modules_in(f"{gitdir}/worktrees/{name}/modules")


class Survey:
    def __init__(self, git: Git, writable: list[str], hidden: set[str]) -> None:
        self._git, self._writable, self._hidden = git, writable, hidden
        self.repositories: dict[str, Repository] = {}
        self.places: dict[Place, None] = {}
        self.checkouts: dict[str, Checkout] = {}
        """By top; also one around the project."""
        self.tops: set[str] = set()
        """Folders with a `.git` entry, valid or not."""
        self.gitlinks: set[str] = set()
        self.fixtures: set[str] = set()
        """Bare repositories whose files a checkout tracks."""
        self.masks: set[str] = set()
        self._outside: set[str] = set()
        self._asked: dict[str, set[str]] = {}

    def run(self, found: Iterable[FoundRepository], outside: str | None) -> None:
        """`outside` is the project's git directory, if that lies elsewhere."""
        self._outside = {outside} if outside else set()
        for path in self._git.user_config.files:
            self._add(leading_to(path, "config"))
        found = [*found, *(each for top in self._writable[1:] for each in near_the_top(top))]
        found = [each for each in found if not nearest(each.path, self._hidden)]
        if (around := self._git.checkout) and around.top != self._writable[0]:
            self._enter(around)
        for top in self._writable:
            self._add(other_systems(top))
        for top in (self._writable[0], *(each.path for each in found if not each.bare)):
            self._checkout(top)
        bare = {each.path for each in found if each.bare} - self.repositories.keys()
        self._read_indexes(bare)
        self.fixtures = bare & self.masks
        for gitdir in sorted(bare - self.fixtures):
            if not nearest(gitdir, self.repositories):
                self._repository(gitdir, "")
                self._add(places_of(self._git, Checkout("", gitdir, gitdir)))
        self._read_indexes(set())
        self.masks.update(filter(self._would_be_added, self._hidden - self.masks))

    def _would_be_added(self, path: str) -> bool:
        """flar lists a covered file in the global ignore file, which a repository's own outrank."""
        top = nearest(os.path.dirname(path), self.checkouts)
        if not top or "/.git/" in path or ROOT.kind(path) != "file":
            return False
        from flar.domain.gitindex import may_unignore

        files = [f"{folder}/.gitignore" for folder in parents(path) if within(folder, top)]
        for file in (*files, f"{self.checkouts[top].common}/info/exclude"):
            try:
                if may_unignore(ROOT.read_or_none(file, MAX_CONFIG) or b"", os.path.basename(path)):
                    return True
            except (RefusedFileError, PermissionError):
                return True
        return False

    def _add(self, places: Iterable[Place]) -> None:
        reachable = (*self._writable, *self._outside)
        self.places.update((each, None) for each in places if within_any(each.path, reachable))

    def _checkout(self, top: str) -> None:
        dot_git = f"{top}/.git"
        if top in self.tops or nearest(dot_git, self._hidden) or not ROOT.kind(dot_git):
            return
        self.tops.add(top)
        self._add(other_systems(top))
        *links, (gitdir, _) = leading_to(dot_git, "config")
        self._add(links)
        if ROOT.kind(gitdir) != "dir":
            self._add([Place(gitdir, "gitfile" if ROOT.kind(gitdir) else "config")])
            if not (target := pointer_target(gitdir, b"gitdir: ")):
                return
            *links, (gitdir, _) = leading_to(target, "config")
            self._add(links)
        if ROOT.kind(gitdir) != "dir":
            self._add([Place(gitdir, "script")])
        elif within_any(gitdir, (*self._writable, *self._outside)):
            common = _common_of(gitdir)
            self._repository(common, top if common == gitdir else None)
            if common != gitdir:
                self._modules(gitdir)
            self._enter(Checkout(top, gitdir, common))
        elif checkout := checkout_at(top):
            self._enter(checkout)

    def _enter(self, checkout: Checkout) -> None:
        self.checkouts[checkout.top] = checkout
        self._add(places_of(self._git, checkout))

    def _repository(self, gitdir: str, top: str | None) -> None:
        """`top` is None if only a linked worktree of it has been seen."""
        known = self.repositories.get(gitdir)
        if nearest(gitdir, self._hidden) or (known and (known.top or top is None)):
            return
        is_in_reach = top is not None or within_any(gitdir, self._writable)
        self.repositories[gitdir] = Repository(gitdir, top or "", is_in_reach)
        if is_in_reach:
            self._modules(gitdir)
        for name, _ in ROOT.entries(f"{gitdir}/worktrees") if not known else ():
            back = pointer_target(f"{gitdir}/worktrees/{name}/gitdir")
            if back and within_any(
                other := resolve_links(os.path.dirname(back))[1], self._writable
            ):
                self._checkout(other)

    def _modules(self, gitdir: str) -> None:
        for module in modules_in(f"{gitdir}/modules"):
            top = os.path.normpath(self._git.work_tree(module))
            self._repository(module, top if within_any(top, self._writable) else "")

    def _read_indexes(self, bare: set[str]) -> None:
        """A gitlink can lead to a checkout that was not known, and so to more to ask about."""
        while True:
            questions: dict[str, set[str]] = defaultdict(set)
            fixed = (each.path for each in self.places if each.role != "hooks")
            for path in (*self._hidden, *bare, *fixed):
                if "/.git/" not in f"{path}/" and ROOT.kind(path):
                    if top := nearest(os.path.dirname(path), self.checkouts):
                        questions[top].add(path)
            due = [
                t for t in self.checkouts if t not in self._asked or questions[t] - self._asked[t]
            ]
            if not due:
                return
            for top in due:
                self._asked[top] = questions[top]
                gitlinks, paths = tracked(self._git, self.checkouts[top], sorted(questions[top]))
                self.masks.update(
                    p for p in paths if p in self._hidden or p in bare or _is_fixed(p)
                )
                for link in gitlinks:
                    if within_any(link, self._writable) and not nearest(link, self._hidden):
                        self.gitlinks.add(link)
                        self._checkout(link)


def _is_fixed(path: str) -> bool:
    return ROOT.kind(path) in ("file", "link")


def _common_of(gitdir: str) -> str:
    """Only a record in a repository's own `worktrees` folder counts as a linked worktree."""
    above = os.path.dirname(gitdir)
    is_record = above.endswith("/worktrees") and ROOT.kind(f"{gitdir}/commondir")
    return os.path.dirname(above) if is_record else gitdir
