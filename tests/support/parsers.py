"""Each parser that flar wrote or drives, as a function of bytes, with samples to mutate.

A target raises only if flar would crash or a property is broken.
"""

import json
import os
import tempfile
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path

import h11
from jeepney import DBusAddress, new_method_call

from flar.adapters.agents.profiles import TomlProfiles
from flar.adapters.credentials.keyring.service import COLLECTION, SERVICE, Vault
from flar.adapters.credentials.keyring.wire import Connection, ProtocolError
from flar.adapters.git.checkouts import checkout_at
from flar.adapters.history import indexes, metadata
from flar.adapters.host.configs import JsonConfigs
from flar.adapters.linux.safefs import Tree
from flar.adapters.network.http_headers import forwarded, target_of
from flar.adapters.parsing.validation import Validator
from flar.domain import egress, refresh, upstream
from flar.domain.errors import UsageError
from flar.domain.history import Source
from flar.domain.plan import Secret
from flar.domain.workspace import Host, Workspace
from support import network_parsers, swap_parsers

HOST = Host("/nonexistent", "/nonexistent", "/nonexistent", "/", 1, {})
VALIDATOR = Validator(HOST.state_dir, False)
PROFILES = TomlProfiles(HOST, VALIDATOR).all


@cache
def scratch():
    return tempfile.TemporaryDirectory(prefix="flar-fuzz-")


