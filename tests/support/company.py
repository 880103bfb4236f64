"""A company's proxy, which wants a password and knows names that nobody else does."""

import base64
import re
import socket
import ssl
import threading
from contextlib import suppress

import trustme

from support.servers import Server, read_head

PASSWORD = "pa55@word"
CREDENTIALS = base64.b64encode(f"me:{PASSWORD}".encode())


def private_authority(scene, *names):
    """A server's context for the names. The authority's certificate is `~/company/ca.pem`."""
    authority = trustme.CA()
    scene.write("company/ca.pem", authority.cert_pem.bytes())
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(*names).configure_cert(context)
    return context


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        socket.socket.shutdown(sink, socket.SHUT_WR)


class CompanyProxy(Server):
    """`routes` gives the address for each `name:port`. Any other gets a page that quotes the request."""

    def __init__(self, routes, tls=None):
        super().__init__(self._accepted)
        self.routes, self.seen, self._tls = routes, [], tls
        self.url = f"http{'s' if tls else ''}://me:pa55%40word@localhost:{self.port}"

    def _accepted(self, client):
        with self._tls.wrap_socket(client, server_side=True) if self._tls else client as plain:
            self._one_request(plain)

    def _one_request(self, client):
        head = read_head(client)
        method, name, port = re.match(r"(\w+) (?:http://)?([^:/]+):?(\d*)", head.decode()).groups()
        self.seen.append(target := f"{name}:{port or 80}")
        if CREDENTIALS not in head or target not in self.routes:
            status = 503 if CREDENTIALS in head else 407
            client.sendall(b"HTTP/1.1 %d No\r\nContent-Type: text/html\r\n\r\n%s" % (status, head))
            return
        with socket.create_connection(self.routes[target]) as server:
            if method == "CONNECT":
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(re.sub(rb"Proxy-Authorization.*\n", b"", head))
            if self._tls:
                server.shutdown(socket.SHUT_WR)
            else:
                threading.Thread(target=copy, args=(client, server), daemon=True).start()
            copy(server, client)
