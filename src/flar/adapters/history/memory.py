"""Takes what the host's memory files have gained into a fork."""

from flar.adapters.history.sources import UNREADABLE, files_of
from flar.adapters.linux.safefs import ABSENT, ROOT, Tree, kind_of
from flar.adapters.state.store import FolderStore
from flar.domain.transfer import merged_memory

MAX_FILE = 16 << 20


def take_in(host: Tree, folder: str, store: FolderStore) -> list[str]:
    """Returns what the user should be told. The store keeps each file as it was last taken in."""
    notes = []
    with ROOT.sub(store.home) as home:
        for path, status in files_of(host, folder):
            if kind_of(status) != "file":
                continue
            try:
                content = host.read(path, MAX_FILE)
                base = store.read(f"fork/host-memory/{path}")
                if content != base:
                    _merge(home, path, base, content)
                    store.write(f"fork/host-memory/{path}", content)
            except ABSENT:
                continue
            except UNREADABLE as error:
                notes.append(f"the memory file {path} was not taken in: {error.strerror}.")
    return notes


def _merge(home: Tree, path: str, base: bytes | None, host: bytes) -> None:
    home.clear(path, "file")
    inside = home.read_or_none(path, MAX_FILE)
    merged = merged_memory(base, host, inside)
    if merged is not None and merged != inside:
        home.write(path, merged)
