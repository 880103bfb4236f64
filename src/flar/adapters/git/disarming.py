"""Makes harmless a repository that was made during a run, and keeps its history.

It may be the user's own new clone. So git's locks are taken, and all that is taken out is kept.
"""

import os
import re
import shlex
from collections.abc import Collection, Sequence

from flar.adapters.git.aside import Aside
from flar.adapters.git.checkouts import Checkout, pointer_target
from flar.adapters.git.cleaning import Cleaner
from flar.adapters.git.client import Git
from flar.adapters.git.gitdir import UNREADABLE
from flar.adapters.git.places import places_of
from flar.adapters.git.store import GitStore
from flar.adapters.git.survey import modules_of
from flar.adapters.git.tracked import tracked
from flar.adapters.linux.birth import identity_of
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.paths import within, within_any
from flar.domain.run import Finding, Report

_MAX_SCRIPT = 16 << 20


class Disarming:
    """Its user holds the project's git lock."""

    def __init__(
        self,
        store: GitStore,
        git: Git,
        writable: Sequence[str],
        known: Collection[str],
        report: Report,
    ) -> None:
        """`known` holds the identities of the git directories that are left alone."""
        self._store, self._git, self._writable = store, git, writable
        self._known, self._report = known, report
        self._done: set[str] = set()

    def checkout(self, top: str, name: str = ".git") -> None:
        """`name` is what its `.git` is called for the moment."""
        pending = [(top, name)]
        while pending:
            top, name = pending.pop()
            entry = f"{top}/{name}"
            if entry in self._done or not within_any(top, self._writable) or not ROOT.kind(entry):
                continue
            self._done.add(entry)
            aside = Aside(self._store.path, (entry, f"{top}/.git"))
            try:
                if checkout := self._follow(top, entry, aside):
                    self._scripts(checkout, aside)
                    pending += [(link, ".git") for link in tracked(self._git, checkout).gitlinks]
            except OSError as error:
                self._disable(entry, aside, error)
            finally:
                aside.report(top, self._report)

    def bare(self, gitdir: str) -> None:
        aside = Aside(self._store.path)
        try:
            if not self._is_out_of_reach(gitdir) and ROOT.kind(gitdir) == "dir":
                common = _common_of(gitdir)
                self._gitdir(common, aside)
                top = (place := self._git.work_tree(gitdir)) and os.path.normpath(place)
                checkout = Checkout(top, gitdir, common)
                self._scripts(checkout, aside)
                for link in tracked(self._git, checkout).gitlinks if top else ():
                    self.checkout(link)
        except OSError as error:
            self._disable(gitdir, aside, error)
        finally:
            aside.report(gitdir, self._report)

    def new_script(self, path: str) -> None:
        aside = Aside(self._store.path)
        aside.take(path, os.path.basename(path))
        aside.report(os.path.dirname(path), self._report)

    def _disable(self, entry: str, aside: Aside, error: OSError) -> None:
        """git takes no folder for a repository without these. Renaming them needs no room."""
        paths = [entry]
        if ROOT.kind(entry) == "dir":
            if not self._is_new(entry):
                raise error
            paths = [f"{entry}/refs", f"{entry}/commondir"]
        moves = [
            shlex.join(("mv", aside.final(ROOT.set_aside(path)), aside.final(path)))
            for path in paths
            if ROOT.kind(path)
        ]
        if moves:
            self._report(
                Finding(
                    f"{aside.final(entry)} appeared during the run and cannot be checked "
                    f"({error.strerror}), so git no longer opens it. "
                    f"If it is yours, run: {'; '.join(moves)}"
                )
            )

    def _is_new(self, gitdir: str) -> bool:
        return ROOT.kind(gitdir) == "dir" and identity_of(gitdir) not in self._known

    def _follow(self, top: str, entry: str, aside: Aside) -> Checkout | None:
        """None if there is no new checkout, or no longer."""
        kind = ROOT.kind(entry)
        if kind == "dir":
            if not self._is_new(entry):
                return None
            self._gitdir(entry, aside)
            return Checkout(top, entry, entry)
        target = entry if kind == "link" else pointer_target(entry, b"gitdir: ")
        links, gitdir = resolve_links(target or "/")
        is_direct = all(link == entry or not within_any(link, self._writable) for link, _ in links)
        if target and is_direct and ROOT.kind(gitdir) == "dir":
            common = _common_of(gitdir)
            if self._is_out_of_reach(gitdir):
                if self._leads_back(top, gitdir, common):
                    return Checkout(top, gitdir, common)
            elif within_any(common, self._writable) and ROOT.kind(f"{gitdir}/HEAD"):
                self._gitdir(common, aside)
                return Checkout(top, gitdir, common)
        # A file that leads nowhere now could lead to what a later run makes.
        aside.take(entry, ".git")
        return None

    def _is_out_of_reach(self, gitdir: str) -> bool:
        """Whether no sandbox has written it. flar's state holds the private directories."""
        if not within_any(gitdir, self._writable):
            return not within(gitdir, self._git.host.state_dir)
        owners = (
            gitdir[: found.start()] for found in re.finditer("/(modules|worktrees)/|$", gitdir)
        )
        return not all(map(self._is_new, owners))

    def _leads_back(self, top: str, gitdir: str, common: str) -> bool:
        if common != gitdir:
            back = pointer_target(f"{gitdir}/gitdir")
            return bool(back) and resolve_links(os.path.dirname(back or ""))[1] == top
        if not ROOT.kind(f"{gitdir}/HEAD"):
            return False
        if place := self._git.work_tree(gitdir):
            return resolve_links(place)[1] == top
        # `git submodule deinit` unsets that.
        return "/modules/" in gitdir and within_any(gitdir, self._writable)

    def _gitdir(self, gitdir: str, aside: Aside) -> None:
        cleaner, pending = Cleaner(self._store, self._git, self._writable, aside), [gitdir]
        # The loop also takes the submodules that it appends.
        for each in pending:
            if self._is_new(each):
                cleaner.clean(each)
                pending += modules_of(each)
        cleaner.remove_links(gitdir)

    def _scripts(self, checkout: Checkout, aside: Aside) -> None:
        """A relative `core.hooksPath` leads into the new checkout. Copies of the user's stay."""
        top = checkout.top or checkout.gitdir
        originals = [self._writable[0], checkout.main]
        for path, role in list(places_of(self._git, checkout)):
            if not path.startswith(f"{top}/") or path.startswith(f"{checkout.gitdir}/"):
                continue
            paths = [path]
            if role == "hooks" and ROOT.kind(path) == "dir":
                paths = [each for each, kind in ROOT.walk(path) if kind != "dir"]
            for each in paths:
                name, content = each[len(top) + 1 :], _content(each)
                copies = [_content(f"{other}/{name}") for other in originals if other != top]
                if content is not None and content not in copies:
                    aside.take(each, name)


def _common_of(gitdir: str) -> str:
    above = os.path.dirname(gitdir)
    is_record = above.endswith("/worktrees") and ROOT.kind(f"{above[:-10]}/HEAD")
    return os.path.dirname(above) if is_record else gitdir


def _content(path: str) -> bytes | str | None:
    """A link's text, a file's bytes, or None for a folder or nothing."""
    kind = ROOT.kind(path)
    try:
        if kind == "link":
            return ROOT.link_text(path)
        return None if kind in ("", "dir") else ROOT.read(path, _MAX_SCRIPT)
    except UNREADABLE:
        return path
