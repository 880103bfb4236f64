"""The real agents show the same screen with flar as without it."""

import shlex

import pytest
from support.agents import get_ready
from support.scene import FLAR, wait_for
from support.terminal import Terminal

# With what flar adds to their command lines.
OUTSIDE = {
    "claude": "IS_SANDBOX=1 claude --dangerously-skip-permissions",
    "codex": "codex --no-daemon --dangerously-bypass-approvals-and-sandbox",
    "opencode": "opencode --auto",
}
PASTE = b"\x1b[200~" + (b"x" * 999 + b"\r") * 1000 + b"\x1b[201~"
PASTED = {"claude": "+1000 lines]", "codex": "1000000 chars]", "opencode": "~1000 lines]"}


def steps(scene, name, line):
    """Gives the terminal after each step."""
    scene.env["LINE"] = line
    with Terminal(scene, "/bin/bash", "--norc") as terminal:
        terminal.expect("PROMPT>")
        # The shell names a job by its command line, which is to be the same.
        terminal.press('clear; (eval "$LINE")\n')
        get_ready(terminal, name)
        terminal.press("typed")
        terminal.expect("typed")
        yield terminal
        terminal.press("\x1a")
        terminal.expect("Stopped")
        yield terminal
        terminal.resize(40, 120)
        terminal.press("clear; fg >/dev/null\n")
        wait_for(lambda: terminal.read() and "Stopped" not in terminal.text)
        terminal.expect("typed")
        yield terminal
        terminal.resize(30, 100)
        yield terminal
        terminal.paste(PASTE)
        terminal.expect(PASTED[name])
        yield terminal


def screen(terminal):
    """Once it stands still."""
    before = None
    while terminal.text != before:
        before = terminal.text
        terminal.settle(1)
    return before


@pytest.mark.parametrize("name", OUTSIDE)
def test_through_suspend_resize_and_a_large_paste(agents, scene, name):
    scene.repository()
    outside, inside = (
        [screen(terminal) for terminal in steps(scene, name, line)]
        for line in (OUTSIDE[name], shlex.join([FLAR, "-m", name, *agents.flags]))
    )
    assert inside == outside
