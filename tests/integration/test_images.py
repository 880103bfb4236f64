"""An image goes in when the user pastes it, and in no other way."""

import base64
import json
import shlex
from contextlib import contextmanager

import pytest
from support import desktop
from support import model as mock
from support.agents import get_ready
from support.desktop import png
from support.scene import FLAR, PYTHON, wait_for
from support.terminal import Terminal

CTRL_V = "\x16"
# Writes its argument, reads up to a `!`, and notes that input and the images that it has.
AGENT = """\
import glob, json, os, sys, tty
tty.setraw(0)
os.write(1, b"\\x1b[?2004h" + os.fsencode(sys.argv[-1]) + b"ready")
data = b""
while not data.endswith(b"!"):
    data += os.read(0, 1 << 16)
images = {p: open(p, "rb").read().hex() for p in glob.glob(os.path.expanduser("~/.flar/pasted/*"))}
json.dump([os.fsdecode(data[:-1]), images], open("got", "w"))
"""


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


@contextmanager
def agent(scene, writes="", command=("-m", "claude")):
    scene.write("work/alpha/agent.py", AGENT)
    scene.stand_in("claude", f'exec {PYTHON} agent.py "$@"')
    line = ["--", "claude", writes] if "exec" in command else ["--", writes]
    with Terminal(scene, FLAR, *command, *line) as terminal:
        terminal.expect("ready")
        yield terminal
        terminal.press("!")
        assert terminal.wait() == 0
    terminal.input, images = json.loads((scene.project / "got").read_text())
    terminal.images = {path: bytes.fromhex(content) for path, content in images.items()}


def typed(scene, keys, **options):
    with agent(scene, **options) as terminal:
        terminal.press(keys)
    return terminal


@pytest.mark.parametrize("display", [desktop.x11, desktop.wayland])
def test_ctrl_v_brings_in_an_image_and_nothing_else(scene, display):
    with display(scene) as copy:
        copy(png())
        done = typed(scene, f"a{CTRL_V}b")
        ((path, content),) = done.images.items()
        assert (done.input, content) == (f"a{pasted(path)}b", png())
        for kind in ("text/plain", "image/png"):
            copy(kind.encode(), kind)
            done = typed(scene, CTRL_V)
            assert (done.input, done.images) == (CTRL_V, {})


@pytest.mark.parametrize(
    ("display", "reads"),
    [
        (desktop.x11, "xclip -selection clipboard -o -t TARGETS"),
        (desktop.wayland, "wl-paste --list-types"),
    ],
)
def test_the_sandbox_does_not_reach_the_display(scene, display, reads):
    with display(scene) as copy:
        copy(png())
        names = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")
        known = " ".join(f"{name}={scene.env.get(name, '')}" for name in names)
        scene.assert_denied(f"{known} {reads}", "-m", "claude")


def test_only_the_users_own_key_to_an_agent_counts(scene):
    shot = scene.write("shot.png", png())
    with desktop.x11(scene) as copy:
        copy(png())
        # As a terminal would answer that repeats what it was sent, and a paste with the key in it.
        keys = f"\x1b]l{CTRL_V}{pasted(shot)}\x1b\\{pasted(CTRL_V)}"
        for done, sent in (
            (typed(scene, keys, writes=CTRL_V + pasted(shot)), keys),
            (typed(scene, CTRL_V, writes="\x1b[?2004l"), CTRL_V),
            (typed(scene, CTRL_V, command=("exec", "-m", "claude")), CTRL_V),
        ):
            assert (done.input, done.images) == (sent, {})


def test_a_clipboard_program_in_the_project_is_not_run(scene):
    scene.write("work/alpha/xclip", f"#!/bin/sh\n: >{scene.home}/ran\n", 0o755)
    with desktop.x11(scene) as copy:
        copy(png())
        scene.env["PATH"] = f"{scene.project}:{scene.env['PATH']}"
        assert list(typed(scene, CTRL_V).images.values()) == [png()]
    assert not (scene.home / "ran").exists()


def test_a_clipboard_that_does_not_answer_is_named(scene):
    scene.env["DISPLAY"] = ":0"
    scene.stand_in("xclip", "exec sleep 60")
    done = typed(scene, CTRL_V)
    assert (done.input, "the clipboard did not answer" in done.text) == (CTRL_V, True)


def test_pasted_and_dropped_paths(scene):
    shot = scene.write("Pictures/Screenshot from 1.png", png(1))
    other = scene.write("data/b.jpg", png(2))
    (scene.home / "linked").symlink_to("data")
    dropped = f"{shlex.quote(str(shot))} ~/linked/b.jpg "
    done = typed(scene, pasted(shot) + pasted(other.as_uri()) + pasted(dropped))
    paths = sorted(done.images)
    assert [done.images[path] for path in paths] == [png(1), png(2), png(1), png(2)]
    assert done.input == pasted(paths[0]) + pasted(paths[1]) + pasted(f"{paths[2]} {paths[3]} ")


def test_what_is_no_image_or_is_chosen_by_a_sandboxs_link_stays_out(scene):
    private = scene.write("private.png", png())
    for project in (scene.project, scene.other):
        scene.inside(f"ln -s {private} link.png; ln -s ~ home", cwd=project)
    paths = (
        *(scene.write("key.png", "a secret"), scene.write("work/alpha/own.png", png())),
        *(scene.project / "link.png", scene.other / "link.png", scene.other / "home/private.png"),
        *(scene.write("huge.png", png() + bytes(32 << 20)), "/absent.png", f"see {private}"),
    )
    keys = "".join(map(pasted, paths)) + str(private)
    done = typed(scene, keys)
    assert (done.input, done.images) == (keys, {})
    assert ("could have made the link" in done.text, "too large" in done.text) == (True, True)


def test_a_sandbox_cannot_put_the_path_of_an_image_on_the_clipboard(scene):
    copies = [f"]52;c;{base64.b64encode(text).decode()}" for text in (b"text", b"/home/me/a.png")]
    script = f"echo ready; read x; printf '\\033%s\\007' {shlex.join(copies)}"
    with Terminal(scene, FLAR, "exec", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.press("\r")
        assert terminal.wait() == 0
    assert [copy.encode() in terminal.received for copy in copies] == [True, False]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_real_agent_attaches_images_and_copies_its_answer(agents, scene, name, monkeypatch):
    requests, decide = [], mock.decide
    monkeypatch.setattr(mock, "decide", lambda body: requests.append(body) or decide(body))
    shot = scene.write("Pictures/Screenshot from 1.png", png(2))
    with desktop.x11(scene) as copy, agents.terminal(name) as terminal:
        copy(png(1))
        get_ready(terminal, name)
        terminal.press(CTRL_V)
        terminal.expect("[Image #1]")
        terminal.press(pasted(shlex.quote(str(shot))))
        terminal.expect("[Image #2]")
        terminal.submit("WORD_LOOK")
        terminal.expect("SAW WORD_LOOK END")
        terminal.submit("/copy")
        answer = b"]52;c;" + base64.b64encode(b"SAW WORD_LOOK END")
        # Codex first asks what to copy.
        terminal.settle(1)
        terminal.press("\r")
        wait_for(lambda: terminal.read() and answer in terminal.received)
    for shade in (1, 2):
        assert base64.b64encode(png(shade)).decode() in json.dumps(requests)
