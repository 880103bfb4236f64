"""File logins, settings and extensions: what is copied in, what is kept, and what is left behind."""

import fcntl
import json
import os
import time
import uuid

import pytest
from support.scene import bytes_below, crash, processes_with, wait_for

LOGINS = {
    "claude": ".claude/.credentials.json",
    "codex": ".codex/auth.json",
    "agy": ".gemini/antigravity-cli/antigravity-oauth-token",
    "copilot": ".copilot/config.json",
    "reasonix": ".reasonix/.env",
}
VARIABLES = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "CODEX_API_KEY",
    "agy": "GEMINI_API_KEY",
    "copilot": "COPILOT_GITHUB_TOKEN",
}


# These tests are about which value a run gets, so they let it in.
TOKEN = ("--login", "token")


def token(text, agent="copilot"):
    user = {"host": "h", "login": "me"}
    if agent == "reasonix":
        return f"DEEPSEEK_API_KEY={text}"
    logins = {"claude": {"claudeAiOauth": {"accessToken": text}}, "codex": {"OPENAI_API_KEY": text}}
    return json.dumps(logins.get(agent, {"lastLoggedInUser": user, "authTokens": {"h:me": text}}))


def save(path, content):
    return f"printf %s '{content}' > ~/{path}.new && mv ~/{path}.new ~/{path}"


@pytest.mark.parametrize("agent", [*LOGINS, None])
def test_a_run_holds_only_its_own_keys(scene, agent):
    for name, path in LOGINS.items():
        scene.write(path, token(f"key-file-{name}", name))
    scene.write(".config/gh/hosts.yml", "key-file-gh")
    scene.write(".config/flar/config.json", {"agent": "claude"})
    scene.env |= {variable: f"key-env-{name}" for name, variable in VARIABLES.items()} | {
        "GH_TOKEN": "key-env-gh"
    }
    visible = scene.everything_visible(*(["-m", agent] if agent else []), *TOKEN)
    for name in (*LOGINS, "gh"):
        assert (f"key-file-{name}" in visible) == (name == agent)
        assert (f"key-env-{name}" in visible) == (name == agent and name in VARIABLES)
    if agent not in (None, "agy"):
        visible = scene.everything_visible("-m", agent)
        assert ("flar-placeholder" in visible, "key-file" in visible, "key-env" in visible) == (
            True,
            False,
            False,
        )


def test_copilot_gets_one_account_of_the_github_cli(scene):
    hosts = "github.com:\n  oauth_token: mine\n  users:\n    b:\n      oauth_token: canary\nx.ghe.com:\n  oauth_token: at-work\n"
    scene.write(".config/gh/hosts.yml", hosts)
    script, flags = "echo $COPILOT_GITHUB_TOKEN$GH_TOKEN", ("-m", "copilot", *TOKEN)
    for env, expected in (
        ({}, "mine"),
        ({"GH_HOST": "x.ghe.com"}, "at-work"),
        ({"GH_TOKEN": "set"}, "set"),
    ):
        done = scene.inside(script, *flags, env=env)
        assert (done.stdout, done.stderr) == (f"{expected}\n", "")
    visible = scene.everything_visible(*flags)
    assert ("canary" in visible, "at-work" in visible) == (False, False)


@pytest.mark.parametrize(("agent", "path"), LOGINS.items())
def test_a_login_can_be_saved_by_rename_and_leaves_no_copy(scene, agent, path):
    original = scene.write(path, token("t0ken-one", agent))
    run = scene.start(
        f"read x; cat ~/{path}; {save(path, token('t0ken-two', agent))}; cat ~/{path}",
        "-m",
        agent,
        *TOKEN,
    )
    assert b"t0ken-" not in bytes_below(scene.state)
    output = run.communicate("\n")[0]
    assert "t0ken-one" in output
    assert "t0ken-two" in output
    assert original.read_text() == token("t0ken-one", agent)
    assert b"t0ken-" not in bytes_below(scene.state)
    scene.write(path, token("t0ken-three", agent))
    assert "t0ken-three" in scene.inside(f"cat ~/{path}", "-m", agent, *TOKEN).stdout


