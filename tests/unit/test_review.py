"""The decisions of the review, the hide patterns, and writes outside the project."""

import json

import pytest

from flar.domain import hiding, outside_writes, private_files, review
from flar.domain.manifest import Folder
from flar.domain.policy import DEFAULTS
from flar.domain.review import Place
from flar.domain.run import Run
from flar.domain.workspace import Workspace


@pytest.mark.parametrize(
    ("role", "links", "real", "visibility", "actions"),
    [
        ("settings", (), "f", "shown", {"f": "name"}),
        ("settings", (), "f", "ignored", {"f": "make private"}),
        ("script", (), "f", "no repository", {"f": "make private"}),
        ("instructions", (), "f", "no repository", {"f": "name"}),
        ("instructions", (), "f", "ignored", {"f": "make private"}),
        ("named", (), "f", "ignored", {"f": "name"}),
        ("mentioned", (), "f", "ignored", {}),
        ("mentioned", ("l",), None, "shown", {"l": "set aside"}),
        ("instructions", ("old", "l"), None, "shown", {"l": "set aside"}),
        ("instructions", ("old",), None, "ignored", {}),
        ("settings", ("l",), "f", "ignored", {"l": "set aside", "f": "make private"}),
    ],
)
def test_what_becomes_of_a_change(role, links, real, visibility, actions):
    changed = dict.fromkeys("fl", visibility)
    assert review.judge(Place("x", "", role, links, real), changed, changed) == actions


@pytest.mark.parametrize(
    ("base", "checkouts", "top"),
    [
        ("a", {}, None),
        ("a", {"": "old"}, ""),
        ("a", {"": "old", "a": "old"}, "a"),
        ("a", {"": "old", "a": "new"}, ""),
        ("a/new", {"": "old", "a/new": "new"}, "a/new"),
        ("a", {"a": "new"}, "a"),
        ("a", {"": "old", "a/new": "old"}, ""),
        ("a", {"": "old", "a/new": "submodule"}, "a/new"),
    ],
)
def test_which_repository_would_show_it(base, checkouts, top):
    assert review.repository_for("a/new/file", base, checkouts, {"", "a"}) == top


@pytest.mark.parametrize(
    ("settings", "scripts"),
    [
        ({"command": '"$CLAUDE_PROJECT_DIR"/a/check --fix data.db'}, ["./a/check"]),
        ({"args": ["-u", "server"], "command": "/usr/bin/python3"}, ["/usr/bin/python3", "server"]),
        ({"command": "A=1 ./x && cat .env >> a/log"}, ["./x"]),
        ({"tasks": [{"command": "npx tsx ${workspaceFolder}/t.ts"}]}, ["./t.ts"]),
        ({"notify": ["sh", "$(git rev-parse --show-toplevel)/n"]}, ["./n"]),
        ({"permissions": {"allow": ["Bash(./a.sh:*)"]}, "command": "./\ud800"}, []),
    ],
)
def test_scripts_that_settings_name(settings, scripts):
    assert review.scripts_named(settings) == scripts


def privileges(agent="claude", **policy):
    return private_files.privileges_of(
        Run("", "", Workspace.at("/p"), "run", agent, DEFAULTS._replace(**policy))
    )


@pytest.mark.parametrize(
    ("writer", "later", "applies"),
    [
        ({}, {}, True),
        ({"ask": True}, {}, True),
        ({"ask": True}, {"ask": True}, True),
        ({}, {"ask": True}, False),
        ({"env": ("A=1",)}, {"env": ("A=2",), "network": "none", "hide": ("/p/x",)}, True),
        ({}, {"agent": "copilot"}, False),
        ({}, {"env": ("A",)}, False),
        ({"network": "restricted"}, {}, False),
        ({"hide": ("/p/.env",)}, {}, False),
        ({}, {"ro": ("/data",)}, False),
        ({}, {"userns": True}, False),
    ],
)
def test_to_which_runs_a_private_file_applies(writer, later, applies):
    assert privileges(**writer).covers(privileges(**later)) == applies


@pytest.mark.parametrize(
    ("private", "base", "users", "combined"),
    [
        (b"run", b"mine", b"mine", b"run"),
        (b"run", None, None, b"run"),
        (b"run", b"mine", b"newer", None),
        (b'{"a": [1, 2]}', b'{"a": [1]}', b'{"a": [3]}', {"a": [3, 2]}),
        (b'{"a": true, "b": 1}', None, b'{"a": false}', {"a": False, "b": 1}),
        (b'{"s": {"a": true}}', None, b'{"s": {"a": false}}', {"s": {"a": False}}),
        (b'{"a": 2, "b": false}', b'{"a": 1}', b'{"a": 1, "c": 1}', {"a": 2, "b": False, "c": 1}),
        (b'{"b": 1}', b'{"a": 1, "b": 1}', b'\xef\xbb\xbf{"a": 1}', {}),
    ],
)
def test_the_users_later_changes_win(private, base, users, combined):
    found = private_files.combine(private, base, users)
    assert (json.loads(found) if isinstance(combined, dict) else found) == combined


TREE = {
    "": ".env/.env.example/[id]/a/node_modules",
    "[id]": "x",
    "a": ".env/b/key",
    "a/b": "c.pem",
    "a/key": "",
    "node_modules": "d.pem",
}


@pytest.mark.parametrize(
    ("patterns", "found"),
    [
        ([".env"], ".env a/.env"),
        (["./.env"], ".env"),
        (["/.env"], ".env"),
        (["/p/a/.env"], "a/.env"),
        ([".env*", "!/.env.example"], ".env a/.env"),
        ([".env*", "!.env.*", ".env.example"], ".env .env.example a/.env"),
        (["key/"], "a/key"),
        (["*.pem"], "a/b/c.pem"),
        (["node_modules/**/*.pem"], "node_modules/d.pem"),
        (["a/**"], "a/.env a/b a/key"),
        (["a/*.pem"], ""),
        (["[id]/x"], "[id]/x"),
        ([r"\[id]"], "[id]"),
        (["a/[^.]?y"], "a/key"),
    ],
)
def test_hide_patterns(patterns, found):
    folders = {path: Folder("work", names) for path, names in TREE.items()}
    rules = hiding.normalise(patterns, "/p", "/home/me")
    assert (
        sorted({p for rule in rules for p in hiding.matching(rule, "/p", folders)}) == found.split()
    )


def test_an_exception_needs_a_pattern():
    with pytest.raises(ValueError, match=r"write \./!x"):
        hiding.normalise(["!x"], "/p", "/home/me")


@pytest.mark.parametrize(
    ("path", "root", "outcome", "name"),
    [
        ("/h/report.md", "/h/p", "kept", "~/report.md"),
        ("/h/w/deep/file", "/h/p", "kept", "~/w"),
        ("/h/.config/tool/login", "/h/p", "named", "~/.config/tool"),
        ("/h/.src/w/file", "/h/.src/p", "kept", "~/.src/w"),
        ("/var/tmp/x", "/var/tmp/p", "named", "/var/tmp/x"),
        ("/tmp/t/w", "/tmp/t/p", "kept", "/tmp/t/w"),
        ("/tmp/x", "/tmp/p", "temporary", "/tmp/x"),
    ],
)
def test_writes_outside_the_project(path, root, outcome, name):
    assert outside_writes.outcome(path, root, "/h") == outcome
    assert outside_writes.short_name(path, root, "/h") == name
