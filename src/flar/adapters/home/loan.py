"""Keeps what was lent in step with the host during a run, and settles it afterwards."""

import os
from contextlib import suppress

from flar.adapters.home import extensions
from flar.adapters.home.logins import Logins
from flar.adapters.home.settings import AgentFiles
from flar.adapters.linux.inotify import SAVED, Inotify
from flar.adapters.linux.safefs import ROOT, Tree
from flar.domain.agent import Profile
from flar.domain.errors import FlarError
from flar.domain.plan import PlanFragment


class HomeLoan:
    def __init__(
        self,
        part: PlanFragment,
        profile: Profile,
        files: AgentFiles,
        logins: Logins,
        closed_ports: list[int],
    ) -> None:
        self.part, self.login, self.closed_ports = part, logins.found, closed_ports
        self._inotify: Inotify | None = None
        self._refresh_problem = ""
        self.losses: list[str] = []
        self._profile, self._place = profile, files.place
        self._settings, self._logins = files.settings, logins.copies
        self._all = (*self._settings, *self._logins)
        self._sandbox_home: Tree | None = None

    def prepare(self) -> None:
        store = self._place.store
        store.write_names("lent", {copy.name for copy in self._all if copy.original is not None})
        for copy in self._all:
            copy.relink()
        with ROOT.sub(store.home) as home:
            extensions.drop_stale_mount_points(home, self._profile, self._place.home)

    def attach(self, home_fd: int) -> None:
        self._sandbox_home = Tree(home_fd, force_access=True)

    def follow(self) -> tuple[int, bool]:
        inotify = self._inotify = self._inotify or Inotify()
        list(inotify.events())
        assert self._sandbox_home
        places = [(ROOT, path) for copy in self._logins for path in copy.places]
        places += [(ROOT, f"{self._place.store.home}/{copy.name}") for copy in self._settings]
        places += [(self._sandbox_home, copy.place_inside) for copy in self._logins]
        for tree, folder in {(tree, os.path.dirname(path)) for tree, path in places}:
            while folder.strip("/") and tree.kind(folder) != "dir":
                folder = os.path.dirname(folder)
            with suppress(OSError), tree.sub(folder) as found:
                inotify.add(found.fd, SAVED)
        return inotify.fd, self._sync(self._sandbox_home) and inotify.is_complete

    def refreshed(self, problem: str) -> None:
        self._refresh_problem = problem

    def settle(self) -> None:
        if (sandbox_home := self._sandbox_home) is None:
            return
        with self._place.store.changing():
            try:
                self._sync(sandbox_home)
                for copy in self._settings:
                    copy.settle_settings(sandbox_home)
                self.losses = [
                    f"{self._profile.name} changed {copy.name} inside. The host has its own, so "
                    "the change ended with this run; if you logged in, do that on the host."
                    for copy in self._logins
                    if copy.has_unsaved_change(sandbox_home)
                ]
                if problem := self._refresh_problem:
                    self.losses.append(
                        f"{self._profile.name}'s login could not be refreshed: {problem}. "
                        f"Run {self._profile.command} once on the host, or log in there again."
                    )
            finally:
                for copy in self._all:
                    copy.relink()

    def _sync(self, sandbox_home: Tree) -> bool:
        """False after a host file in mid-write, or a full disk: the next round tries again."""
        is_whole = True
        for copy in self._all:
            try:
                if copy in self._logins:
                    copy.sync_login(sandbox_home)
                copy.mirror(sandbox_home)
            except (OSError, FlarError):
                is_whole = False
        return is_whole
