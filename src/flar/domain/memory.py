"""How a sandbox's in-memory folders divide half of RAM."""

from collections.abc import Collection

POOL = "the pool"
"""One file system for all folders that start empty, so that any of them can take most of it."""
_POOL_WEIGHT, _HOME_WEIGHT = 12, 4
_INODE_BYTES = 1024
"""About what the kernel needs for a file, besides its content."""


def tmpfs_options(separate: Collection[str], home: str, ram: int) -> dict[str, bytes]:
    """For the pool, and for each folder that must keep a file system of its own."""
    large = {POOL: _POOL_WEIGHT, "/tmp": _POOL_WEIGHT, home: _HOME_WEIGHT, "/var/tmp": _HOME_WEIGHT}
    small = 1 / max(1, len(set(separate) - large.keys()))
    weights = {path: large.get(path, small) for path in (POOL, *separate)}
    unit = ram / 2 / sum(weights.values())
    return {path: _options(int(weight * unit)) for path, weight in weights.items()}


def _options(share: int) -> bytes:
    """An eighth is for the files themselves. To the kernel, 0 means no limit."""
    return b"size=%d,nr_inodes=%d" % (max(1, share * 7 // 8), max(1, share // 8 // _INODE_BYTES))
