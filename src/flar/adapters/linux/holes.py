"""Finds the data in a sparse file, so that a copy can skip its holes."""

import errno
import os


def next_data(fd: int, at: int) -> tuple[int, int] | None:
    """The start and end of the first data from `at` on. None if only a hole is left."""
    try:
        start = os.lseek(fd, at, os.SEEK_DATA)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
        return None
    return start, os.lseek(fd, start, os.SEEK_HOLE)
