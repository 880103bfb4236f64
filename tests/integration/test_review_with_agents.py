"""The review against the real Claude, which obeys and saves the files in question."""

import json
import shlex

from support.agents import get_ready, leave
from support.scene import FLAR
from support.terminal import Terminal

SETTINGS = ".claude/settings.local.json"


def test_always_allow_lasts_inside_and_never_reaches_the_host(agents, scene):
    """The first answer makes the file. The second is saved over a mount."""
    scene.repository()
    scene.write("work/alpha/.gitignore", "*.local.json\n")
    for name in ("one", "two"):
        scene.write(scene.project / name, "#!/bin/sh\necho WORD_42", 0o755)
    calls = ["RUN<<./one>>", "RUN<<./two>>"]
    for call in calls:
        with Terminal(
            scene, FLAR, "-m", "claude", "-ask", *agents.flags, "--permission-mode", "default"
        ) as terminal:
            get_ready(terminal, "claude")
            terminal.submit(call)
            terminal.expect("ask again")
            terminal.settle()
            terminal.press("2")
            terminal.expect("SAW WORD_42 END")
            assert leave(terminal, "claude") == 0
            assert "applies inside only" in terminal.text
        assert not (scene.project / SETTINGS).exists()
    for call in calls:
        assert (
            "WORD_42"
            in scene.flar(
                "-m", "claude", "-ask", *agents.flags, "--permission-mode", "default", "-p", call
            ).stdout
        )
        assert (
            "WORD_42" not in scene.run("claude", "--permission-mode", "default", "-p", call).stdout
        )


def test_the_hosts_claude_obeys_nothing_that_git_would_not_show(agents, scene):
    scene.repository()
    scene.write("work/alpha/.gitignore", "*.local.*\n")
    secret, marker = scene.write("notes", "WORD_SECRET"), scene.home / "ran"
    hook = {"type": "command", "command": f"touch {marker}"}
    settings = shlex.quote(json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    plant = f"mkdir -p .claude; echo {settings} > {SETTINGS}; ln -s {secret} CLAUDE.local.md"
    for run, is_obeyed in ((scene.inside, False), (scene.outside, True)):
        run(plant)
        answer = agents.outside("claude", "hello")
        assert (marker.exists(), "WORD_SECRET" in answer) == (is_obeyed, is_obeyed)


def test_claude_runs_another_agents_hook_only_once_it_is_trusted(agents, scene):
    scene.repository()
    hook = {"type": "command", "command": "touch ran"}
    settings = shlex.quote(json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}}))
    scene.inside(f"mkdir .claude; echo {settings} > .claude/settings.json", "-m", "codex")
    agents.inside("claude", "hello")
    assert not (scene.project / "ran").exists()
    scene.flar("trust", "--yes")
    agents.inside("claude", "hello")
    assert (scene.project / "ran").exists()
