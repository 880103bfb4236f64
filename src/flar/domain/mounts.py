"""The sandbox's file tree, as values."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from flar.domain.paths import parents

Kind = Literal["ro", "rw", "link", "tmpfs", "empty", "blank", "proc", "dev", "device", "pin"]
SOCKET = "a socket of the host's"
"""The reason of a cover whose mount point may go away, and must not be made then."""
_MAX_EARLY = 16
_MAX_LINKS = 40


class Mount(NamedTuple):
    """`empty` is a read-only folder, `blank` a read-only file; both have nothing in them.

    A `pin` changes nothing that can be seen, but its entry cannot be renamed, replaced or removed.
    """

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


def pin(path: str) -> Mount:
    return Mount("pin", path, "", "cannot be renamed")


class Layout:
    """Mounts by destination. For one destination the last one given wins."""

    def __init__(self, mounts: Iterable[Mount] = ()) -> None:
        self._mounts = {mount.dest: mount for mount in mounts if mount.kind != "pin"}
        self._pins: set[str] = set()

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

    def resolve(self, path: str) -> str:
        """Where `path` leads through the links among these mounts, such as a linked `~/.config`."""
        for _ in range(_MAX_LINKS):
            found = (self._mounts.get(parent) for parent in reversed([*parents(path)]))
            if not (link := next((each for each in found if each and each.kind == "link"), None)):
                break
            target = link.source + path.removeprefix(link.dest)
            path = posixpath.normpath(posixpath.join(posixpath.dirname(link.dest), target))
        return path

    def has_below(self, folder: str) -> bool:
        prefix = f"{folder}/"
        return any(dest.startswith(prefix) for dest in self._mounts)

    def shows(self, path: str) -> bool:
        mount = self.holding(path)
        return mount is not None and mount.shows_host

    def restrict(self, mount: Mount, pin: bool = True) -> None:
        """Add `mount` inside a tree of the host's, but never so that it opens anything.

        With `pin`, the folders on the way to it cannot be renamed either.
        """
        holder = self.above(mount.dest) if mount.kind == "pin" else self.holding(mount.dest)
        if holder is None or not holder.shows_host or holder.kind == "ro" == mount.kind:
            return
        if holder.kind == "rw" and pin:
            self._pins.update(parents(mount.dest))
        if mount.kind == "pin":
            self._pins.add(mount.dest)
        elif holder.kind == "rw" or mount.kind != "rw":
            self.add(mount)

    def ordered(self) -> tuple[Mount, ...]:
        """Parents first and pins last, without what a mount further up already shows."""
        needed = []
        for mount in sorted(self._mounts.values(), key=lambda mount: mount.dest.split("/")):
            above = self.above(mount.dest)
            if above and above.shows_host:
                if mount.kind == "link" or (mount.shows_host and mount.kind == above.kind == "ro"):
                    continue
            needed.append(mount)
        for path in sorted(self._pins):
            holder = self.holding(path)
            if holder and holder.dest != path and holder.kind == "rw" and holder.shows_host:
                needed.append(pin(path))
        return tuple(needed)


def mounted_late(mounts: Sequence[Mount], cwd: str) -> list[Mount]:
    """What flar mounts itself once bubblewrap has finished, parents first.

    bubblewrap cannot pin. It also takes at most 9,000 arguments, and each mount costs it a pass
    over all others, so a large number of mounts in writable trees is not left to it. Nor is a
    socket's cover, since bubblewrap would make a file in place of a socket that has gone.
    """
    pins = [mount for mount in mounts if mount.kind == "pin"]
    layout, nested, early = Layout(mounts), dict[str, Mount](), {cwd, *parents(cwd)}
    for mount in layout:
        above = layout.above(mount.dest)
        if above and (above.dest in nested or (above.kind == "rw" and above.shows_host)):
            nested[mount.dest] = mount
            # bubblewrap makes the mount points in a tmpfs.
            if mount.kind == "link" or above.kind in ("tmpfs", "empty"):
                early.update((mount.dest, *parents(mount.dest)))
    late = [mount for dest, mount in nested.items() if dest not in early and mount.why != SOCKET]
    sockets = [mount for mount in layout if mount.why == SOCKET]
    return [*pins, *late, *sockets] if pins or len(late) > _MAX_EARLY else sockets
