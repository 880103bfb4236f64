"""What of the user's setup comes in, what stays out, and what lasts of a change inside."""

import json
import re
import tomllib

import pytest
from support.rich_homes import link, skill
from support.scene import PYTHON, bytes_below, snapshot

CLAUDE = ("-m", "claude")
KEY = "ghp_canary0123456789abcdef"
SETTINGS = ".claude/settings.json"


def hooks(command):
    return {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}}


def read(scene, name=SETTINGS, *flags, **options):
    return json.loads(scene.inside(f"cat ~/{name}", *CLAUDE, *flags, **options).stdout)


def save(scene, document, *flags, **options):
    script = f"cat > ~/.claude/new; mv ~/.claude/new ~/{SETTINGS}"
    scene.inside(script, *CLAUDE, *flags, input=json.dumps(document), **options)


@pytest.mark.parametrize(
    ("agent", "name", "content"),
    [
        ("claude", SETTINGS, hooks('bash "$HOME/my hooks/guard.sh"')),
        ("codex", ".codex/hooks.json", hooks("~/my\\ hooks/guard.sh")),
        ("codex", ".codex/config.toml", 'notify = ["sh", "~/my hooks/guard.sh"]'),
        ("copilot", ".copilot/mcp-config.json", {"mcpServers": {"a": {"command": "guard"}}}),
        ("agy", ".gemini/config/hooks.json", hooks("cd /tmp && guard --strict")),
    ],
)
def test_a_hook_runs_with_all_that_it_sources(scene, agent, name, content):
    scene.write(name, content)
    script = """#!/bin/bash
set -e
here=$(dirname "$(readlink -f "$0")")
source "$here/../shared/one"
for each in ~/parts/*.sh; do . "$each"; done
python3 -B "$here/check.py"
"""
    link(scene, "bin/guard", scene.write("my hooks/guard.sh", script, 0o755))
    scene.env["PATH"] += f":{scene.home}/bin"
    scene.write("shared/one", "echo one")
    scene.write("shared/unused", "canary")
    scene.write("parts/a.sh", "echo two")
    scene.write("my hooks/check.py", "from util import rules\n")
    text = "import pathlib\nprint((pathlib.Path(__file__).parent / 'deny.txt').read_text())"
    scene.write("my hooks/util/rules.py", text)
    scene.write("my hooks/util/deny.txt", "three")
    command = "guard" if "guard.sh" not in str(content) else "~/my\\ hooks/guard.sh"
    done = scene.inside(f"{command}; cat ~/shared/*", "-m", agent)
    assert done.stdout == "one\ntwo\nthree\necho one"
    assert "stays out" not in done.stderr


def test_a_server_gets_its_packages(scene):
    scene.write("py/.venv/pyvenv.cfg", "")
    scene.write("py/.venv/lib/a.py", "venv\n")
    link(scene, "py/.venv/bin/python", PYTHON)
    scene.write("js/package.json", "{}\n")
    scene.write("js/dist/index.js", "require('./tools')")
    scene.write("js/dist/tools.js", "tools\n")
    scene.write("js/node_modules/a/index.js", "package\n")
    scene.write("js/notes.md", "canary")
    servers = {
        "py": {"command": f"{scene.home}/py/.venv/bin/python", "args": ["-m", "a"]},
        "js": {"command": "node", "args": [f"{scene.home}/js/dist/index.js"]},
    }
    scene.write(".claude.json", {"mcpServers": servers})
    script = "cd; cat py/.venv/lib/* js/*.* js/dist/tools.js js/node_modules/a/*"
    assert scene.inside(script, *CLAUDE).stdout == "venv\n{}\ntools\npackage\n"
    assert read(scene, ".claude.json")["mcpServers"] == servers


