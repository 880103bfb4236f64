"""The few system calls that Python 3.11's `os` lacks."""

import ctypes
import os
import struct

SYS_OPENAT2, RESOLVE_NO_SYMLINKS = 437, 4
_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_LIBC, function)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def open_without_links(folder: int, path: bytes, flags: int) -> int:
    """`openat2`, failing at any link on the way. Returns the negated errno instead of raising."""
    how = struct.pack("QQQ", flags, 0, RESOLVE_NO_SYMLINKS)
    fd: int = _LIBC.syscall(SYS_OPENAT2, folder, path, how, ctypes.c_size_t(len(how)))
    return fd if fd >= 0 else -ctypes.get_errno()
