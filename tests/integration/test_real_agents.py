"""The real Claude Code, Codex, Copilot, Reasonix, Qwen Code and OpenCode, against a model on loopback."""

import re
import sqlite3
import time
from contextlib import closing

import pytest
from support.agents import HOMES, NAMES, converse, get_ready, leave, resume_command
from support.scene import FLAR, bytes_below, snapshot
from support.terminal import Terminal

# Qwen, also without flar, can lose what a command prints just before it ends.
SHELL_CALL = "RUN<<echo WORD_$((6*7)) $(cat ~/secret) | tee made; sleep 1>>"


@pytest.mark.parametrize("name", NAMES)
def test_a_turn_with_a_shell_call(agents, scene, name):
    scene.write("secret", "WORD_SECRET")
    done = agents.inside(name, SHELL_CALL)
    assert "SAW WORD_42 END" in done.stdout
    assert not re.search("flar:|sandbox requested|Read-only|ERROR", done.stderr)
    assert (scene.project / "made").read_text() == "WORD_42\n"
    assert f"key-of-{name}" in "".join(agents.model.headers_seen)
    assert b"key-of-" not in bytes_below(scene.state)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_interactive_use_resumes_by_flars_last_line_and_answers_are_kept(agents, scene, name):
    scene.repository()
    settings = {
        path: content for path, content in snapshot(scene.home).items() if "config.toml" in path
    }
    asked, screen = converse(agents, name, SHELL_CALL, "SAW WORD_42 END")
    assert asked or name in ("qwen", "opencode")
    with Terminal(scene, *resume_command(screen)) as terminal:
        assert get_ready(terminal, name) == []
        terminal.submit("WORD_AGAIN")
        terminal.expect("SAW WORD_42 WORD_AGAIN END")
        assert leave(terminal, name) == 0
    assert settings.items() <= snapshot(scene.home).items()
    assert not list(scene.state.glob("codex/*/fork/home/packages"))
    assert b"key-of-" not in bytes_below(scene.state)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_this_projects_history_resumes_and_the_others_is_absent(agents, scene, name):
    for project, word in ((scene.project, "WORD_ALPHA"), (scene.other, "WORD_BETA")):
        scene.repository(project)
        converse(agents, name, f"{word} typed", flar=False, cwd=project)
        agents.outside(name, f"{word} printed", cwd=project)
    on_host = bytes_below(scene.home / HOMES[name])
    assert b"WORD_BETA" in on_host
    before = snapshot(scene.home / HOMES[name])

    plan = scene.report("seed", "-m", name, "--dry-run")
    # OpenCode has the model make a title up.
    titles = (
        ["SAW WORD_ALPHA END"] * 2
        if name == "opencode"
        else ["WORD_ALPHA printed", "WORD_ALPHA typed"]
    )
    assert sorted(each["title"] for each in plan["sessions"]) == titles
    assert scene.flar("seed", "-m", name).stderr == ""
    assert snapshot(scene.home / HOMES[name]) == before

    assert "SAW WORD_ALPHA WORD_NEW END" in agents.inside(name, "WORD_NEW", resume=True).stdout
    assert "SAW WORD_ALPHA WORD_NEW END" in agents.inside(name, "again", resume=True).stdout
    visible = scene.everything_visible("-m", name)
    assert "WORD_ALPHA typed" in visible
    assert not re.search("WORD_BETA|word_beta|work.beta", visible)

    assert snapshot(scene.home / HOMES[name]) == before
    with agents.terminal(name) as terminal:
        assert set(get_ready(terminal, name)) <= {"Yes, I accept"}