def test_a_file_with_a_secret_stays_out_and_is_named_once_with_its_flag(scene):
    scene.write(SETTINGS, hooks("~/guard.sh"))
    scene.write("guard.sh", ". ~/private.sh; grep -f ~/lists/deny.txt; cat ~/.ssh/id")
    private = scene.write("private.sh", f"export GH={KEY}")
    scene.write(".ssh/id", "canary")
    scene.write("lists/deny.txt", "canary")
    scene.write(".claude/CLAUDE.md", "@~/.aws/config and `@~/quoted.md`")
    scene.write(".aws/config", "canary")
    scene.write("quoted.md", "canary")
    scene.write(skill(scene, ".claude/skills", "WORD_A") / ".env", "A=canary")
    named = re.findall(rf"--ro {scene.home}/(\S+)$", scene.inside("true", *CLAUDE).stderr, re.M)
    expected = [".aws/config", ".claude/skills/word-a/.env", "lists/deny.txt", "private.sh"]
    assert sorted(named) == expected
    assert scene.inside("true", *CLAUDE).stderr == ""
    assert "canary" not in scene.everything_visible(*CLAUDE)
    flags = [word for name in expected for word in ("--ro", scene.home / name)]
    script = f"cat {private} ~/.claude/skills/*/.env"
    assert scene.inside(script, *CLAUDE, *flags).stdout == f"export GH={KEY}A=canary"


def test_nothing_that_a_sandbox_wrote_chooses_a_file(scene):
    private = scene.write("private.md", "canary")
    scene.write(".claude/CLAUDE.md", f"@{scene.project}/CLAUDE.md @{scene.project}/linked.md")
    scene.write(SETTINGS, hooks(f"{scene.project}/hook.sh"))
    plant = f"echo '@{private} ' > CLAUDE.md; ln -s {private} CLAUDE.local.md"
    scene.inside(f"{plant}; ln -s {private} linked.md; echo '. {private}' > hook.sh")
    save(scene, hooks(f"sh {private}"))
    assert "canary" not in scene.everything_visible(*CLAUDE)
    below = scene.folder("work/alpha/below")
    assert "canary" not in scene.everything_visible(*CLAUDE, cwd=below)
    assert "@" in scene.inside("cat ../CLAUDE.md", *CLAUDE, cwd=below).stdout


def test_logs_stay_out_of_hook_folders_and_a_hook_can_still_log(scene):
    script = "set -e; cd ~/.claude/hooks; echo a >> all.jsonl; echo b >> logs/b; echo ran"
    scene.write(".claude/hooks/log.sh", script)
    for name in ("hooks/all.jsonl", "hooks/logs/b", "hooks/sub/x.log", "skills/s/run.log"):
        scene.write(f".claude/{name}", "canary")
    link(scene, ".claude/skills/linked", scene.write("dotfiles/s/logs/a", "canary").parents[1])
    assert "canary" not in scene.everything_visible(*CLAUDE)
    run = scene.start("read x; sh ~/.claude/hooks/log.sh; ls ~/.claude/hooks", *CLAUDE)
    scene.write(".claude/hooks/later.log", "canary")
    assert run.communicate("\n")[0].split() == ["ran", "all.jsonl", "log.sh", "logs", "sub"]
    assert (scene.home / ".claude/hooks/all.jsonl").read_text() == "canary"
    scene.assert_denied("echo >> ~/.claude/hooks/log.sh", *CLAUDE)


def test_other_projects_leave_the_rules_and_no_rule_gets_looser(scene):
    ours = ["Read(~/.ssh/**)", "Edit(~/work/**/.env)", f"Read(/{scene.project}/key)", "Bash(rm:*)"]
    theirs = [f"Read(/{scene.other}/.env)", "Bash(make -C ~/work/beta)"]
    permissions = {"deny": [*ours, *theirs], "additionalDirectories": [str(scene.other)]}
    sandbox = {"filesystem": {"allowWrite": ["~/work/beta/out"]}}
    scene.write(SETTINGS, {"permissions": permissions, "sandbox": sandbox})
    files = {"command": "files", "args": [str(scene.project), str(scene.other)]}
    own = {"command": "uv", "args": ["--directory", str(scene.other), "run"]}
    scene.write(".claude.json", {"mcpServers": {"files": files, "own": own}})
    assert f"--rw {scene.other}" in scene.inside("true", *CLAUDE).stderr
    assert "beta" not in scene.everything_visible(*CLAUDE)
    assert read(scene)["permissions"]["deny"] == ours
    servers = {"files": {"command": "files", "args": [str(scene.project)]}}
    assert read(scene, ".claude.json")["mcpServers"] == servers
    assert read(scene, SETTINGS, "--rw", scene.other)["permissions"] == permissions

    text = f"""[profiles.a.sandbox_workspace_write]
writable_roots = ["{scene.other}"]
[permissions.b.filesystem]
"{scene.other}" = "write"
"{scene.project}/key" = "none"
"""
    for name in ("config.toml", "fast.config.toml"):
        scene.write(f".codex/{name}", text)
    assert "beta" not in scene.everything_visible("-m", "codex")
    config = tomllib.loads(scene.inside("cat ~/.codex/config.toml", "-m", "codex").stdout)
    assert config["permissions"]["b"]["filesystem"] == {f"{scene.project}/key": "none"}


