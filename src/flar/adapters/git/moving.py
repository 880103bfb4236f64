"""Moves a tree between the project and flar's state, which may be on different file systems."""

import errno
import os
import stat

from flar.adapters.linux.holes import next_data
from flar.adapters.linux.safefs import ROOT, by_descriptor


def move_tree(source: str, dest: str) -> None:
    """It can be repeated after a kill."""
    try:
        if not ROOT.kind(dest):
            ROOT.move(source, ROOT, dest)
            return
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EACCES):
            raise
    copy_tree(source, dest)
    ROOT.remove(source)


def copy_tree(source: str, dest: str) -> None:
    """Folders, regular files and links. A pipe or a socket holds nothing."""
    pending = [(source, dest)]
    while pending:
        source, dest = pending.pop()
        if (status := ROOT.stat(source)) is None:
            continue
        if stat.S_ISDIR(status.st_mode):
            ROOT.clear(dest, "dir")
            with ROOT.sub(dest, create=True) as folder:
                os.chmod(by_descriptor(folder.fd), status.st_mode & 0o777 | 0o700)
            pending += [(f"{source}/{n}", f"{dest}/{n}") for n, _ in ROOT.entries(source)]
        elif stat.S_ISLNK(status.st_mode):
            ROOT.link(dest, ROOT.link_text(source))
        elif stat.S_ISREG(status.st_mode):
            _copy_file(source, dest, status)


def _copy_file(source: str, dest: str, status: os.stat_result) -> None:
    if not status.st_mode & stat.S_IRUSR:
        handle = ROOT.handle(source)
        try:
            if stat.S_ISREG(os.fstat(handle).st_mode):
                os.chmod(by_descriptor(handle), status.st_mode | stat.S_IRUSR)
        finally:
            os.close(handle)
    with ROOT.open(source) as old, ROOT.replacing(dest, status.st_mode & 0o777 | 0o400) as new:
        _copy_data(old.fileno(), new.fileno(), status.st_size)
    ROOT.set_times(dest, status)


def _copy_data(old: int, new: int, size: int) -> None:
    """Holes stay holes: a terabyte of them costs the sandbox nothing."""
    at = 0
    while at < size and (data := next_data(old, at)):
        at, end = data
        if not (block := os.pread(old, min(end - at, 1 << 20), at)):
            break
        at += os.pwrite(new, block, at)
    os.ftruncate(new, size)
