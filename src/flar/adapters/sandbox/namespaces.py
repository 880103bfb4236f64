"""Work inside a sandbox's namespaces, by a short-lived child. flar creates none itself."""

import errno
import fcntl
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress

from flar.adapters import libc
from flar.adapters.safefs import Tree

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096
IP_FREEBIND = 15
_BACKLOG = 4096
_FDS_PER_MESSAGE = 200


# Tearing a forked Python down takes a millisecond that the agent need not wait for.
_ENDING: list[int] = []


def reap_helpers() -> None:
    while _ENDING:
        with suppress(ChildProcessError):
            os.waitpid(_ENDING.pop(), 0)


class Namespace:
    def __init__(self, pid: int, kind: str) -> None:
        self._fd = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY | os.O_CLOEXEC)

    def run(self, work: Callable[[], list[int]]) -> list[int]:
        """The descriptors that `work` returns, having run with all rights over this namespace."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                child = os.fork()
                if child == 0:
                    self._serve(work, theirs)
            fds: list[int] = []
            while True:
                message, received, _, _ = socket.recv_fds(ours, 1024, _FDS_PER_MESSAGE)
                fds += received
                if message != b"more":
                    break
        reap_helpers()
        _ENDING.append(child)
        for fd in fds:
            os.set_inheritable(fd, False)
        if message != b"done":
            raise OSError(errno.EPERM, message.decode(errors="replace"))
        return fds

    def enter(self) -> None:
        # bubblewrap may nest a second user namespace; the rights are in the one that owns this.
        libc.call("setns", fcntl.ioctl(self._fd, NS_GET_USERNS), 0)
        libc.call("setns", self._fd, 0)

    def _serve(self, work: Callable[[], list[int]], channel: socket.socket) -> None:
        try:
            self.enter()
            fds = work()
            for start in range(0, len(fds), _FDS_PER_MESSAGE):
                socket.send_fds(channel, [b"more"], fds[start : start + _FDS_PER_MESSAGE])
            channel.send(b"done")
        except OSError as error:
            channel.send(str(error.strerror).encode())
        finally:
            os._exit(0)


class InnerSockets:
    """New sockets in the sandbox's network, from a child that ends with flar."""

    def __init__(self, pid: int) -> None:
        network = Namespace(pid, "net")
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            if os.fork() == 0:
                try:
                    network.enter()
                    os.closerange(0, theirs.fileno())
                    os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                    while family := theirs.recv(1):
                        self._make(family[0], theirs)
                finally:
                    os._exit(0)

    def new(self, family: int) -> socket.socket:
        self.channel.send(bytes([family]))
        fds = socket.recv_fds(self.channel, 1, 1, socket.MSG_CMSG_CLOEXEC)[1]
        if not fds:
            raise OSError(errno.EAFNOSUPPORT, "no such socket inside")
        return socket.socket(fileno=fds[0])

    def _make(self, family: int, channel: socket.socket) -> None:
        try:
            with socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as made:
                socket.send_fds(channel, [b"."], [made.fileno()])
        except OSError:
            channel.send(b".")


def on_loopback(port: int) -> list[socket.socket]:
    """Listeners on both loopback addresses. In a new namespace these may not be up yet."""
    listeners = []
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            made = socket.socket(family)
            made.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            made.bind((address, port))
            made.listen(_BACKLOG)
            listeners.append(made)
        except OSError as error:
            # IPv6 may be switched off.
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise
    return listeners


def listen_inside(pid: int, ports: Sequence[int]) -> list[socket.socket]:
    """Early connections wait in the backlog."""

    def work() -> list[int]:
        return [listener.detach() for port in ports for listener in on_loopback(port)]

    return [socket.socket(fileno=fd) for fd in Namespace(pid, "net").run(work)] if ports else []


def lock_inside(mounts: Namespace, root: Tree, path: str, hide: bool) -> bool:
    """Make `path` read-only, or hide it, in a running sandbox, after the host has replaced it."""
    folder, name = os.path.split(os.fsencode(path))

    def work() -> list[int]:
        with root.sub(os.fsdecode(folder)) as parent:
            os.fchdir(parent.fd)
        if hide and os.path.isdir(name):
            libc.call("mount", b"tmpfs", name, b"tmpfs", 0, None)
        else:
            libc.call("mount", b"/dev/null" if hide else name, name, None, MS_BIND, None)
        # The flags that the host's mount has are locked, and must be repeated.
        inherited = os.statvfs(name).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        libc.call("mount", None, name, None, MS_REMOUNT | MS_BIND | MS_RDONLY | inherited, None)
        return []

    try:
        mounts.run(work)
        handle = root.handle(path)
    except OSError:
        return False
    try:
        return bool(os.fstatvfs(handle).f_flag & os.ST_RDONLY)
    finally:
        os.close(handle)