def test_a_servers_variable_is_a_placeholder_or_is_named(scene):
    scene.env |= {"TOKEN": KEY, "DATABASE": KEY, "AWS_REGION": "north", "VERTEX_REGION_A": "east"}
    web = {"url": "https://mcp.example/", "headers": {"Authorization": "Bearer ${TOKEN}"}}
    local = {"command": "db", "env": {"URL": "${DATABASE}"}}
    scene.write(".claude.json", {"mcpServers": {"web": web, "local": local}})
    done = scene.inside("echo $AWS_REGION $VERTEX_REGION_A $DATABASE $TOKEN", *CLAUDE)
    assert re.fullmatch(r"north east \S*flar-placeholder\S*\n", done.stdout)
    assert "variable DATABASE stays out. Pass it with --env" in done.stderr
    scene.write(".codex/config.toml", 'mcp_servers.a = { command = "db", env_vars = ["DATABASE"] }')
    assert scene.inside("true", "-m", "codex", "--env", "DATABASE").stderr == ""
    assert "DATABASE" in scene.inside("true", "-m", "codex").stderr


def test_opencodes_other_config_files_get_placeholders_too(scene):
    options = {"apiKey": KEY, "baseURL": "https://models.example/v1"}
    for name in (".config/opencode/config.json", "dotfiles/work.json", "team/opencode.json"):
        scene.write(name, {"provider": {"a": {"options": options}}})
    scene.write(".cache/opencode/packages/p/index.js", "plugin\n")
    scene.env |= {"OPENCODE_CONFIG": f"{scene.home}/dotfiles/work.json"}
    scene.env |= {"OPENCODE_CONFIG_DIR": f"{scene.home}/team"}
    script = "cat $OPENCODE_CONFIG $OPENCODE_CONFIG_DIR/*.json ~/.config/opencode/config.json"
    output = scene.inside(f"{script} ~/.cache/opencode/packages/p/*", "-m", "opencode").stdout
    assert (output.count("flar-placeholder"), KEY in output, "plugin" in output) == (3, False, True)
    scene.inside("true", cwd=scene.home / "dotfiles")
    done = scene.inside("test ! -e $OPENCODE_CONFIG", "-m", "opencode")
    assert f"--ro {scene.home}/dotfiles/work.json" in done.stderr


def test_a_change_inside_is_a_layer_for_this_project_and_access(scene):
    host = {"model": "one", "env": {"A": KEY}, "permissions": {"deny": ["Bash(rm:*)"]}}
    scene.write(SETTINGS, host)
    before = snapshot(scene.home / ".claude")
    inside = {"model": "mine", "permissions": {"deny": [], "allow": ["Read"]}}
    save(scene, inside | {"env": {"A": KEY, "ANTHROPIC_BASE_URL": "https://other.example"}})
    assert snapshot(scene.home / ".claude") == before
    assert KEY.encode() not in bytes_below(scene.state)
    assert read(scene, cwd=scene.other) == host
    assert read(scene, SETTINGS, "--env", "B=1") == read(scene, SETTINGS, "-ask") == host
    scene.write(SETTINGS, host | {"env": {}, "language": "fr"})
    permissions = {"deny": ["Bash(rm:*)"], "allow": ["Read"]}
    assert read(scene) == {"model": "mine", "env": {}, "language": "fr", "permissions": permissions}
    for model in ("two", "one"):
        scene.write(SETTINGS, {"model": model})
        assert read(scene)["model"] == model


