"""Connections that use no proxy: the same policy and log, by name or by address."""

import hashlib
import random
import socket
import ssl
import sys
from pathlib import Path

import pytest
from support.company import CompanyProxy
from support.isolation import HOST_6, HOST_A, HOST_B
from support.network import CURL, answers
from support.scene import FLAR, PYTHON, wait_for
from support.servers import echo, mirror, read_all, read_head


def logged(scene):
    hosts = scene.report("log")["hosts"]
    return {(h["host"], h["port"], h["verdict"]): h["connections"] for h in hosts}


def says(word):
    return lambda connection: connection.sendall(word)


def heard(connection):
    try:
        return read_all(connection)
    except ConnectionResetError:
        return None


@pytest.mark.parametrize("mode", ["isolated", "restricted"])
def test_the_policy_holds_by_name_and_by_address(scene, sandbox, serve, mode):
    port = serve(says(b"a"), HOST_A).port
    b, six = serve(says(b"b"), HOST_B, port), serve(says(b"six"), HOST_6, port)
    other = serve(says(b"other"), HOST_A)
    rules = (f"a.test:{port}", "six.test", "*.wild.test", "10.213.0.3/32:1")
    connect = sandbox("-network", mode, *(f"--allow-host={rule}" for rule in rules))
    assert heard(connect(port, HOST_A)) is heard(connect(port, HOST_6)) is None
    assert heard(connect(port, "x.wild.test")) is None
    assert heard(connect(port, "A.test.")) == b"a"
    assert heard(connect(port, "six.test")) == b"six"
    assert heard(connect(other.port, "a.test")) is None
    assert heard(connect(port, HOST_B)) is heard(connect(port, f"::ffff:{HOST_B}")) is None
    assert (b.connections, six.connections, other.connections) == (0, 1, 0)
    assert f"To allow: flar allow --save --allow-host {HOST_A} " in connect.end()
    assert logged(scene) == {
        (HOST_A, port, "blocked"): 1,
        (HOST_6, port, "blocked"): 1,
        ("x.wild.test", port, "blocked"): 1,
        ("a.test", port, "allowed"): 1,
        ("six.test", port, "allowed"): 1,
        ("a.test", other.port, "blocked"): 1,
        (HOST_B, port, "blocked"): 2,
    }


@pytest.mark.parametrize(("rule", "host"), [("10.213.0.0/24", HOST_A), ("fd00:213::/64", HOST_6)])
def test_data_and_a_half_close_pass_to_an_allowed_address(sandbox, serve, rule, host):
    port = serve(lambda c: c.sendall(hashlib.sha256(read_all(c)).digest()), host).port
    connection = sandbox("-network", "restricted", "--allow-host", rule)(port, host)
    assert connection.getpeername()[:2] == (host, port)
    connection.sendall(data := random.Random(1).randbytes(20 << 20))
    connection.shutdown(socket.SHUT_WR)
    assert read_all(connection) == hashlib.sha256(data).digest()


def test_a_name_whose_answer_changes(scene, sandbox, serve, zone):
    port = serve(says(b"a"), HOST_A).port
    serve(says(b"b"), HOST_B, port)
    local = serve(says(b"local"), "127.0.0.1", port)
    connect = sandbox("-network", "restricted", "--allow-host", "db.zone.test")
    zone.records["db.zone.test", "A"] = [HOST_A]
    assert heard(connect(port, "db.zone.test")) == b"a"
    # A client that holds on to the old address gets what the name means now.
    zone.records["db.zone.test", "A"] = [HOST_B]
    wait_for(lambda: heard(connect(port, HOST_A)) == b"b")
    zone.records["db.zone.test", "A"] = ["127.0.0.1"]
    wait_for(lambda: heard(connect(port, HOST_A)) is None)
    with pytest.raises(ConnectionRefusedError):
        connect(port, "db.zone.test")
    assert local.connections == 0
    assert f"-allow-port {port}" in connect.end()


