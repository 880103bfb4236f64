"""The nameserver of the tests' host, for names that end in `.zone.test`."""

import socket
import threading
from contextlib import suppress

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset

from support.isolation import NAMESERVER
from support.scene import wait_for
from support.servers import Server


class Zone:
    """`records` holds lists of texts by name and type. Test processes take turns at the address."""

    def __init__(self):
        self.records, self.queries = {}, []
        self.is_silent = False

    def __enter__(self):
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        wait_for(self._bind, 150)
        self._streams = Server(self._serve_stream, NAMESERVER, 53)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._streams.__exit__()
        self._socket.sendto(b"", (NAMESERVER, 53))
        self._thread.join()
        self._socket.close()

    @property
    def asked(self):
        return {query.question[0].name.to_text(True) for query in self.queries}

    def _bind(self):
        with suppress(OSError):
            self._socket.bind((NAMESERVER, 53))
            return True

    def _serve(self):
        while (received := self._socket.recvfrom(4096))[0]:
            if response := self._answer(received[0]):
                self._socket.sendto(
                    response.to_wire(max_size=512, prefer_truncation=True), received[1]
                )

    def _serve_stream(self, connection):
        if response := self._answer(connection.recv(4096)[2:]):
            connection.sendall(response.to_wire(max_size=65535, prepend_length=True))

    def _answer(self, wire):
        query = dns.message.from_wire(wire)
        question, response = query.question[0], dns.message.make_response(query, True)
        name, kind = question.name.to_text(True), dns.rdatatype.to_text(question.rdtype)
        if "zone" in name:
            self.queries.append(query)
            if self.is_silent:
                return None
        if texts := self.records.get((name, kind)):
            response.answer.append(dns.rrset.from_text_list(question.name, 60, "IN", kind, texts))
        elif name not in (known for known, _ in self.records):
            response.set_rcode(dns.rcode.NXDOMAIN)
        return response
