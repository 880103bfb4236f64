"""A child with all rights over a sandbox's namespaces, which acts there for flar.

Once it has entered the mounts it no longer sees Python's own files, so it can import nothing.
"""

import errno
import os
import socket
import struct
from contextlib import suppress
from functools import partial
from itertools import compress

from flar.adapters.linux.safefs import Tree
from flar.adapters.network.tuning import UNPACED
from flar.adapters.sandbox.children import Children
from flar.adapters.sandbox.memory import in_memory, limit_memory
from flar.adapters.sandbox.namespaces import Namespace, make_read_only
from flar.domain.errors import SandboxError
from flar.domain.plan import Plan

# By default only loopback addresses reuse a port in TIME_WAIT, and a busy client would run out.
_NETWORK_SETTINGS = {"net/ipv4/tcp_congestion_control": UNPACED, "net/ipv4/tcp_tw_reuse": b"1"}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


class NamespaceHelper:
    """Call its methods in the order in which they stand."""

    def __init__(self, children: Children, plan: Plan, protects_devices: bool) -> None:
        self._plan = plan
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        children.private.append(self._channel.fileno())
        with theirs:
            self.pid = children.fork("namespace", partial(_serve, theirs, plan, protects_devices))

    def enter(self, pid: int) -> None:
        self._channel.send(b"%d" % pid)

    def wait_until_inside(self) -> None:
        if not self._channel.recv(1):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    def limit_memory(self, root: Tree) -> None:
        # The child cannot list a folder, since the sandbox's /proc does not know it.
        self._channel.send(bytes(not root.entries(path) for path in in_memory(self._plan)))
        if not self._channel.recv(1):
            raise SandboxError("cannot set up the scratch space. `flar doctor` may say why.")

    def new_socket(self, family: int, kind: int, protocol: int) -> socket.socket:
        self._channel.send(bytes([family, kind, protocol]))
        answer, fds, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not fds:
            number = answer[0] if answer else errno.EPIPE
            raise OSError(number, os.strerror(number))
        os.set_inheritable(fds[0], False)
        return socket.socket(fileno=fds[0])


def _serve(channel: socket.socket, plan: Plan, protects_devices: bool) -> None:
    """Ends when flar does."""
    if not (pid := channel.recv(16)):
        return
    _enter(int(pid), plan.network != "host", protects_devices)
    channel.send(b".")
    folders = in_memory(plan)
    if not (are_empty := channel.recv(len(folders))):
        return
    limit_memory(plan, set(compress(folders, are_empty)))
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
