"""Lets the sandbox write in a read-only folder, to memory that ends with the run.

flar mounts the overlay itself, which needs Linux 5.11, since bubblewrap can do so only from 0.11.
"""

import os
import stat
from collections.abc import Callable

from flar.adapters.linux import mounting
from flar.adapters.linux.safefs import Tree
from flar.adapters.sandbox.namespaces import make_read_only
from flar.domain.mounts import SOCKET, Layout, Mount
from flar.domain.plan import Plan


def mount_overlays(root: Tree, plan: Plan, new_folder: Callable[[], str]) -> None:
    """Call it within the sandbox's mounts. `new_folder` makes an empty one in memory."""
    layout = Layout(plan.mounts)
    below: dict[str, list[Mount]] = {overlay.path: [] for overlay in plan.overlays}
    for mount in plan.mounts if below else ():
        above = layout.above(mount.dest)
        if mount.kind not in ("link", "pin") and above and above.dest in below:
            if mount.why != SOCKET or root.stat(mount.dest):
                below[above.dest].append(mount)
    for overlay in plan.overlays:
        # An overlay shows the folder without the mounts in it, so these are put back on top.
        clones = {mount: _clone(root, mount, new_folder) for mount in below[overlay.path]}
        if not _mount_overlay(root, overlay.path, new_folder(), new_folder()):
            for path in overlay.otherwise_empty:
                if root.kind(path) == "dir":
                    mounting.bind(root, new_folder(), path)
            clones = {mount: fd for mount, fd in clones.items() if not root.kind(mount.dest)}
            for mount, fd in clones.items():
                (root.make_folder if stat.S_ISDIR(os.fstat(fd).st_mode) else root.touch)(mount.dest)
        for mount, fd in clones.items():
            mounting.attach(fd, root.handle(mount.dest))
            if mount.kind == "blank":
                make_read_only(os.fsencode(mount.dest))


def _clone(root: Tree, mount: Mount, new_folder: Callable[[], str]) -> int:
    if mount.kind != "blank":
        return mounting.clone(root.handle(mount.dest))
    # bubblewrap has deleted the file behind such a mount, and the kernel does not copy it then.
    return mounting.clone(os.open(f"{new_folder()}/blank", os.O_CREAT, 0o600))


def _mount_overlay(root: Tree, path: str, upper: str, work: str) -> bool:
    """False where the kernel or the folder's filesystem does not allow one."""
    with root.sub(path) as folder:
        os.fchdir(folder.fd)
    os.chmod(upper, stat.S_IMODE(os.stat(".").st_mode) | 0o700)
    options = f"userxattr,lowerdir=.,upperdir={upper},workdir={work}"
    try:
        mounting.mount_new(b"overlay", b".", options.encode())
    except OSError:
        return False
    return True
