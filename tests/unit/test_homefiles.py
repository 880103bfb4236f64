"""What of an agent's settings gets into a sandbox."""

import pytest

from flar.domain import documents, homefiles, references
from flar.domain.agent import HomeFile, Listed
from flar.domain.workspace import Workspace

OURS, THEIRS, ABOVE = "/h/work/a", "/h/work/b", "/h/work"
ENTRY = {"trusted": True, "prompt": "words"}


@pytest.mark.parametrize(
    ("rules", "document", "scoped"),
    [
        ({"drop": ("a.b",)}, {"a": {"b": 1, "c": 2}}, {"a": {"c": 2}}),
        ({"only": ("has*",)}, {"hasX": 1, "other": 2}, {"hasX": 1}),
        ({"by_project": (".",)}, {OURS: 1, THEIRS: 1, ABOVE: 1}, {OURS: 1, ABOVE: 1}),
        (
            {"by_project": ("p",), "answers": ("p.*.trusted",)},
            {"p": {OURS: ENTRY, THEIRS: ENTRY, ABOVE: ENTRY}},
            {"p": {OURS: ENTRY, ABOVE: {"trusted": True}}},
        ),
        (
            {"by_project": ("p",)},
            {"p": [f"{OURS}/src", f"{OURS}-b", "~/**/.env", "~/.agent/x", {"path": ABOVE}, 1]},
            {"p": [f"{OURS}/src", "~/**/.env", "~/.agent/x"]},
        ),
        (
            {"by_project": ("p.*",)},
            {"p": {"theirs": [{"projectPath": THEIRS}], "user": [{}], "odd": 1}},
            {"p": {"user": [{}], "odd": 1}},
        ),
    ],
)
def test_other_projects_entries_go(rules, document, scoped):
    file = HomeFile("f", "json", **rules)
    assert homefiles.scoped(document, file, Workspace.at(OURS), ("/h/.agent",), "/h") == scoped


def test_only_listed_entries_stay():
    document = {"t": {"mine|1": 1, "market": 1, "theirs|2": 1, "plugin:x": 1}}
    homefiles.keep_listed(
        document, Listed("t", always=("plugin:*",)), [{"mine": 1}, ["p@market"], 1]
    )
    assert list(document["t"]) == ["mine|1", "market", "plugin:x"]


@pytest.mark.parametrize(
    ("server", "script"),
    [
        ({"command": "node", "args": ["/my servers/a.js", "/logs"]}, "/my servers/a.js"),
        ({"command": ["uv", "run", "$HOME/a.py"]}, "~/a.py"),
        ({"command": "npx", "args": ["server", "/logs"]}, None),
        ("odd", None),
    ],
)
def test_a_servers_script(server, script):
    assert homefiles.script_of(references.command_line(server)) == script


def test_proxies_are_taken_out():
    document = {"env": {"HTTPS_PROXY": "p", "A": "1"}}
    assert homefiles.take_network_variables(document, "env") == {"HTTPS_PROXY": "p"}
    assert document == {"env": {"A": "1"}}
    text = "\ufeffexport HTTPS_PROXY='p'\r\nA=1\n".encode()
    assert homefiles.split_network_lines(text) == (b"A=1\n", {"HTTPS_PROXY": "p"})


@pytest.mark.parametrize(
    ("pattern", "names"),
    [("*.md", ["a.md"]), ("*", ["a.md", "b-1.txt"]), ("b*1*", ["b-1.txt"]), ("a.md", ["a.md"])],
)
def test_names_match_as_in_a_shell(pattern, names):
    assert documents.matching(["a.md", ".hidden.md", "b-1.txt"], pattern) == names


def test_paths_go_through_lists_and_lists_add_up():
    assert documents.strings({"a": [{"b": "x"}, {"b": 1}, 2]}, "a.*.b") == ["x"]
    assert documents.fill({"a": [1], "b": {"c": 1}}, {"a": [1, 2], "b": {"c": 2, "d": 3}}) == {
        "a": [1, 2],
        "b": {"c": 1, "d": 3},
    }
