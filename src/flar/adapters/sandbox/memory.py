"""Limits a sandbox's in-memory folders, which bubblewrap cannot do for all of them together."""

import os

from flar.adapters.linux import libc, mounting
from flar.adapters.linux.safefs import Tree
from flar.adapters.sandbox.namespaces import MS_REMOUNT, make_read_only
from flar.adapters.sandbox.overlays import mount_overlays
from flar.domain import memory
from flar.domain.plan import Plan

MNT_DETACH = 2
_POOL = "/dev/pool"


def in_memory(plan: Plan) -> list[str]:
    folders = (mount.dest for mount in plan.mounts if mount.kind in ("tmpfs", "dev"))
    return sorted({*folders, "/dev/shm"})


def limit_memory(plan: Plan, pooled: set[str]) -> None:
    """Call it within the sandbox's mounts. `pooled` are the in-memory folders that are empty."""
    root = Tree.at("/")
    separate = {mount.dest for mount in plan.mounts if mount.kind in ("tmpfs", "dev")} - pooled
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
