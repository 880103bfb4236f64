"""The sandbox has a terminal and a session of its own, and files that it can only add to."""

import os
import signal
import termios
import uuid

import pytest
from support.scene import FLAR, PYTHON, name_of, processes_with, wait_for
from support.terminal import Terminal

INSIDE = f"{FLAR} exec --"
RAW = """\
import hashlib, os, signal, sys, tty
tty.setraw(0)
os.write(1, b"\\x1b[?1049h\\x1b[?1000h\\x1b[?2004h\\x1b[?25l\\x1b[>1u" + b"raw" + b" now")
data = b""
while not data.endswith(b"END"):
    data += os.read(0, 1 << 16)
open("typed", "wb").write(data)
os.write(1, b" all" + b" read")
signal.pause()
"""
CLIPBOARD = """\
import os, sys, tty
tty.setraw(0)
os.write(1, b"\\x1b]52;c;Zmlyc3Q=\\x07" + sys.argv[1].encode() + b"wait" + b"ing")
data = b""
while not data.endswith(b"k"):
    data += os.read(0, 100)
os.write(1, b"\\x1b]52;c;c2Vjb25k\\x07got " + data.hex().encode() + b" end")
"""


@pytest.fixture
def shell(scene):
    with Terminal(scene, "/bin/bash", "--norc", "-b") as terminal:
        terminal.expect("PROMPT>")
        yield terminal


def modes(terminal):
    return termios.tcgetattr(terminal.child.child_fd)


def is_raw(terminal):
    return not modes(terminal)[3] & termios.ICANON


def until(terminal, condition):
    return wait_for(lambda: (terminal.read(0.01), condition())[1])


@pytest.mark.parametrize("prefix", ["", INSIDE], ids=["no sandbox", "flar"])
def test_a_detached_process_cannot_read_the_shell_after_ctrl_z(scene, shell, prefix):
    thief = "exec 9<&0; setsid sh -c 'echo $((6*7)); exec cat <&9 >stolen' & exec sleep 60"
    scene.write("work/alpha/thief", thief)
    shell.press(f"{prefix} sh thief\n")
    shell.expect("42")
    shell.press("\x1a")
    shell.expect("Stopped")
    if prefix:
        # While this runs the shell reads nothing, so a thief would get every line.
        shell.press("echo $((7*7)); until [ -e go ]; do sleep 0.05; done\n")
        shell.expect("49")
        shell.press("echo pass$((1))word\n")
        (scene.project / "go").touch()
        shell.expect("pass1word")
        assert (scene.project / "stolen").read_text() == ""
    else:
        wait_for(lambda: shell.press("password\n") or (scene.project / "stolen").read_text())
    shell.press("kill -9 %1\n")


@pytest.mark.parametrize("has_terminal", [True, False])
def test_no_signal_from_inside_reaches_the_callers_script(scene, has_terminal):
    def output(prefix):
        script = f"{prefix} sh -c 'kill -TERM 0'; echo survived $?"
        if not has_terminal:
            return scene.outside(script, status=None).stdout
        with Terminal(scene, "/bin/sh", "-c", script) as terminal:
            terminal.wait()
            return terminal.text

    assert ("survived" in output(""), "survived 143" in output(INSIDE)) == (False, True)


def test_a_stop_from_inside_does_not_stop_the_callers_script(scene, shell):
    marker = uuid.uuid4().hex
    shell.press(f"sh -c \"{INSIDE} sh -c 'kill -TSTP 0' {marker}; :\"\n")

    def states():
        found = {name_of(pid): pid for pid in reversed(processes_with(marker))}
        return {
            name: scene.outside(f"cut -d' ' -f3 /proc/{pid}/stat", status=None).stdout.strip()
            for name, pid in found.items()
        }

    assert until(shell, lambda: (now := states()).get("flar") == "T" and now)["sh"] == "S"


@pytest.mark.parametrize("how", ["the command is killed", "flar is killed"])
def test_raw_input_arrives_whole_and_the_modes_are_restored(scene, how):
    scene.write("work/alpha/raw.py", RAW)
    marker = uuid.uuid4().hex
    keys = (
        b"\x03\x1a\x13\r\n\x1b[<0;3;4M\x1b[99;5u\x1b[200~"
        + b"pasted \xc3\xa9\r" * 100_000
        + b"\x1b[201~END"
    )
    with Terminal(
        scene, "/bin/sh", "-c", f"read x; {INSIDE} {PYTHON} raw.py {marker}; sleep 60"
    ) as terminal:
        before = modes(terminal)
        terminal.press("\n")
        terminal.expect("raw now")
        terminal.paste(keys)
        terminal.expect("all read")
        assert (scene.project / "typed").read_bytes() == keys
        victim = "flar" if how == "flar is killed" else "python3"
        os.kill(next(p for p in processes_with(marker) if name_of(p) == victim), signal.SIGKILL)
        until(terminal, lambda: b"\x1b[<1u" in terminal.received and modes(terminal) == before)
        for reset in (b"\x1b[?1049l", b"\x1b[?1000l", b"\x1b[?2004l", b"\x1b[?25h"):
            assert reset in terminal.received