@pytest.mark.parametrize(("first", "second"), [("token", "guarded"), ("guarded", "copy")])
def test_a_real_login_does_not_reach_a_live_run_in_another_mode(scene, first, second):
    path = LOGINS["codex"]
    scene.write(path, token("t0ken", "codex"))
    script = f"cp ~/{path} ~/.codex/new; mv ~/.codex/new ~/{path}; echo saved; read x"
    run = scene.start(script, "-m", "codex", "--login", first)
    assert run.stdout.readline() == "saved\n"
    done = scene.flar("exec", "-m", "codex", "--login", second, "true", status=125)
    assert "Use the same --login" in done.stderr
    scene.inside("true", "-m", "codex", "--login", first)
    run.communicate("\n")
    seen = scene.inside(f"cat ~/{path}", "-m", "codex", "--login", second).stdout
    assert ("t0ken" in seen) == (second == "copy")


def test_a_run_that_has_ended_does_not_count_as_live(scene):
    scene.write(LOGINS["codex"], token("t0ken", "codex"))
    scene.inside("true", "-m", "codex")
    starting = os.open(scene.store("codex"), os.O_RDONLY)
    fcntl.flock(starting, fcntl.LOCK_SH)  # As another launch does, before it enters the home.
    scene.inside("echo made > ~/.codex/AGENTS.md", "-m", "codex", *TOKEN)
    os.close(starting)
    assert scene.inside("cat ~/.codex/AGENTS.md", "-m", "codex", *TOKEN).stdout == "made\n"


def test_a_key_of_the_hosts_that_was_saved_inside_comes_back_as_a_placeholder(scene):
    scene.env["CODEX_API_KEY"], path = "t0ken-of-the-host", LOGINS["codex"]
    scene.inside(
        f'echo {{\\"OPENAI_API_KEY\\": \\"$CODEX_API_KEY\\"}} > ~/{path}', "-m", "codex", *TOKEN
    )
    assert "t0ken" in scene.inside(f"cat ~/{path}", "-m", "codex", *TOKEN).stdout
    assert "flar-placeholder-" in scene.inside(f"cat ~/{path}", "-m", "codex").stdout
    assert "t0ken" not in scene.everything_visible("-m", "codex")


def test_claude_saves_its_login_apart_so_its_modes_can_mix(scene):
    scene.write(LOGINS["claude"], token("t0ken", "claude"))
    scene.start("read x", "-m", "claude", *TOKEN)
    assert "t0ken" not in scene.everything_visible("-m", "claude")


@pytest.mark.parametrize("victims", ["flar", "flar and its sentry"])
def test_what_a_kill_leaves_is_gone_by_the_next_launch(scene, victims):
    path, marker = LOGINS["reasonix"], uuid.uuid4().hex
    original = scene.write(path, "t0ken")
    run = scene.start(f"{save(path, 't0ken')}; echo saved; read {'x' + marker}", "-m", "reasonix")
    assert run.stdout.readline() == "saved\n"
    if victims != "flar":
        crash(marker)
    run.kill()
    wait_for(lambda: not processes_with(marker))
    assert (b"t0ken" in bytes_below(scene.state)) == (victims != "flar")
    original.unlink()
    scene.inside(f"test ! -e ~/{path}", "-m", "reasonix")
    assert b"t0ken" not in bytes_below(scene.state)


@pytest.mark.parametrize(("agent", "path"), LOGINS.items())
def test_a_login_made_inside_lasts_for_that_project(scene, agent, path):
    if agent == "copilot":
        scene.write(path, {"firstLaunchAt": "then"})
    scene.inside(save(path, token("made-inside", agent)), "-m", agent)
    for _ in range(2):
        assert "made-inside" in scene.inside(f"cat ~/{path}", "-m", agent).stdout
    assert "made-inside" not in scene.everything_visible("-m", agent, cwd=scene.other)
    scene.write(path, token("from-host", agent))
    output = scene.inside(f"cat ~/{path}", "-m", agent, *TOKEN).stdout
    assert "from-host" in output
    assert "made-inside" not in output


