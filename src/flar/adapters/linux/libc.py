"""System calls that `os` lacks: in every Python, or in one built on an old libc, as conda's is."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

SYS_PIDFD_SEND_SIGNAL, SYS_PIDFD_OPEN, SYS_OPENAT2 = 424, 434, 437
RESOLVE_NO_SYMLINKS, MFD_CLOEXEC, PR_SET_NAME = 4, 1, 15
_LIBC = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes | ctypes.c_size_t | None) -> int:
    result: int = getattr(_LIBC, function)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def memfd(content: bytes) -> int:
    fd = call("memfd_create", b"flar", MFD_CLOEXEC)
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def pidfd_open(pid: int) -> int:
    return call("syscall", SYS_PIDFD_OPEN, pid, 0)


def send_signal(pidfd: int, number: int) -> None:
    """Does nothing if the process has ended."""
    with suppress(ProcessLookupError):
        call("syscall", SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0)


def open_without_links(folder: int, path: bytes, flags: int) -> int:
    """`openat2`, failing at any link on the way. Returns the negated errno instead of raising."""
    how = struct.pack("QQQ", flags, 0, RESOLVE_NO_SYMLINKS)
    fd: int = _LIBC.syscall(SYS_OPENAT2, folder, path, how, ctypes.c_size_t(len(how)))
    return fd if fd >= 0 else -ctypes.get_errno()


def signalfd(numbers: Iterable[int]) -> int:
    mask = struct.pack("Q120x", sum(1 << (number - 1) for number in numbers))
    return call("signalfd", -1, mask, os.O_CLOEXEC)


def set_process_name(name: str) -> None:
    call("prctl", PR_SET_NAME, name.encode(), 0, 0, 0)
