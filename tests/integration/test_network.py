"""Guarantee 4, with real sockets. Which addresses are public is tested on the pure policy."""

import hashlib
import random
import socket
import struct
import threading

import pytest
from support.isolation import HOST_A, HOST_B
from support.network import CURL, get, tunnel
from support.scene import PYTHON, wait_for
from support.servers import echo, mirror, read_all, read_head


@pytest.mark.parametrize("mode", ["isolated", "restricted", "none"])
@pytest.mark.parametrize("address", ["127.0.0.1", HOST_A])
@pytest.mark.parametrize("route", ["--noproxy '*'", "--noproxy ''", "--noproxy '' --proxytunnel"])
def test_local_services_are_out_of_reach(scene, serve, mode, address, route):
    server = serve(mirror, address)
    scene.assert_denied(f"{CURL} {route} http://{address}:{server.port}/", "-network", mode)
    assert server.connections == 1


def test_host_mode_has_the_hosts_network(scene, serve):
    scene.inside(f"{CURL} http://127.0.0.1:{serve(mirror).port}/", "-network", "host")


@pytest.mark.parametrize(
    "name",
    ["localhost", "rebind.test", "2130706433", "0x7f.1", "0", "[::ffff:127.0.0.1]", "LOCALHOST."],
)
def test_loopback_is_refused_in_any_spelling(sandbox, serve, name):
    server = serve(mirror)
    status, body = get(sandbox("--allow-host", "rebind.test")(), f"http://{name}:{server.port}/")
    assert (status, server.connections) == (403, 0)
    assert f"-allow-port {server.port}" in body


@pytest.mark.parametrize("mode", ["isolated", "restricted"])
@pytest.mark.parametrize(
    ("rule", "name", "status"),
    [
        ("a.test", "a.test", 200),
        ("A.Test", "a.TEST", 200),
        (HOST_A, HOST_A, 200),
        ("10.213.0.0/24", HOST_A, 200),
        ("a.test:1", "a.test", 403),
        ("b.test", "a.test", 403),
        ("*.wild.test", "x.wild.test", 403),
    ],
)
def test_allow_host(sandbox, serve, mode, rule, name, status):
    port = serve(mirror, HOST_A).port
    answer = get(sandbox("-network", mode, "--allow-host", rule)(), f"http://{name}:{port}/")
    assert answer[0] == status
    assert status == 200 or f"--allow-host {name}" in answer[1]


def test_this_machines_own_address_is_named_as_such(sandbox):
    assert "this machine's own" in get(sandbox()(), f"http://{HOST_A}/")[1]


@pytest.mark.parametrize("address", [HOST_A, HOST_B])
def test_the_next_address_is_tried(scene, serve, address):
    scene.inside(
        f"{CURL} http://two.test:{serve(mirror, address).port}/", "--allow-host", "two.test"
    )


def test_each_request_on_a_connection_is_checked(sandbox, serve):
    allowed, forbidden = serve(mirror, HOST_A), serve(mirror, HOST_B)
    connection = sandbox("--allow-host", "a.test")()
    for _ in range(2):
        status, seen = get(
            connection, f"http://a.test:{allowed.port}/x?y", "Proxy-Authorization: z\r\n"
        )
        assert (status, seen) == (200, f"GET /x?y HTTP/1.1\r\nHost: a.test:{allowed.port}\r\n\r\n")
    assert get(connection, f"http://b.test:{forbidden.port}/")[0] == 403
    assert (allowed.connections, forbidden.connections) == (1, 0)


@pytest.mark.parametrize("route", ["tunnel", "port", "port on ::1"])
def test_data_and_a_half_close_pass(sandbox, serve, route):
    def digest(connection):
        connection.sendall(hashlib.sha256(read_all(connection)).digest())

    server = serve(digest, {"tunnel": HOST_A, "port": "127.0.0.1", "port on ::1": "::1"}[route])
    connect = sandbox("--allow-host", "a.test", "-allow-port", server.port)
    connection = (
        tunnel(connect, f"a.test:{server.port}") if route == "tunnel" else connect(server.port)
    )
    data = random.Random(1).randbytes(20 << 20)
    connection.sendall(data)
    connection.shutdown(socket.SHUT_WR)
    assert read_all(connection) == hashlib.sha256(data).digest()


