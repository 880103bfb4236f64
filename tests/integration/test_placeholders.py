"""A placeholder is real only in a credential header on the way to its own host."""

import base64
import json
import re
import ssl
import sys

import pytest
from support.company import private_authority
from support.echo import Echo
from support.isolation import HOST_A
from support.network import tunnel
from support.scene import bytes_below
from support.servers import read_all, read_head
from support.vendor import REAL, behind_a_proxy

KEY = f"{REAL}/0123456789+abc"
API, OTHER = "https://api.example.com", "https://other.example.com"
SECRET = ("--secret", "TOKEN@api.example.com")
CURL = 'curl -sS -H "Authorization: Bearer $TOKEN"'
CLAUDE = 'curl -sS -H "x-api-key: $ANTHROPIC_API_KEY"'
STATUS = "-o /dev/null -w '%{http_code} '"


@pytest.fixture
def api(scene, stack):
    scene.env |= {"TOKEN": KEY, "ANTHROPIC_API_KEY": KEY}
    hosts = ("api.example.com", "other.example.com", "api.anthropic.com", "claude.ai")
    return behind_a_proxy(scene, stack, Echo, hosts)


@pytest.mark.parametrize("mode", ["isolated", "restricted", "host"])
def test_only_the_credential_header_gets_the_real_value(scene, api, mode):
    script = f'{CURL} -i -A "$TOKEN" -d "$TOKEN" "{API}/?q=$TOKEN"'
    assert REAL in scene.outside(script).stdout
    done = scene.inside(script, *SECRET, "-network", mode)
    _, path, headers, body = api.requests[1]
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert REAL not in f"{path} {body} {headers['User-Agent']} {done.stdout}"
    assert (done.stdout.endswith('*"}'), done.stderr) == (True, "")
    reasons = [each["reason"] for each in scene.report("log")["connections"]]
    assert "--secret: POST with the secret TOKEN" in reasons


def test_nothing_real_is_inside_or_stored(scene, api):
    visible = scene.everything_visible(*SECRET, "--env", "TOKEN", "-m", "claude")
    assert "TOKEN=flar-placeholder-" in visible
    assert not re.search(f"{REAL}|PRIVATE KEY", visible)
    assert REAL.encode() not in bytes_below(scene.state)


def test_a_redirect_is_handed_back_and_other_hosts_stay_opaque(scene, api):
    done = scene.inside(f"{CURL} -v --location-trusted {API}/redirect", *SECRET)
    assert re.findall(r"issuer: .*(flar|trustme)", done.stderr) == ["flar", "trustme"]
    assert api.header("Authorization")[1].startswith("Bearer flar-placeholder-")


def test_another_host_header_and_a_trace_are_refused(scene, api):
    options = ("-H 'Host: other.example.com'", "-H 'Host: api.example.com:8'", f"--request-target {OTHER}/", "-X TRACE")  # fmt: skip
    script = "; ".join(f"{CURL} {STATUS} {each} {API}" for each in options)
    assert scene.inside(script, *SECRET).stdout == "421 421 400 403 "
    assert api.requests == []


def test_basic_credentials_are_decoded_and_scrubbed(scene, api):
    output = scene.inside(f'curl -sSi -u "me:$TOKEN" {API}', *SECRET).stdout
    encoded = base64.b64encode(f"me:{KEY}".encode()).decode()
    assert api.header("Authorization") == [f"Basic {encoded}"]
    assert encoded[8:24] not in output


def test_compression_and_ranges_cannot_hide_the_value(scene, api):
    script = f"{CURL} --compressed -r 0-9 {API}/gzip | tr -d .; {CURL} {STATUS} {API}/brotli"
    assert scene.inside(script, *SECRET).stdout == f"Bearer {'*' * len(KEY)}502 "
    assert (api.header("Range"), api.header("Accept-Encoding")) == (
        [None] * 2,
        ["gzip", "identity"],
    )


def test_a_stream_is_not_held_up_and_a_value_in_pieces_is_found(scene, api):
    run = scene.start(f"{CURL} -N -D headers {API}/stream; cat headers", *SECRET)
    assert run.stdout.readline() == "first\n"
    api.go_on.set()
    rest = run.communicate()[0]
    assert rest.startswith(f"Bearer {'*' * len(KEY)}\n")
    assert REAL not in rest


def inside_with_tls(scene, sandbox, *flags):
    """A way to connect from inside, the sandbox's trust, and its placeholder."""
    script = "cat $SSL_CERT_FILE > trusted.pem; printf %s $TOKEN"
    placeholder = scene.inside(script, *flags).stdout
    context = ssl.create_default_context(cafile=scene.project / "trusted.pem")
    return sandbox(*flags), context, placeholder


