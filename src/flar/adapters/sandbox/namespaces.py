"""Work inside a sandbox's namespaces, by a short-lived child. flar creates none itself."""

import errno
import fcntl
import os
import socket
from collections.abc import Callable
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import Tree
from flar.adapters.network.tuning import UNPACED

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096
_CONGESTION_CONTROL = "net/ipv4/tcp_congestion_control"
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


class Namespace:
    def __init__(self, pid: int, kind: str) -> None:
        self._fd = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY | os.O_CLOEXEC)

    def run(self, work: Callable[[], None]) -> bool:
        """Whether `work` ended well, in a child with all rights over this namespace."""
        if (child := os.fork()) == 0:
            try:
                self.enter()
                work()
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    def enter(self, *others: "Namespace") -> None:
        # bubblewrap may nest a second user namespace; the rights are in the one that owns this.
        libc.call("setns", fcntl.ioctl(self._fd, NS_GET_USERNS), 0)
        for each in (self, *others):
            libc.call("setns", each._fd, 0)


class Insider:
    """A child with all rights over a sandbox's namespaces. It ends when this is closed.

    Create it while bubblewrap is at work: the fork then costs no time.
    """

    def __init__(self, has_network: bool, seals_devices: bool) -> None:
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._child = os.fork()
            if self._child == 0:
                try:
                    os.closerange(0, theirs.fileno())
                    os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
                    _move_in(int(theirs.recv(16)), has_network, seals_devices)
                    theirs.send(b".")
                    while family := theirs.recv(1):
                        self._make(family[0], theirs)
                finally:
                    os._exit(0)

    def move_in(self, pid: int) -> None:
        self.channel.send(b"%d" % pid)

    def await_arrival(self) -> None:
        if not self.channel.recv(1):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    def new_socket(self, family: int) -> socket.socket:
        self.channel.send(bytes([family]))
        answer, fds, _, _ = socket.recv_fds(self.channel, 1, 1)
        if not fds:
            number = errno.EAFNOSUPPORT if answer else errno.EPERM
            raise OSError(number, os.strerror(number))
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])

    def close(self) -> None:
        self.channel.close()

    def reap(self) -> None:
        with suppress(ChildProcessError):
            os.waitpid(self._child, 0)

    def _make(self, family: int, channel: socket.socket) -> None:
        try:
            with socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as made:
                socket.send_fds(channel, [b"."], [made.fileno()])
        except OSError:
            channel.send(b".")


def _move_in(pid: int, has_network: bool, seals_devices: bool) -> None:
    network, mounts = Namespace(pid, "net"), Namespace(pid, "mnt")
    settings = os.open("/proc/sys", os.O_PATH)
    mounts.enter(*[network] * has_network)
    if has_network:
        # The sandbox has nothing but loopback.
        with suppress(OSError):
            os.write(os.open(_CONGESTION_CONTROL, os.O_WRONLY, dir_fd=settings), UNPACED)
    # These are the host's own nodes, and root owns them. Read-only, they work but keep their modes.
    for name in _DEVICES if seals_devices else ():
        _make_read_only(f"/dev/{name}".encode())


def _make_read_only(mount_point: bytes) -> None:
    # The flags that the host's mount has are locked, and must be repeated.
    inherited = os.statvfs(mount_point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    libc.call("mount", None, mount_point, None, MS_REMOUNT | MS_BIND | MS_RDONLY | inherited, None)


def lock_inside(mounts: Namespace, root: Tree, path: str, hide: bool) -> bool:
    """Make `path` read-only, or hide it, in a running sandbox, after the host has replaced it."""
    folder, name = os.path.split(os.fsencode(path))

    def work() -> None:
        with root.sub(os.fsdecode(folder)) as parent:
            os.fchdir(parent.fd)
        if hide and os.path.isdir(name):
            libc.call("mount", b"tmpfs", name, b"tmpfs", 0, None)
        else:
            libc.call("mount", b"/dev/null" if hide else name, name, None, MS_BIND, None)
        _make_read_only(name)

    try:
        if not mounts.run(work):
            return False
        handle = root.handle(path)
    except OSError:
        return False
    try:
        return bool(os.fstatvfs(handle).f_flag & os.ST_RDONLY)
    finally:
        os.close(handle)
