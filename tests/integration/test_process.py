"""The sandboxed program behaves as it would without flar, and ends with flar."""

import os
import random
import re
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
from support.scene import FLAR, PYTHON, processes_with, wait_for
from support.terminal import Terminal

COUNTER = """\
import os, signal, sys
for name in ("INT", "QUIT"):
    signal.signal(getattr(signal, "SIG" + name), lambda *_, name=name: os.write(1, f"got {name};".encode()))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, f"size {os.get_terminal_size()[0]};".encode()))
print("ready")
for line in sys.stdin:
    print("read", eval(line))
"""


@pytest.fixture
def shell(scene):
    scene.write("work/alpha/counter.py", COUNTER)
    with Terminal(scene, "/bin/bash", "--norc") as terminal:
        terminal.expect("PROMPT>")
        yield terminal


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143), ("kill -9 $$", 137)],
)
def test_the_exit_status_is_passed_on(scene, script, status):
    assert scene.inside(script, status=status).stderr == ""


def test_a_missing_command_is_127(scene):
    assert "no-such-tool" in scene.flar("exec", "--", "no-such-tool", status=127).stderr


def test_arguments_arrive_unchanged(scene):
    scene.write("work/alpha/a=b", '#!/bin/sh\nprintf "[%s]" "$@"', 0o755)
    output = scene.flar("exec", "--", "./a=b", "", "$(x) 'y'", "--", "\udcff").stdout
    assert output == "[][$(x) 'y'][--][\udcff]"


def test_megabytes_pass_through_pipes(scene):
    data = random.Random(0).randbytes(3 << 20)
    assert scene.flar("exec", "cat", input=data, text=False, errors=None).stdout == data


def test_a_closed_pipe_ends_the_writer_by_sigpipe(scene):
    done = scene.run("bash", "-c", f"{FLAR} exec yes | head -1; echo ${{PIPESTATUS[0]}}")
    assert (done.stdout, done.stderr) == ("y\n141\n", "")


def test_signal_dispositions_are_the_callers(scene):
    # The last seven digits: libc keeps two signals above these to itself.
    probe = "sed -En 's/^(Sig(Ign|Blk)):.*(.{7})/\\1 \\3/p' /proc/self/status"
    for wrapper in ("", "nohup"):
        assert (
            scene.outside(f"{wrapper} {FLAR} exec -- {probe}").stdout
            == scene.outside(f"{wrapper} {probe}").stdout
        )


@pytest.mark.parametrize("name", ["TERM", "HUP", "INT", "USR1"])
def test_a_signal_to_flar_reaches_the_agent(scene, name):
    run = scene.start(f"trap 'echo handled; exit 9' {name}; echo armed; sleep 60 & wait")
    assert run.stdout.readline() == "armed\n"
    run.send_signal(getattr(signal, f"SIG{name}"))
    assert run.communicate()[0] == "handled\n"
    assert run.returncode == 9


@pytest.mark.parametrize("how", ["exit", "kill"])
def test_nothing_outlives_the_run(scene, how):
    marker = uuid.uuid4().hex
    run = scene.start(f"setsid sh -c 'trap \"\" TERM HUP; echo up; sleep 60; : {marker}' & read x")
    assert run.stdout.readline() == "up\n"
    assert len(processes_with(marker)) > 3
    run.kill() if how == "kill" else run.communicate("\n")
    wait_for(lambda: not processes_with(marker), 10)


def test_a_kill_at_any_moment_of_the_launch_leaves_nothing(scene):
    marker = uuid.uuid4().hex
    for delay in range(20, 200, 4):
        command = [FLAR, "exec", "--", "sh", "-c", f"sleep 60; : {marker}"]
        with subprocess.Popen(command, cwd=scene.project, env=scene.env) as run:
            time.sleep(delay / 1000)
            run.kill()
    wait_for(lambda: not processes_with(marker), 10)


def test_a_run_outlasts_idle_worker_threads(scene, model):
    """bubblewrap dies with the thread that started it, and trio's idle workers end after 10 s."""
    fetch = f"curl -s -o /dev/null -w '%{{http_code}} ' http://rebind.test:{model.port}/"
    assert (
        scene.inside(f"{fetch}; sleep 12; {fetch}", "-allow-port", model.port).stdout == "404 404 "
    )


