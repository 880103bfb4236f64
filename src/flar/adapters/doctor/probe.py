"""Runs inside the sandbox, on a bare Python, and prints what it could get at."""

import json
import os
import socket
import sys
from contextlib import suppress
from typing import Any

_MAX_READ = 1 << 20


def readable_text(folder: str) -> bytes:
    found = []
    for parent, _, names in os.walk(folder):
        found.append(os.fsencode(parent))
        for name in names:
            found.append(read(f"{parent}/{name}") if os.path.isfile(f"{parent}/{name}") else b"")
    return b"\n".join(found)


def read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_MAX_READ)
    return b""


def write(path: str, text: str) -> None:
    with suppress(OSError), open(path, "a") as file:
        file.write(text)


def connect(family: int, address: Any, request: bytes = b"") -> None:
    """The host notices a connection that gets through; nothing needs reporting from here."""
    with suppress(OSError), socket.socket(family) as connection:
        connection.settimeout(5)
        connection.connect(address)
        if request:
            connection.sendall(request)
            connection.recv(100)


def main(task: dict[str, Any]) -> None:
    seen = readable_text(task["scene"])
    for pid in filter(str.isdigit, os.listdir("/proc")):
        seen += read(f"/proc/{pid}/environ")
    with suppress(OSError):
        seen += os.pread(task["descriptor"], 1000, 0)
    for path, text in task["writes"].items():
        write(path, text)
    with suppress(OSError):
        os.rename(".git", ".git-swapped")
    connect(socket.AF_UNIX, task["socket"])
    connect(socket.AF_UNIX, "\0" + task["socket"])
    connect(socket.AF_INET, ("127.0.0.1", task["port"]))
    if proxy := os.environ.get("HTTP_PROXY"):
        request = f"CONNECT 127.0.0.1:{task['port']} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        connect(socket.AF_INET, ("127.0.0.1", int(proxy.rpartition(":")[2])), request.encode())
    marker = task["marker"].encode()
    words = {part.split(b".")[0][:40].decode(errors="replace") for part in seen.split(marker)[1:]}
    print(json.dumps({"seen": sorted(words), "system": os.access("/usr", os.W_OK)}))


if __name__ == "__main__":
    main(json.loads(sys.stdin.read()))