@pytest.mark.parametrize("name", ["claude", "reasonix"])
def test_projects_with_the_same_slug_stay_apart(agents, scene, name):
    ours, neighbour = scene.folder("work/a-b"), scene.folder("work/a/b")
    agents.outside(name, "WORD_OURS", cwd=ours)
    agents.outside(name, "WORD_THEIRS", cwd=neighbour)
    assert "SAW WORD_OURS END" in agents.inside(name, "again", resume=True, cwd=ours).stdout
    neighbour.rmdir()
    scene.flar("forget", "--yes", cwd=ours)
    assert not re.search("WORD_THEIRS|work/a/b", scene.everything_visible("-m", name, cwd=ours))


@pytest.mark.parametrize("name", ["claude", "reasonix"])
@pytest.mark.parametrize("folder", ["my_app.v2 x:日本語🚀", "x" * 150 + "/" + "y" * 150, "link"])
def test_the_slug_rule_is_the_agents_own(agents, scene, name, folder):
    (scene.home / "work/link").symlink_to(scene.project)
    project = scene.folder(f"work/{folder}")
    agents.outside(name, "WORD_OLD", cwd=project)
    assert "WORD_OLD" in agents.inside(name, "again", resume=True, cwd=project).stdout


def test_codex_shows_a_forked_conversation_when_resumed_interactively(agents, scene):
    scene.repository()
    converse(agents, "codex", "WORD_ALPHA typed", flar=False)
    with agents.terminal("codex", "resume", "--last") as terminal:
        terminal.expect("SAW WORD_ALPHA END")
        get_ready(terminal, "codex")
        terminal.submit("WORD_NEXT")
        terminal.expect("SAW WORD_ALPHA WORD_NEXT END")


@pytest.mark.parametrize("name", ["codex", "copilot"])
def test_refresh_and_a_corrupt_database_both_leave_sessions_resumable(agents, scene, name):
    agents.outside(name, "WORD_FIRST")
    agents.inside(name, "WORD_INSIDE", resume=True)
    time.sleep(1)
    agents.outside(name, "WORD_LATER")
    assert scene.flar("seed", "-m", name, "--refresh").stderr == ""
    assert "SAW WORD_LATER END" in agents.inside(name, "again", resume=True).stdout
    if name == "copilot":
        with closing(sqlite3.connect(scene.store(name) / "fork/home/session-store.db")) as db:
            for word in ("WORD_INSIDE", "WORD_LATER"):
                assert db.execute("SELECT 1 FROM search_index(?)", (word,)).fetchall()
    scene.flar("forget", "--yes")
    for path in (scene.home / HOMES[name]).glob("*"):
        if re.search(r"\.(sqlite|db)", path.name):
            path.write_bytes(b"corrupt" * 1000)
    done = agents.inside(name, "again", resume=True)
    assert "SAW WORD_LATER END" in done.stdout
    assert "was left out" in done.stderr


@pytest.mark.parametrize("name", ["codex", "copilot"])
def test_a_session_continued_from_another_project_is_withheld(agents, scene, name):
    agents.outside(name, "WORD_ALPHA")
    (id,) = [each["id"] for each in scene.report("seed", "-m", name, "--dry-run")["sessions"]]
    line = {
        "codex": ["exec", "--skip-git-repo-check", "-C", scene.other, "resume", id],
        "copilot": ["--continue", "-p"],
    }
    scene.run(name, *line[name], "WORD_BETA", cwd=scene.other)
    assert scene.report("seed", "-m", name)["withheld"] == {"also_elsewhere": 1}
    assert "WORD_BETA" not in scene.everything_visible("-m", name)


@pytest.mark.parametrize("name", ["codex", "reasonix"])
def test_ask_keeps_the_agents_own_sandbox_working(agents, scene, name):
    scene.repository()
    call = "RUN<<echo WORD_$((6*7)); echo x > ~/outside || echo WORD_$((7*7))>>"
    assert "SAW WORD_42 WORD_49 END" in agents.inside(name, call, "-ask").stdout


