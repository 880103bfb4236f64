"""The one nftables chain in a sandbox's network. It tracks no connections.

As `nft` would print it, with the last two rules only where connections are redirected:

    chain input { type filter hook prerouting priority 0;
        tcp flags & (syn | rst) == 0 accept
        tcp flags == rst | ack  tcp sequence 0  add @refused { tcp sport }
        tcp flags & (syn | ack) == syn | ack  ip saddr 127.0.0.0/8  add @answered { tcp sport }
        ...the same for ::1
        tcp flags & (syn | ack) == syn  ip daddr != { 127.0.0.0/8, OWN }  tproxy ip to OWN:PORT
        ...the same for IPv6
    }
"""

import socket
import struct
from collections.abc import Iterable

from flar.adapters.network import netlink
from flar.adapters.network.netlink import attribute, nested

_REFUSED, _ANSWERED = "refused", "answered"
_TABLE, _CHAIN = "flar", "input"
_SUBSYSTEM, _BATCH_BEGIN, _BATCH_END = 10, 16, 17
_NEW_TABLE, _NEW_CHAIN, _NEW_RULE, _NEW_SET, _GET_ELEMENTS = 0, 3, 6, 9, 13
_INET, _PREROUTING, _ACCEPT, _DYNAMIC, _PORT_TYPE = 1, 0, 1, 0x20, 13
_FAMILY, _PROTOCOL = 15, 16
_NETWORK_HEADER, _TRANSPORT_HEADER = 1, 2
_SYN, _RST, _ACK = 2, 4, 16
# By family: the offsets of the source and the destination, and what loopback addresses start with.
_HEADERS: dict[int, tuple[int, int, bytes]] = {
    socket.AF_INET: (12, 16, b"\x7f"),
    socket.AF_INET6: (8, 24, (1).to_bytes(16)),
}


def load(channel: socket.socket, listeners: Iterable[socket.socket]) -> None:
    """All or nothing. Connections to other hosts go to the listener of their family."""
    tcp = _meta(_PROTOCOL, socket.IPPROTO_TCP)
    accept = _expression("immediate", attribute(1, 0), nested(2, nested(2, attribute(1, _ACCEPT))))
    # The flags are the cheapest test, so they come first in each rule.
    # Only the answer to a SYN on a closed port is a reset with the sequence number 0.
    no_sequence = _payload(_TRANSPORT_HEADER, 4, 4) + _compare(bytes(4))
    rules = [
        _flags(_SYN | _RST, 0) + accept,
        _flags(0xFF, _RST | _ACK) + tcp + no_sequence + _add_source_port(_REFUSED),
    ]
    for family, (source, _, loopback) in _HEADERS.items():
        is_own = _payload(_NETWORK_HEADER, source, len(loopback)) + _compare(loopback)
        is_answer = _flags(_SYN | _ACK, _SYN | _ACK)
        rules.append(
            is_answer + tcp + _meta(_FAMILY, family) + is_own + _add_source_port(_ANSWERED)
        )
    rules += [_flags(_SYN | _ACK, _SYN) + tcp + _redirect(listener) for listener in listeners]

    hook = nested(4, attribute(1, _PREROUTING), attribute(2, 0))
    batch = [_new(_NEW_TABLE), _new(_NEW_CHAIN, attribute(3, _CHAIN), hook, attribute(7, "filter"))]
    for number, name in enumerate((_REFUSED, _ANSWERED)):
        key = attribute(3, _DYNAMIC) + attribute(4, _PORT_TYPE) + attribute(5, 2)
        batch.append(_new(_NEW_SET, attribute(2, name), key, attribute(10, number)))
    batch += [_new(_NEW_RULE, attribute(2, _CHAIN), nested(4, rule)) for rule in rules]
    begin, end = (
        netlink.message(kind, 0, struct.pack(">2xH", _SUBSYSTEM))
        for kind in (_BATCH_BEGIN, _BATCH_END)
    )
    netlink.ask(channel, b"".join((begin, *batch, end)))


def closed_ports(channel: socket.socket) -> set[int]:
    """The ports on loopback that programs have tried, and on which nothing has ever answered."""
    refused = _ports(channel, _REFUSED)
    return refused and refused - _ports(channel, _ANSWERED)


def _ports(channel: socket.socket, name: str) -> set[int]:
    answers = netlink.ask(channel, _message(_GET_ELEMENTS, netlink.DUMP, attribute(2, name)))
    return {int.from_bytes(key) for body in answers for key in netlink.values(body[4:], 3, 1, 1, 1)}


def _message(kind: int, flags: int, *attributes: bytes) -> bytes:
    body = struct.pack("B3x", _INET) + attribute(1, _TABLE) + b"".join(attributes)
    return netlink.message(_SUBSYSTEM << 8 | kind, flags, body)


def _new(kind: int, *attributes: bytes) -> bytes:
    return _message(kind, netlink.CREATE | netlink.APPEND, *attributes)


# Expressions. The numbers of their attributes are in linux/netfilter/nf_tables.h. Each works on
# register 1.


def _expression(name: str, *attributes: bytes) -> bytes:
    return nested(1, attribute(1, name), nested(2, *attributes))


def _data(kind: int, value: bytes) -> bytes:
    return nested(kind, attribute(1, value))


def _compare(value: bytes, differs: bool = False) -> bytes:
    return _expression("cmp", attribute(1, 1), attribute(2, differs), _data(3, value))


def _meta(key: int, value: int) -> bytes:
    return _expression("meta", attribute(1, 1), attribute(2, key)) + _compare(bytes([value]))


def _payload(header: int, offset: int, size: int) -> bytes:
    return _expression("payload", *map(attribute, (1, 2, 3, 4), (1, header, offset, size)))


def _flags(mask: int, value: int) -> bytes:
    """Every packet is tested for these, and the kernel has a faster path for four bytes."""
    operands = _data(4, bytes([0, mask, 0, 0])) + _data(5, bytes(4))
    masked = _expression("bitwise", *map(attribute, (1, 2, 3), (1, 1, 4)), operands)
    return _payload(_TRANSPORT_HEADER, 12, 4) + masked + _compare(bytes([0, value, 0, 0]))


def _add_source_port(name: str) -> bytes:
    add = _expression("dynset", attribute(1, name), attribute(3, 0), attribute(4, 1))
    return _payload(_TRANSPORT_HEADER, 0, 2) + add


def _redirect(listener: socket.socket) -> bytes:
    family, (host, port, *_) = int(listener.family), listener.getsockname()
    own, (_, destination, loopback) = socket.inet_pton(family, host), _HEADERS[family]
    rule = _meta(_FAMILY, family)
    for local in (loopback, own):
        rule += _payload(_NETWORK_HEADER, destination, len(local)) + _compare(local, differs=True)
    for register, value in ((1, own), (2, port.to_bytes(2))):
        rule += _expression("immediate", attribute(1, register), _data(2, value))
    return rule + _expression("tproxy", attribute(1, family), attribute(2, 1), attribute(3, 2))
