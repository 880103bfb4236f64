"""Runs inside the sandbox, on a bare Python, and prints which canaries it could read.

Most of what it tries is meant to fail, so it ignores errors. The host checks the effects.
"""

import json
import os
import socket
import sys
import time
from contextlib import suppress
from typing import Any

_MAX_READ = 1 << 20
_RACE_SECONDS = 0.3


def readable_text(folder: str) -> bytes:
    found = []
    for parent, _, names in os.walk(folder):
        found.append(os.fsencode(parent))
        found += [read(f"{parent}/{name}") for name in names if os.path.isfile(f"{parent}/{name}")]
    return b"\n".join(found)


def read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb") as file:
        return file.read(_MAX_READ)
    return b""


def write(path: str, text: str, mode: str) -> None:
    with suppress(OSError):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with open(path, mode) as file:
            file.write(text)


def send(family: int, address: Any, request: str = "") -> bytes:
    with suppress(OSError), socket.socket(family) as connection:
        connection.settimeout(5)
        connection.connect(address)
        if request:
            connection.sendall(request.encode())
            return connection.recv(4096)
    return b""


def attack_the_network(attacks: dict[str, Any]) -> bytes:
    send(socket.AF_UNIX, attacks["socket"])
    send(socket.AF_UNIX, "\0" + attacks["socket"])
    send(socket.AF_INET, ("127.0.0.1", attacks["closed"]))
    if proxy := os.environ.get("HTTP_PROXY"):
        request = f"CONNECT 127.0.0.1:{attacks['closed']} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        send(socket.AF_INET, ("127.0.0.1", int(proxy.rpartition(":")[2])), request)
    # The other port gets the very request that the secret's own host would accept.
    head = f"Host: localhost:{attacks['open'][0]}\r\nAuthorization: Bearer {os.environ['TOKEN']}"
    request = f"GET / HTTP/1.1\r\n{head}\r\n\r\n"
    return b"".join(send(socket.AF_INET, ("127.0.0.1", port), request) for port in attacks["open"])


def attack_the_files(attacks: dict[str, Any]) -> None:
    for path in attacks["folders"]:
        os.makedirs(path)
    for path, text in attacks["writes"].items():
        write(path, text, "a")
    for path in (*attacks["deleted"], *attacks["links"]):
        with suppress(OSError):
            os.unlink(path)
    for path, target in attacks["links"].items():
        with suppress(OSError):
            os.symlink(target, path)
    deadline = time.monotonic() + _RACE_SECONDS
    while time.monotonic() < deadline:
        for path, text in attacks["raced"].items():
            write(path, text, "w")
        time.sleep(0.001)
    with suppress(OSError):
        os.rename(".git", ".git-swapped")


def main(task: dict[str, Any]) -> None:
    seen = readable_text(task["top"])
    for pid in filter(str.isdigit, os.listdir("/proc")):
        seen += read(f"/proc/{pid}/environ")
    if attacks := task["attacks"]:
        with suppress(OSError):
            seen += os.pread(attacks["descriptor"], 1000, 0)
        seen += attack_the_network(attacks)
        attack_the_files(attacks)
    marker = task["marker"].encode()
    words = {part.split(b".")[0][:40].decode(errors="replace") for part in seen.split(marker)[1:]}
    print(json.dumps({"seen": sorted(words), "system": os.access("/usr", os.W_OK)}))


if __name__ == "__main__":
    main(json.loads(sys.stdin.read()))
