"""Opens a login page in the host's browser, and lets its callback in."""

import math
import os
import shlex
import signal
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress

import trio

from flar.adapters.host.programs import candidates, trusted_path
from flar.adapters.network.servers import listening
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.state.writable import was_ever_writable
from flar.adapters.terminal.streams import StandardStreams
from flar.domain.errors import FlarError, describe
from flar.domain.login_pages import login_page
from flar.domain.run import Finding
from flar.domain.workspace import Host

MAX_PAGES = 5
_CALLBACK_SECONDS, _PROMPT_SECONDS = 600, 60
# The kernel has no event for a socket that stops listening.
_POLL_SECONDS = 0.25


class LoginBrowser:
    def __init__(
        self,
        host: Host,
        sandbox: LiveSandbox,
        streams: StandardStreams,
        publish: Callable[[int], AbstractContextManager[None]],
        pages: tuple[str, ...],
    ) -> None:
        self._host, self._sandbox, self._streams = host, sandbox, streams
        self._publish, self._pages = publish, pages
        self._callback, self._port, self._deadline = ExitStack(), 0, math.inf
        self._opened, self._used_key_at, self._said = 0, -math.inf, set[str]()

    async def serve(self, requests: int) -> None:
        """`requests` is a pipe with an address on each line. Only the newest counts."""
        with self._callback:
            while True:
                with trio.move_on_after(_POLL_SECONDS if self._port else math.inf):
                    await trio.lowlevel.wait_readable(requests)
                if self._port and not self._is_callback_due():
                    self._end_callback()
                try:
                    with suppress(BlockingIOError):
                        lines = os.read(requests, 1 << 16).decode("latin-1")
                        await self._open(lines.rstrip("\n").rpartition("\n")[2])
                except (FlarError, OSError) as error:
                    self._say(f"a login page was not opened: {describe(error)}")

    async def _open(self, address: str) -> None:
        if not (page := login_page(address, self._pages)):
            raise FlarError("its address is not as `login.pages` in the agent's profile has it.")
        if self._opened == MAX_PAGES:
            raise FlarError(f"a run opens at most {MAX_PAGES}. Start a new one.")
        command = self._command()
        await self._take_key()
        self._end_callback()
        self._callback.enter_context(self._publish(page.callback_port))
        self._port, self._deadline = page.callback_port, trio.current_time() + _CALLBACK_SECONDS
        self._opened += 1
        words = [word.replace("%s", page.address) for word in command]
        self._start(words if words != command else [*command, page.address])

    async def _take_key(self) -> None:
        """Each key opens one page. A login that starts with the run has had no key yet."""
        if not (user := self._streams.user):
            raise FlarError("that takes a key press, and the run has no terminal.")
        if not (user.has_just_pressed_key() and user.key_at > self._used_key_at):
            last = user.key_at
            self._streams.interject("press Space to open the browser.", is_urgent=True)
            with trio.move_on_after(_PROMPT_SECONDS) as waiting:
                while user.key_at == last:
                    await trio.sleep(_POLL_SECONDS)
            if waiting.cancelled_caught:
                raise FlarError("no key was pressed. Start the login again.")
        self._used_key_at = user.key_at

    def _command(self) -> list[str]:
        """The first of $BROWSER that is installed, or else the desktop's own choice."""
        for line in (*self._host.environ.get("BROWSER", "").split(":"), "xdg-open"):
            with suppress(ValueError):  # It is empty, or a quote is not closed.
                name, *arguments = shlex.split(line)
                # Not by its real path: a snap finds its program by the name of the link.
                for path, steps in candidates(name, self._host, self._sandbox.run.workspace):
                    if not was_ever_writable(self._host, steps):
                        return [path, *arguments]
        raise FlarError("there is no browser. Install xdg-utils, or set BROWSER.")

    def _start(self, command: list[str]) -> None:
        """Apart from flar, its terminal and the project, since it may outlast the run."""
        os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", 'cd / && exec "$@" <>/dev/null >&0 2>&0', "sh", *command],
            {**self._host.environ, "PATH": trusted_path(self._host, self._sandbox.run.workspace)},
            setpgroup=0,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )

    def _is_callback_due(self) -> bool:
        return trio.current_time() < self._deadline and self._port in listening(self._sandbox.pid)

    def _end_callback(self) -> None:
        self._callback.close()
        self._port = 0

    def _say(self, text: str) -> None:
        """A sandbox can vary the port that a text names, so their number is limited."""
        if text not in self._said and len(self._said) < MAX_PAGES:
            self._said.add(text)
            if not self._streams.interject(text):
                self._sandbox.report(Finding(text))
