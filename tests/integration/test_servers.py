"""Servers inside: `--publish` in all its forms, `flar ps`, and what flar says of ports at exit."""

import os
import re
import resource
import socket
from contextlib import suppress

import pytest
from support.isolation import HOST_A
from support.network import answers
from support.scene import FLAR, PYTHON, wait_for
from support.servers import echo, read_all
from support.terminal import Terminal

from flar.adapters.network.servers import listening

# Takes `+PORT` and `-PORT` on stdin. Each server tells its clients its own port.
SERVERS = """\
import socket, sys, threading
def serve(listener, port):
    try:
        while True:
            with listener.accept()[0] as client: client.sendall(port.encode())
    except OSError: listener.close()
servers = {}
for line in sys.stdin:
    sign, port = line[0], line[1:].strip()
    if sign == "+":
        servers[port] = socket.create_server(("::1", int(port)), family=socket.AF_INET6) if int(port) % 2 else socket.create_server(("", int(port)))
        threading.Thread(target=serve, args=(servers[port], port), daemon=True).start()
    elif sign == "-": servers.pop(port).shutdown(socket.SHUT_RDWR)
    else: socket.socket().connect_ex(("127.0.0.1", int(port)))
    print("done", flush=True)
"""


@pytest.fixture
def port():
    """The first of ten, below those that the kernel hands out, and apart for each test process."""
    return 20000 + os.getpid() % 400 * 10


@pytest.fixture
def start(scene):
    def start(*flags):
        scene.write(scene.project / "servers.py", SERVERS)
        run = scene.start(f"{PYTHON} servers.py", *flags)

        def tell(*lines):
            for line in lines:
                print(line, file=run.stdin, flush=True)
                assert run.stdout.readline() == "done\n"

        tell.run, tell.end = run, lambda: run.communicate(timeout=30)[1]
        return tell

    return start


def behind(port):
    """The port inside that answers at this one of the host's."""
    with suppress(ConnectionError), socket.create_connection(("localhost", port), 20) as client:
        return int(read_all(client) or 0)


def live(scene):
    (run,) = scene.report("ps")["runs"]
    return run


def test_ranges_and_other_ports(start, port):
    tell = start(
        "--publish",
        f"{port}-{port + 1}",
        "--publish",
        f"{port + 2}:3000",
        "--publish",
        f"{port + 3}-{port + 4}:4000-4001",
    )
    inner = [port, port + 1, 3000, 4000, 4001]
    tell(*(f"+{each}" for each in inner))
    assert [behind(port + n) for n in range(6)] == [*inner, None]
    assert tell.end() == ""


def test_a_config_file_has_the_same_forms_and_skips_what_is_taken(scene, start, serve, port):
    serve(echo, "127.0.0.1", port + 1)
    values = [f"{port}-{port + 2}", f" {port + 3}:3000 ", port + 4]
    scene.write(".config/flar/config.json", {"publish": values})
    tell = start()
    tell(f"+{port}", f"+{port + 2}", "+3000", f"+{port + 4}")
    assert [behind(port + n) for n in (0, 2, 3, 4)] == [port, port + 2, 3000, port + 4]
    assert tell.end() == f"flar: port {port + 1} is taken on the host, so it is not published.\n"


def test_a_thousand_ports_with_the_usual_limit_of_descriptors(scene):
    limited = ("prlimit", "--nofile=1024:", FLAR, "exec", "--publish")
    assert scene.run(*limited, "30000-30999", "sh", "-c", "ulimit -n").stdout == "1024\n"
    assert "more than 1000" in scene.run(*limited, "30000-31000", "true", status=2).stderr


def test_auto_follows_servers_and_takes_a_free_port(scene, start, serve, port):
    allowed = serve(echo).port
    serve(echo, "::1", port + 1)
    scene.repository()
    scene.git("remote", "add", "origin", "https://a.test/alpha.git")
    # flar itself listens inside for its proxy, the allowed port and the grant.
    tell = start("--publish", "auto", "-allow-port", allowed, "--grant", "fetch")
    tell(f"+{port}", f"+{port + 1}")
    said = re.fullmatch(
        rf"flar: port {port + 1} is taken .* localhost:(\d+)\.\n", tell.run.stderr.readline()
    )
    free = int(said[1])
    assert (behind(port), behind(free)) == (port, port + 1)
    both = [{"port": port, "host_port": port}, {"port": port + 1, "host_port": free}]
    assert live(scene)["listening"] == live(scene)["published"] == both
    assert f"port {port + 1} is published at localhost:{free}" in scene.flar("ps").stdout

    tell(f"-{port}", f"-{port + 1}")
    wait_for(lambda: live(scene)["published"] == [])
    assert behind(port) is behind(free) is None
    tell(f"+{port + 1}")
    wait_for(lambda: behind(free) == port + 1)
    assert tell.end() == ""


