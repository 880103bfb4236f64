"""Completion in the real shells, and the help."""

import pytest
from support.scene import FLAR
from support.terminal import Terminal

from flar.app.flags import FLAGS

SHELLS = {
    "bash": (["bash", "--norc"], 'eval "$(flar --completion bash)"'),
    "zsh": (["zsh", "-f"], 'autoload compinit; compinit -u; eval "$(flar --completion zsh)"'),
    "fish": (
        ["fish", "--no-config"],
        "flar --completion fish | source; set fish_autosuggestion_enabled 0",
    ),
}
CASES = {
    "flar doc": "flar doctor",
    "flar -m openc": "flar -m opencode",
    "flar -m min": "flar -m mine",
    "flar -network res": "flar -network restricted",
    "flar --pub": "flar --publish",
    "flar log --bl": "flar log --blocked",
    "flar gate --ro fol": "flar gate --ro folder",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completion(scene, shell):
    (scene.bin / "flar").symlink_to(FLAR)
    scene.write(".config/flar/agents/mine.toml", 'command = "mine"\nhome = "~/.mine"')
    scene.folder("work/alpha/folder")
    line, setup = SHELLS[shell]
    with Terminal(scene, "/usr/bin/env", *line) as terminal:
        terminal.press(f"{setup}; printf 'set%s\\n' up\n")
        terminal.expect("setup")
        for typed, completed in CASES.items():
            terminal.press(f"{typed}\t")
            terminal.expect(completed)
            terminal.press("\x15")


def test_an_unknown_shell(scene):
    assert "bash, zsh or fish" in scene.flar("--completion", "csh", status=2).stderr


def test_the_help_names_every_flag_and_has_examples(scene):
    text = scene.flar("--help").stdout
    assert all(flag.spellings[0] in text for flag in FLAGS.values())
    assert "flar gate -- npm test" in text
    assert max(map(len, text.splitlines())) <= 100
