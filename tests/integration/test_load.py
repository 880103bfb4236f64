"""Under load flar keeps serving, stays small, and leaves nothing behind."""

import os
import re
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dns.message
import pytest
from support.histories import codex_session
from support.isolation import HOST_A
from support.network import CURL, answers, tunnel
from support.scene import processes_with, wait_for
from support.servers import echo, mirror

from flar.adapters.network.planning import NAMESERVER


@pytest.fixture(autouse=True)
def many_descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def peak_megabytes(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1000
    )


def descriptors(process):
    return len(os.listdir(f"/proc/{process.pid}/fd"))


@pytest.fixture
def served(sandbox, serve):
    """A sandbox, and ways to reach an echo through the proxy and through a port."""
    far, near = serve(echo, HOST_A).port, serve(echo).port
    connect = sandbox("--allow-host", "a.test", "-allow-port", near)
    connect.routes = (lambda: tunnel(connect, f"a.test:{far}"), lambda: connect(near))
    assert all(answers(route()) for route in connect.routes)
    return connect


def test_a_thousand_connections_at_once(served):
    before = descriptors(served.process)
    connections = [served.routes[number % 2]() for number in range(1000)]
    assert all(map(answers, connections))
    assert peak_megabytes(served.process) < 80
    for connection in connections:
        connection.close()
    wait_for(lambda: descriptors(served.process) <= before + 4)
    assert served.end() == ""


def test_two_thousand_redirected_connections(sandbox, serve):
    port, connect = serve(echo, HOST_A).port, sandbox("--allow-host", "a.test")
    assert answers(connect(port, "a.test"))
    before = descriptors(connect.process)
    connections = [connect(port, HOST_A) for _ in range(2000)]
    assert all(map(answers, connections))
    assert peak_megabytes(connect.process) < 80
    for connection in connections:
        connection.close()
    wait_for(lambda: descriptors(connect.process) <= before + 4)
    assert connect.end() == ""


@pytest.mark.parametrize("mode", ["restricted", "isolated", "unanswered"])
def test_a_flood_of_lookups(sandbox, zone, mode):
    """Each round of 100 ends with a query that must be answered, so few are lost in a buffer."""
    zone.is_silent = mode == "unanswered"
    connect = sandbox("-network", mode.replace("unanswered", "isolated"))
    flood, good = connect(53, NAMESERVER, "udp"), connect(53, NAMESERVER, "udp")
    for round in range(40):
        for number in range(100):
            name, kind = f"{round}.{number}.{'x' * 60}.zone.test", ("A", "TXT")[number % 2]
            flood.send(dns.message.make_query(name, kind).to_wire())
        good.send(dns.message.make_query("localhost", "A").to_wire())
        assert dns.message.from_wire(good.recv(512)).answer
    assert bool(zone.queries) == (mode != "restricted")
    assert peak_megabytes(connect.process) < 120
    assert "Traceback" not in connect.end()


def test_past_the_limit_new_connections_are_closed_and_old_ones_live(served):
    good = served.routes[0]()
    with ExitStack() as stack:
        for _ in range(2048):
            stack.enter_context(served()).sendall(
                b"GET http://a.test/ HTTP/1.1\r\nX: " + b"x" * 20_000
            )
        # flar accepts them in its own time.
        wait_for(lambda: not answers(served.routes[1]()))
        assert answers(good)
        assert peak_megabytes(served.process) < 200
    wait_for(lambda: answers(served.routes[1]()))


def test_slow_and_half_open_clients(sandbox, serve):
    def flood(connection):
        while True:
            connection.sendall(bytes(1 << 16))

    hold = threading.Event()
    fast, deaf, good = (serve(each, HOST_A).port for each in (flood, lambda _: hold.wait(60), echo))
    connect = sandbox("--allow-host", "a.test")
    never_read = [tunnel(connect, f"a.test:{fast}") for _ in range(40)]
    for _ in range(100):
        connect().sendall(b"CONNECT a.te")
        tunnel(connect, f"a.test:{deaf}").shutdown(socket.SHUT_WR)
    with tunnel(connect, f"a.test:{good}") as connection:
        data = os.urandom(8 << 20)
        threading.Thread(target=connection.sendall, args=(data,)).start()
        with connection.makefile("rb") as echoed:
            assert echoed.read(len(data)) == data
    assert all(each.recv(1) for each in never_read)
    assert peak_megabytes(connect.process) < 80
    hold.set()
    assert connect.end() == ""


def test_running_out_of_descriptors(served):
    good, process = served.routes[0](), served.process
    limit = descriptors(process) + 20
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(served()).sendall(b"CONNECT a.test:1 HTTP/1.1\r\n")
        wait_for(lambda: not answers(served.routes[1]()))
        assert answers(good)
    wait_for(lambda: answers(served.routes[1]()))
    assert answers(served.routes[0]())
    assert "Traceback" not in served.end()
    assert process.returncode == 0


def test_twenty_sandboxes_at_once(scene, serve):
    def run(number):
        project = (scene.project, scene.other)[number % 2]
        script = f"touch ready{number}; until [ $(ls ready* | wc -l) = 10 ]; do sleep 0.2; done; {CURL} localhost:{port}/{number}"
        script += "; find ~/.codex/sessions -type f | wc -l"
        return scene.inside(
            script, "-m", "codex", "-allow-port", port, "--env", f"X={scene.base.name}", cwd=project
        )

    port = serve(mirror).port
    for project in (scene.project, scene.other):
        codex_session(scene.home / ".codex", project.name, scene.repository(project), "words")
    with ThreadPoolExecutor(20) as pool:
        for number, done in enumerate(pool.map(run, range(20))):
            assert (done.stdout.split()[1], done.stdout.split()[-1], done.stderr) == (
                f"/{number}",
                "1",
                "",
            )
    assert not processes_with(f"X={scene.base.name}")
    assert not [
        path for path in scene.state.rglob("*") if re.search("draft|staging|unfinished/", str(path))
    ]
