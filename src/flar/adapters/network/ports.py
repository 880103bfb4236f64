"""`-allow-port` and `--publish`, as a service of a run."""

import errno
import os
import resource
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from flar.adapters.network import servers
from flar.adapters.network.listeners import on_any_free_port, on_loopback
from flar.adapters.network.services import Outlet
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.connections import ConnectionLog
from flar.domain.errors import SandboxError
from flar.domain.publishing import MAX_AUTOMATIC, Publication
from flar.domain.run import Finding, Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

# The kernel has no event for a socket that starts to listen.
_POLL_SECONDS = 0.25

Listeners = list[socket.socket]


class PortsService:
    def __init__(
        self, connections: ConnectionLog, outlet: Outlet, interject: Callable[[str], bool]
    ) -> None:
        """`interject` tells the user at once, unless a program's interface has the terminal."""
        self._connections, self._outlet, self._interject = connections, outlet, interject
        self._allowed: dict[int, Listeners] = {}
        self._named: dict[Publication, Listeners] = {}
        self._automatic: dict[Publication, Listeners] = {}
        self._earlier_host_port: dict[int, int] = {}
        self._untold: dict[int, str] = {}
        self._is_following = False

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        self._allowed, self._named = self._bind_new()
        for listeners in (*self._allowed.values(), *self._named.values()):
            sandbox.listeners += listeners

    async def serve(self, loop: "Loop") -> None:
        self._loop = loop
        if self._sandbox.plan.network != "host":
            self._forward(self._allowed, self._named)
            self._tell(self._start_following())

    def widen(self, sandbox: LiveSandbox) -> list[str]:
        """Opens all the ports that the plan now has or, if one cannot be had, none of them."""
        if sandbox.plan.network == "host":
            return []
        self._check_not_flars(sandbox.plan.published)
        allowed, named = self._bind_new()
        self._allowed |= allowed
        for publication, listeners in named.items():
            self._named[publication] = listeners
            if self._automatic.pop(publication, None):
                for listener in listeners:
                    self._loop.relay.stop_listening(listener)
        self._forward(allowed, named)
        return [_moved(each) for each in self._start_following()]

    @contextmanager
    def for_login(self, port: int) -> Iterator[None]:
        """Publishes a port on which something listens inside, as that same port of the host."""
        each = Publication(port, port)
        if port not in self._servers():
            raise SandboxError(f"nothing inside waits for its callback on port {port}.")
        if self._sandbox.plan.network == "host" or each in self._named | self._automatic:
            yield
            return
        try:
            self._named[each] = on_loopback(port)
        except OSError as error:
            raise SandboxError(
                f"its callback needs the host's port {port}: {error.strerror}. Stop what listens "
                "there, and start the login again."
            ) from None
        self._forward({}, {each: self._named[each]})
        try:
            yield
        finally:
            if each not in self._sandbox.plan.published:
                for listener in self._named.pop(each):
                    self._loop.relay.stop_listening(listener)
                    listener.close()
                self._forward({}, {})

    def close(self, report: Report) -> None:
        for listeners in (*self._named.values(), *self._automatic.values()):
            _close(listeners)
        if self._untold:
            text = " ".join(list(self._untold.values())[-3:])
            report(Finding(f"{text} While a run is live, `flar ps` shows such ports."))

    def _check_not_flars(self, published: tuple[Publication, ...]) -> None:
        """At launch, the plan keeps the proxy off the published ports."""
        own = servers.listening(self._sandbox.pid) - self._servers()
        for port in sorted(own.intersection(each.inner for each in published)):
            raise SandboxError(f"cannot publish port {port}: flar itself has it. Use another.")

    def _bind_new(self) -> tuple[dict[int, Listeners], dict[Publication, Listeners]]:
        plan, allowed, named = self._sandbox.plan, {}, {}
        if plan.published:
            # bubblewrap has started, so the agent keeps the limit that the user gave it.
            _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
        with ExitStack() as undo:
            for port in plan.routes.egress.ports:
                if port not in self._allowed:
                    allowed[port] = self._allow(port)
                    undo.callback(_close, allowed[port])
            for each in plan.published:
                if each in self._automatic:
                    named[each] = self._automatic[each]
                elif each not in self._named:
                    named[each] = self._publish(each)
                    undo.callback(_close, named[each])
            undo.pop_all()
        return allowed, named

    def _allow(self, port: int) -> Listeners:
        if any(port in each for each in self._automatic):
            raise SandboxError(f"cannot allow port {port}: it is published. Stop its server first.")
        try:
            return on_loopback(port, self._sandbox.new_socket)
        except OSError as error:
            raise SandboxError(
                f"cannot allow port {port} inside: {error.strerror}. Stop what listens there, or "
                "start the run with this flag."
            ) from None

    def _publish(self, publication: Publication) -> Listeners:
        host, inner = publication
        try:
            return on_loopback(host)
        except OSError as error:
            remedy = "Stop what listens there" if error.errno == errno.EADDRINUSE else "Drop it"
            raise SandboxError(
                f"cannot publish port {host}: {error.strerror}. {remedy}, or choose another port "
                f"of the host with --publish PORT:{inner}."
            ) from None

    def _forward(
        self, allowed: dict[int, Listeners], published: dict[Publication, Listeners]
    ) -> None:
        from flar.adapters.network.forwarding import Forward, host_socket

        loop, inside = self._loop, self._sandbox.new_socket
        for port, listeners in allowed.items():
            forward = Forward(port, False, host_socket, loop, self._connections)
            accept = self._outlet.of(self._sandbox, loop).forwarded(port, forward.accept)
            for listener in listeners:
                loop.listen(listener, accept)
        for (_, inner), listeners in published.items():
            for listener in listeners:
                loop.listen(listener, Forward(inner, True, inside, loop, self._connections).accept)
        with suppress(OSError):  # On a full disk the ports work, and only `flar ps` lags behind.
            servers.save(self._sandbox.run, self._named | self._automatic)

    def _servers(self) -> frozenset[int]:
        return servers.of_sandbox(self._sandbox.pid, os.getpid())

    def _start_following(self) -> list[Publication]:
        if not self._sandbox.plan.publishes_all:
            return []
        if not self._is_following:
            self._is_following = True
            self._loop.tasks.start_soon(self._keep_following)
        return self._sync_automatic()

    async def _keep_following(self) -> None:
        import trio

        while True:
            await trio.sleep(_POLL_SECONDS)
            with suppress(OSError):  # flar is out of descriptors, until the next time.
                self._tell(self._sync_automatic())

    def _sync_automatic(self) -> list[Publication]:
        """Returns those that are new and did not get their own port."""
        wanted = self._servers()
        wanted -= {each.inner for each in self._named}
        gone = [each for each in self._automatic if each.inner not in wanted]
        for each in gone:
            for listener in self._automatic.pop(each):
                self._loop.relay.stop_listening(listener)
                listener.close()
        wanted -= {each.inner for each in self._automatic}
        new, moved = {}, []
        for inner in sorted(wanted)[: MAX_AUTOMATIC - len(self._automatic)]:
            try:
                listeners = self._on_host(inner)
            except OSError:  # flar is out of descriptors. Those that it has must still be served.
                break
            each = Publication(listeners[0].getsockname()[1], inner)
            new[each] = self._automatic[each] = listeners
            if each.host not in (inner, self._earlier_host_port.get(inner)):
                self._earlier_host_port[inner] = each.host
                moved.append(each)
        if gone or new:
            self._forward({}, new)
        return moved

    def _on_host(self, inner: int) -> Listeners:
        """A server that restarts gets the port back that the browser has open."""
        for port in (self._earlier_host_port.get(inner, inner), inner):
            try:
                return on_loopback(port)
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                    raise
        return on_any_free_port()

    def _tell(self, moved: list[Publication]) -> None:
        for each in moved:
            if not self._interject(_moved(each)):
                self._untold[each.inner] = _moved(each, "was")


def _moved(publication: Publication, verb: str = "is") -> str:
    host, inner = publication
    return f"port {inner} {verb} taken on the host, so its server {verb} at localhost:{host}."


def _close(listeners: Listeners) -> None:
    for listener in listeners:
        listener.close()
