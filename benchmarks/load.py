"""The clients and servers of the network measurements, each run as a process of its own."""

import os
import select
import socket
import sys
import time
from contextlib import suppress

SECONDS = 1.5
DOWNLOAD = 2 << 30


def echo(address):
    listener = socket.create_server((address, 0), backlog=4096)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    poll, clients = select.epoll(), {}
    poll.register(listener, select.EPOLLIN)
    while True:
        for fd, _ in poll.poll():
            if fd not in clients:
                client = listener.accept()[0]
                clients[client.fileno()] = client
                poll.register(client, select.EPOLLIN)
                continue
            with suppress(ConnectionError):
                if data := clients[fd].recv(1024):
                    clients[fd].send(data)
                    continue
            clients.pop(fd).close()


def download(address):
    listener, block = socket.create_server((address, 0)), bytes(1 << 20)
    print(listener.getsockname()[1], flush=True)
    while True:
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % DOWNLOAD)
            for _ in range(DOWNLOAD >> 20):
                client.sendall(block)
            client.recv(1)


def connected(address, port):
    """To a test host it goes by the proxy, if there is one."""
    proxy = address != "127.0.0.1" and os.environ.get("HTTP_PROXY", "").rpartition(":")[2]
    client = socket.socket()
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.connect(("127.0.0.1", int(proxy)) if proxy else (address, int(port)))
    if proxy:
        client.send(f"CONNECT {address}:{port} HTTP/1.1\r\nHost: {address}\r\n\r\n".encode())
    else:
        client.send(b"x")
    return client


def round_trips(address, port):
    client = connected(address, port)
    client.recv(1024)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        client.send(b"x")
        count += len(client.recv(1))
    print(count / elapsed)


def connections(address, port):
    """Sixteen at once, each for one byte there and back."""
    with connected(address, port) as first:
        first.recv(1024)
    poll, clients, count, start = select.epoll(), {}, 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        while len(clients) < 16:
            client = connected(address, port)
            clients[client.fileno()] = client
            poll.register(client, select.EPOLLIN)
        for fd, _ in poll.poll():
            if (data := clients[fd].recv(1024)).startswith(b"HTTP/1.1 200"):
                clients[fd].send(b"x")
            else:
                count += data == b"x"
                clients.pop(fd).close()
    print(count / elapsed)


def lookups(name):
    socket.getaddrinfo(name, None)
    count, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < SECONDS:
        count += bool(socket.getaddrinfo(name, None))
    print(count / elapsed)


def hold(address, port):
    clients = [connected(address, port) for _ in range(500)]
    print(sum(bool(client.recv(1024)) for client in clients), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