MCP_LOGINS = ".local/share/opencode/mcp-auth.json"


def test_a_login_for_another_server_of_the_same_name_stays_out(scene):
    scene.env["URL"] = "https://ours.example.com"
    servers = {"db": {"url": "https://ours.example.com/db"}, "web": {"url": "{env:URL}/web"}}
    scene.write(".config/opencode/opencode.json", {"mcp": servers})
    urls = {"db": "https://theirs.example.com/db", "web": "https://ours.example.com/web"}
    scene.write(MCP_LOGINS, {name: {"serverUrl": url} for name, url in urls.items()})
    assert list(json.loads(scene.inside(f"cat ~/{MCP_LOGINS}", "-m", "opencode").stdout)) == ["web"]


@pytest.mark.parametrize("logout", ["echo {} >", "rm"])
def test_a_logout_from_a_server_lasts_although_the_host_has_such_a_file(scene, logout):
    scene.write(MCP_LOGINS, {"x": {"serverUrl": "u"}})
    login = json.dumps({"in": {"tokens": {"accessToken": "made-inside"}}})
    scene.inside(f"echo '{login}' > ~/{MCP_LOGINS}", "-m", "opencode")
    script = f"grep -q made-inside ~/{MCP_LOGINS} && {logout} ~/{MCP_LOGINS}"
    assert scene.inside(script, "-m", "opencode").stderr == ""
    assert json.loads(scene.inside(f"cat ~/{MCP_LOGINS}", "-m", "opencode").stdout) == {}
    assert not list(scene.store("opencode").glob("kept/*"))


def test_a_logout_inside_ends_a_login_made_inside(scene):
    scene.inside(save(".codex/auth.json", "{}"), "-m", "codex")
    scene.inside("rm ~/.codex/auth.json", "-m", "codex")
    scene.inside("test ! -e ~/.codex/auth.json", "-m", "codex")


def oauth(name, expires_in, **more):
    fields = {
        "accessToken": name,
        "refreshToken": name,
        "expiresAt": int(time.time() + expires_in) * 1000,
    }
    return json.dumps({"claudeAiOauth": {**fields, **more}})


def test_a_refresh_on_the_host_reaches_a_live_run(scene):
    scene.write(LOGINS["claude"], oauth("old", 60))
    run = scene.start(
        "until grep -q new ~/.claude/.credentials.json; do sleep 0.1; done", "-m", "claude", *TOKEN
    )
    scene.write(LOGINS["claude"], oauth("new", 9999))
    assert run.wait(30) == 0


def test_only_the_hosts_config_can_name_a_variable_to_pass(scene):
    scene.env |= {"PROVIDER_KEY": "wanted", "OTHER": "canary"}
    scene.inside(save(".codex/config.toml", 'model_providers.x.env_key = "OTHER"'), "-m", "codex")
    assert (
        scene.inside("grep -c OTHER ~/.codex/config.toml; echo $OTHER", "-m", "codex").stdout
        == "1\n\n"
    )
    scene.write(".codex/config.toml", 'model_providers.x.env_key = "PROVIDER_KEY"')
    assert scene.inside("echo $PROVIDER_KEY $OTHER", "-m", "codex", *TOKEN).stdout == "wanted\n"


def test_settings_follow_the_host_and_keep_answers(scene):
    scene.write(".claude/settings.json", {"model": "one"})
    inside = {"model": "mine", "skipDangerousModePermissionPrompt": True}
    scene.inside(save(".claude/settings.json", json.dumps(inside)), "-m", "claude")
    scene.write(".claude/settings.json", {"model": "two"})
    output = scene.inside("cat ~/.claude/settings.json", "-m", "claude").stdout
    assert json.loads(output) == {"model": "two", "skipDangerousModePermissionPrompt": True}


