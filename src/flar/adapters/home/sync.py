"""Keeps a run's login in step with the host's, and saves what should last when the run ends."""

import os
from collections.abc import Callable

from flar.adapters.home.copies import LoginFile, relink_all
from flar.adapters.home.planner import AgentHome
from flar.adapters.linux.inotify import SAVED, Inotify
from flar.adapters.linux.safefs import ABSENT, ROOT, Tree
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.errors import FlarError
from flar.domain.run import Finding, Report, Run
from flar.domain.vault import Vault

_RETRY_SECONDS = 1
_PAUSE_SECONDS = 0.05


class HomeSync:
    def __init__(self, home_of: Callable[[Run], AgentHome | None], vault: Vault) -> None:
        self._home_of, self._vault = home_of, vault
        self._inside: dict[str, Tree] = {}
        """The sandbox's folders that hold the copies. Empty for a run with no agent."""

    def open(self, sandbox: LiveSandbox) -> None:
        """Holds those folders open, since the copies are read after it has ended."""
        if home := self._home_of(sandbox.run):
            self._home, self._is_checked = home, bool(sandbox.plan.vendor_hosts)
            if self._is_checked:
                self._vault.login = home.profile.login
                self._vault.is_login_made_inside = home.is_login_made_inside
                self._vault.real_keys |= home.real_keys()
            for folder in {copy.folder_inside for copy in home.copies}:
                tree = sandbox.root.sub(folder, create=True)
                self._inside[folder] = Tree(tree.fd, force_access=True)

    async def serve(self, loop: object) -> None:
        import trio

        if not self._inside:
            return
        inotify = Inotify()
        while True:
            list(inotify.events())
            is_watched = self._watch(inotify)
            has_failed = bool(self._sync())
            must_poll = has_failed or not is_watched
            with trio.move_on_after(_RETRY_SECONDS if must_poll else float("inf")):
                await trio.lowlevel.wait_readable(inotify.fd)
            await trio.sleep(_PAUSE_SECONDS)

    def close(self, report: Report) -> None:
        if not self._inside:
            return
        home, inside, name = self._home, self._inside, self._home.profile.name
        store = home.files.kept.store
        with store.changing():
            try:
                for problem in filter(None, self._sync(is_live=False)):
                    report(Finding(f"{name}'s {problem}"))
                for settings in home.files.settings:
                    settings.save(inside[settings.folder_inside])
                for login in home.logins:
                    rotation = home.profile.login.rotation
                    if login.has_unsaved_change(inside[login.folder_inside], rotation):
                        text = (
                            f"{name} changed {login.name} inside. The host has its own, so the "
                            "change ended with this run; if you logged in, do that on the host."
                        )
                        report(Finding(text))
            finally:
                relink_all(home.copies, store.home, store.has_one_user())
                home.files.kept.leave()

    def _watch(self, inotify: Inotify) -> bool:
        """Watches the nearest existing folder of each file. False if one cannot be watched."""
        home = self._home
        paths = [(ROOT, path) for login in home.logins for path in login.watched_paths]
        paths += [(ROOT, settings.link) for settings in home.files.settings]
        paths += [(self._inside[login.folder_inside], login.path_inside) for login in home.logins]
        is_complete = True
        for tree, folder in {(tree, os.path.dirname(path)) for tree, path in paths}:
            try:
                while folder.strip("/") and tree.kind(folder) != "dir":
                    folder = os.path.dirname(folder)
                with tree.sub(folder) as found:
                    inotify.add(found.fd, SAVED)
            except (*ABSENT, PermissionError):
                is_complete = False
        return is_complete and inotify.is_complete

    def _sync(self, is_live: bool = True) -> list[str]:
        """Returns what failed, such as a host file in mid-write or a full disk. The next round
        tries again, and the last one reports it.
        """
        problems = []
        for copy in self._home.copies:
            inside = self._inside[copy.folder_inside]
            try:
                if isinstance(copy, LoginFile):
                    copy.sync(inside)
                if is_live:
                    copy.mirror(inside)
            except BlockingIOError:
                # A refresh holds a lease on the host's file. That is no loss, so it has no text.
                problems.append("")
            except OSError as error:
                problems.append(f"{copy.name} could not be kept up to date: {error.strerror}.")
            except FlarError as error:
                problems.append(f"{copy.name} could not be kept up to date: {error}")
        self._vault.add(self._home.masks.take_new())
        if self._is_checked:
            self._vault.real_keys |= self._home.real_keys()
        return problems
