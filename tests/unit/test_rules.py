"""Other projects' paths in the agent's settings, and what looks like a secret there."""

import pytest

from flar.domain import exposure, rules
from flar.domain.mounts import same
from flar.domain.plan import PlanFragment, PrivateFile, make_plan
from flar.domain.policy import DEFAULTS
from flar.domain.workspace import Host, Workspace

VISIBLE = rules.Visibility("/h", ("/h/a",), str, lambda path: not path.endswith(".js"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["Read(~/a/x)", "Read(~/b/x)"], ["Read(~/a/x)"]),
        ({"/h/a": "write", "/h/b": "write"}, {"/h/a": "write"}),
        ([{"path": "/h/b", "action": "allow"}], []),
        (["Read(~/.ssh/**)"], ["Read(~/.ssh/**)"]),
    ],
)
def test_a_rule_goes_whole_or_stays_whole(before, after):
    document = {"rules": before}
    assert rules.scrub_rules(document, ["rules"], VISIBLE) == (before != after)
    assert document == {"rules": after}


@pytest.mark.parametrize(
    ("server", "missing", "after"),
    [
        ({"args": ["/h/a", "/h/b"]}, ["/h/b"], {"args": ["/h/a"]}),
        ({"env": {"A": "/h/a", "B": "/h/b"}}, ["/h/b"], {"env": {"A": "/h/a"}}),
        ({"args": ["--root", "/h/b"]}, ["/h/b"], None),
        ({"args": ["/h/b/server.js"]}, ["/h/b/server.js"], None),
        ({"cwd": "/h/b"}, ["/h/b"], None),
    ],
)
def test_a_server_runs_without_a_path_only_if_that_changes_nothing_else(server, missing, after):
    assert rules.scrub_server(server, VISIBLE) == (missing, after is not None)
    assert after in (None, server)


@pytest.mark.parametrize(
    ("settings", "paths"),
    [
        ({"env": {"API_KEY": "made-up"}}, ["env.API_KEY"]),
        ({"env": {"API_KEY": "${KEY}"}}, []),
        ({"args": ["--token", "made-up"]}, ["args"]),
        ({"url": "postgres://me:made-up@db.test/a"}, ["url"]),
        ({"env_key": "MY_KEY", "max_tokens": "4096", "cachedFlags": {"key": "words"}}, []),
    ],
)
def test_what_looks_like_a_secret(settings, paths):
    assert list(exposure.secrets_in(settings)) == paths


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("a.json", b'\xef\xbb\xbf{"token": "made-up", /* mine */}', ["token in a.json"]),
        ("a.toml", b'token = "made-up"', ["token in a.toml"]),
        (".env", b"A_TOKEN=made-up\r\n", ["A_TOKEN in .env"]),
        ("a.json", b"{", []),
    ],
)
def test_the_secrets_of_a_plan(name, content, found):
    host = Host("/h", "/h/c", "/h/s", "/", 1000, {})
    part = PlanFragment(
        files=(PrivateFile(f"/h/{name}", content, "settings"),),
        mounts=(same("ro", "/h/.aws", "--ro"),),
    )
    policy = DEFAULTS._replace(env=("MY_KEY=made-up",))
    plan = make_plan(host, Workspace.at("/h/p"), policy, ("sh",), [part], {})
    assert exposure.real_secrets(plan) == ["the variable MY_KEY", *found, "/h/.aws"]
