"""Each real agent, with each kind of login, finishes a turn while no real value is inside."""

import hashlib
import json
import re
import shutil
import threading
import time

import pytest
from support.memory import search
from support.scene import bytes_below
from support.vendor import CODEX, FIRST, ISSUER, MCP, REAL, behind_a_proxy, jwt

KEY, GITHUB = f"sk-{REAL}-key-0123456789", f"gho_{REAL}-0123456789"
USER = {"host": "https://github.com", "login": "me"}
COPILOT = {"lastLoggedInUser": USER, "loggedInUsers": [USER]}
OPENCODE_AUTH, OPENCODE = ".local/share/opencode/auth.json", ".config/opencode/opencode.json"
# A name in capitals is a variable, and any other a file.
LOGINS = {
    "claude key": {"ANTHROPIC_API_KEY": KEY},
    "claude key in its notebook": {".claude.json": {"primaryApiKey": KEY}},
    "claude gateway in its settings": {".claude/settings.json": {"env": {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_BASE_URL": "https://provider.example.com/anthropic"}}},
    "claude long-lived token": {"CLAUDE_CODE_OAUTH_TOKEN": KEY},
    "claude subscription": {".claude/.credentials.json": {"claudeAiOauth": {"accessToken": f"{REAL}-old", "refreshToken": FIRST, "expiresAt": 1000, "scopes": ["user:inference", "user:profile", "user:mcp_servers"]}, "designOauth": {"accessToken": KEY}}},
    "codex key": {".codex/auth.json": {"OPENAI_API_KEY": KEY}, ".codex/.env": f"OTHER={REAL}"},
    "codex key in a variable": {"CODEX_API_KEY": KEY},
    "codex keyring": {".codex/config.toml": CODEX + 'cli_auth_credentials_store = "keyring"\n'},
    "codex access token": {"CODEX_ACCESS_TOKEN": f"at-{KEY}"},
    "codex subscription": {".codex/auth.json": {"tokens": {"id_token": jwt(), "access_token": jwt(exp=1), "refresh_token": FIRST, "account_id": "1"}, "last_refresh": "2020-01-01T00:00:00Z"}},
    "copilot token": {"COPILOT_GITHUB_TOKEN": GITHUB},
    "copilot keyring": {".copilot/config.json": COPILOT},
    "copilot file": {".copilot/config.json": {**COPILOT, "authTokens": {"https://github.com:me": {"token": GITHUB}, "https://github.com:other": {"token": KEY}}}},
    "copilot by gh": {".config/gh/hosts.yml": f"github.com:\n  user: me\n  oauth_token: {GITHUB}\nother.example.com:\n  oauth_token: {KEY}\n"},
    "copilot own provider": {"COPILOT_PROVIDER_BASE_URL": "https://provider.example.com/v1", "COPILOT_PROVIDER_API_KEY": KEY, "COPILOT_OFFLINE": "true"},
    "reasonix key": {".reasonix/.env": f"DEEPSEEK_API_KEY={KEY}\nOTHER={REAL}\n"},
    "qwen key": {".qwen/.env": f'OPENAI_API_KEY="{KEY}"\r\nOPENAI_BASE_URL=https://provider.example.com/v1\r\nOPENAI_MODEL=m\r\n'},
    "opencode key": {OPENCODE_AUTH: {"anthropic": {"type": "api", "key": KEY}}, OPENCODE: {"model": "anthropic/claude-sonnet-4-5"}},
    "opencode subscription": {OPENCODE_AUTH: {"openai": {"type": "oauth", "access": f"{REAL}-old", "refresh": FIRST, "expires": 1000, "accountId": "1"}}, OPENCODE: {"model": "openai/gpt-5.4"}},
    "opencode copilot": {OPENCODE_AUTH: {"github-copilot": {"type": "oauth", "access": GITHUB, "refresh": GITHUB, "expires": 0}}, OPENCODE: {"model": "github-copilot/gpt-4.1"}},
}  # fmt: skip
# The agent shows the model all that it has.
PROMPT = (
    "RUN<<env | grep flar-place; cat ~/.flar/.cred* ~/.flar/auth.json ~/.flar/.env; touch done>>"
)


@pytest.fixture
def vendor(agents, scene, stack):
    for name in [name for name in scene.env if re.match("ANTHROPIC|COPILOT|KEY_|TEST_", name)]:
        del scene.env[name]
    for folder in (".reasonix", ".qwen", ".config/opencode"):
        shutil.rmtree(scene.home / folder)
    scene.write(".codex/config.toml", CODEX)
    scene.env["COPILOT_MODEL"], agents.flags = "gpt-4.1", []
    made = behind_a_proxy(scene, stack)
    made.access_tokens |= {KEY, GITHUB, f"at-{KEY}"}
    return made


@pytest.mark.parametrize("kind", LOGINS)
def test_a_turn_finishes_with_no_real_value_inside(agents, scene, vendor, request, kind):
    for name, value in LOGINS[kind].items():
        scene.env.update({name: value}) if name.isupper() else scene.write(name, value)
    if kind == "copilot keyring":
        request.getfixturevalue("keyring")(
            "service copilot-cli username https://github.com:me", GITHUB
        )
    elif kind == "codex keyring":
        digest = hashlib.sha256(bytes(scene.home / ".codex")).hexdigest()[:16]
        login = json.dumps(LOGINS["codex subscription"][".codex/auth.json"])
        request.getfixturevalue("keyring")(f"service 'Codex Auth' username 'cli|{digest}'", login)
    bodies, searches = [], []

    def look_inside(body):
        bodies.append(body)
        if (scene.project / "done").exists() and not searches:
            searches.append(search(scene, REAL, "flar-placeholder-"))

    vendor.on_request = look_inside
    done = agents.inside(kind.split()[0], PROMPT, "-network", "restricted")
    assert "SAW END" in done.stdout
    (found,) = searches
    assert not found[REAL]
    assert any(place.startswith("memory") for place in found["flar-placeholder-"])
    assert REAL.encode() not in b"".join(bodies) + bytes_below(scene.state)
    assert vendor.spent == ([FIRST] if re.search("subscription|codex keyring", kind) else [])
    assert not re.search("flar: (?!blocked)|--login", done.stderr)


def test_claude_reaches_a_remote_server_whose_token_has_expired(agents, scene, vendor):
    url = "https://mcp.example.com/mcp"
    scene.env["ANTHROPIC_API_KEY"] = KEY
    server = {"type": "http", "url": url, "headers": {}}
    scene.write(".claude.json", {"mcpServers": {"mine": server}})

    digest = hashlib.sha256(json.dumps(server, separators=(",", ":")).encode()).hexdigest()[:16]
    entry = {"serverName": "mine", "serverUrl": url, "accessToken": f"{REAL}-old", "refreshToken": FIRST, "expiresAt": 1000, "clientId": "c"}  # fmt: skip
    login = scene.write(".claude/.credentials.json", {"mcpOAuth": {f"mine|{digest}": entry}})
    assert "Connected" in scene.flar("-m", "claude", "--", "mcp", "list").stdout
    assert vendor.current in login.read_text()
    assert "Connected" in scene.run("claude", "mcp", "list").stdout
    assert vendor.spent == [FIRST]


def search_once_connected(scene, vendor):
    """The server has quoted its token to the agent by then."""
    searches = []

    def look_inside(body):
        if b"notifications/initialized" in body and not searches:
            searches.append(search(scene, REAL)[REAL])

    vendor.on_request = look_inside
    return searches


def codex_server_key(name):
    server = json.dumps({"type": "http", "url": MCP, "headers": {}}, separators=(",", ":"))
    return f"{name}|{hashlib.sha256(server.encode()).hexdigest()[:16]}"


@pytest.mark.parametrize(("store", "expires"), [("file", 1000), ("keyring", 4 * 10**12)])
def test_codex_reaches_a_remote_server_whose_token_is_no_longer_valid(
    agents, scene, vendor, request, store, expires
):
    scene.env["CODEX_API_KEY"], key = KEY, codex_server_key("mine")
    scene.write(
        ".codex/config.toml", f'{CODEX}[mcp_servers.mine]\nurl = "{MCP}"\nrequired = true\n'
    )
    common = {"server_name": "mine", "issuer": ISSUER, "client_id": "c", "expires_at": expires}
    tokens = {"access_token": f"{REAL}-old", "refresh_token": FIRST}
    if store == "file":
        entry = {**common, **tokens, "server_url": MCP, "scopes": []}
        other = {**entry, "server_name": "other"}
        scene.write(".codex/.credentials.json", {key: entry, codex_server_key("other"): other})
    else:
        item = {**common, "url": MCP, "token_response": {**tokens, "token_type": "bearer", "id_token": REAL}}  # fmt: skip
        attributes = f"service 'Codex MCP Credentials' target default username '{key}'"
        request.getfixturevalue("keyring")(attributes, json.dumps(item))
    items = scene.inside("secret-tool search --all target default", "-m", "codex").stdout
    assert (items.count("flar-placeholder-"), REAL in items) == (2, False)
    searches = search_once_connected(scene, vendor)
    assert "flar:" not in agents.inside("codex", "hello").stderr.replace("flar: blocked", "")
    assert searches == [set()]
    assert "SAW END" in agents.outside("codex", "hello")
    assert (vendor.mcp_calls.count("initialize"), vendor.spent) == (2, [FIRST])


def test_opencode_reaches_a_remote_server_whose_token_has_expired(agents, scene, vendor):
    scene.env["ANTHROPIC_API_KEY"] = KEY
    server = {"type": "remote", "url": MCP, "oauth": {"clientId": "registered"}}
    scene.write(OPENCODE, {"mcp": {"mine": server}})
    entry = {"serverUrl": MCP, "tokens": {"accessToken": f"{REAL}-old", "refreshToken": FIRST, "expiresAt": 1.5}}  # fmt: skip
    path = ".local/share/opencode/mcp-auth.json"
    scene.inside(f"""echo '{{"made-inside": {{"serverUrl": "x"}}}}' > ~/{path}""", "-m", "opencode")
    login, vendor.scope = scene.write(path, {"mine": entry, "other": entry}), "read"
    seen = scene.inside(f"echo $ANTHROPIC_API_KEY; cat ~/{path}", "-m", "opencode").stdout
    assert (seen.count("flar-placeholder-"), REAL in seen, "made-inside" in seen) == (
        3,
        False,
        True,
    )
    searches = search_once_connected(scene, vendor)
    assert "connected" in scene.flar("-m", "opencode", "--", "mcp", "list").stdout
    assert searches == [set()]
    assert 0 < json.loads(login.read_text())["mine"]["tokens"]["expiresAt"] - time.time() <= 3600
    assert "connected" in scene.run("opencode", "mcp", "list").stdout
    assert ([each["client_id"] for each in vendor.requests], vendor.spent) == (
        ["registered"],
        [FIRST],
    )


def assert_renewed_for_both(agents, scene, vendor, name, client):
    """The agent connects inside with placeholders, and then on the host with what flar saved."""
    searches, listed = [], threading.Event()

    def when_connected(body):
        """Agents connect in the background, so the model waits for that."""
        if b'"tools/list"' in body:
            listed.set()
        if b"hello" in body:
            listed.wait(10)
            searches.extend([] if searches else [search(scene, REAL, "flar-placeholder-")])

    vendor.on_request = when_connected
    done = agents.inside(name, "hello")
    assert "flar:" not in done.stderr.replace("flar: blocked", "")
    assert not searches[0][REAL]
    assert REAL.encode() not in bytes_below(scene.state)
    assert listed.is_set()
    listed.clear()
    assert "SAW END" in agents.outside(name, "hello")
    assert listed.is_set()
    sent = {"grant_type": "refresh_token", "refresh_token": FIRST, "resource": MCP, **client}
    assert vendor.requests == [sent]


@pytest.mark.parametrize("store", ["file", "keyring"])
def test_copilot_reaches_a_remote_server_whose_token_has_expired(
    agents, scene, vendor, request, store
):
    scene.env["COPILOT_GITHUB_TOKEN"] = GITHUB
    server = {"type": "http", "url": MCP, "tools": ["*"]}
    scene.write(".copilot/mcp-config.json", {"mcpServers": {"mine": server}})
    # What Copilot calls the login for that server.
    key, folder = "0d37999cc2e2ebd2c45989f9b37f6ccd82a07b296969bd2153413b3cea49d4bf", ".copilot/mcp-oauth-config"  # fmt: skip
    client = {"serverUrl": MCP, "authorizationServerUrl": ISSUER, "clientId": "c", "resourceUrl": MCP, "redirectUri": "http://127.0.0.1:1/", "issuedAt": 1, "isStatic": False}  # fmt: skip
    tokens = {"accessToken": f"{REAL}-old", "refreshToken": FIRST, "expiresAt": 1, "scope": "read"}
    scene.write(f"{folder}/{key}.json", client)
    scene.write(f"{folder}/other.json", {**client, "serverUrl": "https://other.example.com/mcp"})
    scene.write(f"{folder}/other.tokens.json", tokens)
    if store == "file":
        scene.write(f"{folder}/{key}.tokens.json", tokens)
        scene.write(".copilot/settings.json", {"storeTokenPlaintext": True})
    else:
        attributes = f"service copilot-mcp-oauth username {key}"
        request.getfixturevalue("keyring")(attributes, json.dumps(tokens))
    items = scene.inside("secret-tool search --all service copilot-mcp-oauth", "-m", "copilot")
    assert items.stdout.count("flar-placeholder-") == 2
    assert_renewed_for_both(agents, scene, vendor, "copilot", {"client_id": "c"})


def test_with_login_copy_copilot_gets_what_it_needs_to_refresh(scene):
    folder = ".copilot/mcp-oauth-config"
    scene.write(".copilot/mcp-config.json", {"mcpServers": {"mine": {"url": MCP}}})
    for name, url in ("mine", MCP), ("other", "https://other.example.com/mcp"):
        scene.write(f"{folder}/{name}.json", {"serverUrl": url, "clientSecret": f"{REAL}-{name}"})
        scene.write(f"{folder}/{name}.tokens.json", {"accessToken": KEY, "refreshToken": FIRST})
    script = f"cd ~/{folder}; cat *; cp mine.json mine.tokens.json"
    seen = scene.inside(script, "-m", "copilot", "--login", "copy").stdout
    assert json.loads(seen)["clientSecret"] == f"{REAL}-mine"
    assert REAL.encode() not in bytes_below(scene.state)


def test_qwen_reaches_a_remote_server_whose_token_has_expired(agents, scene, vendor):
    scene.write(".qwen/.env", LOGINS["qwen key"][".qwen/.env"])
    server = {"httpUrl": MCP, "oauth": {"enabled": True}}
    scene.write(".qwen/settings.json", {"mcpServers": {"mine": server}})
    token = {"accessToken": f"{REAL}-old", "refreshToken": FIRST, "tokenType": "Bearer", "expiresAt": 1}  # fmt: skip
    entry = {"serverName": "mine", "token": token, "clientId": "c", "tokenUrl": f"{ISSUER}/token", "mcpServerUrl": MCP}  # fmt: skip
    other, path = {**entry, "serverName": "other"}, ".qwen/mcp-oauth-tokens.json"
    login = scene.write(path, json.dumps([entry, other]))
    made = """[{"serverName": "made-inside", "token": {"accessToken": "x"}}]"""
    scene.inside(f"cd; echo '{made}' > {path}.new; mv {path}.new {path}", "-m", "qwen")
    seen = json.loads(scene.inside(f"cat ~/{path}", "-m", "qwen").stdout)
    assert [each["serverName"] for each in seen] == ["mine", "made-inside"]
    plan = scene.flar("exec", "--dry-run", "-m", "qwen", "--login", "token", "true").stdout
    assert re.findall(r"\S*accessToken in", plan) == ["mine.token.accessToken in"]
    assert_renewed_for_both(agents, scene, vendor, "qwen", {"client_id": "c"})
    assert json.loads(login.read_text())[1:] == [other]


def test_reasonix_reaches_a_remote_server_whose_token_has_expired(agents, scene, vendor):
    scene.write(".reasonix/.env", f"DEEPSEEK_API_KEY={KEY}\n")
    scene.write(
        ".reasonix/config.toml", f'[[plugins]]\nname = "mine"\ntype = "http"\nurl = "{MCP}"\n'
    )
    client = {"client_id": "c", "client_secret": f"{REAL}-client"}
    login = {"version": 1, "resource": MCP, "issuer": ISSUER, "token_endpoint": f"{ISSUER}/token", "token_endpoint_auth_method": "client_secret_post", "access_token": f"{REAL}-old", "refresh_token": FIRST, "token_type": "Bearer", "expiry": "2020-01-01T01:00:00.123456789+01:00"}  # fmt: skip
    digests = [
        hashlib.sha256(bytes(each)).hexdigest()[:16] for each in (scene.project, scene.other)
    ]
    for digest in digests:
        scene.write(f".reasonix/mcp-state/{digest}/mine/oauth.json", login | client, 0o600)
    assert scene.inside("ls ~/.reasonix/mcp-state", "-m", "reasonix").stdout.split() == digests[:1]
    assert_renewed_for_both(agents, scene, vendor, "reasonix", client)
