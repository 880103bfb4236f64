"""Real programs that know no proxy, against real servers on a test host."""

import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support.isolation import HOST_6, HOST_A
from support.scene import PYTHON, wait_for
from support.servers import mirror, read_head

# sshd and PostgreSQL want a user who is not root.
AS_USER = (
    shutil.which("bwrap"),
    "--unshare-user",
    "--uid",
    "65534",
    "--gid",
    "65534",
    "--dev-bind",
    "/",
    "/",
    "--unshare-pid",
    "--die-with-parent",
)


@pytest.fixture
def port():
    with socket.create_server((HOST_A, 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def daemon(stack, port):
    def is_up():
        with suppress(ConnectionRefusedError), socket.create_connection((HOST_A, port)):
            return True

    def start(*command):
        null = subprocess.DEVNULL
        process = subprocess.Popen(map(str, command), stdout=null, stderr=null, env={}, cwd="/")
        stack.enter_context(process)
        stack.callback(process.terminate)
        wait_for(is_up)

    return start


def only_if_allowed(scene, script, name="a.test"):
    """The output where the host is allowed. Without that, flar refuses and names the flag."""
    refused = scene.inside(f"{script} 2>/dev/null", status=None)
    assert refused.returncode
    assert f"--allow-host {name}" in refused.stderr
    done = scene.inside(script, "-network", "restricted", "--allow-host", name)
    assert done.stderr == ""
    return done.stdout


def test_ssh(scene, serve):
    scene.outside("for key in host client; do ssh-keygen -q -t ed25519 -N '' -f $key; done")
    options = {
        "HostKey": scene.project / "host",
        "AuthorizedKeysFile": scene.project / "client.pub",
        "StrictModes": "no",
    }
    passwd = scene.write("passwd", "me:x:65534:65534::/:/bin/sh\n")
    sshd = [
        *AS_USER,
        "--ro-bind",
        passwd,
        "/etc/passwd",
        "/usr/sbin/sshd",
        "-i",
        "-f",
        "/dev/null",
        *(f"-o{k}={v}" for k, v in options.items()),
    ]
    port = serve(lambda c: subprocess.run(sshd, stdin=c, stdout=c, env={}), HOST_6).port
    ssh = f"ssh -p {port} -i client -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o LogLevel=error"
    assert only_if_allowed(scene, f"{ssh} me@six.test 'echo $((6*7))'", "six.test") == "42\n"


def test_psql(scene, daemon, port):
    programs, data = max(Path("/usr/lib/postgresql").glob("*/bin")), scene.base / "data"
    scene.run(*AS_USER, programs / "initdb", "--no-sync", "-U", "me", data)
    (data / "pg_hba.conf").write_text("host all all all trust\n")
    daemon(*AS_USER, programs / "postgres", "-D", data, "-h", HOST_A, "-p", port, "-k", "")
    query = f"psql -h a.test -p {port} -U me -At -c 'select 6 * 7' postgres"
    wait_for(lambda: not scene.outside(query, status=None).returncode)
    assert only_if_allowed(scene, query) == "42\n"


def test_redis_cli(scene, daemon, port):
    daemon(
        shutil.which("redis-server"),
        "--bind",
        HOST_A,
        "--port",
        port,
        "--protected-mode",
        "no",
        "--save",
        "",
    )
    assert only_if_allowed(scene, f"redis-cli -h {HOST_A} -p {port} incrby n 42", HOST_A) == "42\n"


CLIENTS = {
    "node": ("a.mjs", "process.stdout.write(await (await fetch(process.argv[2])).text())"),
    PYTHON: (
        "a.py",
        "import aiohttp, asyncio, sys\nasync def main():\n"
        "    async with aiohttp.ClientSession() as s, s.get(sys.argv[1]) as r: print(await r.text())\n"
        "asyncio.run(main())",
    ),
    "java": (
        "A.java",
        "class A { public static void main(String[] a) throws Exception { System.out.write(new java.net.URL(a[0]).openStream().readAllBytes()); System.out.flush(); } }",
    ),
}


@pytest.mark.parametrize("program", CLIENTS, ids=["fetch", "aiohttp", "java"])
def test_http_clients_need_no_setting_and_print_no_warning(scene, serve, program):
    (scene.bin / "node").symlink_to(shutil.which("node"))
    source, server = (
        scene.write(scene.project / CLIENTS[program][0], CLIENTS[program][1]),
        serve(mirror, HOST_A),
    )
    output = only_if_allowed(scene, f"{program} {source} http://a.test:{server.port}/page")
    assert (output.startswith("GET /page HTTP/1.1"), server.connections) == (True, 1)


def test_codexs_commands_have_a_network_without_the_proxy_variables(agents, scene, serve):
    def page(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nWORD_PAGE")

    with (scene.home / ".codex/config.toml").open("a") as config:
        config.write('[shell_environment_policy]\ninherit = "core"\n')
    prompt = f'RUN<<test -z "$http_proxy" && curl -s a.test:{serve(page, HOST_A).port}>>'
    assert "SAW WORD_PAGE END" in agents.inside("codex", prompt, "--allow-host", "a.test").stdout
