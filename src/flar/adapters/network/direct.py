"""The network of programs that use no proxy, as a service of a run: DNS, and the redirect."""

import os
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ROOT
from flar.adapters.network.listeners import listen
from flar.adapters.network.planning import FOLDER, NAMESERVER, fallback_note
from flar.adapters.network.redirect import redirect, what_is_missing
from flar.adapters.network.services import Outlet
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.sandbox.namespaces import MS_BIND
from flar.domain.connections import ConnectionLog
from flar.domain.errors import SandboxError
from flar.domain.run import Finding, Report
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

_DNS_PORT = 53
_DNS_BUFFER = 1 << 20


class DirectService:
    def __init__(self, host: Host, connections: ConnectionLog, outlet: Outlet) -> None:
        self._note, self._connections, self._outlet = fallback_note(host), connections, outlet
        self._redirected: list[socket.socket] = []

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        if not self._is_needed:
            return
        _cover_hosts_settings(sandbox)
        self._datagrams = sandbox.new_socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _DNS_BUFFER)
        self._datagrams.bind((NAMESERVER, _DNS_PORT))
        self._streams = listen(sandbox.new_socket(socket.AF_INET), NAMESERVER, _DNS_PORT)
        try:
            self._redirected = redirect(sandbox.new_socket)
        except OSError as error:
            self._fall_back(error)
        else:
            with suppress(OSError):  # As a rule there is no note. One that stays only adds noise.
                os.unlink(self._note)
        sandbox.listeners += [self._datagrams, self._streams, *self._redirected]

    async def serve(self, loop: "Loop") -> None:
        if not self._is_needed:
            return
        from flar.adapters.network.queries import Queries

        tunnels = self._outlet.of(self._sandbox, loop)
        for listener in self._redirected:
            loop.listen(listener, tunnels.accept_redirected)
        queries = Queries(tunnels, self._connections)
        loop.listen(self._streams, partial(loop.handle, queries.serve_stream, loop.pending))
        await queries.serve_datagrams(self._datagrams, loop.tasks)

    def close(self, report: Report) -> None:
        pass

    @property
    def _is_needed(self) -> bool:
        return self._sandbox.plan.network in ("isolated", "restricted")

    def _fall_back(self, error: OSError) -> None:
        """The variables are set by now, so the note is for the next launch."""
        if not os.path.exists(self._note):
            later = "From the next run on, Node, Java and Yarn are told to use the proxy."
            self._sandbox.report(Finding(f"{what_is_missing(error)} {later}"))
            with suppress(OSError):  # On a full disk, the next run says the same.
                ROOT.write(self._note, b"")


def _cover_hosts_settings(sandbox: LiveSandbox) -> None:
    """With `--ro /etc` the links to flar's files cannot be made, so they are mounted instead."""

    def mount() -> None:
        for name in os.listdir(FOLDER):
            with suppress(FileNotFoundError):  # The host has no such file.
                source, target = f"{FOLDER}/{name}".encode(), f"/etc/{name}".encode()
                libc.call("mount", source, target, None, MS_BIND, None)

    if any(each[:3] == ("ro", "/etc", "/etc") for each in sandbox.plan.mounts):
        if not sandbox.mounts.run(mount):
            raise SandboxError("cannot set up name lookups below --ro /etc. Name single files.")