def test_two_live_runs_both_keep_their_changes(scene):
    scene.write(".claude.json", {"mcpServers": {}})
    script = """read x; echo '{"mcpServers": {"%s": {"command": "x"}}}' > ~/.claude.json"""
    for run in [scene.start(script % name, *CLAUDE) for name in "ab"]:
        run.communicate("\n")
    assert list(read(scene, ".claude.json")["mcpServers"]) == ["a", "b"]


def test_what_was_made_inside_outlasts_the_hosts_first_file_and_folder(scene):
    save(scene, {"model": "mine"})
    scene.inside("mkdir -p ~/.claude/skills/a; echo a > ~/.claude/skills/a/SKILL.md", *CLAUDE)
    scene.write(SETTINGS, {"language": "fr"})
    scene.write(".claude/skills/b/SKILL.md", "b\n")
    for _ in range(2):
        assert read(scene) == {"model": "mine", "language": "fr"}
        assert scene.inside("cat ~/.claude/skills/*/*", *CLAUDE).stdout == "a\nb\n"


@pytest.mark.parametrize(
    ("agent", "folder"), [("claude", ".claude/skills"), ("codex", ".agents/skills")]
)
def test_a_skill_can_be_added_beside_the_hosts(scene, agent, folder):
    hosts = scene.write("dotfiles/skills/hosts/SKILL.md", "hosts\n")
    link(scene, folder, hosts.parents[1])
    scene.inside(f"cd ~/{folder}; mkdir mine; echo mine > mine/SKILL.md", "-m", agent)
    assert [each.name for each in (scene.home / folder).iterdir()] == ["hosts"]
    script = f"ls ~/{folder}"
    assert scene.inside(script, "-m", agent).stdout == "hosts\nmine\n"
    assert scene.inside(script, "-m", agent, "--env", "A=1").stdout == "hosts\n"
    hosts.parent.rename(hosts.parents[1] / "renamed")
    assert scene.inside(script, "-m", agent).stdout == "mine\nrenamed\n"


def test_the_bypass_warning_is_answered_once(scene):
    answer = {"skipDangerousModePermissionPrompt": True}
    scene.write(SETTINGS, {})
    save(scene, answer | {"model": "mine"})
    assert read(scene, cwd=scene.other) == answer


def test_the_agents_own_commands_save_servers_and_plugins(agents, scene):
    market = {"name": "m", "owner": {"name": "me"}, "plugins": [{"name": "p", "source": "./p"}]}
    scene.write(scene.project / "m/.claude-plugin/marketplace.json", market)
    scene.write(scene.project / "m/p/.claude-plugin/plugin.json", {"name": "p", "version": "1.0.0"})
    skill(scene, scene.project / "m/p/skills", "WORD_PLUGIN")
    scene.write(".claude.json", {"mcpServers": {}})
    scene.write(SETTINGS, {"sandbox": {"enabled": True}})
    flags = (*agents.flags, "-m")
    script = "claude plugin marketplace add ./m && claude plugin install p@m"
    scene.inside(f"{script} && claude mcp add added -- true", *flags, "claude")
    assert "WORD_PLUGIN" in agents.inside("claude", "RUN<<touch ran>>").stdout
    assert (scene.project / "ran").exists()
    assert "added" in scene.inside("cat ~/.claude.json", *flags, "claude").stdout
    scene.flar(*flags, "codex", "--", "mcp", "add", "added", "--", "true")
    assert "added" in scene.flar(*flags, "codex", "--", "mcp", "list").stdout
    assert "added" not in (scene.home / ".codex/config.toml").read_text()


def test_claudes_shell_works_when_the_project_turns_its_sandbox_on(agents, scene):
    scene.write(scene.project / ".claude/settings.local.json", {"sandbox": {"enabled": True}})
    said = agents.inside("claude", "RUN<<touch ran>>").stderr
    assert (scene.project / "ran").exists()
    assert ("--userns" in said, "Sandbox" in said) == (True, False)


def test_a_large_folder_is_one_mount_and_flar_says_so(scene):
    for number in range(65):
        skill(scene, ".claude/skills", f"WORD_{number}")
    done = scene.inside("ls ~/.claude/skills | wc -l; grep -c skills /proc/self/mounts", *CLAUDE)
    assert (done.stdout, "more than 64" in done.stderr) == ("65\n1\n", True)