def test_bytes_sent_with_the_connect_request_are_not_lost(sandbox, serve):
    connection = sandbox("--allow-host", "a.test")()
    connection.sendall(b"CONNECT a.test:%d HTTP/1.0\r\n\r\nearly" % serve(echo, HOST_A).port)
    read_head(connection)
    assert connection.recv(5) == b"early"


def test_a_forwarded_port_may_equal_the_proxys_own(scene, serve):
    port = int(scene.inside("echo ${HTTP_PROXY##*:}").stdout)
    serve(mirror, "127.0.0.1", port)
    other = serve(mirror, HOST_A).port
    script = f"{CURL} http://127.0.0.1:{port}/ http://[::1]:{port}/ http://a.test:{other}/"
    assert (
        scene.inside(script, "-allow-port", port, "--allow-host", "a.test").stdout.count("GET / ")
        == 3
    )


def test_a_forwarded_port_works_without_any_other_network(scene, serve):
    port = serve(mirror).port
    scene.inside(f"{CURL} http://localhost:{port}/", "-network", "none", "-allow-port", port)


def test_the_sandboxs_own_localhost_is_direct(scene):
    serve = f"{PYTHON} -m http.server -b 127.0.0.1 5173 2>/dev/null >&2 &"
    scene.write("work/alpha/page", "dev server")
    script = (
        f"{serve} {CURL} --retry 20 --retry-connrefused --retry-delay 1 http://localhost:5173/page"
    )
    assert scene.inside(script).stdout == "dev server"


def test_what_is_sent_just_before_the_end_arrives(scene, serve):
    received = []
    port = serve(lambda connection: received.append(read_all(connection))).port
    scene.flar(
        "exec", "-allow-port", port, "--", "bash", "-c", f"echo last > /dev/tcp/127.0.0.1/{port}"
    )
    assert wait_for(lambda: received) == [b"last\n"]


def test_event_streams_are_not_buffered(sandbox, serve):
    was_seen = threading.Event()

    def events(connection):
        read_head(connection)
        connection.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: one\n\n"
        )
        was_seen.wait(30)
        connection.sendall(b"data: two\n\n")

    connection = sandbox("--allow-host", "a.test")()
    connection.sendall(b"GET http://a.test:%d/ HTTP/1.0\r\n\r\n" % serve(events, HOST_A).port)
    read_head(connection)
    assert connection.recv(100) == b"data: one\n\n"
    was_seen.set()
    assert read_all(connection) == b"data: two\n\n"


def test_an_upgrade_passes(sandbox, serve):
    def websocket(connection):
        if b"Upgrade: websocket" in read_head(connection):
            connection.sendall(
                b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhi"
            )
            echo(connection)

    connection = sandbox("--allow-host", "a.test")()
    request = "GET http://a.test:{}/ HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    connection.sendall(request.format(serve(websocket, HOST_A).port).encode())
    assert b"Upgrade: websocket" in read_head(connection)
    assert connection.recv(2) == b"hi"
    connection.sendall(b"frame")
    assert connection.recv(5) == b"frame"


@pytest.mark.parametrize("missing", [0, 1])
def test_a_large_download_is_whole_or_fails(scene, serve, missing):
    data = random.Random(2).randbytes(9 << 20)

    def download(connection):
        read_head(connection)
        head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (len(data) + missing)
        connection.sendall(head + data)

    url = f"http://a.test:{serve(download, HOST_A).port}/"
    done = scene.inside(f"{CURL} {url} {url} > got", "--allow-host", "a.test", status=None)
    assert bool(done.returncode) == bool(missing)
    assert missing or (scene.project / "got").read_bytes() == data * 2


