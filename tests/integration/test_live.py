"""`flar shell` and `flar allow`."""

import json
import os
import signal

import pytest
from support.scene import FLAR, PYTHON, wait_for
from support.terminal import Terminal

# Runs each line of its input, and marks the end of the output.
REPL = 'while read -r line; do (eval "$line") 2>&1; echo "status $?"; done'
CONFINEMENT = (
    "grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|SigBlk)' /proc/self/status; pwd; "
    "readlink /proc/self/ns/*; ls /proc/self/fd; env | sort; unshare -U true 2>&1; true"
)


@pytest.fixture
def live(scene):
    """Starts a run. Returns a function that runs a line in it, and gives status and output."""

    def start(*flags, **options):
        process = scene.start(REPL, *flags, **options)

        def ask(line):
            process.stdin.write(f"{line}\n")
            process.stdin.flush()
            output = ""
            while not (said := process.stdout.readline()).startswith("status "):
                assert said, process.stderr.read()
                output += said
            return int(said.split()[1]), output

        ask.process = process
        return ask

    return start


def shell(scene, script, *flags, **options):
    return scene.flar("shell", *flags, "--", "/bin/sh", "-c", script, **options)


@pytest.mark.parametrize("flags", [[], ["--userns"], ["-network", "host"]], ids=str)
def test_a_shell_has_exactly_the_runs_confinement(scene, live, flags):
    scene.env["HOST_ONLY"] = "canary"
    ask = live("--env", "A=b", *flags)
    with open(scene.write("descriptor", "")) as inherited:
        entered = shell(scene, CONFINEMENT, pass_fds=[inherited.fileno()]).stdout
    own = ask(CONFINEMENT)[1]
    assert "CapEff:\t0000000000000000" in entered
    assert entered == own


def test_a_shell_shares_files_processes_and_network_and_passes_its_status(scene, live):
    ask = live()
    server = f"{PYTHON} -m http.server -d /tmp 8123 >/dev/null 2>&1 </dev/null & echo $! >/tmp/pid"
    assert ask(server)[0] == 0
    script = "kill -0 $(cat /tmp/pid) && curl -s --retry 30 --retry-connrefused localhost:8123/pid"
    assert shell(scene, f"{script}; cat; exit 7", input="piped", status=7).stdout == (
        ask("cat /tmp/pid")[1] + "piped"
    )
    assert "no-such" in scene.flar("shell", "--", "no-such", status=127).stderr


def test_a_shell_on_a_terminal_has_job_control_also_while_the_run_is_suspended(scene):
    with Terminal(scene, "/bin/bash", "--norc") as terminal:
        terminal.press(f"{FLAR} exec -- sh -c 'echo $((6*7)) | tee /tmp/x; sleep 0.1; cat'\n")
        terminal.expect("\n42")
        wait_for(lambda: scene.flar("shell", "--", "true", status=None).returncode == 0)
        terminal.press("\x1a")
        terminal.expect("Stopped")
        terminal.press(f"{FLAR} shell\n")
        terminal.expect("bash-")
        terminal.press("echo in $(cat /tmp/x) $(tty); sh -c 'echo $((7*7)); exec sleep 60'\n")
        terminal.expect("\n49")
        assert "in 42 /dev/pts/1" in terminal.text
        terminal.press("\x03")
        terminal.press("exit 5\n")
        terminal.expect("exit\nPROMPT>")
        terminal.press("echo status $?; kill -9 %1\n")
        terminal.expect("status 5")


def test_a_shell_ends_with_the_run_and_what_it_left_does_not_hold_it(scene, live):
    ask = live()
    scene.outside(f"{FLAR} shell -- sh -c 'sleep 600 & echo out' >log 2>&1")
    assert (scene.project / "log").read_text() == "out\n"
    entered = scene.start("sleep 600", command="shell")
    ask.process.communicate("")
    assert entered.wait(30) == 137


