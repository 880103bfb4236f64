"""flar's end of the script inside: takes requests from its FIFO, and reaches the caller's pipes."""

import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, suppress

import trio
from trio.lowlevel import FdStream

from flar.adapters.grants import inside
from flar.adapters.grants.pipes import Pipes
from flar.adapters.linux.safefs import Tree, by_descriptor

log = logging.getLogger(__name__)

MAX_REQUESTS = 64
_MAX_LINE = 16 * 1024
_MAX_LISTING = 1 << 20
_MAX_ANCESTORS = 8


class Caller(ExitStack):
    """A process inside that waits for an answer."""

    def __init__(self, root: Tree, pid: int) -> None:
        super().__init__()
        self._root, self.pid = root, pid
        self._replies = self._open(inside.REPLIES, os.O_WRONLY)

    def pipes(self) -> Pipes:
        """To git. Raises OSError if the caller's streams are not pipes."""
        return Pipes(self._open(inside.INPUT, os.O_RDONLY), self.output())

    def output(self) -> FdStream:
        return self._open(inside.OUTPUT, os.O_WRONLY)

    async def say(self, text: str, past_git: bool = False) -> None:
        """On the caller's stderr or, for a caller whose stderr git hides, on git's own too."""
        lines = text.replace("\0", "").replace("\r\n", "\n").removesuffix("\n").split("\n")
        if text:
            marked = "".join(f"{'g' if past_git else 'e'}{line}\n" for line in lines)
            await self._replies.send_all(os.fsencode(marked))

    async def exit(self, status: int) -> None:
        await self._replies.send_all(b"x%d\n" % status)

    def variables(self) -> list[str]:
        return self._listed(self.pid, "environ")

    def command_lines(self) -> Iterator[list[str]]:
        """Its own, and then those of the processes that started it."""
        pid = self.pid
        with suppress(FileNotFoundError, ProcessLookupError):  # Above the first process.
            for _ in range(_MAX_ANCESTORS):
                yield self._listed(pid, "cmdline")
                pid = int(self._listed(pid, "stat", ")")[-1].split()[1])

    def _listed(self, pid: int, name: str, separator: str = "\0") -> list[str]:
        with self._root.open(f"proc/{pid}/{name}") as file:
            return os.fsdecode(file.read(_MAX_LISTING)).removesuffix("\0").split(separator)

    async def wait_until_gone(self) -> None:
        """The write end of a pipe polls as readable, with an error, once it has no reader."""
        await trio.lowlevel.wait_readable(self._replies.fileno())

    def _open(self, number: int, mode: int) -> FdStream:
        """Only an unnamed pipe that the process holds, which it could open in this way itself."""
        with self._root.sub(f"proc/{self.pid}/fd") as descriptors:
            handle = os.open(str(number), os.O_PATH, dir_fd=descriptors.fd)
        try:
            if not os.readlink(by_descriptor(handle)).startswith("pipe:"):
                raise OSError(f"descriptor {number} is not a pipe")
            stream = FdStream(os.open(by_descriptor(handle), mode | os.O_NONBLOCK))
        finally:
            os.close(handle)
        self.callback(stream.close)
        return stream


Handler = Callable[[Caller, list[str]], Awaitable[int]]


async def listen(fifo: int, root: Tree, handle: Handler) -> None:
    """`handle` returns the caller's exit status."""
    slots, pending = trio.Semaphore(MAX_REQUESTS), b""

    async def answer(pid: int, words: list[str]) -> None:
        try:
            with Caller(root, pid) as caller:
                status = 1
                try:
                    async with trio.open_nursery() as request:
                        request.start_soon(_cancel_when_gone, caller, request.cancel_scope)
                        status = await handle(caller, words)
                        request.cancel_scope.cancel()
                finally:
                    with suppress(trio.BrokenResourceError):  # The caller has gone.
                        await caller.exit(status)
        except Exception as error:
            # What one request provokes must not end the run. Its text may quote a secret.
            log.info("a request from git failed: %s", type(error).__name__)
        finally:
            slots.release()

    async with trio.open_nursery() as tasks:
        while True:
            await trio.lowlevel.wait_readable(fifo)
            with suppress(BlockingIOError):  # The sandbox can read the FIFO too.
                pending += os.read(fifo, _MAX_LINE)
            *lines, pending = pending.split(b"\n")
            pending = pending[:_MAX_LINE]
            for line in lines:
                pid, *words = os.fsdecode(line).split("\t")
                if re.fullmatch("[0-9]{1,9}", pid):
                    await slots.acquire()
                    tasks.start_soon(answer, int(pid), words)


async def _cancel_when_gone(caller: Caller, scope: trio.CancelScope) -> None:
    await caller.wait_until_gone()
    scope.cancel()
