"""Restores a read-only or hiding mount in a host tree after the host has replaced its file.

Editors save by renaming a new file over the old one, and the kernel then drops the mount.
"""

import json
import os
import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from flar.adapters.linux import libc
from flar.adapters.linux.inotify import IN_CREATE, IN_MOVED_TO, IN_Q_OVERFLOW, Inotify
from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import ABSENT, ROOT, Tree, kind_of
from flar.adapters.live import sockets
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.sandbox.namespaces import MS_BIND, make_read_only
from flar.domain.errors import SandboxError
from flar.domain.mounts import Layout, Mount
from flar.domain.paths import parents, within
from flar.domain.plan import Plan
from flar.domain.run import Finding, Report, Run
from flar.domain.widening import AddedTree

_POLL_SECONDS = 0.2
_TRIES = 10
_SOCKET, _MAX_MESSAGE = "remount.socket", 1 << 16
_HIDING = ("blank", "empty")
MS_REC = 0x4000


class Remounter:
    name = "remount"

    def is_needed(self, run: Run, plan: Plan) -> bool:
        """`flar allow` can add such a mount to any run."""
        return True

    def watch(self, run: Run, plan: Plan, sandbox: LiveSandbox, report: Report) -> None:
        additions, mounts = _Additions(run), _protections(plan)
        # A user has few inotify instances.
        while not mounts:
            if sandbox.ended in readable([sandbox.ended, *additions.fds], None):
                return
            plan = plan._replace(mounts=(*plan.mounts, *additions.take()))
            mounts = _protections(plan)
        inotify = Inotify()
        by_entry: dict[tuple[int, str], set[Mount]] = defaultdict(set)
        due = set(mounts)
        while True:
            for mount in sorted(due, key=lambda mount: mount.dest):
                # Each folder on the way is watched, since the host can replace any of them.
                for path in (mount.dest, *parents(mount.dest)):
                    if path != "/" and path.startswith(mounts[mount]) and path != mounts[mount]:
                        folder, name = os.path.split(path)
                        with suppress(*ABSENT), sandbox.root.sub(folder) as tree:
                            by_entry[inotify.add(tree.fd, IN_CREATE | IN_MOVED_TO), name].add(mount)
                _restore(mount, sandbox, report)
            timeout = None if inotify.is_complete else _POLL_SECONDS
            if sandbox.ended in readable([sandbox.ended, inotify.fd, *additions.fds], timeout):
                return
            due = set() if inotify.is_complete else set(mounts)
            for number, mask, name in inotify.events():
                due.update(mounts if mask & IN_Q_OVERFLOW else by_entry.get((number, name), ()))
            if added := additions.take():
                plan = plan._replace(mounts=(*plan.mounts, *added))
                mounts = _protections(plan)
                due, by_entry = set(mounts), defaultdict(set)


@contextmanager
def protecting(run: Run, trees: Iterable[AddedTree]) -> Iterator[None]:
    """For `flar allow`, which mounts `trees` in the block. They are watched from its end on, also
    if that is a kill.
    """
    with ExitStack() as stack:
        if mounts := [mount for tree in trees if tree.below for mount in (tree.top, *tree.below)]:
            connection = stack.enter_context(sockets.connect(run, _SOCKET))
            # The watcher can check who this is only while this process lives.
            if not connection.recv(1):
                raise sockets.not_running(run)
            for mount in mounts:
                connection.send(json.dumps(mount).encode())
        yield


class _Additions:
    """The other end of `protecting`."""

    def __init__(self, run: Run) -> None:
        self._listener = sockets.listen(run, _SOCKET)
        self._clients: dict[socket.socket, list[Mount]] = {}

    @property
    def fds(self) -> list[int]:
        return [each.fileno() for each in (self._listener, *self._clients)]

    def take(self) -> list[Mount]:
        """The mounts of the clients that have left. It does not wait."""
        if readable([self._listener.fileno()], 0):
            client = self._listener.accept()[0]
            if sockets.is_from_host(client.fileno()):
                self._clients[client] = []
                with suppress(ConnectionError):
                    client.send(b".")
            else:
                client.close()
        added = []
        for client in list(self._clients):
            while client in self._clients and readable([client.fileno()], 0):
                message = b""
                with suppress(ConnectionResetError):
                    message = client.recv(_MAX_MESSAGE)
                if message:
                    self._clients[client].append(Mount(*json.loads(message)))
                else:
                    added += self._clients.pop(client)
                    client.close()
        return added


def _protections(plan: Plan) -> dict[Mount, str]:
    """Each mount that keeps the sandbox from a part of a host tree, with that tree."""
    layout, found = Layout(plan.mounts), {}
    # An overlay is writable on purpose.
    overlaid = {overlay.path for overlay in plan.overlays}
    for mount in plan.mounts:
        above = layout.above(mount.dest)
        is_writable = above is not None and above.kind == "rw"
        guards = mount.kind == "ro" or (mount.kind == "rw" and not mount.shows_host)
        # A `.git` that the host makes anew is a new repository, which the review deals with.
        if above and above.shows_host and (mount.kind in _HIDING or (guards and is_writable)):
            if os.path.basename(mount.dest) != ".git" and mount.dest not in overlaid:
                while (top := layout.above(above.dest)) and top.shows_host:
                    above = top
                found[mount] = above.dest
    return found


def _restore(mount: Mount, sandbox: LiveSandbox, report: Report) -> None:
    hides = mount.kind in _HIDING
    for _ in range(_TRIES):
        if _is_in_place(sandbox.root, mount) or readable([sandbox.ended], 0):
            return
        if sandbox.mounts.run(partial(_cover, sandbox.root, mount.dest, hides)) and hides:
            root = sandbox.run.workspace.root
            name = os.path.relpath(mount.dest, root) if within(mount.dest, root) else mount.dest
            report(Finding(f"{name} was written anew, and was not hidden for a moment."))
    raise SandboxError(f"cannot protect {mount.dest} again after it was replaced.")


def _is_in_place(root: Tree, mount: Mount) -> bool:
    """Also if there is nothing there to protect."""
    try:
        handle = root.handle(mount.dest)
    except ABSENT:
        return True
    try:
        status = os.fstat(handle)
        if kind_of(status) == "link":
            return True
        if os.fstatvfs(handle).f_flag & os.ST_RDONLY:
            # In a read-only folder, the host's own file is read-only too.
            own = ROOT.stat(mount.dest) if mount.kind in _HIDING else None
            return not (own and os.path.samestat(status, own))
        return mount.kind == "rw" and os.path.samestat(status, os.lstat(mount.source))
    finally:
        os.close(handle)


def _cover(root: Tree, path: str, hides: bool) -> None:
    folder, name = os.path.split(os.fsencode(path))
    with root.sub(os.fsdecode(folder)) as parent:
        os.fchdir(parent.fd)
    if hides and os.path.isdir(name):
        libc.call("mount", b"tmpfs", name, b"tmpfs", 0, None)
    else:
        libc.call("mount", b"/dev/null" if hides else name, name, None, MS_BIND | MS_REC, None)
    make_read_only(name)
