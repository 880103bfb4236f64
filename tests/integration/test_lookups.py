"""DNS inside: what is answered, and what never leaves."""

import socket

import dns.edns
import dns.flags
import dns.message
import dns.query
import dns.rcode
import pytest
from support.isolation import HOST_6, HOST_A, HOST_B, NAMESERVER

from flar.adapters.network.planning import NAMESERVER as INSIDE


def ask(connect, name, kind="A", by="udp", **options):
    query, channel = dns.message.make_query(name, kind, **options), connect(53, INSIDE, by)
    channel.sendall(query.to_wire(prepend_length=by == "tcp"))
    if by == "tcp":
        return dns.query.receive_tcp(channel)[0]
    return dns.message.from_wire(channel.recv(4096))


def texts(response):
    return sorted(str(each) for records in response.answer for each in records)


@pytest.mark.parametrize("flags", [(), ("--ro", "/etc")])
def test_names_resolve_as_on_the_host(scene, zone, flags):
    zone.records["db.zone.test", "A"] = [HOST_B]
    script = "for each in 'ahostsv4 a.test' 'ahostsv6 six.test' 'ahosts db.zone.test' 'ahostsv4 app.localhost'; do getent $each | head -1 | cut -d' ' -f1; done; ! getent hosts no.zone.test"
    done = scene.inside(script, *flags)
    assert (done.stdout.split(), done.stderr) == ([HOST_A, HOST_6, HOST_B, "127.0.0.1"], "")


@pytest.mark.parametrize("by", ["udp", "tcp"])
def test_other_records(sandbox, zone, by):
    records = {"SRV": ["0 5 27017 db.zone.test."], "TXT": ['"a=b"', '"c" "d"'], "MX": ["1 a.test."]}
    zone.records = {("_db._tcp.zone.test", kind): each for kind, each in records.items()}
    connect = sandbox()
    for kind, expected in records.items():
        assert texts(ask(connect, "_DB._tcp.zone.test", kind, by)) == expected
    empty, unknown = (
        ask(connect, "_db._tcp.zone.test", "CAA", by),
        ask(connect, "no.zone.test", "TXT", by),
    )
    assert (empty.rcode(), empty.answer, unknown.rcode()) == (
        dns.rcode.NOERROR,
        [],
        dns.rcode.NXDOMAIN,
    )


def test_a_long_answer_comes_by_tcp(sandbox, zone):
    zone.records["long.zone.test", "TXT"] = long = [f'"{n}{"x" * 200}"' for n in range(10)]
    connect = sandbox()
    assert ask(connect, "long.zone.test", "TXT", use_edns=0).flags & dns.flags.TC
    assert texts(ask(connect, "long.zone.test", "TXT", "tcp")) == long


def test_a_name_that_is_not_allowed_is_never_looked_up(scene, sandbox, zone):
    rules = ("db.zone.test:5432", "*.wild.zone.test")
    connect = sandbox("-network", "restricted", *(f"--allow-host={rule}" for rule in rules))
    allowed = {"db.zone.test", "_x._tcp.wild.zone.test"}
    for name in (
        "secret.zone.test",
        "secret.db.zone.test",
        "wild.zone.test",
        r"a\.wild.zone.test",
        *allowed,
    ):
        for kind in ("A", "AAAA", "TXT", "SRV", "PTR", "HTTPS", "ANY"):
            response = ask(connect, name, kind)
            assert name in allowed or response.rcode() == dns.rcode.NXDOMAIN
    with pytest.raises(socket.gaierror):
        connect(443, "secret.zone.test")
    (why,) = ask(connect, "secret.zone.test", use_edns=0).options
    assert "flar allow --allow-host secret.zone.test" in why.text
    assert zone.asked == allowed
    assert connect.end().startswith("flar: blocked secret.zone.test, secret.db.zone.test, wild.")
    assert "flar allow --allow-host secret.zone.test" in scene.flar("log", "--blocked").stdout


def test_nothing_of_a_query_leaves_but_its_name(sandbox, zone):
    connect = sandbox("-network", "restricted", "--allow-host", "db.zone.test")
    option = dns.edns.GenericOption(65001, b"canary")
    for kind in ("A", "TXT"):
        ask(connect, "dB.zOnE.test", kind, use_edns=0, options=[option])
    assert zone.asked == {"db.zone.test"}
    assert not any(b"canary" in query.to_wire() for query in zone.queries)


def test_the_records_of_local_names_need_a_rule(sandbox, zone):
    zone.records = {(name, "TXT"): ['"x"'] for name in ("a.zone.internal", "b.zone.internal")}
    zone.records["2.0.213.10.in-addr.arpa", "PTR"] = zone.records[
        "3.0.213.10.in-addr.arpa", "PTR"
    ] = ["a.test."]
    connect = sandbox("--allow-host", "a.zone.internal", "--allow-host", HOST_A)
    assert [texts(ask(connect, *key)) for key in zone.records] == [['"x"'], [], ["a.test."], []]
    assert zone.asked == {"a.zone.internal"}


@pytest.mark.parametrize("flags", [("exec", "-network", "none"), ("gate",)])
def test_without_a_network_no_name_is_looked_up(scene, zone, flags):
    zone.records["db.zone.test", "A"] = [HOST_A]
    script = "getent hosts db.zone.test"
    assert scene.inside(script, *flags[1:], command=flags[0], status=None).returncode
    assert zone.asked == set()
    scene.outside(script)


def test_the_hosts_nameserver_is_out_of_reach(sandbox, zone):
    channel = sandbox()(53, NAMESERVER, "udp")
    channel.send(dns.message.make_query("db.zone.test", "A").to_wire())
    with pytest.raises(ConnectionRefusedError):
        channel.recv(1)
    assert zone.asked == set()


def test_bad_queries_do_not_disturb_a_good_one(sandbox):
    connect, good = sandbox(), dns.message.make_query("a.test", "A").to_wire()
    for bad in (b"", b"\0" * 12, good[:-3], good[:12] + b"\xc0\x0c", b"\xff" * 60_000):
        connect(53, INSIDE, "udp").send(bad)
        connect(53, INSIDE).sendall(len(bad).to_bytes(2) + bad)
    assert ask(connect, "a.test", "TXT", rdclass="CH").rcode() == dns.rcode.NOTIMP
    assert texts(ask(connect, "a.test")) == texts(ask(connect, "a.test", by="tcp")) == [HOST_A]
    assert connect.end() == ""