def test_auto_survives_more_servers_than_flar_has_descriptors_for(scene, start, port):
    tell, ports = start("--publish", "auto"), range(port, port + 10)
    tell(f"+{port}")
    wait_for(lambda: behind(port) == port)
    pid, limit = tell.run.pid, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (len(os.listdir(f"/proc/{pid}/fd")) + 6, limit))
    tell(*(f"+{each}" for each in ports[1:]))
    wait_for(lambda: port + 1 in listening("self"))
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
    wait_for(lambda: len(live(scene)["published"]) == len(ports))
    assert [behind(each) for each in ports] == list(ports)
    tell(*(f"-{each}" for each in ports))
    wait_for(lambda: live(scene)["published"] == [])
    assert (tell.end(), tell.run.returncode) == ("", 0)


@pytest.mark.parametrize("has_interface", [False, True])
def test_auto_does_not_write_into_a_programs_interface(scene, serve, port, has_interface):
    serve(echo, "127.0.0.1", port)
    scene.write(scene.project / "servers.py", SERVERS)
    script = f"{'stty -icanon; ' * has_interface}echo ready; {PYTHON} servers.py"
    with Terminal(scene, FLAR, "exec", "--publish", "auto", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.press(f"+{port}\r")
        (each,) = wait_for(lambda: live(scene)["published"])
        terminal.press("+0\r")
        wait_for(lambda: live(scene)["published"][1:])
        terminal.settle(0.1)
        assert (f"localhost:{each['host_port']}" in terminal.text) != has_interface
        terminal.press("\x03")
        terminal.wait()
        assert terminal.text.count(f"localhost:{each['host_port']}") == 1


def test_a_live_run_publishes_at_once_and_all_or_nothing(scene, start, serve, port):
    serve(echo, "127.0.0.1", port + 1)
    tell = start()
    tell(f"+{port}", f"+{port + 1}")
    wait_for(lambda: len(live(scene)["listening"]) == 2)
    assert f"flar allow --publish {port}\n" in scene.flar("ps").stdout
    failed = scene.flar("allow", "--publish", f"{port}-{port + 1}", status=None)
    assert (f"--publish PORT:{port + 1}" in failed.stderr, behind(port)) == (True, None)
    assert "flar itself" in scene.flar("allow", "--publish", 24680, status=None).stderr
    assert f"port {port + 1} is taken" in scene.flar("allow", "--publish", "auto").stderr
    assert behind(port) == port
    scene.flar("allow", "--publish", port, "--publish", f"{port + 2}:{port + 1}")
    assert (behind(port), behind(port + 2)) == (port, port + 1)


@pytest.mark.parametrize("mode", ["isolated", "none"])
def test_a_server_that_the_host_could_not_reach_is_named(start, port, mode):
    tell = start("-network", mode, "--publish", port)
    tell(f"+{port}", "+5173", "+0")
    assert tell.end() == (
        "flar: the host could not reach what listened inside on port 5173. "
        "To publish: flar allow --save --publish 5173\n"
    )


def test_a_server_in_the_background_is_named_but_not_by_a_gate(scene):
    scene.write(scene.project / "servers.py", SERVERS)
    script = f"((echo +3000; sleep 100) | {PYTHON} servers.py &) | head -1"
    assert "--publish 3000" in scene.inside(script).stderr
    assert scene.inside(script, command="gate").stderr == ""


@pytest.mark.parametrize("mode", ["restricted", "none"])
def test_a_closed_port_that_the_host_serves_is_named(scene, start, serve, mode):
    wanted, both, later = (serve(echo) for _ in range(3))
    tell = start("-network", mode)
    tell(*(f"?{port}" for port in (wanted.port, both.port, later.port, 1)))
    tell(f"+{both.port}")
    flags = {f"-allow-port {each.port}" for each in (wanted, later)}
    wait_for(lambda: {each["flag"] for each in live(scene)["refused"]} == flags)
    assert f"To allow it: flar allow -allow-port {later.port}" in scene.flar("ps").stdout
    scene.flar("allow", "-allow-port", later.port)
    assert len(live(scene)["refused"]) == 1
    scene.flar("shell", "--", "bash", "-c", f"echo </dev/tcp/localhost/{both.port}")
    assert (
        tell.end()
        == f"flar: blocked localhost:{wanted.port}. To allow: flar allow --save -allow-port {wanted.port}\n"
    )
    assert wanted.connections == 0


def test_a_refused_host_shows_in_ps_until_it_is_allowed(scene, sandbox, serve):
    port, connect = serve(echo, HOST_A).port, sandbox("-network", "restricted")
    with pytest.raises(socket.gaierror):
        connect(port, "a.test")
    wait_for(
        lambda: (
            "a.test was refused. To allow it: flar allow --allow-host a.test"
            in scene.flar("ps").stdout
        )
    )
    scene.flar("allow", "--allow-host", "a.test")
    assert answers(connect(port, "a.test"))
    assert (live(scene)["refused"], connect.end()) == ([], "")
