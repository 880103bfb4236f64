"""A real gnome-keyring on the host, and real clients inside."""

import hashlib
import json
import socket
import sys

import pytest
from support.keyring import AGY, OTHER
from support.scene import bytes_below, processes_with

# zalando/go-keyring's calls, in its order, from keyring_unix.go and secret_service.go.
GO_KEYRING = """
import sys
from jeepney import DBusAddress, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
bus, root, api = open_dbus_connection(), "/org/freedesktop/secrets", "org.freedesktop.Secret."
def call(path, method, signature=None, *body):
    interface, _, member = method.rpartition(".")
    address = DBusAddress(path, "org.freedesktop.secrets", interface)
    return unwrap_msg(bus.send_and_get_reply(new_method_call(address, member, signature, body)))
attributes, login = {"service": sys.argv[1], "username": sys.argv[2]}, root + "/collection/login"
assert login in call(root, "org.freedesktop.DBus.Properties.Get", "ss", api + "Service", "Collections")[0][1]
assert call(root, api + "Service.Unlock", "ao", [login]) == ([login], "/")
session = call(root, api + "Service.OpenSession", "sv", "plain", ("s", ""))[1]
for value in sys.argv[3:]:
    properties = {api + "Item.Label": ("s", "new"), api + "Item.Attributes": ("a{ss}", attributes)}
    secret = (session, b"", value.encode(), "text/plain; charset=utf8")
    call(login, api + "Collection.CreateItem", "a{sv}(oayays)b", properties, secret, True)
(item,) = call(login, api + "Collection.SearchItems", "a{ss}", attributes)[0]
assert call(root, api + "Service.Unlock", "ao", [item]) == ([item], "/")
print(call(item, api + "Item.GetSecret", "o", session)[0][2].decode())
call(session, api + "Session.Close")
"""
SECRET_STORAGE = """
import secretstorage, sys
bus = secretstorage.dbus_init()
(item,) = secretstorage.search_items(bus, {"service": sys.argv[1], "username": sys.argv[2]})
print(item.get_secret().decode())
"""
PYTHON_FLAGS = ("--ro", sys.prefix, "--ro", sys.base_prefix)


@pytest.fixture(params=["secret-tool", "SecretStorage", "go-keyring"])
def lookup(request, scene):
    if request.param == "secret-tool":
        return "secret-tool lookup service {} username {}".format
    scene.write(
        "work/alpha/client.py", GO_KEYRING if request.param == "go-keyring" else SECRET_STORAGE
    )
    return f"{sys.executable} client.py {{}} {{}} 2>/dev/null".format


def test_a_client_reads_one_item_and_cannot_find_the_other(scene, keyring, lookup):
    done = scene.inside(lookup("gemini", "antigravity"), "-m", "agy", *PYTHON_FLAGS)
    assert (done.stdout.strip(), done.stderr) == ("token-of-agy", "")
    scene.assert_denied(lookup("bank", "me"), "-m", "agy", *PYTHON_FLAGS)


@pytest.mark.parametrize("flags", [[], ["-m", "claude"]])
def test_other_runs_have_no_keyring(scene, keyring, flags):
    scene.assert_denied(f"secret-tool lookup {AGY}", *flags)


@pytest.mark.parametrize("client", ["secret-tool", "go-keyring"])
def test_a_replaced_item_lasts_for_the_run_only(scene, keyring, client):
    scene.write("work/alpha/client.py", GO_KEYRING)
    replace = {
        "secret-tool": f"printf renewed | secret-tool store --label=x {AGY}",
        "go-keyring": f"{sys.executable} client.py gemini antigravity renewed >/dev/null",
    }[client]
    read = f"secret-tool lookup {AGY}"
    assert scene.inside(f"{replace} && {read}", "-m", "agy", *PYTHON_FLAGS).stdout == "renewed"
    assert scene.outside(read).stdout == scene.inside(read, "-m", "agy").stdout == "token-of-agy"
    scene.assert_denied(f"printf x | secret-tool store --label=x {OTHER}", "-m", "agy")


def test_the_token_is_in_no_file_command_line_or_log(scene, keyring):
    run = scene.start(
        f"secret-tool lookup {AGY}; echo; read x", "-m", "agy", "-v", "-network", "host"
    )
    assert run.stdout.readline() == "token-of-agy\n"
    assert processes_with("token-of-agy") == []
    assert b"token-of-agy" not in bytes_below(scene.base)
    assert "token-of-agy" not in run.communicate("\n")[1] + scene.everything_visible("-m", "agy")


