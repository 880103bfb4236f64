"""`--publish`, and `flar log`."""

import hashlib
import os
import random
import socket
from contextlib import suppress

import pytest
from support.isolation import HOST_A
from support.network import CURL, get, tunnel
from support.scene import PYTHON, bytes_below, processes_with, wait_for
from support.servers import echo, mirror, read_all

DIGEST = """\
import hashlib, socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
listener = socket.create_server((sys.argv[1], int(sys.argv[2])), family=family)
print("ready", flush=True)
while True:
    with listener.accept()[0] as client:
        client.sendall(hashlib.file_digest(client.makefile("rb"), "sha256").digest())
"""


@pytest.fixture
def port():
    """Below the ports that the kernel hands out, and apart for each test process."""
    return 10000 + os.getpid() % 10000


@pytest.mark.parametrize("mode", ["isolated", "none"])
@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "0.0.0.0"])
def test_a_published_port_is_on_the_hosts_loopback_only(scene, port, mode, address):
    scene.write(scene.project / "digest.py", DIGEST)
    run = scene.start(f"{PYTHON} digest.py {address} {port}", "--publish", port, "-network", mode)
    assert run.stdout.readline() == "ready\n"
    data = random.Random(3).randbytes(3 << 20)
    for loopback in ("127.0.0.1", "::1"):
        with socket.create_connection((loopback, port), 20) as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            assert read_all(client) == hashlib.sha256(data).digest()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((HOST_A, port)).close()
    run.kill()
    wait_for(lambda: not processes_with(f"digest.py {address} {port}"))
    scene.inside("true", "--publish", port)


def test_a_published_port_on_which_nothing_listens_does_not_reach_the_host(scene, port):
    scene.start("read x", "--publish", port)
    with (
        suppress(ConnectionResetError),
        socket.create_connection(("127.0.0.1", port), 20) as client,
    ):
        assert client.recv(1) == b""
    assert wait_for(lambda: scene.report("log")["hosts"])[0]["verdict"] == "failed"


def test_publish_is_checked(scene, serve, port):
    taken = serve(echo).port
    assert "already in use" in scene.flar("exec", "--publish", taken, "true", status=125).stderr
    assert (
        "both"
        in scene.flar("exec", "--publish", port, "-allow-port", port, "true", status=2).stderr
    )
    scene.write(scene.project / ".flar.json", {"publish": [taken]})
    assert "widens (publish)" in scene.inside("true").stderr
    scene.flar("trust", "--yes")
    assert f"port {taken} is taken" in scene.inside("true").stderr
    assert scene.flar("gate", "true").stderr == ""


def test_the_log_has_each_connection_and_sums_but_no_url_or_payload(scene, sandbox, serve):
    web, raw, local = serve(mirror, HOST_A).port, serve(echo, HOST_A).port, serve(echo).port
    connect = sandbox("--allow-host", "a.test", "-allow-port", local)
    get(connect(), f"http://a.test:{web}/canary?canary")
    for client in (
        tunnel(connect, f"a.test:{raw}"),
        tunnel(connect, f"a.test:{raw}"),
        connect(local),
    ):
        client.sendall(b"canary")
        assert client.recv(6) == b"canary"
    get(connect(), "http://b.test/canary")
    get(connect(), "http://a.test:1/")
    assert (
        connect.end()
        == "flar: blocked b.test:80. To allow: flar allow --save --allow-host b.test\n"
    )
    log = scene.report("log")
    sums = {
        (h["host"], h["port"]): (h["verdict"], h["connections"], h["sent"], h["received"])
        for h in log["hosts"]
    }
    assert sums.pop(("a.test", web))[2] > 30
    assert sums == {
        ("a.test", raw): ("allowed", 2, 12, 12),
        ("localhost", local): ("allowed", 1, 6, 6),
        ("b.test", 80): ("blocked", 1, 0, 0),
        ("a.test", 1): ("failed", 1, 0, 0),
    }
    assert len(log["connections"]) == 6
    assert "canary" not in str(log)
    assert b"canary" not in bytes_below(scene.store("projects") / "runs")
    blocked = scene.flar("log", "--blocked").stdout
    assert ("flar allow --allow-host b.test" in blocked, "a.test" in blocked) == (True, False)


def test_the_log_is_the_last_runs_and_out_of_its_reach(scene):
    assert "no run" in scene.flar("log").stdout
    scene.inside(f"! {CURL} http://b.test/")
    scene.inside("true", command="gate")
    assert scene.report("log")["hosts"]
    assert "b.test" not in scene.everything_visible().replace("a.test b.test", "")
    assert scene.report("log")["hosts"] == []


def test_the_log_is_bounded_and_survives_a_kill(scene, sandbox):
    connect = sandbox("-network", "restricted")
    for number in range(1200):
        with connect() as client:
            get(client, f"http://host-{number}.test/")
    wait_for(lambda: sum(h["connections"] for h in scene.report("log")["hosts"]) == 1200)
    connect.process.kill()
    log = scene.report("log")
    assert (len(log["connections"]), len(log["hosts"])) == (1000, 1001)


def test_a_local_model_that_cannot_be_reached_gets_the_hint(scene):
    providers = 'model_providers = { a.base_url = "http://localhost:11434/v1", b.base_url = "https://b.test" }'
    scene.write(".codex/config.toml", providers)
    assert scene.inside("true", "-m", "codex").stderr == ""
    done = scene.inside("curl -s localhost:11434", "-m", "codex", status=7)
    assert (
        done.stderr
        == "flar: blocked localhost:11434. To allow: flar allow --save -allow-port 11434\n"
    )
    scene.env["ANTHROPIC_BASE_URL"] = "http://127.0.0.1:8080"
    assert "-allow-port 8080" in scene.inside("true", "-m", "claude").stderr
