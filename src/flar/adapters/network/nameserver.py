"""Answers the sandbox's DNS queries. Nothing of a query is passed on but an allowed name."""

import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import dns.edns
import dns.exception
import dns.message
import dns.name
import dns.opcode
import dns.rrset
from dns.rcode import Rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from flar.adapters.network.dialling import Dialler
from flar.domain.connections import ConnectionLog
from flar.domain.egress import Address, Refusal, is_localhost, literal, normal_name
from flar.domain.names import AddressBook

_MIN_DATAGRAM, _MAX_DATAGRAM, _MAX_STREAM = 512, 1232, 65535
_TTL = 5
MAX_WAITING = 256
# Less than the 5 seconds after which glibc asks again.
_LOOKUP_SECONDS = 4
_HTTPS_PORT = 443
_VERSIONS = {RdataType.A: 4, RdataType.AAAA: 6}
# Others get an empty answer. HTTPS and SVCB would offer QUIC, and addresses that flar has not seen.
_RECORDS = {"CAA", "CNAME", "MX", "NAPTR", "NS", "PTR", "SOA", "SRV", "SSHFP", "TLSA", "TXT", "URI"}

Records = Callable[[str, RdataType], Awaitable[Sequence[dns.rrset.RRset]]]


class NoAnswerError(Exception):
    def __init__(self, code: Rcode, explanation: str = "") -> None:
        self.code, self.explanation = code, explanation


class Nameserver:
    def __init__(
        self, dialler: Dialler, book: AddressBook, connections: ConnectionLog, records: Records
    ) -> None:
        self._dialler, self._book = dialler, book
        self._connections, self._records = connections, records
        self._waiting = 0

    async def answer(self, wire: bytes, is_datagram: bool) -> bytes:
        """Empty for what is no query."""
        try:
            query = dns.message.from_wire(wire, question_only=_has_records(wire))
            response = dns.message.make_response(query, True, _MAX_DATAGRAM, pad=0)
        except dns.exception.DNSException:
            return b""
        try:
            response.answer.extend(await self._answer(query))
        except NoAnswerError as error:
            response.set_rcode(error.code)
            if error.explanation and query.edns >= 0:
                why = dns.edns.EDEOption(dns.edns.EDECode.BLOCKED, error.explanation)
                response.use_edns(payload=_MAX_DATAGRAM, options=[why])
        size = min(max(query.payload, _MIN_DATAGRAM), _MAX_DATAGRAM) if is_datagram else _MAX_STREAM
        try:
            return response.to_wire(max_size=size, prefer_truncation=True, want_shuffle=False)
        except dns.exception.TooBig:
            return b""

    async def _answer(self, query: dns.message.Message) -> Sequence[dns.rrset.RRset]:
        if query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
            raise NoAnswerError(Rcode.NOTIMP)
        (question,) = query.question
        if question.rdclass != RdataClass.IN:
            raise NoAnswerError(Rcode.NOTIMP)
        name, kind = _host_name(question.name), question.rdtype
        egress = self._dialler.routes().egress
        if kind == RdataType.PTR and (address := _reversed(question.name)):
            # Many programs ask this in passing, so a refusal is not worth a line in the log.
            if not egress.may_reverse(address):
                raise NoAnswerError(Rcode.NXDOMAIN)
            with self._waiting_for_host():
                return await self._records(name, kind)
        self._check(name, egress.lookup_refusal(name))
        if kind in _VERSIONS:
            addresses = [a for a in await self._addresses(name) if a.version == _VERSIONS[kind]]
            self._book.record(name, addresses)
            texts = [str(address) for address in addresses]
            return (
                [dns.rrset.from_text_list(question.name, _TTL, "IN", kind, texts)] if texts else []
            )
        if RdataType.to_text(kind) not in _RECORDS or is_localhost(name):
            return []
        self._check(name, egress.record_refusal(name))
        with self._waiting_for_host():
            return await self._records(name, kind)

    async def _addresses(self, name: str) -> Sequence[Address]:
        dialler, routes = self._dialler, self._dialler.routes()
        if addresses := dialler.resolver.at_hand(name):
            return addresses
        try:
            with self._waiting_for_host():
                if not routes.upstream.gateway(name, _HTTPS_PORT, is_tunnel=True):
                    return await dialler.resolver.addresses(name)
                if addresses := await dialler.addresses_if_known(name):
                    return addresses
        except OSError as error:
            self._connections.note(name, 0, "failed", str(error.strerror))
            is_unknown = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            raise NoAnswerError(Rcode.NXDOMAIN if is_unknown else Rcode.SERVFAIL) from None
        self._check(name, routes.egress.record_refusal(name))
        return [self._book.made_up(name)]

    @contextmanager
    def _waiting_for_host(self) -> Iterator[None]:
        """Slow lookups fill no memory, and hold up no refusal."""
        if self._waiting >= MAX_WAITING:
            raise NoAnswerError(Rcode.SERVFAIL)
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def _check(self, name: str, refusal: Refusal | None) -> None:
        """Programs take REFUSED for a passing failure, and try again for minutes."""
        if refusal:
            self._connections.note(name, 0, "blocked", refusal.reason, refusal.flag)
            raise NoAnswerError(Rcode.NXDOMAIN, f"flar: {refusal}")


async def host_records(name: str, kind: RdataType) -> Sequence[dns.rrset.RRset]:
    """From the servers in the host's /etc/resolv.conf."""
    import dns.asyncbackend
    import dns.asyncresolver
    import dns.resolver

    try:
        found = await dns.asyncresolver.Resolver().resolve(
            f"{name}.",
            kind,
            raise_on_no_answer=False,
            lifetime=_LOOKUP_SECONDS,
            backend=dns.asyncbackend.get_backend("trio"),
        )
    except dns.resolver.NXDOMAIN:
        raise NoAnswerError(Rcode.NXDOMAIN) from None
    except (dns.exception.DNSException, OSError):
        raise NoAnswerError(Rcode.SERVFAIL) from None
    return found.response.answer


def _has_records(wire: bytes) -> bool:
    """More than a query needs: one, for EDNS. Those are not read."""
    return wire[6:12] != b"\0\0\0\0\0\1"


def _host_name(name: dns.name.Name) -> str:
    with suppress(ValueError):
        if not literal(text := normal_name(name.to_text())):
            return text
    raise NoAnswerError(Rcode.NXDOMAIN)


def _reversed(name: dns.name.Name) -> "Address | None":
    import dns.reversename

    with suppress(dns.exception.DNSException, ValueError):
        address = dns.reversename.to_address(name)
        # A name that only resembles the address's could carry other data.
        return literal(address) if dns.reversename.from_address(address) == name else None
    return None