def test_the_address_that_was_asked_for_comes_first_and_the_others_next(sandbox, serve):
    both, only_b = serve(says(b"a"), HOST_A).port, serve(says(b"b"), HOST_B).port
    serve(says(b"b"), HOST_B, both)
    connect = sandbox("--allow-host", "two.test")
    assert heard(connect(only_b, "two.test")) == b"b"
    assert [heard(connect(both, host)) for host in (HOST_B, HOST_A)] == [b"b", b"a"]
    assert heard(connect(only_b, HOST_A)) == b"b"
    assert heard(connect(1, HOST_A)) is None


def test_names_that_share_an_address_are_told_apart(scene, sandbox, serve, zone):
    def hello(name):
        sent = ssl.MemoryBIO()
        with pytest.raises(ssl.SSLWantReadError):
            ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, False, name).do_handshake()
        return sent.read()

    port = serve(says(b"hi"), HOST_A).port
    names = [f"{word}.zone.test" for word in ("tls", "http", "elsewhere", "last")]
    zone.records |= {(name, "A"): [HOST_A] for name in names}
    rules = (f"--allow-host={name}{':1' * ('else' in name)}" for name in names)
    connect = sandbox("-network", "restricted", *rules)
    for name in names:
        heard(connect(2, name))
    for greeting in (
        hello(names[0]),
        b"GET / HTTP/1.1\r\nHOST: Http.zone.test:1\r\n\r\n",
        hello(names[2]),
        b"",
    ):
        connection = connect(port, HOST_A)
        connection.sendall(greeting)
        assert connection.recv(2) == b"hi"
    connect.end()
    allowed = {key[0]: count for key, count in logged(scene).items() if key[2] == "allowed"}
    assert allowed == {names[0]: 1, names[1]: 1, names[3]: 2}


@pytest.mark.parametrize("route", ["direct", "tunnel"])
def test_a_server_that_is_slow_to_accept(sandbox, stack, route):
    listener = stack.enter_context(socket.create_server((HOST_A, 0), backlog=0))
    port = listener.getsockname()[1]
    stack.enter_context(socket.create_connection((HOST_A, port)))
    connect = sandbox("--allow-host", HOST_A)
    connection = connect(port, HOST_A) if route == "direct" else connect()
    connection.sendall(
        b"early"
        if route == "direct"
        else b"CONNECT %s:%d HTTP/1.0\r\n\r\n" % (HOST_A.encode(), port)
    )
    wait_for(lambda: f":{port:04X} 02 " in Path("/proc/net/tcp").read_text())
    listener.accept()[0].close()
    server = stack.enter_context(listener.accept()[0])
    if route == "tunnel":
        assert read_head(connection).startswith(b"HTTP/1.1 200")
        connection.sendall(b"early")
    assert server.recv(5) == b"early"


def test_a_closed_port_is_a_reset_or_a_502(scene, sandbox):
    connect = sandbox("--allow-host", HOST_A)
    assert heard(connect(1, HOST_A)) is None
    (connection := connect()).sendall(b"CONNECT %s:1 HTTP/1.0\r\n\r\n" % HOST_A.encode())
    assert read_all(connection).startswith(b"HTTP/1.1 502 flar cannot reach %s:1" % HOST_A.encode())
    connect.end()
    assert logged(scene) == {(HOST_A, 1, "failed"): 2}


def test_a_server_inside_does_not_get_what_is_meant_for_another_host(scene, serve):
    port = serve(mirror, HOST_A).port
    script = f"""import socket, urllib.request
own = socket.create_server(("", {port}), family=socket.AF_INET6, dualstack_ipv6=True)
print(urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open("http://a.test:{port}/").status)
for host in ("192.0.0.8", "fdf1:a700::8", socket.gethostname()):
    with socket.create_connection((host, {port})), own.accept()[0]: print("own")
"""
    done = scene.flar("exec", "--allow-host", "a.test", PYTHON, "-c", script)
    assert done.stdout.split() == ["200", "own", "own", "own"]


