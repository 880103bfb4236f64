"""Searches all that a live sandbox holds, from outside: its files and its processes' memory."""

import os
import re
from contextlib import suppress
from pathlib import Path

PAGE = os.sysconf("SC_PAGE_SIZE")
PAGES_AT_ONCE = 1 << 16


def sandbox_processes(scene):
    """Those in another PID namespace whose home is the scene's."""
    own = os.readlink("/proc/self/ns/pid")
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_inside = os.readlink(folder / "ns/pid") != own
            if is_inside and str(scene.home) in (folder / "mountinfo").read_text():
                yield folder


def memory(process):
    """Each run of writable pages that is in use. A runtime reserves far more than that."""
    regions = re.findall(
        r"(?m)^(\w+)-(\w+) rw.*\n(?:.*\n)*?Rss: +(\d+)", (process / "smaps").read_text()
    )
    with open(process / "pagemap", "rb", 0) as pagemap, open(process / "mem", "rb", 0) as mem:
        for start, end in (
            (int(a, 16) // PAGE, int(b, 16) // PAGE) for a, b, rss in regions if int(rss)
        ):
            for first in range(start, end, PAGES_AT_ONCE):
                entries = os.pread(pagemap.fileno(), 8 * min(PAGES_AT_ONCE, end - first), 8 * first)
                for run in re.finditer(rb"[\x40-\xff]+", entries[7::8]):
                    with suppress(OSError):  # It has been unmapped since.
                        yield os.pread(
                            mem.fileno(), len(run[0]) * PAGE, (first + run.start()) * PAGE
                        )


def files(root, scene):
    for top in (scene.base, "/tmp", "/dev/shm", "/run"):
        for folder, folders, names in os.walk(f"{root}{top}"):
            folders[:] = [name for name in folders if name not in ("node_modules", "pkg")]
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):
                    if not path.is_symlink() and path.is_file():
                        yield path.read_bytes()


def search(scene, *words):
    """For each word, where it is. JavaScript may hold it as UTF-16."""
    found, processes = {word: set() for word in words}, list(sandbox_processes(scene))
    sources = [("files", files(processes[0] / "root", scene))]
    for process in processes:
        with suppress(FileNotFoundError, ProcessLookupError):
            sources.append((f"memory of {(process / 'comm').read_text().strip()}", memory(process)))
    for place, pieces in sources:
        with suppress(FileNotFoundError, ProcessLookupError):
            for piece in pieces:
                for word in words:
                    if word.encode() in piece or word.encode("utf-16-le") in piece:
                        found[word].add(place)
    return found
