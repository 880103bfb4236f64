"""Limits a sandbox's in-memory folders, which bubblewrap cannot do for all of them together."""

import os
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.linux import libc, mounting
from flar.adapters.linux.safefs import Tree
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.sandbox.namespaces import MS_REMOUNT, make_read_only
from flar.adapters.sandbox.overlays import mount_overlays
from flar.domain import memory
from flar.domain.errors import SandboxError
from flar.domain.plan import Plan
from flar.domain.run import Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

MNT_DETACH = 2
_POOL = "/dev/pool"


class MemoryService:
    def open(self, sandbox: LiveSandbox) -> None:
        root, plan = sandbox.root, sandbox.plan
        folders = {mount.dest for mount in plan.mounts if mount.kind in ("tmpfs", "dev")}
        pooled = {path for path in (*folders, "/dev/shm") if not root.entries(path)}
        if not sandbox.mounts.run(partial(_set_up, root, plan, pooled, folders - pooled)):
            raise SandboxError("cannot set up the scratch space. `flar doctor` may say why.")

    async def serve(self, loop: "Loop") -> None:
        pass

    def close(self, report: Report) -> None:
        pass


def _set_up(root: Tree, plan: Plan, pooled: set[str], separate: set[str]) -> None:
    ram = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    options = memory.tmpfs_options(separate, plan.home, ram)
    for path in separate:
        with root.sub(path) as folder:
            os.fchdir(folder.fd)
        mounting.mount_new(b"tmpfs", b".", options[path], MS_REMOUNT)
    os.mkdir(_POOL)
    mounting.mount_new(b"tmpfs", _POOL.encode(), options[memory.POOL])
    made = 0

    def new_folder() -> str:
        nonlocal made
        made += 1
        os.mkdir(path := f"{_POOL}/{made}")
        os.chmod(path, 0o755)
        return path

    for path in pooled:
        mounting.bind(root, new_folder(), path)
    mount_overlays(root, plan, new_folder)
    libc.call("umount2", _POOL.encode(), MNT_DETACH)
    os.rmdir(_POOL)
    # These are the host's own nodes. Read-only, they work, but their modes cannot be changed.
    for mount in plan.mounts:
        if mount.kind == "device":
            make_read_only(os.fsencode(mount.dest))
