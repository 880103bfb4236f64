"""What listens in a network namespace, and what a live run has published."""

import json
import os
import socket
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile

from flar.adapters.linux.safefs import ROOT
from flar.adapters.network import netlink, nftables
from flar.adapters.sandbox.namespaces import Namespace
from flar.domain.publishing import LivePorts, Publication, Server
from flar.domain.run import Run

_PORTS, _MAX_SIZE = "ports.json", 1 << 20
_LISTEN = "0A"
# 0.0.0.0, 127.0.0.1, ::, ::1 and ::ffff:127.0.0.1, as a little-endian kernel prints them.
_ON_LOCALHOST = {"0" * 8, "0100007F", "0" * 32, "0" * 25 + "1000000", "0" * 16 + "FFFF00000100007F"}


def listening(pid: int | str) -> set[int]:
    """The ports that answer on localhost in the network of a process. Empty once it has ended."""
    return {port for port, _ in _listeners(pid)}


def of_sandbox(pid: int, flar: int) -> frozenset[int]:
    """The same, less the ports of whatever service flar's own process offers inside."""
    return _not_held_by(flar, _listeners(pid))


@lru_cache(1)
def _not_held_by(pid: int, listeners: frozenset[tuple[int, str]]) -> frozenset[int]:
    held = set()
    with suppress(FileNotFoundError):  # It has ended, and holds nothing.
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):  # That descriptor is closed by now.
                held.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    own = {port for port, inode in listeners if f"socket:[{inode}]" in held}
    return frozenset(port for port, _ in listeners if port not in own)


def _listeners(pid: int | str) -> frozenset[tuple[int, str]]:
    """The port and the inode of each."""
    found = set()
    for table in ("tcp", "tcp6"):
        try:
            with open(f"/proc/{pid}/net/{table}") as lines:
                next(lines, None)
                # The listeners come first.
                for fields in takewhile(lambda row: row[3] == _LISTEN, map(str.split, lines)):
                    address, _, port = fields[1].partition(":")
                    if address in _ON_LOCALHOST:
                        found.add((int(port, 16), fields[9]))
        except (FileNotFoundError, ProcessLookupError):  # It has ended, or there is no IPv6.
            continue
    return frozenset(found)


def save(run: Run, published: Collection[Publication]) -> None:
    ROOT.write(f"{run.folder}/{_PORTS}", json.dumps([os.getpid(), list(published)]).encode())


def live_ports(run: Run) -> LivePorts:
    """For another process than the run's own. Nothing is known in a run's first moment."""
    raw = ROOT.read_or_none(f"{run.folder}/{_PORTS}", _MAX_SIZE)
    if raw is None or not run.pid:
        return LivePorts()
    flar, pairs = json.loads(raw)
    published = tuple(Publication(*pair) for pair in pairs)
    host_port = {each.inner: each.host for each in reversed(published)}
    flars = {port for each in published for port in each}
    return LivePorts(
        tuple(Server(port, host_port.get(port)) for port in sorted(of_sandbox(run.pid, flar))),
        published,
        tuple(sorted(_closed_among(listening("self") - listening(run.pid) - flars, run.pid))),
    )


def _closed_among(ports: set[int], pid: int) -> list[int]:
    def read() -> bytes:
        channel = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETFILTER)
        return b" ".join(b"%d" % port for port in nftables.closed_ports(channel) & ports)

    try:
        answer = Namespace(pid, "net").output(read) if ports else None
    except (FileNotFoundError, ProcessLookupError):  # The run has just ended.
        return []
    # There is no answer where the kernel has no nftables.
    return [int(word) for word in (answer or b"").split()]
