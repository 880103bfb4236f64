"""Tells a folder from a later one that got the same inode number."""

import ctypes
import os
import struct

from flar.adapters.linux import libc
from flar.adapters.linux.safefs import ROOT

_AT_EMPTY_PATH, _STATX_BTIME = 0x1000, 0x800
_SYS_STATX = {"x86_64": 332, "aarch64": 291, "riscv64": 291}
_BTIME_OFFSET = 80


def identity_of(path: str) -> str:
    """It survives a rename. The time is 0 on a file system that does not record it."""
    handle, answer = ROOT.handle(path), ctypes.create_string_buffer(256)
    try:
        if number := _SYS_STATX.get(os.uname().machine):
            pointer = ctypes.c_size_t(ctypes.addressof(answer))
            libc.call("syscall", number, handle, b"", _AT_EMPTY_PATH, _STATX_BTIME, pointer)
        seconds, nanoseconds = struct.unpack_from("qI", answer, _BTIME_OFFSET)
        return f"{os.fstat(handle).st_ino}:{seconds}.{nanoseconds}"
    finally:
        os.close(handle)
