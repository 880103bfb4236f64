"""Lets the sandbox write in a read-only folder, to memory that ends with the run.

flar mounts the overlay itself, which needs Linux 5.11, since bubblewrap can do so only from 0.11.
"""

import os
import stat
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.linux import libc, mounting
from flar.adapters.linux.safefs import ABSENT, Tree
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.errors import SandboxError
from flar.domain.mounts import Layout, Mount
from flar.domain.plan import Overlay
from flar.domain.run import Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

MNT_DETACH = 2
_UPPER = b"/dev/overlays"


class OverlayService:
    def open(self, sandbox: LiveSandbox) -> None:
        plan = sandbox.plan
        if not plan.overlays:
            return
        layout = Layout(plan.mounts)
        below: dict[str, list[Mount]] = {overlay.path: [] for overlay in plan.overlays}
        for mount in plan.mounts:
            if (
                mount.kind not in ("link", "pin")
                and (above := layout.above(mount.dest))
                and above.dest in below
            ):
                below[above.dest].append(mount)
        if not sandbox.mounts.run(partial(_mount_all, sandbox.root, plan.overlays, below)):
            raise SandboxError("cannot set up the scratch space. `flar doctor` may say why.")

    async def serve(self, loop: "Loop") -> None:
        pass

    def close(self, report: Report) -> None:
        pass


def _mount_all(root: Tree, overlays: tuple[Overlay, ...], below: dict[str, list[Mount]]) -> None:
    os.mkdir(_UPPER)
    mounting.mount_new(b"tmpfs", _UPPER)
    for number, overlay in enumerate(overlays):
        # An overlay shows the folder without the mounts in it, so these are put back on top.
        clones = {mount.dest: _clone(root, mount) for mount in below[overlay.path]}
        if _mount_overlay(root, overlay.path, b"%s/%d" % (_UPPER, number)):
            for path, clone in clones.items():
                mounting.attach(clone, root.handle(path))
            continue
        for path in overlay.otherwise_empty:
            try:
                os.fchdir(root.sub(path).fd)
            except ABSENT:
                continue
            mounting.mount_new(b"tmpfs", b".")
    libc.call("umount2", _UPPER, MNT_DETACH)
    os.rmdir(_UPPER)


def _clone(root: Tree, mount: Mount) -> int:
    if mount.kind != "blank":
        return mounting.clone(root.handle(mount.dest))
    # bubblewrap has deleted the file behind such a mount, and the kernel does not copy it then.
    blank = mounting.clone(os.open(_UPPER + b"/blank", os.O_CREAT, 0o600))
    mounting.restrict(blank, mounting.READ_ONLY)
    return blank


def _mount_overlay(root: Tree, path: str, place: bytes) -> bool:
    """False where the kernel or the folder's filesystem does not allow one."""
    with root.sub(path) as folder:
        os.fchdir(folder.fd)
    for each in (place, place + b"/upper", place + b"/work"):
        os.mkdir(each, stat.S_IMODE(os.stat(".").st_mode) | 0o700)
    options = b"userxattr,lowerdir=.,upperdir=%s/upper,workdir=%s/work" % (place, place)
    try:
        mounting.mount_new(b"overlay", b".", options)
    except OSError:
        return False
    return True
