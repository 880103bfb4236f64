"""Runs a program on the host for a request, and ends it when the request ends."""

import os
import signal
import subprocess
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import BinaryIO, NamedTuple

import trio

from flar.adapters.grants.pipes import Pipes
from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ROOT

_MAX_ERRORS = 32 * 1024


class Result(NamedTuple):
    status: int
    output: bytes
    errors: str


class Process:
    def __init__(self, process: trio.Process, errors: BinaryIO) -> None:
        assert process.stdin
        assert process.stdout
        self.pipes = Pipes(process.stdout, process.stdin)
        self._process, self._errors = process, errors

    async def finish(self) -> Result:
        """Closes its input, and waits."""
        await self.pipes.send_eof()
        output = await self.pipes.read_all()
        status = await self._process.wait()
        start = max(os.fstat(self._errors.fileno()).st_size - _MAX_ERRORS, 0)
        errors = os.pread(self._errors.fileno(), _MAX_ERRORS, start)
        return Result(status, output, os.fsdecode(errors))


@contextmanager
def work_folder(parent: str) -> Iterator[str]:
    path = f"{parent}/{os.urandom(8).hex()}"
    os.makedirs(path, 0o700)
    try:
        yield path
    finally:
        ROOT.remove(path)


@asynccontextmanager
async def started(
    command: Sequence[str], cwd: str, env: Mapping[str, str]
) -> AsyncIterator[Process]:
    # Not a pipe, which a daemon that ssh or a credential helper starts would hold open.
    with open(libc.memfd(b""), "r+b", 0) as errors:
        process = await trio.lowlevel.open_process(
            list(command),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            cwd=cwd,
            env=env,
            # It has no terminal to ask on, and Ctrl-C is for the agent.
            start_new_session=True,
        )
        try:
            yield Process(process, errors)
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            with trio.CancelScope(shield=True):
                await process.wait()
                for stream in filter(None, (process.stdin, process.stdout)):
                    await stream.aclose()


async def run(command: Sequence[str], cwd: str, env: Mapping[str, str], stdin: bytes) -> Result:
    async def feed() -> None:
        with suppress(trio.BrokenResourceError):  # It has failed, and its status says so.
            await process.pipes.send(stdin)
        await process.pipes.send_eof()

    async with started(command, cwd, env) as process:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(feed)
            output = await process.pipes.read_all()
        return (await process.finish())._replace(output=output)
