"""Lets the sandbox write in a read-only folder, to memory that ends with the run.

flar mounts the overlay itself, which needs Linux 5.11, since bubblewrap can do so only from 0.11.
"""

import os
import stat
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ABSENT, Tree
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.errors import SandboxError
from flar.domain.mounts import Layout
from flar.domain.plan import Overlay
from flar.domain.run import Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

SYS_OPEN_TREE, SYS_MOVE_MOUNT = 428, 429
AT_EMPTY_PATH, AT_RECURSIVE, OPEN_TREE_CLONE = 0x1000, 0x8000, 1
MOVE_MOUNT_F_EMPTY_PATH, MOVE_MOUNT_T_EMPTY_PATH = 0x4, 0x40
MS_NOSUID, MS_NODEV, MNT_DETACH = 2, 4, 2
_UPPER = b"/dev/overlays"


class OverlayService:
    def open(self, sandbox: LiveSandbox) -> None:
        plan = sandbox.plan
        if not plan.overlays:
            return
        layout = Layout(plan.mounts)
        below: dict[str, list[str]] = {overlay.path: [] for overlay in plan.overlays}
        for mount in plan.mounts:
            if mount.kind != "link" and (above := layout.above(mount.dest)) and above.dest in below:
                below[above.dest].append(mount.dest)
        if not sandbox.mounts.run(partial(_mount_all, sandbox.root, plan.overlays, below)):
            raise SandboxError("cannot set up the scratch space. `flar doctor` may say why.")

    async def serve(self, loop: "Loop") -> None:
        pass

    def close(self, report: Report) -> None:
        pass


def _mount_all(root: Tree, overlays: tuple[Overlay, ...], below: dict[str, list[str]]) -> None:
    os.mkdir(_UPPER)
    _mount(b"tmpfs", _UPPER)
    for number, overlay in enumerate(overlays):
        # An overlay shows the folder without the mounts in it, so these are put back on top.
        clones = {path: _clone(root, path) for path in below[overlay.path]}
        if _mount_overlay(root, overlay.path, b"%s/%d" % (_UPPER, number)):
            for path, clone in clones.items():
                flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
                libc.call("syscall", SYS_MOVE_MOUNT, clone, b"", root.handle(path), b"", flags)
            continue
        for path in overlay.otherwise_empty:
            try:
                os.fchdir(root.sub(path).fd)
            except ABSENT:
                continue
            _mount(b"tmpfs", b".")
    libc.call("umount2", _UPPER, MNT_DETACH)
    os.rmdir(_UPPER)


def _clone(root: Tree, path: str) -> int:
    flags = OPEN_TREE_CLONE | AT_RECURSIVE | AT_EMPTY_PATH
    return libc.call("syscall", SYS_OPEN_TREE, root.handle(path), b"", flags)


def _mount_overlay(root: Tree, path: str, place: bytes) -> bool:
    """False where the kernel or the folder's filesystem does not allow one."""
    with root.sub(path) as folder:
        os.fchdir(folder.fd)
    for each in (place, place + b"/upper", place + b"/work"):
        os.mkdir(each, stat.S_IMODE(os.stat(".").st_mode) | 0o700)
    options = b"userxattr,lowerdir=.,upperdir=%s/upper,workdir=%s/work" % (place, place)
    try:
        _mount(b"overlay", b".", options)
    except OSError:
        return False
    return True


def _mount(kind: bytes, target: bytes, options: bytes | None = None) -> None:
    libc.call("mount", kind, target, kind, MS_NOSUID | MS_NODEV, options)
