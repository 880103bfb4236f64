"""The sockets in a run's folder. No sandbox has that folder."""

import os
import socket
import struct

from flar.adapters.linux.safefs import ROOT, by_descriptor
from flar.domain.errors import FlarError
from flar.domain.run import Run

ENTRY, CONTROL = "entry.socket", "control.socket"


def listen(run: Run, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    # A socket's path can have 107 bytes, and the folder's may be longer.
    with ROOT.sub(run.folder) as folder:
        listener.bind(f"{by_descriptor(folder.fd)}/{name}")
    listener.listen()
    return listener


def connect(run: Run, name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        with ROOT.sub(run.folder) as folder:
            connection.connect(f"{by_descriptor(folder.fd)}/{name}")
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        raise not_running(run) from None
    return connection


def not_running(run: Run) -> FlarError:
    return FlarError(f"run {run.id} is starting or has ended. `flar ps` shows its state.")


def peer_pid(fd: int) -> int:
    """0 if the peer is another user's, or cannot be seen from this PID namespace."""
    with socket.socket(fileno=os.dup(fd)) as connection:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, _ = struct.unpack("iII", credentials)
    return pid if uid == os.geteuid() else 0


def is_from_host(fd: int) -> bool:
    """A sandbox of a flar with another state folder could be given this one, by `--ro`."""
    try:
        return os.path.samefile(f"/proc/{peer_pid(fd)}/ns/pid", "/proc/self/ns/pid")
    except (FileNotFoundError, PermissionError):
        return False  # It has ended, or is not the user's own.