def saved(name, data):
    path = Path(os.path.realpath(scratch().name), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def proxy_request(data):
    """What goes on names the host that was checked, once, and is still one valid request."""
    server = h11.Connection(h11.SERVER)
    server.receive_data(data)
    try:
        request = server.next_event()
        target = target_of(request) if isinstance(request, h11.Request) else None
    except (h11.RemoteProtocolError, ValueError):
        return
    if target:
        assert egress.normal_name(target.name) == target.name
        assert 0 < target.port < 65536
        egress.Egress(public=False).name_refusal(target.name, target.port)
        egress.Egress(public=True).unresolved_refusal(target.name, target.port)
        headers = [(b"Host", target.authority), *forwarded(request, drop=b"host")]
        onward = h11.Request(method=request.method, target=target.path, headers=headers)
        assert h11.Connection(h11.CLIENT).send(onward).count(b"\r\n\r\n") == 1
        assert b"proxy-authorization" not in dict(onward.headers)


def bus(data):
    connection = Connection(Vault([Secret({"service": "s"}, b"token", "")]), 1)
    with suppress(ProtocolError):
        list(connection.receive(data))


def git_pointer(data):
    """A pointer alone never leads to a repository outside the project."""
    top = saved("project/.git", data).parent
    saved("other/.git/config", b"[core]\n")
    checkout = checkout_at(str(top))
    assert checkout is None or Path(checkout.common).is_relative_to(top)


def history_lines(data):
    home = saved("home/entry", data).parent
    saved("home/folder/workspace.yaml", data)
    workspace, source = Workspace.at("/p"), Source(str(home), False)
    with Tree.at(str(home)) as tree:
        for profile in PROFILES.values():
            for finder in profile.history.finders:
                finder = finder._replace(head="entry") if finder.format == "text" else finder
                path = "folder" if finder.format == "yaml" else "entry"
                metadata.by_folder(tree, finder, [path])
                with suppress(ValueError):
                    metadata.read_metadata(tree, finder, path, "")
                metadata.went_elsewhere(tree, finder, "entry", workspace, "")
            for index in (*profile.history.claims, *profile.history.indexes):
                if (index := index._replace(path="entry")).format != "sqlite":
                    list(indexes.claims(tree, source, index, Counter()))
                    indexes.own_map(tree, index, workspace, {"a"})
                    for line, _ in indexes.own_lines(tree, index, workspace, {"a"}):
                        assert line.count(b"\n") == 1


def config(data):
    root = saved("configured/.flar.json", data).parent
    with suppress(UsageError):
        settings = JsonConfigs(HOST, VALIDATOR).project(Workspace.at(str(root)))
        assert json.loads(settings.canonical()).keys() == settings.explicit.keys()
        for text in (*settings.env, *settings.ro, *settings.rw, *settings.hide):
            assert b"\0" not in os.fsencode(text)


def proxy_variables(data):
    url, _, exceptions = os.fsdecode(data).partition("\n")
    with suppress(UsageError):
        chain = upstream.upstream_of({"HTTPS_PROXY": url, "NO_PROXY": exceptions})
        gateway = chain.gateway("a.test", 443, True) or chain.gateway("::2", 443, True)
        assert gateway is None or gateway.authorization.isprintable()


def token_refresh(data):
    """As a request it yields known fields only. As an answer it never gives the token away."""
    for name in ("claude", "opencode"):
        rules = PROFILES[name].login.rotation
        if fields := refresh.vetted(data, rules, "held"):
            assert fields.keys() <= {"grant_type", "refresh_token", *rules.passes}
            refresh.encoded(fields, rules)
        try:
            answer = json.loads(data)
        except (ValueError, RecursionError):
            continue
        if isinstance(answer, dict):
            assert "real_token" not in json.dumps(refresh.error_codes(answer, "real_token"))
            refresh.as_answer(refresh.renewed({}, answer, rules, 0), rules, 0)


def call(path, member, signature, *body):
    return new_method_call(DBusAddress(path, "a.b", "a.b"), member, signature, body).serialise(1)


SAMPLES = {
    **network_parsers.SAMPLES,
    **swap_parsers.SAMPLES,
    proxy_request: [
        b"CONNECT [::ffff:10.0.0.1]:443 HTTP/1.1\r\nHost: a\r\n\r\n",
        b"GET http://u:p@A.test.:80/x?y#z HTTP/1.1\r\nHost: a\r\nConnection: upgrade, x\r\nUpgrade: h2c\r\n"
        b"Proxy-Authorization: z\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n",
    ],
    bus: [
        b"\0AUTH EXTERNAL\r\nDATA\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\n"
        + call(SERVICE, "OpenSession", "sv", "plain", ("s", ""))
        + call(COLLECTION, "SearchItems", "a{ss}", {"service": "s"})
        + call(COLLECTION, "CreateItem", "a{sv}(oayays)b", {"org.freedesktop.Secret.Item.Attributes": ("a{ss}", {"service": "s"})}, (f"{SERVICE}/session/s1", b"", b"new", ""), True)
        + call(f"{COLLECTION}/1", "GetSecret", "o", f"{SERVICE}/session/s1")
    ],
    git_pointer: [b"gitdir: ../other/.git\r\n", b"gitdir: ./inner/../inner\n"],
    history_lines: [
        b'{"payload": {"id": "a", "cwd": "/p", "history_base": {"thread_id": "b"}}}\n{"type": "turn_context", "cwd": "/q", "sessionId": "a"}\n',
        b'{"session_id": "a", "conversationId": "a", "workspace": "[\\"file:///p\\"]", "project": "/p"}\r\n',
        b"id: a\ncwd: /p\nmore: [1, {a: b}]\n",
        b'{"/p": "a", "t": "Current workspace: \\"/p\\"\\n"}',
    ],
    config: [b'{"network": "none", "allow_hosts": ["*.a.test:1", "10.0.0.0/8", "[::2]:1"], "publish": ["80"], "env": ["A=\\u00e9"], "hide": ["~/x", "y"], "ask": true}'],
    proxy_variables: [b"http://me:p%40@[::1]:3128/\n.test,10.0.0.0/8,[::2]:443,*.x"],
    token_refresh: [
        b'{"grant_type": "refresh_token", "refresh_token": "held", "scope": "a", "access_token": "e30.eyJleHAiOjF9.x", "expires_in": 1e3, "error": {"code": "real_token"}}',
        b"grant_type=refresh_token&refresh_token=held&client_id=%ff",
    ],
}  # fmt: skip
