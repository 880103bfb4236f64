"""Requests with a placeholder in them, beside sandbox-runtime's masking.

Run as a program, this is the TLS server and its clients.
"""

import contextlib
import os
import shutil
import socket
import ssl
import statistics
import sys
import threading
import time

KEY = "sk-made-up-0123456789abcdefghijklmnopqrstuvwxyz"
BULK, REQUESTS, EVENTS = 512 << 20, 1000, 200
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n"


def swap(bench):
    import json

    import trustme
    from relaying import running
    from support.isolation import HOST_A
    from support.scene import PYTHON

    with bench.scene() as scene:
        authority = trustme.CA()
        authority.issue_cert("a.test").private_key_and_cert_chain_pem.write_to_path(
            scene.home / "key.pem"
        )
        trusted = str(scene.write("ca.pem", authority.cert_pem.bytes()))
        scene.env |= {"TOKEN": KEY, "SSL_CERT_FILE": trusted, "NODE_EXTRA_CA_CERTS": trusted}
        settings = json.loads((scene.home / ".srt-settings.json").read_text())
        settings["network"] |= {"allowedDomains": ["a.test", HOST_A], "tlsTerminate": {}}
        settings["credentials"] = {
            "envVars": [{"name": "TOKEN", "mode": "mask", "injectHosts": ["a.test"]}]
        }
        scene.write(".srt-settings.json", settings)
        program = shutil.copy(__file__, scene.project)
        with running(scene, PYTHON, program, "serve", HOST_A, scene.home / "key.pem") as (_, port):
            lines = {
                "flar": [bench.flar, "exec", "--secret", f"TOKEN@a.test:{port}", "--allow-host", "a.test", "--"],
                "direct": [],
                "sandbox-runtime": [bench.runtime, "--"],
            }  # fmt: skip
            for title, unit, client in (
                ("Download", "MB/s", "bulk"),
                ("A request on an open connection", "µs", "requests"),
                ("A streamed event's delay", "µs", "events"),
                ("The first connection and request", "ms", "first"),
            ):
                takers = {
                    name: lambda line=[*line, PYTHON, program, client, port]: float(
                        scene.run(*line).stdout
                    )
                    for name, line in lines.items()
                }
                bench.compare(f"{title}, with a swapped key", unit, takers, 0.25)


def serve(address, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(key)
    listener = socket.create_server((address, 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(listener.getsockname()[1], flush=True)
    while True:
        threading.Thread(target=answer, args=(listener.accept()[0], context), daemon=True).start()


def answer(plain, context):
    block = os.urandom(1 << 19).hex().encode()
    with contextlib.suppress(OSError), context.wrap_socket(plain, server_side=True) as link:
        while head := link.recv(1 << 16):
            if KEY.encode() not in head:
                return
            if b"/bulk" in head:
                link.sendall(OK % BULK)
                for _ in range(BULK // len(block)):
                    link.sendall(block)
            elif b"/events" in head:
                link.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
                for _ in range(EVENTS):
                    time.sleep(0.005)
                    link.sendall(b"1c\r\ndata: %020d\n\n\r\n" % time.monotonic_ns())
                link.sendall(b"0\r\n\r\n")
            else:
                link.sendall(OK % 2 + b"ok")


def connect(port, context):
    """Through the proxy that the variables name, if there is one."""
    import base64

    if proxy := os.environ.get("HTTPS_PROXY"):
        user, _, address = proxy.partition("//")[2].rpartition("@")
        plain = socket.create_connection(address.split(":"))
        login = f"Proxy-Authorization: Basic {base64.b64encode(user.encode()).decode()}\r\n"
        plain.sendall(
            f"CONNECT a.test:{port} HTTP/1.1\r\nHost: a.test:{port}\r\n{login}\r\n".encode()
        )
        plain.recv(4096)
    else:
        plain = socket.create_connection(("a.test", port))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return context.wrap_socket(plain, server_hostname="a.test")


def measure(kind, port):
    def ask(path, end):
        link.sendall(f"GET /{path} HTTP/1.1\r\nHost: a.test:{port}\r\nAuthorization: Bearer {os.environ['TOKEN']}\r\n\r\n".encode())  # fmt: skip
        answer = b""
        while end not in answer:
            answer += (data := link.recv(1 << 16))
            assert data, answer
        assert answer.startswith(b"HTTP/1.1 200"), answer
        return answer.partition(b"\r\n\r\n")[2]

    def timed(work):
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    context = ssl.create_default_context()
    # No agent asks sooner, and sandbox-runtime's bridge is not ready before.
    time.sleep(0.6)
    start, link = time.perf_counter(), connect(port, context)
    ask("", b"\r\n\r\nok")
    if kind == "first":
        return (time.perf_counter() - start) * 1e3
    if kind == "requests":
        return (
            statistics.median(timed(lambda: ask("", b"\r\n\r\nok")) for _ in range(REQUESTS)) * 1e6
        )
    if kind == "bulk":
        start, buffer = time.perf_counter(), bytearray(1 << 20)
        left = BULK - len(ask("bulk", b"\r\n\r\n"))
        while left:
            left -= (size := link.recv_into(buffer))
            assert size
        return BULK / 1e6 / (time.perf_counter() - start)
    ask("events", b"\r\n\r\n")
    delays = []
    while not (data := link.recv(1 << 16)).endswith(b"0\r\n\r\n"):
        now = time.monotonic_ns()
        delays += [now - int(each[:20]) for each in data.split(b"data: ")[1:]]
    return statistics.median(delays) / 1e3


if __name__ == "__main__":
    print(serve(*sys.argv[2:]) if sys.argv[1] == "serve" else measure(*sys.argv[1:]))
