"""Pasted images and login pages, as parts of a run. Their work is imported when it is needed."""

import os
import shlex
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING

from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.terminal.streams import StandardStreams
from flar.domain.environment import Variable
from flar.domain.plan import PlanFragment, PrivateFile, private_folder, wrapper_folder
from flar.domain.ports import Profiles
from flar.domain.run import Report, Run
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.desktop.pasting import ImagePaster
    from flar.adapters.sandbox.loop import Loop
    from flar.domain.keys import Piece

_PIPE, _WHY = "browser", "opens a login page on the host"
# flar checks each address itself. This only tells the caller of any other that nothing has opened.
_OPENER = """#!/bin/sh
case $1 in {patterns}) printf '%s\\n' "$1" >{pipe} && exit ;; esac
echo "flar: a sandbox can open nothing on the desktop but its agent's login page." >&2
exit 3
"""

Publish = Callable[[int], AbstractContextManager[None]]


class ImageService:
    """Only for an agent: to a shell or an editor, Ctrl-V and a path mean something else."""

    def __init__(self, host: Host, streams: StandardStreams) -> None:
        self._host, self._streams = host, streams

    def open(self, sandbox: LiveSandbox) -> None:
        @cache
        def paster() -> "ImagePaster":
            from flar.adapters.desktop.pasting import ImagePaster

            return ImagePaster(self._host, sandbox)

        def replace(piece: "Piece") -> bytes:
            with lock:
                return paster().replace(piece)

        if sandbox.run.kind == "run" and (user := self._streams.user):
            # This runs in the terminal's thread. A helper that was forked meanwhile would hold
            # the pipes of the clipboard's reader open, and the terminal would hang.
            lock = threading.Lock()
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )
            user.replace = replace

    async def serve(self, loop: "Loop") -> None:
        pass

    def close(self, report: Report) -> None:
        pass


class BrowserService:
    """Also a planner: it puts an `xdg-open` inside, which writes the address to a named pipe."""

    def __init__(
        self, host: Host, profiles: Profiles, streams: StandardStreams, publish: Publish
    ) -> None:
        self._host, self._profiles, self._streams, self._publish = host, profiles, streams, publish
        self._requests: int | None = None

    def plan(self, run: Run) -> PlanFragment:
        if not (pages := self._pages(run)):
            return PlanFragment()
        home = self._host.home
        script = _OPENER.format(
            patterns="|".join(shlex.quote(page.partition("?")[0] + "?") + "*" for page in pages),
            pipe=shlex.quote(f"{private_folder(home)}/{_PIPE}"),
        )
        opener = PrivateFile(f"{wrapper_folder(home)}/xdg-open", os.fsencode(script), _WHY, 0o700)
        return PlanFragment(files=(opener,), variables=(Variable("BROWSER", "xdg-open", _WHY),))

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        if self._pages(sandbox.run):
            with sandbox.root.sub(private_folder(sandbox.plan.home)) as folder:
                os.mkfifo(_PIPE, 0o600, dir_fd=folder.fd)
                flags = os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW
                self._requests = os.open(_PIPE, flags, dir_fd=folder.fd)

    async def serve(self, loop: "Loop") -> None:
        if self._requests is not None:
            import trio

            await trio.lowlevel.wait_readable(self._requests)
            from flar.adapters.desktop.browser import LoginBrowser

            pages = self._pages(self._sandbox.run)
            browser = LoginBrowser(self._host, self._sandbox, self._streams, self._publish, pages)
            await browser.serve(self._requests)

    def close(self, report: Report) -> None:
        pass

    def _pages(self, run: Run) -> tuple[str, ...]:
        has_browser = any(map(self._host.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
        if run.agent and has_browser and run.kind != "gate" and run.policy.network != "none":
            return self._profiles.named(run.agent).login.pages
        return ()
