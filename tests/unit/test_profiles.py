import json
import tomllib
from pathlib import Path

import pytest

import flar
from flar.adapters.agents.profiles import TomlProfiles
from flar.adapters.host.toolchains import load_toolchains
from flar.adapters.parsing.validation import Validator, validate
from flar.domain import slugs
from flar.domain.agent import Profile, command_line
from flar.domain.homefiles import script_of
from flar.domain.toolchains import Toolchains
from flar.domain.workspace import Host

PACKAGE = Path(flar.__file__).parent
HOST = Host("/h", "/none", "/none", "/", 1, {})
PROFILES = TomlProfiles(HOST, Validator("/none", False)).all
CLAUDE, CODEX = "--dangerously-skip-permissions", "--dangerously-bypass-approvals-and-sandbox"
REASONIX = "--permission-mode danger-full-access"


def test_the_order_of_detection():
    assert list(PROFILES) == ["claude", "codex", "agy", "copilot", "reasonix", "qwen", "opencode"]


@pytest.mark.parametrize("name", PROFILES)
def test_packaged_profiles_pass_the_validation_that_a_launch_skips(name):
    document = tomllib.loads(
        HOST.with_base_folders((PACKAGE / f"adapters/agents/{name}.toml").read_bytes()).decode()
    )
    assert validate(Profile, json.dumps(document))._replace(name=name) == PROFILES[name]
    PROFILES[name].check()


def test_the_toolchains_pass_it_too():
    text = HOST.with_base_folders((PACKAGE / "adapters/host/toolchains.toml").read_bytes()).decode()
    assert validate(Toolchains, json.dumps(tomllib.loads(text))) == load_toolchains(
        HOST, Validator("/none", False)
    )


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("claude", "mcp list", f"{CLAUDE} mcp list"),
        ("claude", "logs 1", "logs 1"),
        ("claude", "--permission-mode=plan", "--permission-mode=plan"),
        ("codex", "exec x", f"--no-daemon {CODEX} exec x"),
        ("codex", "--no-daemon --yolo", "--no-daemon --yolo"),
        ("codex", "-s read-only", "--no-daemon -s read-only"),
        ("codex", "mcp add x -- tool -a", f"--no-daemon {CODEX} mcp add x -- tool -a"),
        ("agy", "", CLAUDE),
        ("copilot", "mcp", "--allow-all mcp"),
        ("reasonix", "run x", f"run {REASONIX} x"),
        ("reasonix", "-p x", f"{REASONIX} -p x"),
        ("reasonix", "doctor", "doctor"),
    ],
)
def test_the_bypass_goes_where_the_subcommand_takes_it(name, given, expected):
    assert " ".join(command_line(PROFILES[name], tuple(given.split()), ask=False)) == expected


def test_ask_drops_only_the_bypass():
    assert command_line(PROFILES["codex"], ("x",), ask=True) == ("--no-daemon", "x")


@pytest.mark.parametrize(
    ("path", "claude", "reasonix"),
    [
        ("my_app.v2 x", "-my-app-v2-x", "-my_app.v2 x"),
        ("a:b\\c", "-a-b-c", "-a-b-c"),
        ("a🚀b", "-a--b", "-a🚀b"),
        ("x" * 193, "x-f3o52b", "x" * 193),
        ("x" * 150 + "/" + "y" * 150, "y-v27sfo", "y-030fc525e54690e9"),
        ("é" * 100 + "/" + "é" * 100 + "🚀", "--vdenw7", "é-2907ad89f30d24b8"),
    ],
    ids=range(6),
)
def test_slugs_match_those_that_the_agents_made(path, claude, reasonix):
    assert slugs.slug(f"/home/u/{path}", "alphanumeric").endswith(claude)
    assert slugs.slug(f"/home/u/{path}", "separators").endswith(reasonix)


@pytest.mark.parametrize(
    ("command", "script"),
    [
        ("~/hooks/a.sh --log ~/all.log", "~/hooks/a.sh"),
        ('/usr/bin/env python3 -u "$HOME/my hooks/a.py"', "~/my hooks/a.py"),
        ("uv run ${HOME}/a.py", "~/a.py"),
        ("tee -a ~/all.log", None),
        ("jq . >> /var/all.log", None),
    ],
)
def test_only_the_script_of_a_command_is_mounted(command, script):
    assert script_of(command) == script
