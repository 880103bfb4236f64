"""A careless API: it records each request, and quotes its credentials in every way it can."""

import gzip
import json
import threading

from support.model import Handler, Model


class EchoHandler(Handler):
    def any_request(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.requests.append((self.command, self.path, self.headers, body))
        self.key = (self.headers["Authorization"] or self.headers["X-Api-Key"] or "").encode()
        name = self.path.partition("?")[0].rpartition("/")[2]
        getattr(self, f"answer_{name}", self.answer_plainly)()

    do_GET = do_POST = do_PUT = do_DELETE = do_TRACE = any_request

    def reply(self, status, body, **headers):
        self.send_response(status, f"For {self.key.decode()}")
        for name, value in {
            "Content-Length": len(body),
            "X-Key": self.key.decode(),
            **headers,
        }.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def answer_plainly(self):
        self.reply(200, json.dumps({"key": self.key.decode()}).replace("/", "\\/").encode())

    def answer_gzip(self):
        self.reply(200, gzip.compress(b"." * (1 << 20) + self.key), Content_Encoding="gzip")

    def answer_brotli(self):
        self.reply(200, self.key[::-1], Content_Encoding="br")

    def answer_redirect(self):
        self.reply(302, b"", Location="https://other.example.com/")

    def answer_challenge(self):
        self.reply(403, b"<html>", cf_mitigated="challenge")

    def answer_refusal(self):
        self.reply(401, b"")

    def answer_stream(self):
        """The second event waits for the test, and comes a byte at a time."""
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        self.server.go_on.wait(30)
        for byte in self.key + b"\n":
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.wfile.write(b"0\r\nX-Key: %s\r\n\r\n" % self.key)

    def answer_socket(self):
        """Sends the key in two fragments, then the client's first bytes in a frame."""
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        for first, part in ((1, self.key[:15]), (0x80, self.key[15:])):
            self.wfile.write(bytes([first, len(part)]) + part)
        self.wfile.write(b"\x81\x04" + self.rfile.read(4))
        self.close_connection = True


class Echo(Model):
    def __init__(self, tls=None, address="127.0.0.1"):
        super().__init__(address, tls, EchoHandler)
        self.requests, self.go_on = [], threading.Event()

    def header(self, name):
        return [headers[name] for _, _, headers, _ in self.requests]