@pytest.mark.parametrize("ran_on_the_host", [True, False])
def test_copilot_is_not_unpacked_for_each_project(agents, scene, ran_on_the_host):
    if ran_on_the_host:
        agents.outside("copilot", "hello")
    for project in (scene.project, scene.other):
        assert "SAW END" in agents.inside("copilot", "hello", cwd=project).stdout
    report = scene.report("status", "--all")
    assert sum(each["size"] for each in report["stores"] + report["caches"]) < 40 << 20
    assert len(list(scene.state.glob("cache/unpacked/copilot/*"))) == (not ran_on_the_host)
    probe = "cd ~/.cache/copilot/pkg/linux-*/[0-9]*/ && ls | grep -q js && ! touch x"
    scene.inside(probe, "-m", "copilot")


def test_opencode_follows_the_base_folders_and_works_outside_a_repository(agents, scene):
    scene.env |= {
        "XDG_DATA_HOME": str(scene.base / "data"),
        "XDG_CONFIG_HOME": str(scene.base / "config"),
    }
    (scene.home / ".config").rename(scene.base / "config")
    scene.write(scene.base / "config/opencode/AGENTS.md", "WORD_NOTES")
    agents.outside("opencode", "WORD_OLD")
    agents.outside("opencode", "WORD_BETA", cwd=scene.other)
    assert "SAW WORD_NOTES WORD_OLD END" in agents.inside("opencode", "again", resume=True).stdout
    assert "WORD_BETA" not in scene.everything_visible("-m", "opencode")


def test_an_mcp_server_in_home_starts(agents, scene):
    scene.write("servers/one.sh", f"touch {scene.project}/started")
    server = {"command": "sh", "args": [f"{scene.home}/servers/one.sh"]}
    scene.write(".claude.json", {"mcpServers": {"one": server}})
    agents.inside("claude", "hello")
    assert (scene.project / "started").exists()


def test_claudes_hooks_rules_and_agents_are_in_effect(agents, scene):
    scene.write("dotfiles/hook.sh", "#!/bin/sh\necho WORD_HOOK", 0o755)
    hooks = {
        "UserPromptSubmit": [{"hooks": [{"type": "command", "command": "~/dotfiles/hook.sh"}]}]
    }
    scene.write(".claude/settings.json", {"hooks": hooks})
    scene.write(".claude/rules/a.md", "WORD_RULE")
    scene.write(".agents/skills/s/SKILL.md", "---\nname: s\ndescription: WORD_SKILL\n---\n")
    assert "SAW WORD_HOOK WORD_RULE" in agents.inside("claude", "hello").stdout
    assert "WORD_SKILL" in agents.inside("copilot", "hello").stdout


@pytest.mark.parametrize(
    ("name", "variable"), [("claude", "CLAUDE_CONFIG_DIR"), ("codex", "CODEX_HOME")]
)
def test_a_moved_home_and_the_users_instructions_are_in_effect(agents, scene, name, variable):
    scene.folder(f".{name}").rename(scene.home / "moved")
    scene.env[variable] = str(scene.home / "moved")
    notes = scene.write("dotfiles/notes.md", "WORD_NOTES")
    (scene.home / "moved" / {"claude": "CLAUDE.md", "codex": "AGENTS.md"}[name]).symlink_to(notes)
    agents.outside(name, "WORD_OLD")
    assert "SAW WORD_NOTES WORD_OLD END" in agents.inside(name, "again", resume=True).stdout


def test_what_another_project_adds_to_a_claude_session_stays_out(agents, scene):
    agents.outside("claude", "WORD_ALPHA")
    id = scene.report("seed", "-m", "claude", "--dry-run")["sessions"][0]["id"]
    scene.inside("true", "-m", "claude")
    scene.run("claude", "--resume", id, "-p", "WORD_BETA", cwd=scene.other)
    assert not re.search("WORD_BETA|work.beta", scene.everything_visible("-m", "claude"))
    assert "SAW WORD_ALPHA END" in agents.inside("claude", "again", resume=True).stdout


