"""Refresh tokens stay outside, and the host stays logged in. No real vendor is involved."""

import fcntl
import hashlib
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from support.company import private_authority
from support.isolation import HOST_A
from support.scene import bytes_below, processes_with, signal_all, wait_for
from support.vendor import CODEX, FIRST, ISSUER, MCP, Vendor, behind_a_proxy, jwt

import flar

EXPIRED = {
    "claude": (".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "old", "refreshToken": FIRST, "expiresAt": 1000, "scopes": ["user:inference"]}}),
    "codex": (".codex/auth.json", {"tokens": {"id_token": jwt(), "access_token": jwt(exp=1), "refresh_token": FIRST, "account_id": "1"}, "last_refresh": "2020-01-01T00:00:00Z"}),
}  # fmt: skip
# Everything that a process inside can read: its files, its environment, and its agent's login.
SEARCH = "RUN<<grep -rsa --exclude-dir=node_modules --exclude-dir=pkg 'real-valu[e]' ~ /tmp /proc/*/environ || echo WORD_$((6*7))>>"


@pytest.fixture
def vendor(agents, scene, stack):
    """The real agents, logged in by subscription, with the vendors behind a company's proxy."""
    del scene.env["ANTHROPIC_BASE_URL"], scene.env["ANTHROPIC_AUTH_TOKEN"]
    scene.write(".codex/config.toml", CODEX)
    return behind_a_proxy(scene, stack)


@pytest.mark.parametrize("mode", ["isolated", "host"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_expired_login_is_refreshed_inside_and_the_host_still_works(
    agents, scene, vendor, name, mode
):
    login = scene.write(*EXPIRED[name])
    done = agents.inside(name, SEARCH, "-network", mode)
    assert "SAW WORD_42 END" in done.stdout
    assert not re.search("flar: (?!blocked)", done.stderr)
    assert vendor.spent == [FIRST]
    assert vendor.current in login.read_text()
    assert login.stat().st_mode & 0o777 == 0o600
    assert b"real-value" not in bytes_below(scene.state)
    assert "SAW END" in agents.outside(name, "hello")
    assert vendor.spent == [FIRST]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_two_sandboxes_and_the_host_refresh_together(agents, scene, vendor, name):
    login = scene.write(*EXPIRED[name])
    vendor.before_answer = lambda: time.sleep(2)
    with ThreadPoolExecutor() as pool:
        runs = [
            pool.submit(agents.inside, name, "hello", cwd=at) for at in (scene.project, scene.other)
        ]
        wait_for(lambda: vendor.requests)
        assert "SAW END" in agents.outside(name, "hello")
        assert all("SAW END" in run.result().stdout for run in runs)
    assert [request["refresh_token"] for request in vendor.requests] == vendor.spent
    assert vendor.current in login.read_text()


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_sandbox_waits_for_the_hosts_own_refresh(agents, scene, vendor, name):
    scene.write(*EXPIRED[name])
    # Codex holds no lock while it asks, so nothing can tell that the token is already spent.
    vendor.revokes = name == "claude"
    vendor.before_answer = lambda: wait_for(lambda: is_sleeping(refresh_process(scene)))
    with ThreadPoolExecutor() as pool:
        host = pool.submit(agents.outside, name, "hello", cwd=scene.other)
        wait_for(lambda: vendor.requests)
        assert "SAW END" in agents.inside(name, "hello").stdout
        assert "SAW END" in host.result()
    assert vendor.spent == [FIRST]


THEIRS = "curl -s -o /dev/null -w 'WORD_%{http_code} ' -H 'x-api-key: someone-elses-key' https://api.anthropic.com/v1/files"


def test_login_token_on_a_restricted_network_takes_only_its_renewed_token(agents, scene, vendor):
    scene.write(*EXPIRED["claude"])
    done = agents.inside("claude", f"RUN<<{THEIRS}>>", "-network", "restricted", "--login", "token")
    assert ("SAW WORD_403 END" in done.stdout, vendor.spent) == (True, [FIRST])


def test_a_login_made_inside_a_restricted_network_is_the_only_one(scene, stack):
    vendor = behind_a_proxy(scene, stack)
    script = f"""
        renew() {{ answer=$(curl -s --compressed -d '{{"grant_type": "refresh_token", "refresh_token": "'$1'"}}' https://platform.claude.com/v1/oauth/token); }}
        token() {{ echo "$answer" | sed 's/.*"'$1'_token": "\\([^"]*\\).*/\\1/'; }}
        ask() {{ curl -s -o /dev/null -w '%{{http_code}} ' -H "x-api-key: $(token access)" -d {{}} https://api.anthropic.com/v1/messages; }}
        renew {FIRST}; ask; {THEIRS}; renew $(token refresh); ask; echo; read x
        renew someone-elses-token; ask
    """
    run = scene.start(script, "-m", "claude", "-network", "restricted")
    assert run.stdout.readline() == "200 WORD_403 200 \n"
    vendor.current = "someone-elses-token"
    assert (run.communicate("\n")[0], len(vendor.spent)) == ("403 ", 3)


def test_a_codex_login_in_the_keyring(agents, scene, vendor, keyring):
    scene.write(".codex/config.toml", CODEX + 'cli_auth_credentials_store = "keyring"\n')
    digest = hashlib.sha256(bytes(scene.home / ".codex")).hexdigest()[:16]
    item = f"service 'Codex Auth' username 'cli|{digest}'"
    keyring(item, json.dumps(EXPIRED["codex"][1]))
    assert "flar-placeholder" in scene.inside(f"secret-tool lookup {item}", "-m", "codex").stdout
    assert "SAW END" in agents.inside("codex", "hello").stdout
    assert vendor.current in scene.outside(f"secret-tool lookup {item}").stdout
    assert "SAW END" in agents.outside("codex", "hello")
    assert vendor.spent == [FIRST]


class Hostile:
    """curl in Codex's place, with a user's profile that moves the token host to a test host."""

    def __init__(self, scene, stack):
        self.scene, self.flags = scene, ("-m", "codex", "--allow-host", "a.test")
        self.vendor = stack.enter_context(Vendor(private_authority(scene, "a.test"), HOST_A))
        self.url = f"https://a.test:{self.vendor.port}"
        profile = (Path(flar.__file__).parent / "adapters/agents/codex.toml").read_text()
        moved = f'host = "a.test"\nport = {self.vendor.port}'
        scene.write(
            ".config/flar/agents/codex.toml", profile.replace('host = "auth.openai.com"', moved)
        )
        scene.env["SSL_CERT_FILE"] = str(scene.home / "company/ca.pem")
        self.login = scene.write(*EXPIRED["codex"])
        self.before = self.login.read_bytes()

    def post(self, more="", path="/oauth/token", options=""):
        body = f"""'{{"grant_type": "refresh_token", "refresh_token": "'$p'"{more}}}'"""
        find = "p=${p:-$(grep -o '\"flar-placeholder-[0-9a-f]*' ~/.codex/auth.json | tail -1 | cut -c2-)}"
        return f"{find}; curl -sS -w ' %{{http_code}}\\n' {options} -d {body} {self.url}{path}"

    def run(self, script, *flags, **options):
        return self.scene.inside(script, *self.flags, *flags, **options)


@pytest.fixture
def hostile(scene, stack):
    return Hostile(scene, stack)


@pytest.mark.parametrize("mode", ["isolated", "restricted", "host"])
def test_the_answer_holds_the_placeholder_and_no_token(hostile, mode):
    output = hostile.run(hostile.post() + "; echo $p", "-network", mode).stdout
    answer, placeholder = output.split(" 200\n")
    tokens = [value for name, value in json.loads(answer).items() if name.endswith("_token")]
    assert [("flar-placeholder" in each) for each in tokens] == [True] * 3
    # Claude never tries a refresh token again that has once failed.
    assert placeholder.strip() not in tokens
    assert "real-value" not in output
    assert hostile.vendor.current in hostile.login.read_text()


def test_no_token_and_no_key_of_the_authority_is_inside(hostile, scene):
    visible = scene.everything_visible("-m", "codex")
    assert b"PRIVATE KEY" in bytes_below(scene.state)
    assert "flar-placeholder" in visible
    assert not re.search("real-value|PRIVATE KEY", visible)


def test_only_one_field_of_one_request_is_substituted(hostile):
    extra = """, "client_id": "'$p'", "scope": "less", "Refresh_Token": "mine", "code": "mine\""""
    script = [hostile.post(path="/other/token")]
    script += [
        "p=flar-placeholder-0; " + hostile.post() + "; p=",
        hostile.post(extra, options='-H "X-Echo: $p"'),
    ]
    assert "real-value" not in hostile.run("; ".join(script)).stdout
    *others, refresh = hostile.vendor.requests
    assert [each["refresh_token"][:17] for each in others] == ["flar-placeholder-"] * 2
    assert (refresh.keys(), refresh["refresh_token"]) == (
        {"grant_type", "refresh_token", "client_id"},
        FIRST,
    )
    assert not re.search("X-Echo|b.test", hostile.vendor.headers_seen[-1])
    assert "flar-placeholder" not in hostile.login.read_text()


def test_other_requests_to_the_token_host_pass_unchanged(hostile):
    script = f"curl -sS -H 'X-Mine: 1' -w '%{{http_code}} ' {hostile.url}/docs?q=1 {hostile.url}/accounts/check"
    assert hostile.run(script).stdout == hostile.scene.outside(script).stdout
    seen = [each.replace("Accept-Encoding: identity\n", "") for each in hostile.vendor.headers_seen]
    assert seen[:2] == seen[2:]


def test_other_hosts_stay_opaque(hostile, scene, stack):
    other = stack.enter_context(Vendor(private_authority(scene, "a.test"), HOST_A))
    script = f"curl -sSv https://a.test:{other.port}/ 2>&1 | grep issuer:"
    assert "trustme" in hostile.run(script).stdout


def test_a_forged_login_inside_changes_nothing_outside(hostile):
    forged = json.dumps(
        {"tokens": {"access_token": "theirs", "refresh_token": "theirs", "account_id": "1"}}
    )
    for save in ("> auth.json", "> new && mv new auth.json"):
        hostile.run(f"cd ~/.codex; echo '{forged}' {save}; sleep 0.3")
        assert hostile.login.read_bytes() == hostile.before
    assert "theirs" not in hostile.run("cat ~/.codex/auth.json").stdout


def test_a_refresh_with_the_sandboxs_own_token_is_not_saved(hostile):
    hostile.vendor.current = "theirs"
    assert hostile.run("p=theirs; " + hostile.post()).stdout.endswith(" 200\n")
    assert hostile.login.read_bytes() == hostile.before


def test_a_refresh_elsewhere_is_answered_from_the_hosts_login(hostile, scene):
    script = hostile.post().replace("; curl", "; echo found; read x; curl")
    waiting = scene.start(script, *hostile.flags, cwd=scene.other)
    assert waiting.stdout.readline() == "found\n"
    first = json.loads(hostile.run(hostile.post()).stdout.removesuffix(" 200\n"))
    second = json.loads(waiting.communicate("\n")[0].removesuffix(" 200\n"))
    assert first["access_token"] == second["access_token"]
    assert len(hostile.vendor.requests) == 1


@pytest.mark.parametrize("status", [400, 503])
def test_a_vendors_error_leaves_the_file_whole_and_echoes_nothing(hostile, status):
    hostile.vendor.error = status
    done = hostile.run(hostile.post())
    assert done.stdout == f'{{"error": "invalid_grant"}} {status}\n'
    assert f"could not be refreshed: a.test answered {status}" in done.stderr
    assert hostile.login.read_bytes() == hostile.before


@pytest.mark.parametrize("authority", ["none", "one that the sandbox can write"])
def test_a_server_that_the_host_does_not_trust_gets_no_token(hostile, scene, authority):
    path = Path(scene.env.pop("SSL_CERT_FILE"))
    if authority != "none":
        scene.env["SSL_CERT_FILE"] = str(path.rename(scene.project / "ca.pem"))
    done = hostile.run(hostile.post())
    assert (done.stdout.split()[-1], hostile.vendor.requests) == ("503", [])
    assert "TLS" in done.stderr


@pytest.mark.parametrize("how", ["the sandbox hangs up", "flar is killed", "flar is stopped"])
def test_the_answer_is_saved_even_if(hostile, scene, how):
    go_on = threading.Event()
    hostile.vendor.before_answer = lambda: go_on.wait(30)
    run = scene.start(f"{hostile.post()} & read x", *hostile.flags)
    wait_for(lambda: hostile.vendor.spent)
    if how == "the sandbox hangs up":
        run.stdin.close()
    else:
        signal_all([-run.pid], 9 if how == "flar is killed" else 19)
    time.sleep(0.5)
    assert hostile.login.stat().st_size == len(hostile.before)
    go_on.set()
    wait_for(lambda: hostile.vendor.current in hostile.login.read_text())
    assert json.loads(hostile.login.read_text())["tokens"]["account_id"] == "1"


def test_a_refresh_process_that_dies_is_reported(hostile, scene):
    go_on = threading.Event()
    hostile.vendor.before_answer = lambda: go_on.wait(30)
    run = scene.start(hostile.post(), *hostile.flags)
    wait_for(lambda: hostile.vendor.spent)
    signal_all([refresh_process(scene)], 9)
    output, said = run.communicate()
    go_on.set()
    assert output.endswith(" 503\n")
    assert "could not be refreshed: flar's refresh process ended with signal 9" in said


def refresh_process(scene):
    for pid in processes_with("credentials.refresh import"):
        with suppress(OSError):  # It has ended, or is another user's.
            if f"HOME={scene.home}\0".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                return pid
    return None


def is_sleeping(pid):
    """As it does while it waits for a lock, or for the host's own refresh."""
    return pid and "nanosleep" in Path(f"/proc/{pid}/wchan").read_text()


def test_the_agents_own_lock_is_respected_and_a_linked_login_stays_a_link(hostile, scene):
    real = hostile.login.rename(scene.folder("vault") / "auth.json")
    hostile.login.symlink_to(real)
    with open(scene.home / ".codex/auth.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        run = scene.start(hostile.post(), *hostile.flags)
        wait_for(lambda: is_sleeping(refresh_process(scene)))
        assert not hostile.vendor.requests
    assert run.communicate()[0].endswith(" 200\n")
    assert hostile.login.is_symlink()
    assert hostile.vendor.current in real.read_text()
    assert os.listdir(real.parent) == ["auth.json"]


def test_a_flood_of_refreshes_is_cut_off(hostile):
    output = hostile.run(
        f"for n in $(seq 12); do {hostile.post(options='-o /dev/null')}; done"
    ).stdout
    assert output.split() == ["200"] * 10 + ["429"] * 2
    assert hostile.vendor.current in hostile.login.read_text()


def test_on_the_hosts_network_the_proxy_serves_only_the_sandbox(hostile, scene):
    run = scene.start("echo ${HTTPS_PROXY##*@}; read x", *hostile.flags, "-network", "host")
    script = f"curl -s -x {run.stdout.readline().strip()} -w '%{{http_connect}}' {hostile.url}"
    assert scene.outside(script, status=None).stdout == "407"


def test_login_copy_lends_the_real_token_and_needs_trust_in_a_project(hostile, scene):
    script = f"cat ~/.codex/auth.json; curl -sSv {hostile.url} 2>&1 | grep issuer:"
    assert re.search(f"(?s){FIRST}.*trustme", hostile.run(script, "--login", "copy").stdout)
    scene.write(scene.project / ".flar.json", {"login": "copy"})
    assert re.search("(?s)flar-placeholder.*flar [0-9a-f]{8}", hostile.run(script).stdout)


def test_a_gzipped_answer_is_saved(hostile):
    hostile.vendor.always_gzips = True
    assert hostile.run(hostile.post()).stdout.endswith(" 200\n")
    assert hostile.vendor.current in hostile.login.read_text()


def test_login_token_gives_the_access_token_and_no_other(hostile):
    output = hostile.run(hostile.post() + "; cat ~/.codex/auth.json", "--login", "token").stdout
    answer = json.loads(output.split(" 200\n")[0])
    assert answer["access_token"] in hostile.vendor.access_tokens
    assert "flar-placeholder" in answer["id_token"]
    assert (FIRST in output, hostile.vendor.current in output) == (False, False)


class RemoteServer:
    """curl in Claude's place, with the host's token for an MCP server."""

    def __init__(self, scene, stack, expires):
        self.scene, self.vendor = scene, behind_a_proxy(scene, stack)
        url = "https://mcp.example.com/mcp"
        scene.write(".claude.json", {"mcpServers": {"my.server": {"url": url}}})
        entry = {"serverUrl": url, "accessToken": "real-value-old", "refreshToken": FIRST, "expiresAt": expires, "clientId": "c", "clientSecret": "real-value"}  # fmt: skip
        self.login = scene.write(EXPIRED["claude"][0], {"mcpOAuth": {"my.server|1": entry}, "x": 1})
        find = "p=$(grep -o 'flar-placeholder-[0-9a-f]*' ~/.flar/.credentials.json | head -1)"
        self.call = f"""{find}; curl -sSL -o /dev/null -w '%{{http_code}} ' -H "Authorization: Bearer $p" -d '{{"id":1}}' {url}"""


@pytest.mark.parametrize("expires", [1000, 4e12], ids=["expired", "revoked"])
def test_a_remote_servers_token_is_renewed_once(scene, stack, expires):
    server = RemoteServer(scene, stack, expires)
    assert "real-value" not in scene.everything_visible("-m", "claude")
    done = scene.inside(f"for n in 1 2 3; do ({server.call}) & done; wait", "-m", "claude")
    assert (done.stdout, done.stderr) == ("200 200 200 ", "")
    assert server.vendor.spent == [FIRST]
    assert server.vendor.requests[0]["resource"] == "https://mcp.example.com/mcp"
    saved = json.loads(server.login.read_text())
    assert (saved["x"], saved["mcpOAuth"]["my.server|1"]["refreshToken"]) == (
        1,
        server.vendor.current,
    )


def test_two_runs_take_turns_although_the_agent_has_no_lock(scene, stack, keyring):
    vendor, both_ask = behind_a_proxy(scene, stack), threading.Barrier(2)

    def give_the_other_time():
        with suppress(threading.BrokenBarrierError):
            both_ask.wait(1)

    vendor.before_answer = give_the_other_time
    scene.write(".copilot/mcp-config.json", {"mcpServers": {"mine": {"url": MCP}}})
    client = {"serverUrl": MCP, "authorizationServerUrl": ISSUER, "clientId": "c"}
    scene.write(".copilot/mcp-oauth-config/k.json", client)
    tokens = {"accessToken": "real-value-old", "refreshToken": FIRST, "expiresAt": 1}
    keyring("service copilot-mcp-oauth username k", json.dumps(tokens))
    find = "secret-tool lookup service copilot-mcp-oauth | grep -o 'flar-placeholder-[0-9a-f]*'"
    call = f"""curl -so /dev/null -w '%{{http_code}}' -H "Authorization: Bearer $p" -d '{{"id":1}}' {MCP}"""
    script = f"p=$({find} | head -1); echo ready; read x; {call}"
    runs = [scene.start(script, "-m", "copilot") for _ in range(2)]
    assert [run.stdout.readline() for run in runs] == ["ready\n"] * 2
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda run: run.communicate("\n")[0], runs)) == ["200"] * 2
    assert [each["refresh_token"] for each in vendor.requests] == [FIRST]


def test_a_remote_servers_failed_renewal_is_reported(scene, stack):
    server = RemoteServer(scene, stack, 1000)
    server.vendor.error = 400
    done = scene.inside(f"{server.call}; {server.call}", "-m", "claude")
    assert (done.stdout, len(server.vendor.requests)) == ("401 401 ", 1)
    assert "could not be refreshed: login.example.com answered 400" in done.stderr


def test_a_login_with_no_access_token_yet_does_not_get_the_real_one(hostile):
    login = json.loads(hostile.before)
    login["tokens"]["access_token"] = ""
    hostile.login.write_text(json.dumps(login))
    output = hostile.run(hostile.post()).stdout
    assert output.endswith(" 200\n")
    assert json.loads(hostile.login.read_text())["tokens"]["access_token"] not in output
