"""Mounts that a child of flar makes in a sandbox that stands, before the agent starts.

A pin is a mount on a second, unreachable view of the folder. The kernel refuses to rename an entry
that is a mount point anywhere in the namespace, but no path inside crosses this one. So files still
move in and out of a pinned folder, which `git mv` needs.
"""

import errno
import fcntl
import os
from collections.abc import Sequence

from flar.adapters.linux import libc, mounting
from flar.adapters.linux.safefs import Tree
from flar.adapters.sandbox.namespaces import MS_BIND, MS_REMOUNT, NS_GET_USERNS
from flar.domain.errors import SandboxError
from flar.domain.mounts import SOCKET, Layout, Mount
from flar.domain.paths import within

_CLONE_NEWNS = 0x20000
_NO_SUID_OR_DEVICES = mounting.NO_SETUID | mounting.NO_DEVICES
_WORK = "/dev/.flar"
_BATCH = 200


def mount_late(pid: int, layout: Layout, mounts: Sequence[Mount]) -> None:
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _Mounter(pid).run(layout, mounts)
            os._exit(0)
        except OSError as error:
            os.write(writing, os.fsencode(f"{error.filename or 'a folder'}: {error.strerror}"))
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        reason = os.fsdecode(pipe.read())
    if os.waitpid(child, 0)[1]:
        raise SandboxError(
            f"cannot protect {reason or 'the project'}. If it has just changed, run flar again."
        )


class _Mounter:
    def __init__(self, pid: int) -> None:
        self._descriptors = os.open("/proc/self/fd", os.O_PATH)
        self._inside = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
        # bubblewrap may nest a second user namespace; the rights are in the one that owns this.
        libc.call("setns", fcntl.ioctl(self._inside, NS_GET_USERNS), 0)
        # Sources can be taken only from a namespace that this process has rights over.
        libc.call("unshare", _CLONE_NEWNS)
        self._outside = os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self._host = Tree.at("/")
        libc.call("setns", self._inside, 0)
        self._root = Tree.at("/")

    def run(self, layout: Layout, mounts: Sequence[Mount]) -> None:
        self._root.make_folder(_WORK)
        self._tmpfs(_WORK, 0)
        self._root.make_folder(f"{_WORK}/empty")
        self._root.touch(f"{_WORK}/blank")
        pinned = self._pin(layout, [mount.dest for mount in mounts if mount.kind == "pin"])
        others = [mount for mount in mounts if mount.kind != "pin"]
        for start in range(0, len(others), _BATCH):
            self._mount(others[start : start + _BATCH])
        self._tmpfs(_WORK, mounting.READ_ONLY)
        for path, status in pinned.items():
            if not ((now := self._root.stat(path)) and os.path.samestat(now, status)):
                raise FileNotFoundError(0, "it was moved", path)

    def _pin(self, layout: Layout, paths: list[str]) -> dict[str, os.stat_result]:
        views, pinned = {}, {}
        for number, top in enumerate({m.dest for path in paths if (m := layout.above(path))}):
            views[top] = f"{_WORK}/{number}"
            self._root.make_folder(views[top])
            self._attach(_clone(self._root, top), views[top], 0)
        # The deepest first, since a pin covers what is below it in that view.
        for path in sorted(paths, reverse=True):
            top = max((top for top in views if within(path, top)), key=len)
            place = views[top] + path[len(top) :]
            if (status := self._root.stat(place)) is None:
                raise FileNotFoundError(0, "it is gone", path)
            cover = "empty" if self._root.kind(place) == "dir" else "blank"
            self._attach(_clone(self._root, f"{_WORK}/{cover}"), place, 0)
            pinned[path] = status
        return pinned

    def _mount(self, mounts: list[Mount]) -> None:
        libc.call("setns", self._outside, 0)
        sources = {mount: _clone(self._host, mount.source) for mount in mounts if mount.source}
        libc.call("setns", self._inside, 0)
        for mount in mounts:
            if mount.kind == "tmpfs":
                self._tmpfs(mount.dest, 0)
                continue
            source = sources.get(mount) or _clone(self._root, f"{_WORK}/{mount.kind}")
            flags = _NO_SUID_OR_DEVICES | (0 if mount.kind == "rw" else mounting.READ_ONLY)
            try:
                self._attach(source, mount.dest, flags)
            except FileNotFoundError:
                if mount.why != SOCKET:
                    raise

    def _attach(self, source: int, dest: str, flags: int) -> None:
        handle = self._root.handle(dest)
        try:
            mounting.attach(source, handle)
            if flags:
                self._restrict(source, flags)
        except OSError as error:
            error.filename = dest
            raise
        finally:
            os.close(handle)
            os.close(source)

    def _restrict(self, mount: int, flags: int) -> None:
        try:
            mounting.restrict(mount, flags)
        except OSError as error:
            if error.errno != errno.ENOSYS:
                raise
            # Linux before 5.12. The flags that the host's mount has must be repeated.
            inherited = os.fstatvfs(mount).f_flag & (os.ST_RDONLY | os.ST_NOEXEC)
            os.fchdir(self._descriptors)
            libc.call(
                "mount", None, b"%d" % mount, None, MS_REMOUNT | MS_BIND | flags | inherited, None
            )

    def _tmpfs(self, dest: str, flags: int) -> None:
        with self._root.sub(dest) as folder:
            os.fchdir(folder.fd)
        mounting.mount_new(b"tmpfs", b".", b"mode=0755", flags)


def _clone(tree: Tree, path: str) -> int:
    handle = tree.handle(path)
    try:
        return mounting.clone(handle)
    finally:
        os.close(handle)
