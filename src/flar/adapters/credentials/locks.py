"""Takes the locks that an agent takes, in the way that it does."""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from flar.domain.agent import Lock

_PAUSE_SECONDS = 0.02
_STALE_SECONDS = 60


@contextmanager
def holding(locks: Iterable[Lock], seconds: float) -> Iterator[None]:
    """All or none, so that no order of taking them can deadlock. Raises TimeoutError."""
    deadline = time.monotonic() + seconds
    while True:
        with ExitStack() as held:
            if all(_take(lock, held) for lock in locks):
                yield
                return
        if time.monotonic() > deadline:
            raise TimeoutError(0, "another program holds the login's lock")
        time.sleep(_PAUSE_SECONDS)


def _take(lock: Lock, held: ExitStack) -> bool:
    path = lock.path
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        if lock.kind == "flock":
            held.callback(os.close, fd := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if lock.kind == "mkdir":
            os.mkdir(path)
        else:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        held.callback(_remove, path)
    except BlockingIOError:
        return False
    except FileExistsError:
        with suppress(FileNotFoundError):
            if time.time() - os.stat(path).st_mtime > _STALE_SECONDS:
                _remove(path)
        return False
    return True


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
