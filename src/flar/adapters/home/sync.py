"""Keeps a run's login in step with the host's, and saves what should last when the run ends."""

import os
from collections.abc import Callable

from flar.adapters.home.copies import LoginFile
from flar.adapters.home.planner import AgentHome
from flar.adapters.linux.inotify import SAVED, Inotify
from flar.adapters.linux.safefs import ABSENT, ROOT, Tree
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.errors import FlarError
from flar.domain.run import Finding, Report, Run

_RETRY_SECONDS = 1
_PAUSE_SECONDS = 0.05


class HomeSync:
    def __init__(self, home_of: Callable[[Run], AgentHome | None]) -> None:
        self._home_of = home_of
        self._inside: Tree | None = None
        """None for a run with no agent."""

    def open(self, sandbox: LiveSandbox) -> None:
        """Holds the sandbox's home open, since the copies are read after it has ended."""
        if home := self._home_of(sandbox.run):
            self._home = home
            self._inside = Tree(sandbox.root.sub(sandbox.plan.home).fd, force_access=True)

    async def serve(self, loop: object) -> None:
        import trio

        if self._inside is None:
            return
        inotify = Inotify()
        while True:
            list(inotify.events())
            is_watched = self._watch(inotify, self._inside)
            has_failed = bool(self._sync(self._inside))
            must_poll = has_failed or not is_watched
            with trio.move_on_after(_RETRY_SECONDS if must_poll else float("inf")):
                await trio.lowlevel.wait_readable(inotify.fd)
            await trio.sleep(_PAUSE_SECONDS)

    def close(self, report: Report) -> None:
        if self._inside is None:
            return
        home, inside, name = self._home, self._inside, self._home.profile.name
        store = home.files.kept.store
        with store.changing():
            try:
                for problem in filter(None, self._sync(inside)):
                    report(Finding(f"{name}'s {problem}"))
                for settings in home.files.settings:
                    settings.save(inside)
                for login in home.logins:
                    if login.has_unsaved_change(inside):
                        text = (
                            f"{name} changed {login.name} inside. The host has its own, so the "
                            "change ended with this run; if you logged in, do that on the host."
                        )
                        report(Finding(text))
            finally:
                is_alone = store.has_one_user()
                for copy in home.copies:
                    copy.relink(is_alone)

    def _watch(self, inotify: Inotify, inside: Tree) -> bool:
        """Watches the nearest existing folder of each file. False if one cannot be watched."""
        home = self._home
        paths = [(ROOT, path) for login in home.logins for path in login.watched_paths]
        paths += [(ROOT, settings.link) for settings in home.files.settings]
        paths += [(inside, login.path_inside) for login in home.logins]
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

    def _sync(self, inside: Tree) -> list[str]:
        """Returns what failed, such as a host file in mid-write or a full disk. The next round
        tries again, and the last one reports it.
        """
        problems = []
        for copy in self._home.copies:
            try:
                if isinstance(copy, LoginFile):
                    copy.sync(inside)
                copy.mirror(inside)
            except BlockingIOError:
                # A refresh holds a lease on the host's file. That is no loss, so it has no text.
                problems.append("")
            except OSError as error:
                problems.append(f"{copy.name} could not be kept up to date: {error.strerror}.")
            except FlarError as error:
                problems.append(f"{copy.name} could not be kept up to date: {error}")
        return problems
