"""Finds, on several cores, which folders of a large tree are as the last snapshot has them.

The walk then need not list those. It lists all others itself, so a failure here only costs time.
"""

import marshal
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from flar.adapters.linux import libc
from flar.domain.manifest import Area, Folder

Unchanged = dict[str, tuple[list[str], bytes]]
"""By folder, its subfolders and its hard links."""
ListFolder = Callable[[int, list[str], Area], tuple[Folder, list[str], bytes]]

_LIST = os.O_RDONLY | os.O_DIRECTORY | os.O_CLOEXEC


def unchanged_folders(
    top: int, known: Mapping[str, Folder], list_folder: ListFolder, processes: int
) -> Unchanged:
    def check(paths: Iterable[str]) -> Unchanged:
        found = {}
        for path in paths:
            if (fd := libc.open_without_links(top, os.fsencode(path), _LIST)) < 0:
                continue
            try:
                folder, below, linked = list_folder(fd, sorted(os.listdir(fd)), "work")
            except OSError:
                continue
            finally:
                os.close(fd)
            if folder[1:3] == known[path][1:3]:
                found[path] = below, linked
        return found

    # The walk needs the descriptor of a folder that may be a git directory.
    paths = [
        path
        for path, folder in known.items()
        if path[:1] not in ("", "/") and folder.area != "host git" and "HEAD" not in folder.names
    ]
    with ExitStack() as children:
        answers = []
        for number in range(1, processes):
            with suppress(OSError):  # There are too many processes.
                work = partial(check, paths[number::processes])
                answers.append(children.enter_context(_in_a_child(work)))
        found = check(paths[::processes])
        for answer in answers:
            found |= answer()
    return found


@contextmanager
def _in_a_child(work: Callable[[], Unchanged]) -> Iterator[Callable[[], Unchanged]]:
    def answer() -> Unchanged:
        try:
            return dict(marshal.loads(reading.read()))
        except EOFError:
            return {}  # It was killed.

    ends = os.pipe()
    with open(ends[0], "rb") as reading, open(ends[1], "wb") as writing:
        if (child := os.fork()) == 0:
            try:
                reading.close()
                writing.write(marshal.dumps(work()))
                writing.flush()
            finally:
                os._exit(0)
        try:
            writing.close()
            yield answer
        finally:
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
