"""The rules for placeholders: who gets the real value, and what an answer may hold."""

import base64
import json
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.parsers import PROFILES

from flar.domain import exposure, homefiles, masking, swapping
from flar.domain.account import OwnAccount
from flar.domain.credentials import (
    Credential,
    Shape,
    destination,
    parse_secret,
    placeholder,
)
from flar.domain.masking import ENVIRONMENT, Source
from flar.domain.outcomes import Outcomes
from flar.domain.refresh import claims_of
from flar.domain.registries import Registries
from flar.domain.scrubbing import FrameScrubber, Scrubber, spellings
from flar.domain.swapping import Request, SwapRefusedError
from flar.domain.vault import Vault

REAL = "sk-real/value+0123456789"
TARGET = destination("https://api.test/base/", ("/chat*", "GET /models", "!*/keys"))
CREDENTIAL = Credential.of("the key", REAL, b"key", (TARGET,))
HELD = CREDENTIAL.placeholder


def request(header="Authorization", value=f"Bearer {HELD}", **changes):
    headers = [(header.encode(), value.encode())]
    return Request("api.test", 443, True, "POST", "/base/chat", headers)._replace(**changes)


def vault():
    made = Vault()
    made.add([CREDENTIAL])
    return made


@pytest.mark.parametrize(
    ("asked", "is_swapped"),
    [
        (request(), True),
        (request("X-API-Key", HELD), True),
        (request(value=f'Token token="{HELD}"'), True),
        (request("User-Agent", HELD), False),
        (request(value=f"Bearer {HELD}x"), False),
        (request(value=f"Bearer theirs {HELD}"), False),
        (request(name="api.test.evil"), False),
        (request(name="x.api.test"), False),
        (request(port=8443), False),
        (request(is_tls=False), False),
    ],
)
def test_only_a_credential_header_to_its_own_host_is_swapped(asked, is_swapped):
    ((_, value),) = swapping.swapped(vault(), asked).headers
    assert value == asked.headers[0][1].replace(
        HELD.encode(), (REAL if is_swapped else HELD).encode()
    )


@pytest.mark.parametrize(
    ("line", "is_allowed"),
    [
        ("POST /base/chat/completions?x=/../", True),
        ("HEAD /base/models", True),
        ("POST /base/models", False),
        ("POST /chat", False),
        ("POST /base/chat/keys", False),
        ("POST /base/chat/%4Beys", False),
        ("POST /base/chat/keys/", False),
        ("POST /base/chat/../mint", False),
        ("POST /base/chat/%252e%252e/mint", False),
        ("POST /base/chat/..;/mint", False),
        ("POST /base/chat\\..\\mint", False),
        ("GET /base/models?_method=DELETE", False),
        ("TRACE /base/chat", False),
    ],
)
def test_paths(line, is_allowed):
    assert swapping.allows(TARGET, *line.split()) == is_allowed


@pytest.mark.parametrize(("path", "is_expected"), [("/base/chat/keys", True), ("/base/new", False)])
def test_only_a_refusal_that_the_profile_names_is_expected(path, is_expected):
    with pytest.raises(SwapRefusedError) as raised:
        swapping.swapped(vault(), request(target=path))
    assert raised.value.is_expected == is_expected


def test_a_header_that_overrides_the_checked_request_is_dropped():
    asked = request()
    asked.headers.extend([(b"X_HTTP_Method_Override", b"PUT"), (b"X-Forwarded-Host", b"evil")])
    assert len(swapping.swapped(vault(), asked).headers) == 1


@pytest.mark.parametrize(
    ("server", "proxy", "may_reach"),
    [
        ("10.0.0.2", None, False),
        ("10.0.0.1", None, True),
        ("10.0.0.2 10.0.0.1", None, True),
        ("127.0.1.1", None, True),
        ("::", None, True),
        ("", None, True),
        ("", "10.0.0.2", False),
        ("10.0.0.1", "10.0.0.2", True),
        ("10.0.0.2", "127.0.0.1", True),
        ("10.0.0.2", "", True),
    ],
)
def test_plain_http_that_could_end_at_a_program_inside(server, proxy, may_reach):
    hops = (None if each is None else [*map(ip_address, each.split())] for each in (server, proxy))
    assert swapping.may_reach_the_sandbox(*hops, ip_address("10.0.0.1").__eq__) == may_reach


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    ("asked", "is_allowed"),
    [
        (request(), True),
        (request(value="Bearer public"), True),
        (request(value="Bearer handed-in-by-the-user"), True),
        (request(value=basic(f"x-access-token:{HELD}")), True),
        (request(value="Bearer sk-someone-elses-key"), False),
        (request("Sec-WebSocket-Protocol", "a, openai-insecure-api-key.sk-someone-elses"), False),
        (request("X_Api_Key", "sk-someone-elses-key"), False),
        (request(value=basic(f"ghp_someone-elses-long-token:{HELD}")), False),
        (request(target="/base/chat?key=someone-elses-key"), False),
        (request(target="/base/chat?private_token=someone-elses-key"), False),
        (request("PRIVATE-TOKEN", "glpat-someone-elses"), False),
        (request("Job_Token", "glcbt-someone-elses"), False),
        (request("Idempotency-Key", "made-up-for-this-request"), True),
        (request("Copilot-Session-Token", "given-out-by-the-vendor"), True),
    ],
)
def test_a_restricted_network_takes_only_the_runs_own_keys(asked, is_allowed):
    known = vault()
    known.login = PROFILES["copilot"].login
    assert admits(OwnAccount(known, ["handed-in-by-the-user"]), asked) == is_allowed