def test_connections_to_the_bus_are_limited(scene, keyring):
    code = """
import os, socket
held = [socket.socket(socket.AF_UNIX) for _ in range(33)]
for each in held:
    each.connect(os.environ["DBUS_SESSION_BUS_ADDRESS"].partition("=")[2])
held[0].send(b"\\0AUTH EXTERNAL\\r\\n")
print(held[0].recv(99), held[-1].recv(99))
"""
    assert (
        scene.flar("exec", "-m", "agy", "--", "python3", "-c", code).stdout == "b'DATA\\r\\n' b''\n"
    )


def assert_explained(scene, reason):
    done = scene.inside("echo $DBUS_SESSION_BUS_ADDRESS", "-m", "agy")
    assert done.stdout == "\n"
    assert done.stderr == f"flar: {reason}, so agy will ask you to log in.\n"


def test_no_bus(scene):
    assert_explained(scene, "there is no session bus to reach a keyring on")
    scene.write(".gemini/antigravity-cli/antigravity-oauth-token", "token")
    assert scene.inside("true", "-m", "agy").stderr == ""


def test_a_bus_that_never_answers(scene):
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(scene.base / "bus"))
        silent.listen()
        scene.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={scene.base}/bus"
        scene.write(".codex/config.toml", '[mcp_servers.mine]\nurl = "https://mcp.example.com"\n')
        said = scene.inside("true", "-m", "codex").stderr
        assert (
            said == "flar: the session bus does not answer, so MCP servers may lack their logins.\n"
        )
    assert scene.inside("true", "-m", "codex").stderr == ""


def test_no_item(scene, keyring):
    scene.outside(f"secret-tool clear {AGY}")
    assert_explained(scene, "the keyring has no login for gemini")


def test_a_keyring_that_stays_locked(scene, keyring):
    scene.outside(
        "dbus-send --print-reply --dest=org.freedesktop.secrets /org/freedesktop/secrets "
        "org.freedesktop.Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login"
    )
    assert_explained(scene, "the keyring is locked")


def test_the_real_codex_reads_its_keyring_login(scene, keyring, agents):
    config = (
        'cli_auth_credentials_store = "keyring"\nmodel = "test-model"\nanalytics.enabled = false\n'
    )
    scene.write(
        ".codex/config.toml",
        f'{config}features.plugins = false\nopenai_base_url = "{agents.model.url}/v1"\n',
    )
    scene.flar("-m", "codex", "login", "--with-api-key", input="sk-made-inside")
    agents.inside("codex", "hello")
    assert "Bearer sk-made-inside" in agents.model.headers_seen[-1]

    digest = hashlib.sha256(bytes(scene.home / ".codex")).hexdigest()[:16]
    scene.run("codex", "login", "--with-api-key", input="sk-from-keyring")
    assert (
        "sk-from-keyring"
        in scene.outside(f"secret-tool lookup service 'Codex Auth' username 'cli|{digest}'").stdout
    )
    agents.inside("codex", "hello")
    assert "Bearer sk-from-keyring" in agents.model.headers_seen[-1]


def test_the_real_copilot_sends_its_keyring_token(scene, keyring, agents):
    for name in [name for name in scene.env if name.startswith("COPILOT_")]:
        del scene.env[name]
    scene.env["GH_TOKEN"] = "gho_of_gh"
    user = {"host": "https://github.com", "login": "tester"}
    scene.write(
        ".copilot/config.json", json.dumps({"lastLoggedInUser": user, "loggedInUsers": [user]})
    )
    keyring("service copilot-cli username https://github.com:tester", "gho_of_keyring")
    # Copilot's debugging switch for the address of GitHub's API.
    agents.inside(
        "copilot",
        "hello",
        "--login",
        "token",
        "--env",
        f"COPILOT_DEBUG_GITHUB_API_URL={agents.model.url}",
        status=None,
    )
    sent = "".join(agents.model.headers_seen)
    assert "gho_of_keyring" in sent
    assert "gho_of_gh" not in sent


def test_the_github_clis_item_goes_in_only_if_copilot_surely_has_none(scene, keyring):
    user = {"host": "https://github.com", "login": "tester"}
    scene.write(".copilot/config.json", {"lastLoggedInUser": user})
    scene.write(".config/gh/hosts.yml", "github.com:\n")
    keyring("service gh:github.com username ''", "token-of-gh")
    read, flags = "echo $COPILOT_GITHUB_TOKEN", ("-m", "copilot", "--login", "token")
    assert scene.inside(read, *flags).stdout == "token-of-gh\n"
    unreachable = scene.inside(
        'test -z "$COPILOT_GITHUB_TOKEN"',
        "-m",
        "copilot",
        env={"DBUS_SESSION_BUS_ADDRESS": "unix:path=/none"},
    )
    assert "no session bus" in unreachable.stderr
    keyring("service copilot-cli username https://github.com:tester", "own")
    assert scene.inside(read, *flags).stdout == "\n"