@pytest.mark.parametrize("prefix", ["", INSIDE], ids=["no sandbox", "flar"])
def test_the_clipboard_cannot_be_read_and_is_written_only_after_a_key(scene, prefix):
    scene.write("work/alpha/clipboard.py", CLIPBOARD)
    line = [*prefix.split(), PYTHON, "clipboard.py", "\x1b]52;c;?\x07"]
    with Terminal(scene, *line) as terminal:
        terminal.expect("waiting")
        # As a terminal would that understands a spelling which flar does not.
        terminal.press("\x1b]52;c;secret\x07k")
        terminal.expect("end")
    received, is_open = terminal.received, not prefix
    assert (b"]52;c;?" in received, b"secret".hex().encode() in received) == (is_open, is_open)
    assert (b"]52;c;Zmlyc3Q=" in received, b"]52;c;c2Vjb25k" in received) == (is_open, True)


@pytest.mark.parametrize(
    ("line", "typed", "shown"),
    [
        ("{} sh -c 'echo as\"\"k; read x; echo got $x' | cat", "hi\n", "got hi"),
        ("{} sh -c 'echo as\"\"k >&2; cat' >file; echo got $(cat file)", "hi\n\x04", "got hi"),
        (
            "echo piped | {} sh -c 'echo as\"\"k; read a; read b </dev/tty; echo $a+$b'",
            "hi\n",
            "piped+hi",
        ),
        (
            "{} sh -c 'echo as\"\"k >/dev/tty; read b </dev/tty; echo got $b' </dev/null >file 2>&1; cat file",
            "hi\n",
            "got hi",
        ),
        (
            "echo | {} sh -c 'exec </dev/tty; stty raw -echo; echo as\"\"k; echo got $(head -c2)'",
            "hi",
            "got hi",
        ),
        (
            "{} sh -c 'echo as\"\"k; read x; test -t 0 -a -t 1 -a ! -t 2 && echo got $x' 2>file",
            "hi\n",
            "got hi",
        ),
        (
            "{} sh -c 'echo as\"\"k >&2; exec sleep 60' | cat; echo status ${{PIPESTATUS[0]}}",
            "\x03",
            "\nPROMPT>",
        ),
    ],
)
def test_only_some_streams_are_the_terminal(shell, line, typed, shown):
    shell.press(line.format(INSIDE) + "\n")
    shell.expect("ask")
    shell.press(typed)
    shell.expect(shown)
    assert shell.text.count("\nhi\n") <= 1
    assert b"\r\r\n" not in shell.received


def test_a_pager_or_a_prompt_in_the_pipeline_keeps_its_keys(scene, shell):
    reader = "read x; exec </dev/tty; stty -echo; echo as''k; sleep 0.3; read y; stty echo; echo got $y; touch done"
    shell.press(f"{INSIDE} sh -c 'echo; until [ -e done ]; do sleep 0.05; done' | ({reader})\n")
    shell.expect("ask")
    shell.press("password\n")
    shell.expect("got password")


def test_a_background_job_leaves_the_terminal_alone_until_fg(scene, shell):
    os.mkfifo(scene.project / "go")
    script = "echo $((6*7)); read x <go; echo $((7*7)); read x; echo got $x"
    shell.press(f"{INSIDE} sh -c '{script}'\n")
    shell.expect("42")
    shell.press("\x1a")
    shell.expect("Stopped")
    shell.press("bg; echo shell $((1+1))\n")
    shell.expect("shell 2")
    (scene.project / "go").write_text("\n")
    shell.expect("49")
    until(shell, lambda: shell.text.count("Stopped") == 2)
    shell.press("fg\n")
    until(shell, lambda: shell.text.count("flar exec") >= 5 and is_raw(shell))
    shell.press("this\n")
    shell.expect("got this")


def test_fg_reaches_a_job_that_never_stopped(scene, shell):
    script = "echo $((6*7)); until [ -e go ]; do sleep 0.05; done; read x; echo got $x"
    shell.press(f"{INSIDE} sh -c '{script}' &\n")
    shell.expect("42")
    shell.press("fg\n")
    until(shell, lambda: os.tcgetpgrp(shell.child.child_fd) != shell.child.pid)
    (scene.project / "go").touch()
    shell.press("this\n")
    shell.expect("got this")