def admits(account, asked):
    try:
        return account.checked(asked) == asked.headers
    except SwapRefusedError:
        return False


def logging_in():
    known = Vault()
    known.login, known.is_login_made_inside = PROFILES["claude"].login, True
    known.real_keys.add("kept-refresh-token")
    known.add([CREDENTIAL._replace(flag="--grant gh")])
    return OwnAccount(known, [])


@pytest.mark.parametrize(
    ("status", "kind", "is_over"),
    [(200, b"application/json", False), (401, b"text/event-stream", False), (200, b"text/event-stream; x", True), (101, b"", True)],
)  # fmt: skip
def test_a_first_login_is_over_when_the_model_has_answered(status, kind, is_over):
    account = logging_in()
    first, second = (request(value=f"Bearer the-{n}-key-inside", name="vendor.test") for n in "12")
    assert not admits(account, first._replace(name="api.test"))
    assert admits(account, first)
    account.answered(status, {b"content-type": kind})
    assert (admits(account, first), admits(account, second)) == (True, not is_over)


@pytest.mark.parametrize(
    ("fields", "is_own"),
    [
        ('"refresh_token": "kept-refresh-token", "scope": "x"', True),
        ('"refresh_token": "someone-elses-token"', False),
        ('"refresh_token": "someone-elses-token", "refresh_token": "kept-refresh-token"', False),
        ('"refresh_token": "kept-refresh-token", "code": "someone-elses"', False),
        ("", False),
        ("[", False),
    ],
)
def test_after_that_only_its_own_refresh_gives_it_a_new_key(fields, is_own):
    account, asked = logging_in(), request(name="platform.claude.com", target="/v1/oauth/token")
    assert account.is_for_tokens(asked)
    assert account.may_get_tokens(asked, b"{%s}" % fields.encode())
    account.answered(101, {})
    assert account.may_get_tokens(asked, b"{%s}" % fields.encode()) == is_own


PIECES = st.lists(
    st.sampled_from([REAL.encode(), b"sk-r", b"s", b"\n", b"text", REAL[:-1].encode()])
)


@given(PIECES, st.integers(1, 40))
def test_a_stream_is_scrubbed_however_it_is_cut(pieces, size):
    data, scrubber = b"".join(pieces), Scrubber([REAL.encode()])
    out = b"".join(scrubber.feed(data[at : at + size]) for at in range(0, len(data), size))
    if data.endswith(b"\n"):
        assert scrubber.end() == b""
    assert out + scrubber.end() == data.replace(REAL.encode(), b"*" * len(REAL))


def test_what_is_held_back_does_not_confirm_a_guess():
    right, wrong = (
        Scrubber([REAL.encode()]).feed(b"x " + guess) for guess in (b"sk-rea", b"sk-rzz")
    )
    assert right == wrong == b"x "


@pytest.mark.parametrize("user", ["a", "ab", "abc"])
def test_basic_credentials_are_found_whatever_the_user(user):
    assert b"*" * 24 in Scrubber(spellings(REAL, True)).whole(basic(f"{user}:{REAL}").encode())


def frame(first, payload):
    size = bytes([len(payload)]) if len(payload) < 126 else b"\x7e" + len(payload).to_bytes(2)
    return bytes([first]) + size + payload


@given(PIECES, st.integers(0, 200), st.integers(1, 40))
def test_websocket_messages_stay_whole(pieces, split, size):
    text = b"".join(pieces)
    data = (
        frame(1, text[:split]) + frame(0x89, b"ping") + frame(0x80, text[split:]) + frame(0x82, b"")
    )
    frames = FrameScrubber(Scrubber([REAL.encode()]))
    out = b"".join(frames.feed(data[at : at + size]) for at in range(0, len(data), size))
    firsts, payload = [], b""
    while out:
        start, length = (4, int.from_bytes(out[2:4])) if out[1] == 126 else (2, out[1])
        firsts += [out[0]] if out[0] else []
        payload += out[start : start + length] if out[0] != 0x89 else b""
        out = out[start + length :]
    assert firsts == [1, 0x89, 0x80, 0x82]
    assert payload == text.replace(REAL.encode(), b"*" * len(REAL))


