"""Hands a live sandbox's namespaces to `flar shell` and `flar allow`.

A process of its own does that, so that it works while the run is suspended.
"""

import json
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from flar.adapters.linux import libc
from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import Tree
from flar.adapters.live import sockets
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.mounts import Mount
from flar.domain.plan import Plan
from flar.domain.run import Report, Run

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

NAMESPACES = ("user", "mnt", "pid", "net", "ipc", "uts", "cgroup")
_ANSWER_SECONDS = 10


class Entry(NamedTuple):
    """What it takes to get into a live sandbox."""

    namespaces: Mapping[str, int]
    root: Tree
    variables: dict[str, str]
    cwd: str
    userns: bool
    mounts: list[Mount]
    """As they were at launch."""


class EntryServer:
    name = "entry"

    def open(self, sandbox: LiveSandbox) -> None:
        # Now, since with --userns the command could lead the first process into other namespaces.
        paths = (f"/proc/{sandbox.pid}/ns/{kind}" for kind in NAMESPACES)
        self._namespaces = [os.open(path, os.O_RDONLY | os.O_CLOEXEC) for path in paths]
        self._listener = sockets.listen(sandbox.run, sockets.ENTRY)

    async def serve(self, loop: "Loop") -> None:
        pass

    def close(self, report: Report) -> None:
        self._listener.close()

    def is_needed(self, run: Run, plan: Plan) -> bool:
        return True

    def watch(self, run: Run, plan: Plan, sandbox: LiveSandbox, report: Report) -> None:
        while sandbox.ended not in readable([sandbox.ended, self._listener.fileno()], None):
            # A client may leave before it is answered.
            with self._listener.accept()[0] as client, suppress(ConnectionError):
                if sockets.is_from_host(client.fileno()):
                    variables = {each.name: each.value for each in plan.variables}
                    facts = json.dumps([variables, plan.cwd, plan.userns, plan.mounts]).encode()
                    with open(libc.memfd(facts), "rb") as file:
                        fds = [file.fileno(), sandbox.root.fd, *self._namespaces]
                        socket.send_fds(client, [b"."], fds)


def entry_to(run: Run) -> Entry:
    with sockets.connect(run, sockets.ENTRY) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        try:
            fds = socket.recv_fds(connection, 1, 2 + len(NAMESPACES))[1]
        except (TimeoutError, ConnectionError):
            fds = []
    if not fds:
        raise sockets.not_running(run)
    with open(fds[0], "rb") as file:
        variables, cwd, userns, mounts = json.load(file)
    namespaces = dict(zip(NAMESPACES, fds[2:], strict=True))
    return Entry(namespaces, Tree(fds[1]), variables, cwd, userns, [Mount(*m) for m in mounts])