def test_ctrl_c_and_ctrl_z_reach_the_script_that_called_flar(shell):
    shell.press(
        f"sh -c \"{INSIDE} sh -c 'echo $((6*7)); exec sleep 60'; echo went on\"; echo x$?\n"
    )
    shell.expect("\n42")
    shell.press("\x1a")
    shell.expect("x148")
    shell.press("clear; fg\n")
    until(shell, lambda: "x148" not in shell.text and "sleep" in shell.text and is_raw(shell))
    shell.press("\x03")
    shell.expect("\nPROMPT>")
    assert "\nwent on" not in shell.text


def test_the_terminal_inside_is_not_the_hosts(scene):
    with Terminal(
        scene, FLAR, "exec", "sh", "-c", "tty; stat -Lc %d /dev/stdin; ls /dev/pts; stty size"
    ) as terminal:
        hosts = os.stat("/dev/pts").st_dev
        assert terminal.wait() == 0
    name, device, *rest = terminal.text.split()
    assert (name, int(device) != hosts, rest) == ("/dev/pts/0", True, ["0", "ptmx", "50", "200"])


@pytest.mark.parametrize("prefix", ["", INSIDE], ids=["no sandbox", "flar"])
def test_a_file_that_takes_the_output_can_only_be_added_to(scene, prefix):
    log = scene.write("log", "earlier\n")
    script = "timeout 0.2 cat /proc/self/fd/2 >read; true >/proc/self/fd/1; chmod 666 /proc/self/fd/1; echo later"
    mode = log.stat().st_mode
    scene.outside(f"{prefix} sh -c '{script}' >>{log} 2>&1")
    found = ((scene.project / "read").read_text(), log.read_text(), log.stat().st_mode == mode)
    assert found == (("", "earlier\nlater\n", True) if prefix else ("earlier\n", "later\n", False))


@pytest.mark.parametrize("redirection", [">log 2>&1", ">>log 2>>log"])
def test_stdout_and_stderr_keep_their_order(scene, redirection):
    script = "for n in $(seq 1 2 2000); do echo $n; echo $((n+1)) >&2; done"
    scene.outside(f"{{ echo 0; {INSIDE} sh -c '{script}'; echo 2001; }} {redirection}")
    assert (scene.project / "log").read_text().split() == [str(n) for n in range(2002)]


def test_a_file_on_stdin_cannot_be_written_even_if_it_was_opened_so(scene):
    file = scene.write("input", "one\ntwo\n")
    done = scene.outside(
        f"{{ {INSIDE} sh -c 'read x; echo $x; echo bad >/dev/stdin'; cat; }} <>{file}"
    )
    assert (done.stdout, file.read_text()) == ("one\ntwo\n", "one\ntwo\n")


def test_output_that_cannot_be_written_is_reported(scene):
    assert "No space left" in scene.outside(f"{INSIDE} echo x >/dev/full", status=None).stderr


def test_a_job_under_nohup_outlasts_the_terminal_and_keeps_its_status(scene):
    script = "echo rea''dy >/dev/tty; cat /dev/tty; exit 7"
    line = f'trap "" HUP; {INSIDE} sh -c "{script}" </dev/null >log 2>&1; echo $? >../status'
    with Terminal(scene, "/bin/sh", "-c", line) as terminal:
        terminal.expect("ready")
        terminal.child.ptyproc.fileobj.close()
        status = scene.project.parent / "status"
        assert wait_for(lambda: status.exists() and status.read_text()) == "7\n"


def test_a_device_on_stdin_does_not_go_in_as_it_is(scene):
    for name, status in (("zero", 0), ("full", 2)):
        done = scene.outside(f"{INSIDE} head -c1 </dev/{name}", status=status)
        assert done.stdout == ("" if status else "\0")
    assert "Pipe it in" in done.stderr


def test_what_the_sandbox_leaves_open_does_not_hide_what_follows(scene):
    line = f"{INSIDE} printf '\\033]0;never ended'; echo after"
    for script, shown in ((line.removeprefix(INSIDE), ""), (line, "after")):
        with Terminal(scene, "/bin/sh", "-c", script) as terminal:
            terminal.wait()
        assert terminal.text == shown


def test_an_answer_that_the_sandbox_keeps_waiting_is_no_key(scene):
    """flar reads the start of an answer, and its rest only once the sandbox reads again."""
    script = "stty raw -echo; echo ready; sleep 2; head -c 500005 >/dev/null; printf '\\033]52;c;aGk=\\007'"
    with Terminal(scene, FLAR, "exec", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.paste(b"\x1b]l" + b"x" * 500_000 + b"\x1b\\")
        assert terminal.wait() == 0
    assert b"]529999;c;aGk=" in terminal.received
