"""One sandbox and all of its processes, from bubblewrap's start to the end of the last helper."""

import os
import signal
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

from flar.adapters.linux import libc
from flar.adapters.linux.polling import readable
from flar.adapters.sandbox import init
from flar.adapters.sandbox.children import Children
from flar.adapters.sandbox.helper import NamespaceHelper
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.sandbox.mountpoints import MountPoints
from flar.adapters.sandbox.spawning import BubblewrapProcess
from flar.adapters.terminal.streams import StandardStreams
from flar.domain.errors import NoSandboxError, SandboxError, describe
from flar.domain.mounts import Layout
from flar.domain.plan import Plan, private_folder
from flar.domain.ports import Record, Service, Watcher
from flar.domain.run import Finding, Report, Run
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

# A command that ends within these times pays for no watcher, and for no import of trio.
_WATCH_AFTER_SECONDS, _SERVE_AFTER_SECONDS = 0.02, 0.15
# flar's exit waits for a sync that is under way.
_SYNC_AFTER_SECONDS = 0.5

SandboxService: TypeAlias = "Service[LiveSandbox, Loop]"


class RunWork(NamedTuple):
    """What flar does while a sandbox runs."""

    services: Sequence[SandboxService]
    watchers: Callable[[], Sequence[Watcher[LiveSandbox]]]
    serve: Callable[[Sequence[SandboxService], int], None]
    """Serves until the descriptor is readable."""
    sync: Callable[[Run], None]
    """Makes a run's snapshot outlast a power cut."""