def test_without_one_live_run_the_choices_are_named(scene, live):
    assert "no run is live" in shell(scene, "true", status=1).stderr
    assert "no run is live" in scene.flar("allow", "-allow-port", "1", status=1).stderr
    live("--env", "WHICH=first"), live("--env", "WHICH=second")
    second, first = (run["id"] for run in scene.report("ps")["runs"])
    said = shell(scene, "true", status=2).stderr
    assert (first in said, second in said) == (True, True)
    assert shell(scene, "echo $WHICH", "--run", first).stdout == "first\n"


@pytest.mark.parametrize(
    "place", ["home/notes", "elsewhere/notes", "home/notes.txt", "home/linked"]
)
@pytest.mark.parametrize("kind", ["ro", "rw"])
def test_a_path_appears_at_once(scene, live, place, kind):
    path = scene.base / place
    if place == "home/linked":
        path.symlink_to(scene.folder("real"))
    file = scene.write(path if path.suffix else path / "file", "noted\n")
    ask = live()
    assert ask(f"cat {file}")[0] != 0
    scene.flar("allow", f"--{kind}", path)
    assert ask(f"cat {file}") == (0, "noted\n")
    assert (ask(f"echo more >>{file}")[0] == 0) == (kind == "rw")
    assert file.read_text() == "noted\n" + "more\n" * (kind == "rw")
    assert scene.report("ps")["runs"][0]["policy"][kind] == [str(path)]


def test_a_path_outside_home_and_tmp_appears_and_the_root_stays_read_only(scene, live):
    ask = live()
    assert ask("ls /var/log")[0] != 0
    scene.flar("allow", "--ro", "/var/log")
    assert (ask("ls /var/log")[0], ask("mkdir /var/x")[0]) == (0, 1)


def test_a_path_comes_with_the_covers_of_a_launch(scene, live):
    scene.write(".config/opencode/opencode.json", '{"key": "canary"}')
    scene.write(".config/tool/settings", "wanted\n")
    library = scene.repository(scene.folder("work/library"))
    ask = live()
    scene.flar("allow", "--ro", "~/.config", "--rw", library)
    assert ask("cat ~/.config/tool/* ~/.config/opencode/* 2>/dev/null")[1] == "wanted\n"
    assert ask(f"touch {library}/new")[0] == 0
    for attack in ("git config core.fsmonitor x", "touch .git/hooks/x", "mv .git x"):
        assert ask(f"cd {library} && {attack}")[0] != 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--ro ~", "other projects"),
        ("--rw ~/.config", "flar's config"),
        ("--ro ~/missing", "does not exist"),
        ("--ro out", "by a link"),
        ("--rw .", "Start the run again"),
        ("--ro ~/work", "would cover"),
        ("--allow-host localhost", "-allow-port"),
        ("-allow-port 5 --publish 5", "both"),
        ("-network host", "does not take"),
        ("", "needs a flag"),
    ],
)
def test_what_a_launch_refuses_is_refused(scene, live, line, words):
    (scene.project / "out").symlink_to(scene.folder(".ssh"))
    scene.folder(".config/flar")
    live()
    before = scene.report("ps")["runs"][0]["policy"]
    done = scene.flar("allow", *line.split(), status=None)
    assert (done.returncode in (1, 2), words in done.stderr) == (True, True), done.stderr
    assert scene.report("ps")["runs"][0]["policy"] == before


def test_a_link_that_the_sandbox_put_in_the_way_is_not_followed(scene, live):
    scene.write("notes/file", "")
    ask = live()
    assert ask("ln -s /usr/bin ~/notes")[0] == 0
    assert "link" in scene.flar("allow", "--rw", "~/notes", status=1).stderr
    assert ask("test -e /usr/bin/file -a ! -s /usr/bin/file")[0] == 1


def test_a_path_that_could_not_be_mounted_is_mounted_at_the_next_try(scene, live):
    notes = scene.folder("notes")
    ask = live()
    assert ask("ln -s /tmp ~/notes")[0] == 0
    scene.flar("allow", "--rw", notes, status=1)
    assert ask("rm ~/notes && mkdir ~/notes")[0] == 0
    scene.flar("allow", "--rw", notes)
    assert ask("touch ~/notes/work")[0] == 0
    assert os.listdir(notes) == ["work"]