@pytest.mark.parametrize(
    ("name", "flags"),
    [("BEDROCK", ["--env", "AWS_ACCESS_KEY_ID"]), ("VERTEX", ["--ro", "~/.config/gcloud"])],
)
def test_cloud_credentials_need_a_flag_and_flar_says_so(scene, name, flags):
    scene.write(".config/gcloud/credentials", "cloud-key")
    scene.write(".claude/settings.json", {"env": {f"CLAUDE_CODE_USE_{name}": "1"}})
    scene.env["AWS_ACCESS_KEY_ID"] = "cloud-key"
    assert name.title() in scene.inside("true", "-m", "claude").stderr
    assert "cloud-key" not in scene.everything_visible("-m", "claude")
    assert scene.inside("true", "-m", "claude", *flags).stderr == ""
    assert "cloud-key" in scene.everything_visible("-m", "claude", *flags)


def test_extensions_are_read_only_and_dotfile_links_work(scene):
    scene.write(".claude/agents/reviewer.md", "agent\n")
    scene.write("dotfiles/private", "canary")
    skills = scene.folder(".claude/skills")
    (skills / "one").symlink_to("../../dotfiles/one")
    scene.write("dotfiles/one/SKILL.md", "one\n")
    (scene.folder(".claude/skills/two") / "SKILL.md").symlink_to(
        scene.write("dotfiles/skills/two/SKILL.md", "two\n")
    )
    (skills / "two/bait").symlink_to(scene.home / "dotfiles/private")
    (skills / "home").symlink_to(scene.home)
    (skills.parent / "settings.json").symlink_to(scene.write("dotfiles/settings.json", "{}\n"))
    (skills.parent / "commands").symlink_to(scene.write("dotfiles/commands/go.md", "go\n").parent)
    script = "cd ~/.claude; cat agents/* skills/*/SKILL.md commands/* settings.json"
    assert scene.inside(script, "-m", "claude").stdout == "agent\none\ntwo\ngo\n{}\n"
    assert "canary" not in scene.everything_visible("-m", "claude")
    scene.assert_denied("touch ~/.claude/agents/reviewer.md", "-m", "claude")
    scene.assert_denied("touch ~/.claude/skills/one/SKILL.md", "-m", "claude")


def test_an_extension_that_the_host_removes_is_gone_inside(scene):
    hooks = scene.write(".codex/hooks.json", "{}")
    scene.inside("test -s ~/.codex/hooks.json", "-m", "codex")
    hooks.unlink()
    scene.inside("test ! -e ~/.codex/hooks.json", "-m", "codex")


def test_a_login_change_that_cannot_last_is_mentioned(scene):
    scene.write(LOGINS["reasonix"], "KEY=one")
    assert (
        ".env inside" in scene.inside(save(LOGINS["reasonix"], "KEY=two"), "-m", "reasonix").stderr
    )


def test_claude_gets_no_tokens_of_other_projects_servers_and_can_log_in_beside_them(scene):
    projects = {str(scene.other): {"mcpServers": {"theirs": {}}}}
    scene.write(
        ".claude.json",
        {"mcpServers": {"mine": {"url": "https://a.test/${X:-mcp}"}}, "projects": projects},
    )
    scene.env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(scene.home / "safe")
    scene.write(
        "safe/.credentials.json",
        {
            "mcpOAuth": {
                "mine|1": {"serverName": "wanted", "serverUrl": "https://a.test/mcp"},
                "mine|2": {"serverUrl": "https://canary.test/mcp"},
                "theirs|2": {"serverName": "canary"},
            }
        },
    )
    scene.inside(save(".flar/.credentials.json", oauth("made-inside", 9999)), "-m", "claude")
    visible = scene.everything_visible("-m", "claude")
    assert ("wanted" in visible, "made-inside" in visible, "canary" in visible) == (
        True,
        True,
        False,
    )


