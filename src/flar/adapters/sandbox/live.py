"""A sandbox that stands, as services and watchers see it."""

import socket
from io import FileIO

from flar.adapters.linux.safefs import Tree
from flar.adapters.network.listeners import on_loopback
from flar.adapters.sandbox.helper import NamespaceHelper
from flar.adapters.sandbox.namespaces import Namespace
from flar.domain.plan import Plan
from flar.domain.run import Report, Run


class LiveSandbox:
    def __init__(
        self, run: Run, plan: Plan, pid: int, ended: int, helper: NamespaceHelper, report: Report
    ) -> None:
        self.run, self.plan, self.report, self._helper = run, plan, report, helper
        self.pid = pid
        """Of its first process, on the host."""
        self.ended = ended
        """A descriptor that is readable once every process inside has ended."""
        self.root = Tree.at(f"/proc/{pid}/root")
        self.mounts = Namespace(pid, "mnt")
        self.listeners: list[socket.socket | FileIO] = []
        """A connection to one of these starts the serving at once."""
        self.status: int | None = None
        """The command's exit status, once it is known."""

    def new_socket(
        self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0
    ) -> socket.socket:
        """In the sandbox's network."""
        return self._helper.new_socket(family, kind, protocol)

    def listen(self, port: int) -> list[socket.socket]:
        """On the sandbox's loopback. Connections wait in the backlog until they are served."""
        listeners = on_loopback(port, self.new_socket)
        self.listeners += listeners
        return listeners
