"""Work inside a sandbox's namespaces, by a child process. flar creates no namespace itself.

A child that has entered the mounts no longer sees Python's own files, so it can import nothing.
"""

import errno
import fcntl
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from flar.adapters.linux import libc
from flar.adapters.network.tuning import UNPACED
from flar.adapters.sandbox.children import Children

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096
# By default only loopback addresses reuse a port in TIME_WAIT, and a busy client would run out.
_NETWORK_SETTINGS = {"net/ipv4/tcp_congestion_control": UNPACED, "net/ipv4/tcp_tw_reuse": b"1"}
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

    def output(self, work: Callable[[], bytes]) -> bytes | None:
        """What `work` returns in such a child, up to 64 KiB. None if it does not end well."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

        def send() -> None:
            os.write(writer, work())

        with open(reader, "rb") as answer:
            with open(writer, "wb"):
                has_ended_well = self.run(send)
            return answer.read() if has_ended_well else None

    def enter(self, *others: "Namespace") -> None:
        # bubblewrap may nest a second user namespace; the rights are in the one that owns this.
        libc.call("setns", fcntl.ioctl(self._fd, NS_GET_USERNS), 0)
        for each in (self, *others):
            libc.call("setns", each._fd, 0)


class NamespaceHelper:
    """A child with all rights over a sandbox's namespaces, which makes sockets there for flar."""

    def __init__(self, children: Children, has_network: bool, protects_devices: bool) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        children.private.append(self._channel.fileno())
        with theirs:
            self.pid = children.fork(
                "namespace", partial(_serve, theirs, has_network, protects_devices)
            )

    def enter(self, pid: int) -> None:
        self._channel.send(b"%d" % pid)

    def wait_until_inside(self) -> None:
        if not self._channel.recv(1):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    def new_socket(self, family: int, kind: int, protocol: int) -> socket.socket:
        self._channel.send(bytes([family, kind, protocol]))
        answer, fds, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not fds:
            number = answer[0] if answer else errno.EPIPE
            raise OSError(number, os.strerror(number))
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])


def _serve(channel: socket.socket, has_network: bool, protects_devices: bool) -> None:
    """Ends when flar does."""
    if not (pid := channel.recv(16)):
        return
    _enter(int(pid), has_network, protects_devices)
    channel.send(b".")
    while request := channel.recv(3):
        family, kind, protocol = request
        try:
            made = socket.socket(family, kind | socket.SOCK_NONBLOCK, protocol)
        except OSError as error:
            channel.send(bytes([error.errno or errno.EIO]))
            continue
        with made:
            # Not `socket.send_fds`, which imports a module in Python 3.14.
            rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", made.fileno()))
            channel.sendmsg([b"."], [rights])


def _enter(pid: int, has_network: bool, protects_devices: bool) -> None:
    others = [Namespace(pid, "net")] if has_network else []
    settings = os.open("/proc/sys", os.O_PATH)
    Namespace(pid, "mnt").enter(*others)
    if has_network:
        # The sandbox has nothing but loopback. Where /proc/sys is read-only, it is only slower.
        with suppress(OSError):
            for name, value in _NETWORK_SETTINGS.items():
                os.write(os.open(name, os.O_WRONLY, dir_fd=settings), value)
    if protects_devices:
        # These are the host's own nodes. Read-only, they work, but root cannot change their modes.
        for name in _DEVICES:
            make_read_only(f"/dev/{name}".encode())


def make_read_only(mount_point: bytes) -> None:
    # The flags that the host's mount has are locked, and must be repeated.
    inherited = os.statvfs(mount_point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    libc.call("mount", None, mount_point, None, MS_REMOUNT | MS_BIND | MS_RDONLY | inherited, None)
