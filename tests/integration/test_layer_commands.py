"""`flar status` and `flar forget` for what was changed inside, and `--add-dir`."""

import json

CLAUDE = ("-m", "claude")


def test_status_shows_the_layer_and_forget_drops_it_alone(scene):
    def layer_after(script, *flags):
        scene.inside(f"cd ~/.claude; {script}", *CLAUDE, *flags)
        return scene.report("status", *CLAUDE)["stores"][0]["layer"]

    scene.write(".claude/settings.json", {"model": "one"})
    scene.write(".claude/skills/hosts/SKILL.md", "")
    save = """echo '{"model": "%s", "theme": "dark"}' > settings.json"""
    assert layer_after(save % "one") == []
    assert layer_after(save % "mine") == ["settings.json"]
    expected = ["agents", "settings.json", "skills/s"]
    script = "mkdir skills/s agents; echo a | tee skills/s/a agents/a notes"
    assert layer_after(script) == expected
    assert layer_after("echo '{}' > ~/.flar/.credentials.json", "--env", "A=1") == expected
    assert "flar forget -m claude --layer" in scene.flar("status").stdout
    assert "--yes" in scene.flar("forget", "--layer", status=2).stderr
    scene.flar("forget", "--layer", "--yes")
    assert layer_after("test ! -e agents") == []
    script = "cd ~/.claude; cat settings.json notes .credentials.json; ls skills"
    settings, *rest = scene.inside(script, *CLAUDE).stdout.splitlines()
    assert (json.loads(settings), rest) == ({"model": "one", "theme": "dark"}, ["a", "{}", "hosts"])


def test_a_folder_among_the_agents_arguments_is_named_with_its_flag(scene):
    scene.stand_in("claude", "ls ../beta")
    arguments = ("--", "--add-dir", "../beta")
    assert f"--rw {scene.other}" in scene.flar(*CLAUDE, *arguments, status=2).stderr
    assert scene.flar(*CLAUDE, "--rw", "../beta", *arguments).stderr == ""