def test_kill_0_stays_inside_when_there_is_no_terminal(scene):
    assert (
        scene.outside(f"{FLAR} exec -- sh -c 'kill -9 0'; echo survived $?").stdout
        == "survived 137\n"
    )


def test_ctrl_c_arrives_once_and_resize_arrives(shell):
    shell.press(f"{FLAR} exec -- {PYTHON} counter.py\n")
    shell.expect("ready")
    shell.press("\x03")
    shell.expect("got INT")
    shell.press("\x1c")
    shell.expect("got QUIT")
    shell.child.setwinsize(40, 123)
    shell.expect("size 123")
    shell.press("open('/dev/tty').isatty()\n")
    shell.expect("read True")
    assert shell.text.count("got INT") == 1


def test_ctrl_c_ends_a_program_that_does_not_handle_it(shell):
    shell.press(f"{FLAR} exec -- sh -c 'echo $((6*7)); exec sleep 60'; echo status $?\n")
    shell.expect("42")
    shell.press("\x03")
    shell.expect("status 130")


@pytest.mark.parametrize(
    "keys", ["\x1a", "os.kill(0, signal.SIGTSTP)\n", "os.kill(os.getpid(), signal.SIGSTOP)\n"]
)
def test_the_job_suspends_and_resumes(shell, keys):
    shell.press(f"{FLAR} exec -- {PYTHON} counter.py\n")
    shell.expect("ready")
    for turn in (1, 2):
        shell.press(keys)
        wait_for(lambda: shell.read() and shell.text.count("Stopped") == turn)  # noqa: B023
        shell.press("fg\n")
        shell.settle(0.3)
        shell.press(f"{turn} * 111\n")
        shell.expect(f"read {turn * 111}")


def test_closing_the_terminal_hangs_the_agent_up(scene):
    script = "trap 'echo hung > result; exit' HUP; echo ready; sleep 60 & wait"
    with Terminal(scene, FLAR, "exec", "--", "sh", "-c", script) as terminal:
        terminal.expect("ready")
        terminal.child.ptyproc.fileobj.close()
        wait_for((scene.project / "result").exists)


def test_a_script_gets_its_terminal_back_after_a_shell_inside(scene):
    script = f"{FLAR} exec -- bash --norc; echo back; read line; echo got $line"
    with Terminal(scene, "/bin/sh", "-c", script) as terminal:
        terminal.expect("bash-")
        terminal.press("exit\n")
        terminal.expect("back")
        terminal.press("this\n")
        terminal.expect("got this")


def test_one_runs_exit_does_not_disturb_another(scene):
    first = scene.start("read x; cat ~/.codex/config.toml > /dev/null && echo fine", "-m", "codex")
    scene.inside("true", "-m", "codex")
    scene.inside("true", "-m", "claude")
    assert first.communicate("\n") == ("fine\n", "")
    assert os.listdir(scene.project) == []


def test_a_signal_to_the_whole_job_arrives_once(scene):
    scene.write("work/alpha/counter.py", COUNTER)
    with Terminal(scene, FLAR, "exec", "--", PYTHON, "counter.py") as terminal:
        terminal.expect("ready")
        for count, send in enumerate((os.killpg, os.kill, os.killpg), 1):
            send(terminal.child.pid, signal.SIGINT)
            terminal.expect("got INT;" * count)
            terminal.settle(0.3)
            assert terminal.text.count("got INT") == count


def test_an_idle_run_sleeps_and_still_notices_things(scene):
    def switches():
        tasks = (
            t for pid in processes_with(marker) for t in Path(f"/proc/{pid}").glob("task/*/status")
        )
        return [re.findall(r"ctxt_switches.*", task.read_text()) for task in tasks]

    def is_asleep():
        with suppress(OSError):  # A process that ends is not asleep either.
            before = switches()
            time.sleep(2.5)
            return before == switches()
        return False

    marker = uuid.uuid4().hex
    scene.repository()
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "made-up"}})
    script = "read x; git branch made; read x"
    with Terminal(scene, FLAR, "exec", "-m", "claude", "sh", "-c", script, marker) as terminal:
        wait_for(lambda: len(processes_with(marker)) > 3)
        wait_for(is_asleep)
        terminal.press("\n")
        wait_for(lambda: scene.git("branch", "--list", "made"))
        wait_for(is_asleep)