@pytest.mark.parametrize(("provider", "expected"), [("a", "own\n"), ("b", "own rival\n")])
def test_another_agents_key_goes_in_only_for_the_provider_in_use(scene, provider, expected):
    scene.env |= {"OWN": "own", "ANTHROPIC_API_KEY": "rival"}
    providers = 'model_providers = { a.env_key = "OWN", b.env_key = "ANTHROPIC_API_KEY" }'
    scene.write(".codex/config.toml", f'model_provider = "{provider}"\n{providers}')
    assert scene.inside("echo $OWN $ANTHROPIC_API_KEY", "-m", "codex", *TOKEN).stdout == expected


def test_a_token_that_the_host_drops_during_a_run_is_not_kept(scene):
    path = LOGINS["copilot"]
    scene.write(path, token("t0ken"))
    run = scene.start(f"{save(path, token('t0ken'))}; echo saved; read x", "-m", "copilot")
    assert run.stdout.readline() == "saved\n"
    scene.write(path, '// managed\n{"a": 1,}')
    assert "t0ken" not in scene.inside(f"cat ~/{path}", "-m", "copilot").stdout
    run.communicate("\n")
    assert b"t0ken" not in bytes_below(scene.state)


def test_an_absurdly_nested_setting_is_not_kept(scene):
    scene.write(".codex/config.toml", "")
    scene.inside(f"echo '[notice{'.a' * 900}]' >> ~/.codex/config.toml", "-m", "codex")
    scene.inside("! grep notice ~/.codex/config.toml", "-m", "codex")


def test_a_login_that_the_host_ends_is_not_kept(scene):
    login = scene.write(LOGINS["claude"], oauth("t0ken", 60))
    run = scene.start(
        f"read x; {save('.flar/.credentials.json', oauth('t0ken2', 999))}", "-m", "claude"
    )
    login.unlink()
    run.communicate("\n")
    assert b"t0ken" not in bytes_below(scene.state)


@pytest.mark.parametrize("is_set_up", [True, False])
@pytest.mark.parametrize("agent", ["qwen", "opencode"])
def test_keys_that_other_programs_use_too_go_in_only_without_another_login(scene, agent, is_set_up):
    if is_set_up:
        scene.write(".qwen/settings.json", {"env": {"MY_KEY": "own"}})
        scene.write(".config/opencode/opencode.json", {"provider": {"local": {"npm": "x"}}})
    done = scene.inside(
        "echo $OPENAI_API_KEY", "-m", agent, *TOKEN, env={"OPENAI_API_KEY": "shared"}
    )
    assert done.stdout == ("\n" if is_set_up else "shared\n")


def test_opencodes_settings_bring_their_files_and_name_no_other_project(scene):
    scene.write(".config/opencode/prompts/a.txt", "wanted")
    rules = {"edit": {"*": "ask", "~/**/.env": "deny", f"{scene.other}/*": "allow"}}
    agent = {"prompt": "{file:./prompts/a.txt}", "permission": rules}
    scene.write(
        ".config/opencode/opencode.json",
        {"agent": {"a": agent}, "permission": rules, "instructions": ["~/style.md"]},
    )
    scene.write("style.md", "in style")
    assert scene.inside("cat ~/style.md", "-m", "opencode").stdout == "in style"
    visible = scene.everything_visible("-m", "opencode")
    assert (
        "wanted" in visible,
        '"*": "ask", "~/**/.env": "deny"' in visible,
        "beta" in visible,
    ) == (True, True, False)


def test_settings_outside_the_users_home_are_kept_too(scene):
    scene.env["XDG_CONFIG_HOME"] = str(scene.base / "config")
    path = scene.base / "config/opencode/tui.json"
    assert scene.inside(f"echo made > {path}", "-m", "opencode").stderr == ""
    assert scene.inside(f"cat {path}", "-m", "opencode").stdout == "made\n"


def test_a_folder_to_which_a_codex_profile_is_linked_is_no_project(scene):
    """A sandbox could write a base URL there, and the next run would send it the key."""
    scene.inside("true")
    target = scene.write(scene.project / "work.config.toml", "")
    (scene.folder(".codex") / "work.config.toml").symlink_to(target)
    assert "codex's own files" in scene.flar("exec", "true", status=None).stderr
