"""A login inside opens the host's browser, and its callback arrives."""

import socket
from contextlib import contextmanager
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from support.agents import get_ready
from support.scene import FLAR, PYTHON, wait_for
from support.terminal import Terminal

from flar.adapters.network.listeners import is_free

CLIENT = "client_id=9d1c250a-e61b-44d9-88ed-5944d1962f5e"
# Listens, and after each `!` opens the next address. It ends with a callback, or after a `q`.
AGENT = """\
import http.server, os, subprocess, sys, threading, tty
class Callback(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(b"signed in")
        self.server.socket.close()
server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[2])), Callback)
threading.Thread(target=server.handle_request, daemon=True).start()
tty.setraw(0)
print("ready", flush=True)
for number, address in enumerate(sys.argv[3:]):
    while os.read(0, 1) != b"!": pass
    print("status", number, subprocess.call([os.environ["BROWSER"], address]), flush=True)
while os.read(0, 1) != b"q": pass
"""
KEY, ANSWER = "!", "\x1b]l!\x1b\\"


def page(port, client=CLIENT):
    callback = quote(f"http://localhost:{port}/callback", safe="")
    return f"https://claude.com/cai/oauth/authorize?{client}&redirect_uri={callback}"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def opened(scene):
    """A stand-in for the desktop's opener, and the addresses that it has been given."""
    log = scene.write("opened", "")
    scene.stand_in(
        "xdg-open", f'echo "$PWD $(grep SigBlk /proc/self/status)" >{log}.how; echo "$@" >>{log}'
    )
    scene.env["DISPLAY"] = ":0"
    return lambda: log.read_text().splitlines()


@contextmanager
def agent(scene, port, *addresses, flags=()):
    scene.write("work/alpha/agent.py", AGENT)
    scene.stand_in("claude", f'exec {PYTHON} agent.py "$@"')
    with Terminal(scene, FLAR, "-m", "claude", *flags, "--", port, *addresses) as terminal:
        terminal.expect("ready")
        yield terminal
        terminal.press("q")
        assert terminal.wait() == 0


def until_said(scene, text):
    """flar says it at the end, but has it in the run's record at once."""
    wait_for(lambda: text in scene.flar("log").stdout)


@pytest.mark.parametrize("network", ["isolated", "restricted", "host"])
def test_the_page_opens_and_the_port_is_published_until_its_callback(scene, opened, port, network):
    with agent(scene, port, page(port), flags=("-network", network)) as terminal:
        assert is_free(port) == (network != "host")
        terminal.press(KEY)
        assert wait_for(opened) == [page(port)]
        assert scene.run("curl", "-s", f"http://localhost:{port}/callback").stdout == "signed in"
        wait_for(lambda: is_free(port))
    assert (scene.home / "opened.how").read_text().split() == ["/", "SigBlk:", "0" * 16]


def test_each_page_needs_a_key_of_its_own_and_an_answer_is_none(scene, opened, port):
    with agent(scene, port, page(port), page(port)) as terminal:
        for count in (0, 1):
            terminal.press(ANSWER)
            wait_for(lambda n=count: terminal.read() and terminal.text.count("press Space") > n)
            assert (len(opened()), is_free(port)) == (count, count == 0)
            terminal.press(" ")
            wait_for(lambda n=count: len(opened()) > n)


def test_nothing_opens_without_a_terminal(scene, opened, port):
    script = f"xdg-open '{page(port)}'; read x"
    run = scene.start(script, "-m", "claude")
    assert "the run has no terminal" in run.stderr.readline()
    assert opened() == []


def test_other_addresses_and_ports_are_refused(scene, opened, port):
    others = ("https://a.test/", page(port, "client_id=other"), page(port + 1), page(port))
    with socket.create_server(("127.0.0.1", port)), agent(scene, port, *others) as terminal:
        terminal.press(KEY)
        terminal.expect("status 0 3")
        for reason in ("its address is not", "nothing inside waits", "Address already in use"):
            terminal.press(KEY)
            until_said(scene, reason)
    assert opened() == []


def test_a_run_opens_only_a_few_pages(scene, opened, port):
    with agent(scene, port, *[page(port)] * 6) as terminal:
        for count in range(1, 6):
            terminal.press(KEY)
            wait_for(lambda count=count: len(opened()) == count)
        terminal.press(KEY)
        until_said(scene, "at most 5")
    assert len(opened()) == 5


def test_the_users_browser_is_taken_but_never_from_the_project(scene, opened, port):
    planted = scene.write("work/alpha/browser", f"#!/bin/sh\n: >{scene.home}/ran\n", 0o755)
    scene.env["BROWSER"] = f"{planted}:absent:xdg-open --tab %s"
    with agent(scene, port, page(port)) as terminal:
        terminal.press(KEY)
        assert wait_for(opened) == [f"--tab {page(port)}"]
    assert not (scene.home / "ran").exists()


def call_back(scene, address):
    """As the vendor's page would have the browser do."""
    query = parse_qs(urlsplit(address).query)
    target = f"{query['redirect_uri'][0]}?code=made-up&state={query['state'][0]}"
    scene.run("curl", "-s", "-m", "5", target, status=None)


@pytest.mark.parametrize(
    ("line", "address", "after"),
    [
        ("claude auth login", "https://claude.com/cai/oauth/authorize?", "Couldn't log in"),
        ("codex login", "https://auth.openai.com/oauth/authorize?", "exchange failed"),
        ("copilot login", "https://github.com/login/oauth/authorize?", "Login failed"),
    ],
    ids=["claude", "codex", "copilot"],
)
def test_a_real_login_command_gets_its_callback(agents, scene, opened, line, address, after):
    """The agent then tries to exchange the code, and no vendor is there."""
    name, *arguments = line.split()
    del scene.env["ANTHROPIC_AUTH_TOKEN"], scene.env["COPILOT_OFFLINE"]
    with agents.terminal(name, "--", *arguments) as terminal:
        terminal.expect("press Space to open the browser")
        assert opened() == []
        terminal.press(" ")
        assert wait_for(opened)[0].startswith(address)
        assert after not in terminal.text
        call_back(scene, opened()[0])
        terminal.expect(after)


def test_claudes_slash_login_gets_its_callback(agents, scene, opened):
    with agents.terminal("claude") as terminal:
        get_ready(terminal, "claude")
        terminal.submit("/login")
        terminal.expect("Select login method")
        terminal.settle()
        terminal.press("\r")
        terminal.expect("Paste code")
        assert wait_for(opened)[0].startswith("https://claude.com/cai/oauth/authorize?")
        call_back(scene, opened()[0])
        terminal.expect("OAuth error")