def test_a_compressed_frame_ends_the_connection():
    with pytest.raises(ValueError, match="not valid"):
        FrameScrubber(Scrubber([])).feed(frame(0xC1, b"x"))


def test_a_placeholder_has_the_shape_and_only_the_named_claims():
    claims = base64.urlsafe_b64encode(json.dumps({"exp": 1, "key": "private"}).encode()).decode()
    assert claims_of(placeholder(f"e30.{claims}.sig", Shape(claims=("exp",)), b"k")) == {"exp": 1}
    assert placeholder("gho_abc", Shape("gh[a-z]_"), b"k").startswith("gho_flar-placeholder-")
    assert placeholder("x", Shape(), b"one") != placeholder("x", Shape(), b"other")


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("A@API.Example.com", [("api.example.com", 443, True)]),
        ("A@*.example.com:8443", [("*.example.com", 8443, True)]),
        ("A@http://10.0.0.1", [("10.0.0.1", 80, False)]),
        ("A@[::1]:80", [("::1", 80, True), ("::1", 80, False)]),
    ],
)
def test_a_secrets_host(text, targets):
    assert [each[:3] for each in parse_secret(text)[1]] == targets


@pytest.mark.parametrize("text", ["A", "A@", "@a.test", "A=b@a.test", "A@a.test/path", "A@a.test:0", "A@*", "A@u@a.test"])  # fmt: skip
def test_a_wrong_secret(text):
    with pytest.raises(ValueError, match="NAME@HOST"):
        parse_secret(text)


@pytest.mark.parametrize(
    ("agent", "environ", "file", "document", "hosts"),
    [
        ("claude", {"ANTHROPIC_API_KEY": REAL, "ANTHROPIC_BASE_URL": "https://gw.test"}, "", {}, {"gw.test"}),
        ("claude", {"ANTHROPIC_CUSTOM_HEADERS": f"X-Team: a\nX-Gateway-Token: {REAL}"}, "", {}, {"api.anthropic.com"}),
        ("codex", {"OPENAI_API_KEY": REAL}, "config.toml", {"model_providers": {"a.b": {"env_key": "OPENAI_API_KEY", "base_url": "https://own.test"}}}, {"own.test"}),
        ("codex", {"T": REAL}, "config.toml", {"mcp_servers": {"a": {"url": "https://mcp.test", "bearer_token_env_var": "T"}}}, {"mcp.test"}),
        ("codex", {}, "auth.json", {"tokens": {"id_token": REAL}}, set()),
        ("copilot", {"GH_TOKEN": REAL, "GH_HOST": "x.ghe.com"}, "", {}, {"api.x.ghe.com", "copilot-api.x.ghe.com"}),
        ("qwen", {"K": REAL}, "settings.json", {"mcpServers": {"a": {"httpUrl": "https://mcp.test", "headers": {"Authorization": "Bearer $K"}}}}, {"mcp.test"}),
        ("opencode", {}, "auth.json", {"groq": {"key": REAL}}, {"api.groq.com"}),
        ("opencode", {}, "auth.json", {"unknown": {"key": REAL, "refresh": REAL}}, set()),
    ],
)  # fmt: skip
def test_each_profile_finds_a_secret_and_its_hosts(agent, environ, file, document, hosts):
    sources = [Source(ENVIRONMENT, environ, environment="*"), Source(file, document)]
    masked = masking.mask(PROFILES[agent], sources, "guarded", "isolated", b"key")
    assert REAL not in json.dumps([masked.applied(each.label, each.document) for each in sources])
    found = {target.host for each in masked.credentials for target in each.destinations}
    assert {host for host in found if "githubcopilot" not in host} == hosts


def test_a_file_of_variables_as_people_write_it():
    raw = (
        b"\xef\xbb\xbfA=1\r\n\r\n# B=2\nexport C = \"x # y\" # z\nD='a\nE=b'\nF=two words # z\nG=\n"
    )
    values = {name: value for name, (value, _) in homefiles.assignments(raw).items()}
    assert values == {"A": "1", "C": "x # y", "D": "a\nE=b", "F": "two words", "G": ""}