@pytest.mark.parametrize("framing", ["", "-H 'Transfer-Encoding: chunked'"])
def test_uploads_pass(scene, serve, framing):
    def count(connection):
        is_chunked = b"chunked" in read_head(connection)
        connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = bytearray()
        while not (body.endswith(b"\r\n0\r\n\r\n") if is_chunked else len(body) == 5 << 20):
            body += connection.recv(1 << 20)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\n%d" % body.count(b"x"))

    scene.write("work/alpha/body", b"x" * (5 << 20))
    script = f"{CURL} {framing} --data-binary @body http://a.test:{serve(count, HOST_A).port}/"
    assert scene.inside(script, "--allow-host", "a.test").stdout == str(5 << 20)


@pytest.mark.parametrize(("extra", "status"), [(0, 200), (1, 431), (1 << 20, 431)])
def test_a_head_over_64_kib_gets_431(sandbox, serve, extra, status):
    def answer(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    url = f"http://a.test:{serve(answer, HOST_A).port}/"
    filler = 65536 - len(f"GET {url} HTTP/1.1\r\nHost: ignored\r\nX: \r\n\r\n") + extra
    assert get(sandbox("--allow-host", "a.test")(), url, f"X: {'x' * filler}\r\n")[0] == status


def test_a_cut_connection_does_not_look_complete(sandbox, serve):
    def cut(connection):
        connection.recv(1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    connection = tunnel(sandbox("--allow-host", "a.test"), f"a.test:{serve(cut, HOST_A).port}")
    connection.sendall(b"x")
    with pytest.raises(ConnectionResetError):
        read_all(connection)


def test_bad_connections_do_not_disturb_a_good_one(sandbox, serve):
    connect = sandbox("--allow-host", "a.test")
    port, rubbish = (
        serve(echo, HOST_A).port,
        serve(lambda c: c.sendall(b"\0junk\r\n\r\n"), HOST_A).port,
    )
    good = tunnel(connect, f"a.test:{port}")
    stalled = tunnel(connect, f"a.test:{port}")
    stalled.settimeout(0.5)
    with pytest.raises(TimeoutError):
        stalled.sendall(bytes(200 << 20))
    connect().sendall(b"GET http://a.te")
    for request, status in {
        b"\x16\x03\x01 not http": b"400",
        b"GET /relative HTTP/1.1\r\nHost: a": b"400",
        b"CONNECT a.test HTTP/1.1\r\nHost: a": b"400",
        b"CONNECT a.test:99999 HTTP/1.1\r\nHost: a": b"400",
        b"GET http://[/ HTTP/1.1\r\nHost: a": b"400",
        b"GET http://a.test:1/ HTTP/1.1\r\nHost: a": b"502",
        b"GET http://a.test:%d/ HTTP/1.1\r\nHost: a" % rubbish: b"502",
    }.items():
        bad = connect()
        bad.sendall(request + b"\r\n\r\n")
        assert read_head(bad).split()[1] == status, request
    many = [tunnel(connect, f"a.test:{port}") for _ in range(200)]
    for connection in (good, *many):
        connection.sendall(b"fine")
        assert connection.recv(4) == b"fine"


def test_a_server_that_speaks_first_always_gets_502(sandbox, serve):
    connect = sandbox("--allow-host", "a.test")
    port = serve(lambda connection: connection.sendall(b"SSH-2.0\r\n\r\n"), HOST_A).port
    assert {get(connect(), f"http://a.test:{port}/")[0] for _ in range(200)} == {502}


def test_a_client_that_leaves_is_noticed_by_the_server(sandbox, serve):
    requests = []
    port = serve(lambda connection: requests.append(read_all(connection)), HOST_A).port
    with sandbox("--allow-host", "a.test")() as connection:
        connection.sendall(b"GET http://a.test:%d/ HTTP/1.0\r\n\r\n" % port)
    assert wait_for(lambda: requests)[0].startswith(b"GET / ")