class RunningSandbox:
    """Leaving the `with` block ends the sandbox and every helper, whatever has happened."""

    def __init__(
        self,
        host: Host,
        bwrap: str,
        plan: Plan,
        record: Record,
        work: Callable[[], RunWork],
        streams: StandardStreams,
    ) -> None:
        self._plan, self._record, self._load_work, self._streams = plan, record, work, streams
        self._children = children = Children(record.report)
        self._opened: list[SandboxService] = []
        self._watchers: list[int] = []
        self._recovery = self._init = 0
        self._status: int | None = None
        self._mount_points = MountPoints(plan)
        self._channel = init.InitChannel()
        passed, reopened = streams.prepare(init.TERMINAL)
        command = init.command_line(plan.command, reopened, streams.has_terminal)
        passed[init.CHANNEL] = self._channel.theirs
        early, links_made = self._mount_points.early, self._mount_points.links_made
        self._bwrap = BubblewrapProcess(bwrap, early, links_made, command, passed)
        children.adopt("bubblewrap", self._bwrap.pid)
        children.private.append(self._channel.socket.fileno())
        self._is_root, self._needed = host.uid == 0, [self._bwrap.pid]

    def __enter__(self) -> Self:
        return self

    def set_up(self, take_over: Callable[[], None]) -> None:
        self._work = self._load_work()
        # As late as can be: after a fork, the first write to each page of memory copies it.
        self._helper = NamespaceHelper(self._children, self._plan, self._is_root)
        self._needed.append(self._helper.pid)
        channel = self._channel.socket.fileno()
        has_asked = channel in readable([channel, self._children.any_ended], None)
        pid = self._channel.receive() if has_asked else None
        if pid is None:
            self._bwrap.kill_group()
            self._children.wait(self._bwrap.pid)
            raise self._bwrap.failure()
        try:
            self._init = libc.pidfd_open(pid)
            self._helper.enter(pid)
            self._record.run = self._record.run._replace(pid=pid)
            run, report = self._record.run, self._record.report
            self._live = live = LiveSandbox(run, self._plan, pid, self._init, self._helper, report)
            self._helper.wait_until_inside()
        except OSError as error:
            raise NoSandboxError(
                f"cannot reach into the sandbox ({error.strerror}). flar needs Linux 5.3 or "
                "newer, and a bubblewrap that is not setuid."
            ) from None
        self._mount_points.complete(pid, live.root)
        _write_private_files(live)
        self._helper.limit_memory(live.root)
        for service in self._work.services:
            service.open(live)
            self._opened.append(service)
        self._streams.open(live.root)
        self._children.private += [listener.fileno() for listener in live.listeners]
        flar = libc.pidfd_open(os.getpid())
        self._recovery = self._children.fork("recovery", partial(self._recover, flar, take_over))

    def run(self) -> int:
        import logging

        live, children, log = self._live, self._children, logging.getLogger(__name__)
        self._channel.answer(self._streams.terminal_number)
        if (command := self._channel.receive()) and not children.ended():
            log.info("the sandbox stands; the command is process %d", command)
            self._streams.relay(command, self._channel)
            self._channel.answer()
            self._serve()
        # A helper that has ended before the sandbox has failed, whatever its status.
        has_failed = not readable([live.ended], 0) and self._bwrap.pid not in children.ended()
        self._end()
        status = children.wait(self._bwrap.pid)
        if has_failed or status < 0:
            raise SandboxError("the run was ended, since a process that it needs has died.")
        log.info("the command ended with status %d", status)
        live.status = self._status = status
        return status

    def __exit__(self, *_: object) -> None:
        children = self._children
        died = children.ended()
        if self._bwrap.pid in children:
            self._bwrap.kill_group()
        for pid in self._needed:
            children.kill(pid)
        self._end()
        for pid in self._watchers:
            children.wait(pid)
        self._close()
        children.kill(self._recovery)
        for pid in (*self._needed, self._recovery):
            if pid in children:
                children.wait(pid, was_killed=pid not in died)

    def _serve(self) -> None:
        live, any_ended = self._live, self._children.any_ended
        if readable([any_ended], _WATCH_AFTER_SECONDS):
            waiting = readable([listener.fileno() for listener in live.listeners], 0)
        else:
            self._start_watchers()
            fds = [any_ended, *(listener.fileno() for listener in live.listeners)]
            if readable(fds, _SERVE_AFTER_SECONDS) == [any_ended]:
                return
            waiting = fds
        if waiting:
            self._work.serve(self._opened, any_ended)

    def _start_watchers(self) -> None:
        live = self._live
        for watcher in self._work.watchers():
            if watcher.is_needed(live.run, live.plan):
                watch = partial(watcher.watch, live.run, live.plan, live, live.report)
                self._watchers.append(self._children.fork(watcher.name, watch))

    def _end(self) -> None:
        """When the first process of a PID namespace is gone, so are all the others."""
        if self._init:
            libc.send_signal(self._init, signal.SIGKILL)
            readable([self._init], None)

    def _close(self) -> None:
        """One failure does not keep the other services from saving their state."""
        report = self._record.report
        close_streams = partial(self._streams.close, status=self._status)
        closes: list[Callable[[Report], None]] = [close_streams]
        for close in closes + [service.close for service in self._opened]:
            try:
                close(report)
            except Exception as error:
                report(Finding(f"not all of the run could be saved: {describe(error)}"))

    def _recover(self, flar: int, take_over: Callable[[], None]) -> None:
        """The recovery process. flar kills it at the end, so it acts only if flar dies first."""
        if not readable([flar], _WATCH_AFTER_SECONDS):
            self._record.sync()
        if not readable([flar], _SYNC_AFTER_SECONDS):
            self._work.sync(self._record.run)
        readable([flar], None)
        self._end()
        self._close()
        take_over()


def _write_private_files(sandbox: LiveSandbox) -> None:
    """Into the sandbox's own memory, where they end with it."""
    sandbox.root.make_folder(private_folder(sandbox.plan.home))
    layout = Layout(sandbox.plan.mounts)
    for file in sandbox.plan.files:
        # With --ro or --rw the place may be the host's own; then the host's file stands.
        if (holder := layout.holding(file.path)) and holder.kind == "tmpfs":
            sandbox.root.write(file.path, file.content, file.mode)