@pytest.mark.parametrize("host", [HOST_A, HOST_6])
def test_udp_is_closed(sandbox, stack, host):
    server = stack.enter_context(
        socket.socket(socket.getaddrinfo(host, 0)[0][0], socket.SOCK_DGRAM)
    )
    server.bind((host, 0))
    connect = sandbox("--allow-host", host)
    client = connect(server.getsockname()[1], host, "udp")
    assert client.send(b"inside")
    # By the time of this refusal, flar would have passed the datagram on.
    assert heard(connect(1, host)) is None
    server.sendto(b"outside", server.getsockname())
    assert server.recv(10) == b"outside"


def test_what_is_sent_just_before_the_end_arrives(scene, serve):
    received = []
    port = serve(lambda connection: received.append(read_all(connection)), HOST_A).port
    scene.flar(
        "exec", "--allow-host", HOST_A, "bash", "-c", f"echo last > /dev/tcp/{HOST_A}/{port}"
    )
    assert wait_for(lambda: received) == [b"last\n"]


def test_the_companys_proxy_carries_them(scene, sandbox, serve, stack):
    ssh, web = serve(says(b"SSH-2.0")), serve(mirror)
    routes = {"only.corp.test:22": ssh, "a.test:22": ssh, "only.corp.test:80": web}
    company = stack.enter_context(
        CompanyProxy({k: ("127.0.0.1", v.port) for k, v in routes.items()})
    )
    scene.env |= {"HTTP_PROXY": company.url, "NO_PROXY": "six.test"}
    connect = sandbox("--allow-host", "a.test", "--allow-host", "six.test")
    assert heard(connect(22, "only.corp.test")) == heard(connect(22, "a.test")) == b"SSH-2.0"
    (plain := connect(80, "only.corp.test")).sendall(b"GET /x HTTP/1.0\r\nHost: b.test\r\n\r\n")
    assert b"GET http://only.corp.test/x HTTP/1.1\r\nHost: only.corp.test\r\n" in read_all(plain)
    assert answers(connect(serve(echo, HOST_6).port, "six.test"))
    assert heard(connect(22, "b.test")) is heard(connect(22, HOST_B)) is None
    with pytest.raises(socket.gaierror):
        connect(22, "wiki.internal")
    assert company.seen == ["only.corp.test:22", "a.test:22", "only.corp.test:80"]


# Runs a command as on a kernel without netfilter: a socket of protocol 12 cannot be had.
WITHOUT_NETFILTER = """\
import ctypes, os, struct, sys
number = {"x86_64": 41, "aarch64": 198}[os.uname().machine]
code = [(0x20, 0, 0, 0), (0x15, 0, 3, number), (0x20, 0, 0, 32), (0x15, 0, 1, 12), (6, 0, 0, 0x50000 | 93), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack("HP", len(code), ctypes.addressof(program)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_where_the_kernel_cannot_redirect_the_proxy_still_works(scene, serve):
    url, old_kernel = (
        f"http://a.test:{serve(mirror, HOST_A).port}/",
        (PYTHON, "-c", WITHOUT_NETFILTER),
    )
    script = f"{CURL} {url} >/dev/null && ! {CURL} --noproxy '*' {url} 2>/dev/null && env"
    first, second = (
        scene.run(*old_kernel, FLAR, "exec", "--allow-host", "a.test", "sh", "-c", script)
        for _ in range(2)
    )
    assert ("nft_tproxy" in first.stderr, second.stderr) == (True, "")
    assert all(name in second.stdout for name in ("JAVA_TOOL", "NODE_USE_ENV_PROXY", "YARN_HTTP"))
    scene.inside("true")
    assert not any(name in scene.inside("env").stdout for name in ("JAVA", "NODE_USE", "YARN_HTTP"))

    probe = "import shutil; from flar.adapters.network.probe import *; print(kernel_lacks(shutil.which('bwrap')))"
    assert "nft_tproxy" in scene.run(*old_kernel, sys.executable, "-c", probe).stdout
    assert scene.run(sys.executable, "-c", probe).stdout == "\n"