@pytest.mark.parametrize(
    ("grant", "obstacle"), [("registries", "true"), ("fetch", "rm -r ~/.flar/git; : >~/.flar/git")]
)
def test_a_grant_that_fails_leaves_nothing_open(scene, live, grant, obstacle):
    ask = live()
    assert ask(obstacle)[0] == 0
    listening = ask("cat /proc/net/tcp | grep -c 0100007F:1538")
    scene.flar("allow", "-allow-port", "5432", "--grant", grant, status=1)
    assert ask("cat /proc/net/tcp | grep -c 0100007F:1538") == listening
    assert ask("test -d ~/.flar/git || rm ~/.flar/git")[0] == 0
    scene.flar("allow", "-allow-port", "5432")
    assert ask("cat /proc/net/tcp | grep -c 0100007F:1538") != listening


def test_a_request_that_did_not_reach_the_run_is_not_applied_later(scene, live):
    live()
    (channel,) = scene.state.rglob("control.socket")
    away = channel.rename(channel.with_name("away"))
    assert "is starting" in scene.flar("allow", "-allow-port", "5432", status=1).stderr
    away.rename(channel)
    scene.flar("allow", "-allow-port", "6379")
    assert scene.report("ps")["runs"][0]["policy"]["allow_ports"] == [6379]


def test_no_sandbox_reaches_the_channel(scene, live):
    ask = live("-network", "host")
    wait_for(lambda: list(scene.state.rglob("control.socket")))
    sockets = [str(path) for path in scene.state.rglob("*.socket")]
    assert len(sockets) == 2
    assert [ask(f"test -e {path}")[0] for path in sockets] == [1, 1]
    assert "flar" not in ask("grep ' @' /proc/net/unix | grep -v flar-doctor-; true")[1]


def test_a_suspended_run_gets_a_path_at_once_and_the_rest_when_it_resumes(scene, live):
    scene.write("notes/file", "noted\n")
    ask = live()
    wait_for(lambda: shell(scene, "true", status=None).returncode == 0)
    os.kill(ask.process.pid, signal.SIGSTOP)
    said = scene.flar("allow", "--ro", "~/notes", "--allow-host", "a.test").stderr
    assert ("when it resumes" in said, ask("cat ~/notes/file")[1]) == (True, "noted\n")
    os.kill(ask.process.pid, signal.SIGCONT)
    wait_for(lambda: "allow_hosts" in scene.report("ps")["runs"][0]["policy"])


def test_save_keeps_it_for_this_project_outside_the_project(scene):
    scene.write("notes/file", "noted\n")
    scene.flar("allow", "--save", "--ro", "~/notes")
    said = scene.flar("allow", "--save", "-allow-port", "5432").stderr
    assert scene.inside("cat ~/notes/file").stdout == "noted\n"
    scene.assert_denied("cat ~/notes/file", cwd=scene.other)
    assert os.listdir(scene.project) == []
    scene.flar("allow", "--save", "--rw", "~", status=2)
    shown = json.loads(scene.flar("allow", "--save").stdout)
    assert shown == {"allow_ports": [5432], "ro": [str(scene.home / "notes")]}
    os.unlink(said.split()[-1])
    scene.assert_denied("cat ~/notes/file")


@pytest.mark.parametrize(
    ("line", "right"),
    [
        ("--continue -allow-port 5432", "flar -allow-port 5432 --continue"),
        ("-m codex . resume --publish=1 -m x", "flar -m codex --publish=1 . resume -m x"),
        (". -v --dry-run", "flar -v --dry-run ."),
    ],
)
def test_a_flag_after_the_agents_arguments_gets_the_right_line(scene, line, right):
    assert f"`{right}`" in scene.flar(*line.split(), status=2).stderr