@pytest.mark.parametrize(
    ("node", "is_named"),
    [
        ({"env": {"API_KEY": "abcdef"}}, True),
        ({"env": {"DATABASE_URL": "postgres://me:pw@db/x"}}, True),
        ({"args": ["--token", "abcdef"]}, True),
        ({"url": "https://mcp.test/?api_key=abcdef"}, True),
        ({"url": "https://mcp.test/s/ZjQ3YTk5MmEtYmQ4Yy00==/mcp"}, True),
        ({"url": "https://mcp.test/auth/3f2a9c1e-77b0-4d5e-9a41-c0ffee123456"}, True),
        ({"url": "https://a1b2c3d4e5f6a7b8c9.test/pypi-remote-cache-v2/MyCompanyPackages"}, False),
        ({"env": {"API_KEY": "${API_KEY}", "MAX_TOKENS": "32000", "KEY": HELD}}, False),
        ({"env_key": "OPENAI_API_KEY", "theme": "dark", "cachedFlags": {"key": "abcdef"}}, False),
    ],
)
def test_what_looks_like_a_secret(node, is_named):
    assert bool(list(exposure.secrets_in(node))) == is_named


def test_cargo_gets_its_mirrors_and_no_token_for_publishing():
    registries = Registries({}, {}, b"key", str)
    config = {
        "registries": {"my-own": {"index": "sparse+https://cargo.test/index/"}},
        "source": {"crates-io": {"replace-with": "my-own"}, "vendored": {"directory": "/x"}},
        "build": {"rustc-wrapper": "x"},
    }
    tokens = {"registry": {"token": REAL}, "registries": {"my-own": {"token": f"Bearer {REAL}"}}}
    inside = registries.cargo(config, tokens)
    (credential,) = registries.credentials.values()
    assert inside["registries"]["my-own"]["token"] == f"Bearer {credential.placeholder}"
    assert (inside["source"], "build" in inside) == (
        {"crates-io": {"replace-with": "my-own"}},
        False,
    )
    assert REAL not in json.dumps(inside)
    allowed = [swapping.allows(credential.destinations[0], *line.split()) for line in ("GET /index/config.json", "GET /api/v1/crates/a/1.0.0/download", "PUT /api/v1/crates/new", "GET /admin")]  # fmt: skip
    assert allowed == [True, True, False, False]


@pytest.mark.parametrize(
    ("base", "path", "is_allowed"),
    [
        ("/v1/mine/openai", "/v1/mine/openai/chat", True),
        ("/v1/mine/openai", "/v1/theirs/openai/chat", False),
        ("/v1/mine/openai", "/v1/mine-too/openai/chat", False),
        ("/v1/mine/openai", "/v1/mine/../theirs/openai/chat", False),
        ("/@me/server/sse/", "/@me/server/messages?session=1", True),
        ("/v1", "/user/balance", True),
    ],
)
def test_a_key_does_not_go_to_another_tenant_of_its_host(base, path, is_allowed):
    assert swapping.allows(destination(f"https://shared.test{base}"), "POST", path) == is_allowed


@pytest.mark.parametrize(
    ("offers", "kept"),
    [([b"WebSocket"], [b"WebSocket"]), ([b"h2c"], []), ([b"h2c", b"websocket"], [])],
)
def test_the_only_upgrade_is_to_websocket(offers, kept):
    headers = swapping.for_a_readable_answer("GET", [(b"Upgrade", each) for each in offers])
    assert [value for name, value in headers if name == b"Upgrade"] == kept


def test_hosts_that_a_sandbox_makes_up_do_not_flood_the_report():
    outcomes = Outcomes()
    outcomes.answered("api.test", CREDENTIAL, 401)
    for number in range(5000):
        outcomes.shook_hands(f"{number}.wild.test", "", has_worked=False)
    assert len(outcomes.problems()) == 10
    assert "refused the key" in outcomes.problems()[0]


@pytest.mark.parametrize(
    "header", ["cf-aig-authorization", "Helicone-Auth", "X-Functions-Key", "GITHUB_TOKEN", "Cookie"]
)
def test_a_servers_own_header_for_a_key_is_a_placeholder_too(header):
    server = {"url": "https://api.test/mcp", "headers": {header: REAL, "X-Team": "ours"}}
    source = Source(".claude.json", {"mcpServers": {"a": server}})
    masked, known = masking.mask(PROFILES["claude"], [source], None, None, b"key"), Vault()
    inside = masked.applied(source.label, source.document)["mcpServers"]["a"]["headers"]
    assert (REAL in inside[header], inside["X-Team"]) == (False, "ours")
    known.add(masked.credentials)
    assert swapping.swapped(known, request(header, inside[header])).headers[0][1] == REAL.encode()


@pytest.mark.parametrize(
    ("path", "is_allowed"),
    [("/token/-/token-1.0.0.tgz", True), ("/v2/token?scope=x", False), ("/jwt/auth.zip", False)],
)
def test_a_mirrors_token_does_not_buy_one_for_its_container_registry(path, is_allowed):
    registries = Registries({}, {}, b"key", str)
    registries.npm(f"//mirror.test/:_authToken={REAL}")
    (credential,) = registries.credentials.values()
    assert swapping.allows(credential.destinations[0], "GET", path) == is_allowed
