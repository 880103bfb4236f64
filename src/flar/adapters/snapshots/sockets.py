"""Covers the Unix sockets in the project that a program outside the sandbox serves.

A process manager's, an editor's or a database's socket would do on the host what the run asks.
"""

import errno
import os
import socket
from collections.abc import Iterable

from flar.adapters.linux.safefs import ABSENT, ROOT, by_descriptor
from flar.adapters.review.protection import opened
from flar.domain.paths import within_any
from flar.domain.run import Run


def to_cover(run: Run, paths: Iterable[str]) -> list[str]:
    """One that nobody serves stays, so that a server inside can take its place."""
    places = (f"{run.workspace.root}/{path}" for path in paths)
    wanted = opened(run)
    return [
        place
        for place in places
        if place not in run.policy.ro and not within_any(place, wanted) and _may_be_served(place)
    ]


def _may_be_served(path: str) -> bool:
    """A server does not notice the connection of a datagram socket."""
    try:
        handle = ROOT.handle(path)
    except ABSENT:
        return False
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            # A stream's server gives EPROTOTYPE. After any other error, too, a cover is safe.
            return probe.connect_ex(by_descriptor(handle)) != errno.ECONNREFUSED
    finally:
        os.close(handle)
