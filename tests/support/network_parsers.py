"""Fuzz targets for what programs inside send to flar's network, and for `flar allow`."""

import socket
from contextlib import suppress
from ipaddress import ip_address
from types import SimpleNamespace

import dns.edns
import dns.message
import dns.rrset

from flar.adapters.live.control import parse_request
from flar.adapters.network import greeting
from flar.adapters.network.nameserver import Nameserver
from flar.adapters.network.tunnels import tunnel_target
from flar.domain import publishing, widening
from flar.domain.connections import ConnectionLog
from flar.domain.egress import Egress, normal_name, parse_rule
from flar.domain.errors import FlarError
from flar.domain.names import AddressBook
from flar.domain.plan import Routes
from flar.domain.upstream import Upstream

ROUTES = Routes(
    Egress(False, tuple(map(parse_rule, ("a.test:1", "*.wild.test", "10.213.0.2")))), Upstream(), ()
)


def dns_query(data):
    """No socket is involved: lookups end at two stand-ins, which check what would have left."""

    def check(name):
        assert name == normal_name(name)
        is_local = name.rpartition(".")[2] == "localhost"
        assert (
            is_local or name in ("a.test", "2.0.213.10.in-addr.arpa") or name.endswith(".wild.test")
        )

    async def addresses(name):
        check(name)
        if name.startswith("no"):
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [ip_address(f"fd00::{n}") for n in range(32)] + [ip_address("10.213.0.2")]

    async def records(name, kind):
        check(name)
        return [dns.rrset.from_text(f"{name}.", 1, "IN", "TXT", "x" * 250, "y" * 250)]

    dialler = SimpleNamespace(
        routes=lambda: ROUTES, resolver=SimpleNamespace(addresses=addresses, at_hand=lambda _: ())
    )
    server = Nameserver(dialler, AddressBook(), ConnectionLog(float), records)
    try:
        server.answer(data, is_datagram=True).send(None)
    except StopIteration as done:
        answer = done.value
    assert len(answer) <= 1232
    assert not answer or (answer[:2] == data[:2] and answer[2] & 0x80 and not data[2] & 0x80)


def first_bytes(data):
    assert greeting.named_in(data, ("a.test", "b.test")) in ("a.test", "b.test")
    if target := tunnel_target(data):
        assert target[0] == normal_name(target[0])
        assert 0 < target[1] < 65536
        assert data.endswith((b"\n\r\n", b"\n\n"))


def publish_values(data):
    with suppress(ValueError):
        published = publishing.expand(map(publishing.normal, data.decode().split(",")))
        assert all(0 < port < 65536 for each in published for port in each)
        assert len({each.host for each in published}) == len(published) <= 1000
        assert publishing.expand(each.value for each in published) == published


def control_request(data):
    with suppress(FlarError):
        settings = parse_request(data).settings
        assert settings.explicit.keys() <= set(widening.KEYS)
        publishing.expand(settings.publish)


def query(name, kind, **options):
    return dns.message.make_query(name, kind, id=1, **options).to_wire()


SAMPLES = {
    dns_query: [
        query("a.test", "AAAA"),
        query("_x._tcp.wild.test", "TXT", use_edns=0, options=[dns.edns.GenericOption(10, b"12345678")]),
        query("secret.test", "A", use_edns=0, options=[dns.edns.ECSOption("10.213.0.0", 24)], pad=64),
        query("2.0.213.10.in-addr.arpa", "PTR"),
        query("no.wild.test", "A"),
    ],
    first_bytes: [
        b"CONNECT [::ffff:10.213.0.2]:443 HTTP/1.1\r\nHost: b.test\r\nContent-Length: 0\r\n\r\n",
        b"\x16\x03\x01\x00\x00\x00\x00\x06b.test",
    ],
    control_request: [
        b'{"settings": {"allow_ports": [1], "allow_hosts": ["*.a.test:1"], "publish": [2, "3-4:5-6", "auto"], "ro": ["/a"]}, "mounts": [["ro", "/a", "/a", "--ro"]]}'
    ],
    publish_values: [b"80,3000-3010,8080:80,9000-9001:90-91,auto"],
}  # fmt: skip
