"""Standard input that is a file. Through /proc the sandbox could open that again, for writing."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from flar.adapters.linux import libc
from flar.domain.errors import UsageError

MAX_INPUT = 1 << 30


@contextmanager
def detached() -> Iterator[None]:
    """Makes it a copy. Afterwards the original stands where the copy was read to."""
    status = os.fstat(0)
    if not stat.S_ISREG(status.st_mode) or fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE:
        yield
        return
    start = os.lseek(0, 0, os.SEEK_CUR)
    if status.st_size - start > MAX_INPUT:
        raise UsageError("standard input is a file of over 1 GiB. Pipe it in: cat FILE | flar ...")
    original = os.dup(0)
    with open(libc.memfd(b""), "wb", 0) as copy:
        while chunk := os.read(original, 1 << 20):
            copy.write(chunk)
        copy.seek(0)
        os.dup2(copy.fileno(), 0)
    try:
        yield
    finally:
        os.lseek(original, start + os.lseek(0, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(original, 0)
        os.close(original)
