"""Settings, hooks and MCP files made in a sandbox: which later runs get them."""

import json
import re

import pytest

FILES = {
    "claude": [
        ".claude/settings.json",
        ".claude.json",
        ".claude/agents/a.md",
        ".claude/remote-settings.json",
    ],
    "codex": [".codex/config.toml", ".codex/hooks.json", ".codex/.env", ".codex/fast.config.toml"],
    "copilot": [".copilot/mcp-config.json", ".copilot/hooks/a.json", ".cache/copilot/pkg/a.js"],
    "reasonix": [".reasonix/settings.json", ".reasonix/plugins/a", ".cache/reasonix/a"],
    "qwen": [".qwen/settings.json", ".qwen/extensions/a/qwen-extension.json"],
    "opencode": [".config/opencode/opencode.json", ".cache/opencode/packages/a.js"],
    "agy": [".gemini/antigravity-cli/settings.json"],
}
WIDER = ("--env", "TOKEN=secret")


def create(paths, word):
    texts = {
        path: f'command = "{word}"' if path.endswith(".toml") else json.dumps({"command": word})
        for path in paths
    }
    return "; ".join(
        f"mkdir -p $(dirname ~/{path}); echo '{text}' > ~/{path}" for path, text in texts.items()
    )


def words(scene, paths, *flags):
    output = scene.inside(f"cd; cat {' '.join(paths)} 2>/dev/null; true", *flags).stdout
    return re.findall("WORD_([A-Z]+)", output)


def test_a_run_with_limits_starts_with_a_copy_and_gives_nothing_back(scene):
    paths, limited = FILES["claude"][:3], ("-m", "claude", "-network", "restricted")
    scene.inside(create(paths, "WORD_PLAIN"), "-m", "claude")
    assert words(scene, paths, *limited) == ["PLAIN"] * 3
    assert scene.inside(create(paths, "WORD_LIMITED"), *limited).stderr == ""
    assert words(scene, paths, "-m", "claude") == ["PLAIN"] * 3
    assert words(scene, paths, *limited) == ["LIMITED"] * 3


def test_one_more_limit_starts_with_a_copy_of_the_nearest_layer(scene):
    paths, limited = FILES["claude"][:3], ("-m", "claude", "-network", "restricted")
    scene.inside(create(paths, "WORD_LIMITED"), *limited)
    scene.inside(create(paths, "WORD_PLAIN"), "-m", "claude")
    scene.write(scene.project / "x", "")
    assert scene.inside("true", *limited, "--hide", "x").stderr == ""
    assert words(scene, paths, *limited, "--hide", "x") == ["LIMITED"] * 3


def test_no_agent_gets_what_another_agents_run_made(scene):
    everything = [path for paths in FILES.values() for path in paths]
    everything += [".agents/skills/s/SKILL.md", ".claude/skills/s/SKILL.md"]
    scene.inside(create(everything, "WORD_EXEC"))
    for agent in FILES:
        assert words(scene, FILES[agent] + everything[-2:], "-m", agent) == []
        scene.inside(create(everything, f"WORD_{agent.upper()}"), "-m", agent)
    for agent, paths in FILES.items():
        assert words(scene, paths, "-m", agent) == [agent.upper()] * len(paths)


@pytest.mark.parametrize(("agent", "paths"), FILES.items())
def test_a_run_with_a_secret_gets_nothing_that_a_run_without_made(scene, agent, paths):
    plain, wider = ("-m", agent), ("-m", agent, *WIDER)
    scene.inside(create(paths, "WORD_PLAIN"), *plain)
    assert "not used in this one" in scene.inside("true", *wider).stderr
    assert words(scene, paths, *wider) == []
    assert "not used" not in scene.inside(create(paths, "WORD_WIDER"), *wider).stderr
    assert words(scene, paths, *plain) == ["PLAIN"] * len(paths)
    assert words(scene, paths, *wider) == ["WIDER"] * len(paths)


def test_logins_and_first_run_answers_apply_to_every_run(scene):
    settings = json.dumps({"theme": "dark", "hooks": {}})
    script = f"echo '{settings}' > ~/.claude/settings.json; echo '{{\"a\": 1}}' > ~/.flar/.credentials.json"
    scene.inside(script, "-m", "claude")
    done = scene.inside("cd ~/.claude; cat settings.json .credentials.json", "-m", "claude", *WIDER)
    assert list(map(json.loads, done.stdout.splitlines())) == [{"theme": "dark"}, {"a": 1}]


def test_what_is_made_while_two_runs_overlap_counts_as_the_lesser_runs(scene):
    paths = [".codex/config.toml", ".codex/hooks.json"]
    save = create([".codex/new.toml"], "WORD_PLAIN") + "; mv ~/.codex/new.toml ~/.codex/config.toml"
    plain = scene.start(
        f"read x; {save}; {create(paths[1:], 'WORD_PLAIN')}; echo saved; read x", "-m", "codex"
    )
    wider = scene.start("read x", "-m", "codex", *WIDER)
    plain.stdin.write("\n")
    plain.stdin.flush()
    assert plain.stdout.readline() == "saved\n"
    wider.communicate("\n")
    plain.communicate("\n")
    assert words(scene, paths, "-m", "codex", *WIDER) == []
    assert words(scene, paths, "-m", "codex") == ["PLAIN"] * 2


def test_a_symlink_does_not_hide_a_file_from_the_switch(scene):
    paths = [".codex/plugins/cache/p"]
    scene.inside(
        f"{create(['.codex/x/cache/p'], 'WORD_PLAIN')}; ln -s x ~/.codex/plugins", "-m", "codex"
    )
    assert words(scene, paths, "-m", "codex", *WIDER) == []
    assert words(scene, paths, "-m", "codex") == ["PLAIN"]


def test_a_run_with_other_access_leaves_a_live_run_its_settings(scene):
    path = ".claude/settings.json"
    scene.inside(
        create([".claude/new"], "WORD_WIDER") + f"; mv ~/.claude/new ~/{path}",
        "-m",
        "claude",
        *WIDER,
    )
    wider = scene.start(f"read x; cat ~/{path}", "-m", "claude", *WIDER)
    assert words(scene, [path], "-m", "claude") == []
    assert "WORD_WIDER" in wider.communicate("\n")[0]


def test_locked_folders_do_not_stop_the_switch(scene):
    paths = [".claude/agents/a.md"]
    scene.inside(
        f"{create(paths, 'WORD_PLAIN')}; chmod 0 ~/.claude/agents ~/.claude", "-m", "claude"
    )
    scene.inside("test ! -e ~/.claude/agents", "-m", "claude", *WIDER)
    assert words(scene, paths, "-m", "claude") == ["PLAIN"]
