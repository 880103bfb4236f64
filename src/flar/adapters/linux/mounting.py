"""Mount calls. They act in the caller's mount namespace, over which it needs all rights."""

import ctypes
import struct

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import Tree

SYS_OPEN_TREE, SYS_MOVE_MOUNT, SYS_MOUNT_SETATTR = 428, 429, 442
AT_EMPTY_PATH, AT_RECURSIVE, OPEN_TREE_CLONE = 0x1000, 0x8000, 1
MOVE_MOUNT_F_EMPTY_PATH, MOVE_MOUNT_T_EMPTY_PATH = 0x4, 0x40
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4


def mount_new(kind: bytes, target: bytes, options: bytes | None = None, flags: int = 0) -> None:
    libc.call("mount", kind, target, kind, flags | NO_SETUID | NO_DEVICES, options)


def clone(handle: int) -> int:
    """A detached copy of the file or folder that a descriptor names, with the mounts below it."""
    flags = OPEN_TREE_CLONE | AT_RECURSIVE | AT_EMPTY_PATH
    return libc.call("syscall", SYS_OPEN_TREE, handle, b"", flags)


def attach(detached: int, target: int) -> None:
    flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH
    libc.call("syscall", SYS_MOVE_MOUNT, detached, b"", target, b"", flags)


def bind(root: Tree, source: str, target: str) -> None:
    attach(clone(root.handle(source)), root.handle(target))


def restrict(detached: int, flags: int) -> None:
    """Sets the flags on a mount and on all below it. That needs Linux 5.12."""
    _set_attributes(detached, AT_RECURSIVE, flags, 0)


def make_writable(detached: int) -> None:
    _set_attributes(detached, 0, 0, READ_ONLY)


def _set_attributes(mount: int, how: int, to_set: int, to_clear: int) -> None:
    attributes = struct.pack("QQQQ", to_set, to_clear, 0, 0)
    size = ctypes.c_size_t(len(attributes))
    libc.call("syscall", SYS_MOUNT_SETATTR, mount, b"", AT_EMPTY_PATH | how, attributes, size)
