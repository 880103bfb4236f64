"""Fixtures and clients for speaking to flar as a sandbox would."""

import socket
from contextlib import ExitStack, suppress

import pytest

from support.scene import PYTHON
from support.servers import Server, read_head
from support.zone import Zone

# Hands sockets that were made inside to the test, which then speaks for the sandbox.
BROKER = """\
import os, socket, sys
channel = socket.socket(socket.AF_UNIX)
channel.connect("broker")
proxy = int(os.environ.get("HTTP_PROXY", ":0").rpartition(":")[2])
while request := channel.recv(300).decode():
    host, port, kind = request.split()
    try:
        if kind == "udp":
            made = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
            made.connect((host, int(port)))
        else:
            made = socket.create_connection((host, int(port) or proxy))
    except OSError as error:
        channel.send(str(error.errno).encode())
        continue
    with made:
        socket.send_fds(channel, [b"."], [made.fileno()])
"""
CURL = "curl -sSf --max-time 20"


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    return lambda *arguments: stack.enter_context(Server(*arguments))


@pytest.fixture
def zone(stack):
    return stack.enter_context(Zone())


@pytest.fixture
def sandbox(scene, stack):
    """Starts a sandbox, and returns a function that connects from inside it, to the proxy by default."""

    def start(*flags, **options):
        scene.write("work/alpha/broker.py", BROKER)
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(scene.project / "broker"))
        listener.listen()
        listener.settimeout(60)
        process = scene.start(f"{PYTHON} broker.py", "--rw", "broker", *flags, **options)
        channel = stack.enter_context(listener.accept()[0])

        def connect(port=0, host="localhost", kind="tcp"):
            channel.send(f"{host} {port} {kind}".encode())
            answer, fds, _, _ = socket.recv_fds(channel, 16, 1)
            if not fds:
                raise (OSError if int(answer) > 0 else socket.gaierror)(int(answer), "inside")
            made = stack.enter_context(socket.socket(fileno=fds[0]))
            made.settimeout(20)
            return made

        def end():
            channel.close()
            (scene.project / "broker").unlink()
            return process.communicate(timeout=30)[1]

        connect.process, connect.end = process, end
        return connect

    return start


def tunnel(connect, target):
    connection = connect()
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
    assert read_head(connection).startswith(b"HTTP/1.1 200")
    return connection


def answers(connection):
    """Whether an echo is at the other end."""
    with suppress(ConnectionError):
        connection.sendall(b"fine")
        return connection.recv(4) == b"fine"
    return False


def get(connection, url, headers=""):
    connection.sendall(f"GET {url} HTTP/1.1\r\nHost: ignored\r\n{headers}\r\n".encode())
    head = read_head(connection).decode()
    length = int(head.lower().split("content-length: ")[1].split()[0])
    with connection.makefile("rb", buffering=0) as file:
        body = b""
        while len(body) < length:
            body += file.read(length - len(body))
    return int(head.split()[1]), body.decode()
