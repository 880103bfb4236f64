"""Small TCP services for the network tests."""

import socket
import threading
from contextlib import suppress


class Server:
    """Calls `handle` with each connection, on a thread of its own."""

    def __init__(self, handle, address="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._listener = socket.create_server((address, port), family=family, backlog=1024)
        self.port = self._listener.getsockname()[1]
        self.connections = 0
        self._handle = handle
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with connection, suppress(OSError):
            self._handle(connection)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def echo(connection):
    while data := connection.recv(1 << 20):
        connection.sendall(data)


def mirror(connection):
    """Answers each HTTP request, on a kept-alive connection, with its own head."""
    while head := read_head(connection):
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(head), head))
