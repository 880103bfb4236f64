"""The sandbox's file tree, as values."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from flar.domain.paths import parents, within

Kind = Literal["ro", "rw", "link", "tmpfs", "empty", "blank", "proc", "dev"]


class Mount(NamedTuple):
    """`empty` is a read-only folder, `blank` a read-only file; both have nothing in them."""

    kind: Kind
    dest: str
    source: str
    why: str

    @property
    def shows_host(self) -> bool:
        """Whether the host's own tree appears here, at its own path."""
        return self.kind in ("ro", "rw") and self.source == self.dest


def same(kind: Kind, path: str, why: str) -> Mount:
    return Mount(kind, path, path, why)


def fresh(kind: Kind, path: str, why: str) -> Mount:
    return Mount(kind, path, "", why)


class Layout:
    """Mounts by destination. For one destination the last one given wins."""

    def __init__(self, mounts: Iterable[Mount] = ()) -> None:
        self._mounts = {mount.dest: mount for mount in mounts}

    def __iter__(self) -> Iterator[Mount]:
        return iter(self._mounts.values())

    def add(self, mount: Mount) -> None:
        self._mounts[mount.dest] = mount

    def above(self, path: str) -> Mount | None:
        """The nearest mount that `path` lies below."""
        for parent in parents(path):
            mount = self._mounts.get(parent)
            if mount and mount.kind != "link":
                return mount
        return None

    def holding(self, path: str) -> Mount | None:
        mount = self._mounts.get(path)
        return mount if mount and mount.kind != "link" else self.above(path)

    def has_below(self, folder: str) -> bool:
        prefix = f"{folder}/"
        return any(dest.startswith(prefix) for dest in self._mounts)

    def shows(self, path: str) -> bool:
        mount = self.holding(path)
        return mount is not None and mount.shows_host

    def restrict(self, mount: Mount, pin: bool = True) -> None:
        """Add `mount` inside a tree of the host's, but never so that it opens anything.

        A mount point cannot be renamed, so `pin` binds each folder on the way onto itself.
        """
        holder = self.holding(mount.dest)
        if holder is None or not holder.shows_host or holder.kind == "ro" == mount.kind:
            return
        if holder.kind == "rw" and pin:
            for parent in parents(mount.dest):
                if parent != holder.dest and within(parent, holder.dest):
                    self.add(same("rw", parent, "cannot be renamed"))
        if holder.kind == "rw" or mount.kind != "rw":
            self.add(mount)

    def ordered(self) -> tuple[Mount, ...]:
        """Parents first, without what a mount further up already shows."""
        needed = []
        for mount in sorted(self._mounts.values(), key=lambda mount: mount.dest.split("/")):
            above = self.above(mount.dest)
            if above and above.shows_host:
                if mount.kind == "link" or (mount.shows_host and mount.kind == above.kind == "ro"):
                    continue
            needed.append(mount)
        return tuple(needed)