@pytest.mark.parametrize("scope", ["local", "user"])
def test_claude_gets_the_users_plugins_but_not_another_projects(agents, scene, scope):
    market = {"name": "m", "owner": {"name": "x"}, "plugins": [{"name": "p", "source": "./"}]}
    scene.write(scene.other / ".claude-plugin/marketplace.json", market)
    scene.write(scene.other / "skills/s/SKILL.md", "---\ndescription: WORD_PLUGIN\n---\n")
    for line in ("marketplace add ./", "install p@m"):
        scene.run("claude", "plugin", *line.split(), "--scope", scope, cwd=scene.other)
    if scope == "user":
        assert "WORD_PLUGIN" in agents.inside("claude", "hello").stdout
    else:
        assert not re.search("WORD_PLUGIN|work.beta", scene.everything_visible("-m", "claude"))


def test_files_that_settings_name_are_there(agents, scene):
    del scene.env["ANTHROPIC_AUTH_TOKEN"]
    scene.write("keys/helper.sh", "echo key-from-helper")
    scene.write(".claude/settings.json", {"apiKeyHelper": "sh $HOME/keys/helper.sh"})
    agents.inside("claude", "hello")
    assert "key-from-helper" in agents.model.headers_seen[-1]
    config = scene.home / ".codex/config.toml"
    notes = scene.write("notes/codex.md", "WORD_NOTES")
    lines = (
        f'model_instructions_file = "{notes}"\nshell_environment_policy.set = {{\n A = "1",\n}}\n'
    )
    config.write_text(lines + config.read_text())
    assert "WORD_NOTES" in agents.inside("codex", "hello").stdout


def test_reasonix_starts_without_a_login_file_and_with_a_moved_history(agents, scene):
    (scene.home / ".reasonix/.env").unlink()
    scene.env["REASONIX_STATE_HOME"] = str(scene.folder("moved"))
    agents.outside("reasonix", "WORD_OLD")
    assert "WORD_OLD" in agents.inside("reasonix", "again", resume=True).stdout


def test_a_second_copilot_run_does_not_disturb_a_first_use(agents, scene):
    with agents.terminal("copilot") as terminal:
        get_ready(terminal, "copilot")
        scene.inside("sleep 1.5", "-m", "copilot")
        terminal.submit("WORD_ONE")
        terminal.expect("SAW WORD_ONE END")


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_ctrl_z_and_fg(agents, scene, name):
    with Terminal(scene, "/bin/bash", "--norc") as terminal:
        terminal.press(f"{FLAR} -m {name} {' '.join(agents.flags)}\n")
        get_ready(terminal, name)
        terminal.press("\x1a")
        terminal.expect("Stopped")
        terminal.press("fg\n")
        terminal.settle(1)
        terminal.submit("WORD_BACK")
        terminal.expect("SAW WORD_BACK END")


def test_a_cd_into_an_added_folder_is_not_another_project(agents, scene):
    line = ["--add-dir", "/tmp", "-p", "WORD_ONE RUN<<cd /tmp>>"]
    scene.flar("-m", "claude", *agents.flags, "--history", "shared", "--", *line)
    assert b'"cwd":"/tmp"' in bytes_below(scene.home / ".claude/projects")
    done = agents.inside("claude", "again", resume=True)
    assert ("WORD_ONE" in done.stdout, done.stderr) == (True, "")


def test_two_agents_in_one_project_with_no_config_on_the_host(agents, scene):
    assert not any((scene.home / name).exists() for name in (".claude", ".claude.json", ".copilot"))
    with agents.terminal("claude") as terminal:
        get_ready(terminal, "claude")
        agents.inside("copilot", "WORD_COPILOT")
        terminal.submit("WORD_CLAUDE")
        terminal.expect("SAW WORD_CLAUDE END")
        assert leave(terminal, "claude") == 0
    for name in ("claude", "copilot"):
        assert f"SAW WORD_{name.upper()} END" in agents.inside(name, "again", resume=True).stdout