def test_a_websocket_works_and_its_frames_are_scrubbed(scene, api, sandbox):
    connect, context, placeholder = inside_with_tls(scene, sandbox, *SECRET)
    with context.wrap_socket(tunnel(connect, "api.example.com:443"), server_hostname="api.example.com") as link:  # fmt: skip
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate"
        link.sendall(f"GET /socket HTTP/1.1\r\nHost: api.example.com\r\nAuthorization: Bearer {placeholder}\r\n{upgrade}\r\n\r\n".encode())  # fmt: skip
        assert read_head(link).startswith(b"HTTP/1.1 101")
        link.sendall(b"ping")
        frames = read_all(link)
    assert (frames.count(b"*"), frames.endswith(b"\x81\x04ping")) == (len(KEY), True)
    assert api.header("Authorization") + api.header("Sec-WebSocket-Extensions") == [
        f"Bearer {KEY}",
        None,
    ]


def test_a_whole_https_url_at_the_proxy_works_as_axios_sends_it(scene, api):
    script = "; ".join(
        f"{CURL} --request-target {url}/ {STATUS} http://x.test" for url in (API, OTHER)
    )
    assert scene.inside(script, *SECRET).stdout == "200 200 "
    assert [KEY in each for each in api.header("Authorization")] == [True, False]


def test_a_program_that_knows_no_proxy_gets_the_swap_and_a_large_body_stays_whole(scene, stack):
    server = stack.enter_context(Echo(private_authority(scene, "a.test"), HOST_A))
    scene.env |= {"TOKEN": KEY, "SSL_CERT_FILE": str(scene.home / "company/ca.pem")}
    body = scene.write(scene.project / "body", bytes(range(256)) * 20000).read_bytes()
    host = f"a.test:{server.port}"
    flags = ("--secret", f"TOKEN@{host}", "--allow-host", "a.test")
    scene.inside(f"{CURL} --noproxy '*' -f --data-binary @body https://{host}", *flags)
    assert (server.header("Authorization"), server.requests[0][3]) == ([f"Bearer {KEY}"], body)


def test_a_server_that_cannot_prove_its_name_or_has_no_tls_gets_nothing(scene, api, stack):
    del scene.env["SSL_CERT_FILE"], scene.env["NODE_EXTRA_CA_CERTS"]
    assert "TLS: " in scene.inside(f"{CURL} {API}", *SECRET).stdout
    assert api.requests == []
    plain = stack.enter_context(Echo(None, HOST_A))
    flags = ("--secret", f"TOKEN@a.test:{plain.port}", "--allow-host", "a.test")
    scene.inside(f"{CURL} -f http://a.test:{plain.port}", *flags, env={"no_proxy": "a.test"})
    assert REAL not in plain.header("Authorization")[0]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_base_url_on_a_forwarded_port(scene, stack, scheme):
    tls = private_authority(scene, "localhost")
    server = stack.enter_context(Echo(tls if scheme == "https" else None))
    scene.env |= {"ANTHROPIC_API_KEY": KEY, "SSL_CERT_FILE": str(scene.home / "company/ca.pem")}
    url = f"{scheme}://localhost:{server.port}"
    scene.write(".claude/settings.json", {"env": {"ANTHROPIC_BASE_URL": url}})
    script = f"{CLAUDE} -f {url}/v1/messages"
    assert REAL not in scene.inside(script, "-m", "claude", "-allow-port", server.port).stdout
    # There, a program inside could listen on that port itself.
    assert (
        "--login token"
        in scene.inside(script, "-m", "claude", "-network", "host", status=None).stderr
    )
    assert [each == KEY for each in server.header("x-api-key")] == [True, False]


@pytest.mark.parametrize("name", [HOST_A, "a.test"])
def test_a_plain_base_url_at_another_address_of_this_machine(scene, stack, name):
    server = stack.enter_context(Echo(None, HOST_A))
    scene.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://{name}:{server.port}"}
    script = f"{CLAUDE} -f $ANTHROPIC_BASE_URL/v1/messages"
    assert scene.inside(script, "-m", "claude", "--allow-host", name).stderr == ""
    assert "only the placeholder" in scene.inside(script, "-m", "claude", "-network", "host").stderr
    assert [each == KEY for each in server.header("x-api-key")] == [True, False]


def test_a_base_url_with_the_address_that_a_server_listens_on(scene, stack):
    server = stack.enter_context(Echo())
    scene.env |= {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": f"http://0.0.0.0:{server.port}"}
    script = f"{CLAUDE} -f $ANTHROPIC_BASE_URL/v1/messages"
    assert REAL not in scene.inside(script, "-m", "claude", "-allow-port", server.port).stdout
    assert server.header("x-api-key") == [KEY]


def test_neither_the_project_nor_the_sandbox_chooses_a_base_url(scene, api):
    settings = {"env": {"ANTHROPIC_BASE_URL": API}}
    scene.write(scene.project / ".claude/settings.json", settings)
    scene.write(scene.project / ".flar.json", {"env": [f"ANTHROPIC_BASE_URL={API}"]})
    scene.flar("trust", "--yes")
    scene.inside(
        f"cd ~/.claude; echo '{json.dumps(settings)}' > new; mv new settings.json", "-m", "claude"
    )
    script = f"grep -q example ~/.claude/settings.json && {CLAUDE} $ANTHROPIC_BASE_URL/v1/messages"
    scene.inside(script, "-m", "claude")
    scene.inside(
        f"{CLAUDE} {API}/v1/messages", "-m", "claude", "--env", f"ANTHROPIC_BASE_URL={API}"
    )
    assert [each == KEY for each in api.header("x-api-key")] == [False, True]


def test_a_new_login_on_the_host_works_in_a_live_run(scene, api):
    def log_in(name):
        scene.write(
            ".claude/.credentials.json", {"claudeAiOauth": {"accessToken": f"{REAL}-{name}"}}
        )

    log_in("first")
    find = "grep -o 'flar-placeholder-[0-9a-f]*' ~/.flar/.credentials.json"
    script = f'old=$({find}); echo read; while [ "$({find})" = $old ]; do sleep 0.05; done; '
    script += f"for TOKEN in $old $({find}); do {CURL} https://api.anthropic.com/v1/messages; done"
    run = scene.start(script, "-m", "claude")
    assert run.stdout.readline() == "read\n"
    log_in("second")
    assert REAL not in run.communicate()[0]
    assert api.header("Authorization") == [f"Bearer {REAL}-second"] * 2


def test_a_placeholder_cannot_be_traded_for_a_key(scene, api):
    mint = "api/oauth/claude_cli/create_api_key"
    paths = (
        mint,
        "api/auth/trusted_devices",
        f"v1/messages/../../{mint}",
        f"v1/messages%2f..%2f..%2f{mint}",
        "v1/messages",
    )
    calls = (f"{CURL} --path-as-is -d x {STATUS} https://api.anthropic.com/{p}" for p in paths)
    script = "TOKEN=$CLAUDE_CODE_OAUTH_TOKEN; " + "; ".join(calls)
    done = scene.inside(script, "-m", "claude", env={"CLAUDE_CODE_OAUTH_TOKEN": f"{REAL}-oauth"})
    assert (done.stdout, len(api.requests)) == ("403 403 403 403 200 ", 1)
    assert "--login token" in done.stderr
    assert "--login token" in scene.report("log", "--blocked")["hosts"][0]["reason"]


@pytest.mark.parametrize(
    ("mode", "login", "statuses"),
    [("restricted", "guarded", "403 403 200 200 "), ("restricted", "token", "403 403 200 200 "), ("isolated", "guarded", "200 " * 4)],
)  # fmt: skip
def test_a_restricted_network_takes_no_one_elses_key(scene, api, mode, login, statuses):
    theirs, url = "-H 'x-api-key: sk-someone-elses-key'", "https://api.anthropic.com/v1/files"
    calls = (f"{CLAUDE} {theirs} {url}", f"curl -s {theirs} https://claude.ai", f'curl -s -H "x-api-key: $MINE" {url}', f"{CLAUDE} -b 'session=theirs' {url}")  # fmt: skip
    script = "; ".join(f"{call} {STATUS}" for call in calls)
    flags = ("-m", "claude", "-network", mode, "--login", login, "--env", "MINE=sk-handed-in-by-me")
    assert scene.inside(script, *flags).stdout == statuses
    assert (api.header("Cookie")[-1] is None) == (mode == "restricted")


@pytest.mark.parametrize(
    ("options", "said"),
    [("challenge", "bot challenge"), ("refusal", "refused the variable ANTHROPIC_API_KEY (401)"), ("x --cacert other.pem", "did not accept flar's certificate")],
)  # fmt: skip
def test_a_swap_that_fails_is_named_with_its_remedy(scene, api, options, said):
    scene.write(scene.project / "other.pem", (scene.home / "company/ca.pem").read_bytes())
    script = f"{CLAUDE} https://api.anthropic.com/v1/messages/{options}; sleep 0.1; echo $ANTHROPIC_API_KEY"
    done = scene.inside(script, "-m", "claude")
    assert re.search(f"flar: .*{re.escape(said)}.*--login token", done.stderr)
    assert REAL not in done.stdout


def test_a_401_that_a_later_request_mends_is_not_reported(scene, api):
    url = "https://api.anthropic.com/v1/messages"
    assert scene.inside(f"{CLAUDE} {url}/refusal {url}", "-m", "claude").stderr == ""


def test_a_remote_servers_header_is_a_placeholder_and_a_local_ones_variable_is_named(scene, api):
    headers = {"Authorization": "Bearer ${TOKEN}", "X-Api-Key": f"{REAL}-literal"}
    local = {"command": "x", "env": {"SLACK_TOKEN": "handed-in", "LEVEL": "debug"}}
    scene.write(
        ".claude.json",
        {"mcpServers": {"far": {"url": f"{API}/mcp", "headers": headers}, "near": local}},
    )
    literal = "$(grep -o 'flar-placeholder-[0-9a-f]*' ~/.claude.json)"
    scene.inside(f'{CURL} -H "X-Api-Key: {literal}" {API}/mcp', "-m", "claude")
    assert api.header("Authorization") + api.header("X-Api-Key") == [
        f"Bearer {KEY}",
        f"{REAL}-literal",
    ]
    assert REAL not in scene.everything_visible("-m", "claude")
    assert real_secrets(scene, "-m", "claude") == [
        "mcpServers.near.env.SLACK_TOKEN in .claude.json"
    ]


def real_secrets(scene, *flags):
    plan = scene.flar("exec", "--dry-run", *flags, "--", "true").stdout
    assert REAL not in plan
    return [name.strip() for name in re.findall(r"(?m)^  inside (.*)", plan)]


def test_a_dry_run_names_every_real_secret(scene):
    scene.env |= {
        "ANTHROPIC_API_KEY": KEY,
        "CODEX_ACCESS_TOKEN": f"e30.e30.{REAL}",
        "MY_PASSWORD": KEY,
    }
    scene.write(".gemini/antigravity-cli/antigravity-oauth-token", KEY)
    assert real_secrets(scene, "-m", "claude") == []
    assert real_secrets(scene, "-m", "claude", "--login", "token") == [
        "the variable ANTHROPIC_API_KEY"
    ]
    assert real_secrets(scene, "-m", "codex") == ["the variable CODEX_ACCESS_TOKEN"]
    assert real_secrets(scene, "-m", "agy") == ["the file antigravity-oauth-token"]
    assert real_secrets(scene, "--env", "MY_PASSWORD") == ["the variable MY_PASSWORD"]
    scene.write(".claude/settings.json", {"apiKeyHelper": "pass show key"})
    assert real_secrets(scene, "-m", "claude") == ["what apiKeyHelper in settings.json prints"]
    scene.write(".npmrc", f"//mirror.example.com/me/:_authToken={KEY}\n")
    assert real_secrets(scene, "--grant", "registries") == []
    assert real_secrets(scene, "--ro", "~/.npmrc") == [f"{scene.home}/.npmrc"]
    url = f"//mirror.example.com/{REAL}-a1B2c3D4/me/"
    scene.write(".npmrc", f"registry=https:{url}\n{url}:_authToken={KEY}\n")
    assert real_secrets(scene, "--grant", "registries") == [
        "a token in the URL of mirror.example.com in .npmrc"
    ]
    assert not scene.state.exists()


def test_claude_finds_its_key_approved(scene):
    scene.env["ANTHROPIC_API_KEY"] = KEY
    scene.write(
        ".claude.json", {"customApiKeyResponses": {"approved": [KEY[-20:], "end-of-another-key"]}}
    )
    key, notebook = scene.inside(
        "echo $ANTHROPIC_API_KEY; cat ~/.claude.json", "-m", "claude"
    ).stdout.splitlines()
    assert json.loads(notebook)["customApiKeyResponses"] == {"approved": [key[-20:]]}


def test_a_projects_secret_needs_trust_and_a_wrong_one_is_explained(scene, api):
    scene.write(
        scene.project / ".flar.json", {"secrets": ["TOKEN@api.example.com"], "login": "token"}
    )
    assert scene.inside("echo $TOKEN").stdout == "\n"
    (scene.project / ".flar.json").unlink()
    done = scene.flar("exec", "--secret", f"TOKEN={KEY}", "true", status=2)
    assert ("NAME@HOST" in done.stderr, REAL in done.stderr) == (True, False)
    assert "no such variable" in scene.inside("true", "--secret", "UNSET@example.com").stderr


def test_only_the_first_launch_makes_certificates(scene, api):
    def imports():
        script = "import sys; sys.argv[1:] = 'exec -m claude -- curl -sSf https://api.anthropic.com'.split(); from flar.app.main import main; main()"
        return scene.run(sys.executable, "-X", "importtime", "-c", script).stderr

    first, second = imports(), imports()
    assert ["cryptography" in first, "cryptography" in second] == [True, False]
    unused = ("github_cli", "registry_files", "references", "domain.rules", "domain.layers")
    assert [name for name in unused if f".{name}\n" in second] == []
