"""A run has a record of its own, and is finished and reported however it ends."""

import os
import select
import signal
import subprocess
import sys
import uuid

import pytest
from support.scene import FLAR, bytes_below, crash, name_of, processes_with, wait_for
from support.terminal import Terminal

from flar.adapters.linux.libc import pidfd_open
from flar.domain.run import MAX_RECORDS

# flar, which says when it has entered a state of the lifecycle, and waits there for a line.
PAUSED = """
import os, select, sys
from flar.adapters.state.record import RunRecord
from flar.adapters.sandbox.running import RunningSandbox
from flar.app.main import main
state, fifo, pid = sys.argv.pop(1), sys.argv.pop(1), os.getpid()
def pause(now):
    if now == state and os.getpid() == pid:
        os.write(1, b"paused\\n")
        open(fifo).read()
def after(cls, method, name):
    original = getattr(cls, method)
    def wrapped(self, *arguments):
        original(self, *arguments)
        pause(name(self))
    setattr(cls, method, wrapped)
after(RunRecord, "save_state", lambda self: self.run.state)
# A kill in bubblewrap's first moment can leave its child behind, so it gets as far as the barrier.
after(RunningSandbox, "__init__", lambda self: select.select([self._channel.socket], [], []))
after(RunningSandbox, "set_up", lambda self: "held")
from flar.app.supervisor import Supervisor
run = Supervisor._until_it_ends
Supervisor._until_it_ends = lambda *arguments: (pause("planned"), run(*arguments))[1]
main()
"""
WORK = "echo kept > ~/.codex/auth.json; echo work > file; echo {} > .flar.json; echo worked"


def runs(scene, *flags):
    return scene.report("ps", *flags)["runs"]


@pytest.fixture
def paused(scene):
    """Starts a run that does `WORK` and pauses in a state. Returns it, and its marker."""
    started = []

    def start(state, more=""):
        scene.write(scene.project / ".flar.json", {"hide": ["secret"]})
        scene.write(scene.project / "secret", "canary")
        os.mkfifo(scene.base / "fifo")
        marker = uuid.uuid4().hex
        line = ["exec", "-m", "codex", "sh", "-c", WORK + more, marker]
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-c", PAUSED, state, scene.base / "fifo", *line],
            cwd=scene.project,
            env=scene.env,
            text=True,
            start_new_session=True,
            **options,
        )
        started.append(process)
        wanted = "worked\n" if state == "working" else "paused\n"
        while (said := process.stdout.readline()) != wanted:
            assert said, process.stderr.read()
        return process, marker

    yield start
    for process in started:
        process.kill()
        process.communicate()


def assert_nothing_is_lost(scene, has_worked):
    assert [(run["state"], run["live"]) for run in runs(scene, "--all")] == [("finished", False)]
    assert (scene.project / "file").exists() == has_worked
    if has_worked:
        assert "+work" in scene.flar("diff").stdout
    done = scene.inside("cat secret ~/.codex/auth.json; true", "-m", "codex")
    assert done.stdout == "kept\n" * has_worked


@pytest.mark.parametrize("victims", ["flar", "all"])
@pytest.mark.parametrize(
    "state",
    [
        "planned",
        "prepared",
        "starting",
        "held",
        "running",
        "working",
        "ended",
        "reviewed",
        "finished",
    ],
)
def test_flar_killed_in_each_state(scene, paused, state, victims):
    process, marker = paused(state, "; read x" if state == "working" else "")
    if state == "working":
        wait_for(lambda: b"kept" in bytes_below(scene.store("codex")))
    crash(marker) if victims == "all" else process.kill()
    wait_for(lambda: not processes_with(marker))
    has_worked = state in ("working", "ended", "reviewed", "finished")
    said = scene.flar("status").stderr
    assert ("was killed" in said) == (state not in ("ended", "reviewed", "finished"))
    assert "flar: run " not in scene.flar("status").stderr
    assert_nothing_is_lost(scene, has_worked)


@pytest.mark.parametrize(
    ("state", "helper"),
    [
        *(
            (state, name)
            for state in ("held", "running")
            for name in ("bwrap", "flar-namespace", "flar-recovery")
        ),
        *(
            ("working", name)
            for name in ("bwrap", "flar-namespace", "flar-recovery", "flar-entry", "flar-remount")
        ),
    ],
)
def test_a_helper_killed_in_each_state_that_has_it(scene, paused, state, helper):
    process, marker = paused(state, "; read x")
    (victim,) = wait_for(lambda: [pid for pid in processes_with(marker) if name_of(pid) == helper])
    with open(pidfd_open(victim), "rb", buffering=0) as ended:
        os.kill(victim, signal.SIGKILL)
        # Its command line is gone before the kernel tells flar of its end.
        assert select.select([ended], [], [], 30)[0]
    if state != "working":
        (scene.base / "fifo").write_text("")
    assert process.wait(30) == 125
    assert not processes_with(marker)
    name = helper.removeprefix("flar-").replace("bwrap", "bubblewrap")
    assert f"flar's {name} process was killed by signal 9" in process.stderr.read()
    assert_nothing_is_lost(scene, has_worked=state == "working")


def test_findings_of_a_closed_terminal_are_shown_by_the_next_command(scene):
    marker = uuid.uuid4().hex
    script = "curl -s http://a.test/ >/dev/null; echo rea''dy; exec sleep 60"
    with Terminal(scene, FLAR, "exec", "sh", "-c", script, marker) as terminal:
        terminal.expect("ready")
        terminal.child.ptyproc.fileobj.close()
        wait_for(lambda: not processes_with(marker))
    assert "blocked a.test:80" in scene.inside("true").stderr
    assert scene.inside("true").stderr == ""
    assert runs(scene, "--all")[-1]["status"] == 129


def test_runs_of_one_project_keep_their_own_facts(scene):
    first = scene.start("curl -s http://a.test/ >/dev/null; read x; exit 3", "--env", "A=canary")
    scene.inside("curl -s http://b.test/ >/dev/null", "-m", "codex", "-network", "restricted")
    scene.inside("true", cwd=scene.other)
    (live,) = runs(scene)
    assert (live["state"], live["live"], live["status"]) == ("running", True, None)
    assert live["id"] in scene.flar("ps", cwd=scene.home).stdout
    assert (runs(scene, scene.other), len(runs(scene, "--all"))) == ([], 3)
    wait_for(lambda: scene.report("log")["hosts"])
    first.communicate("\n")
    listed = runs(scene, "--all", ".")
    assert [(r["agent"], r["network"], r["status"], r["policy"].get("env")) for r in listed] == [
        ("codex", "restricted", 0, None),
        (None, "isolated", 3, ["A"]),
    ]
    logs = [scene.report("log", "--run", run["id"][:6]) for run in listed]
    assert [[host["host"] for host in log["hosts"]] for log in logs] == [["b.test"], ["a.test"]]
    assert "blocked a.test" in logs[1]["findings"][0]
    assert b"canary" not in bytes_below(scene.store("projects") / "runs")
    assert "flar ps" in scene.flar("log", "--run", "zz", status=2).stderr


@pytest.mark.parametrize("flags", [[], ["--repo"]], ids=str)
def test_a_restriction_holds_while_any_run_has_it(scene, flags):
    folder = scene.folder(scene.repository() / "below")
    scene.write(folder / ".flar.json", {"hide": [".env"]})
    scene.write(folder / ".env", "canary")
    first = scene.start("read x; echo {} >.flar.json; echo done; read x", *flags, cwd=folder)
    scene.inside("true", command="gate", cwd=folder)
    first.stdin.write("\n")
    first.stdin.flush()
    assert first.stdout.readline() == "done\n"
    assert "live or unfinished run" in scene.flar("trust", "--yes", cwd=folder).stderr
    assert scene.inside("cat .env", cwd=folder).stdout == ""
    first.communicate("\n")
    assert scene.inside("cat .env", cwd=folder).stdout == ""
    scene.flar("trust", "--yes", cwd=folder)
    assert scene.inside("cat .env", cwd=folder).stdout == "canary"


def test_an_approval_does_not_lift_what_a_run_removed_while_the_question_was_open(scene):
    scene.write("work/alpha/secret", "canary")
    scene.write("work/alpha/.flar.json", {"hide": ["secret"], "allow_ports": [5432]})
    run = scene.start("""read x; echo '{"allow_ports": [5432]}' >.flar.json""")
    with Terminal(scene, FLAR, "trust") as terminal:
        terminal.expect("Allow this")
        run.communicate("\n", timeout=30)
        terminal.press("y\n")
        assert terminal.wait() == 0
    assert scene.inside("cat secret").stdout == ""
    assert "no longer hide" in scene.flar("trust", "--yes").stderr
    assert scene.inside("cat secret").stdout == "canary"


def test_removing_a_link_does_not_make_its_read_only_target_writable(scene):
    scene.write("work/alpha/real/file", "kept")
    (scene.project / "link").symlink_to("real")
    scene.write("work/alpha/.flar.json", {"ro": ["link"]})
    scene.inside("rm link")
    scene.assert_denied("echo changed >real/file")


@pytest.mark.parametrize("change", ["rm sub/.flar.json", "echo {} >sub/.flar.json"])
def test_a_run_above_a_folder_cannot_lift_its_restrictions(scene, change):
    sub = scene.write("work/alpha/sub/secret", "kept").parent
    scene.write(sub / ".flar.json", {"hide": ["secret"]})
    scene.inside(change)
    assert scene.inside("cat secret", cwd=sub).stdout == ""
    scene.flar("trust", "--yes", cwd=sub)
    assert scene.inside("cat secret", cwd=sub).stdout == "kept"


def test_old_records_are_pruned(scene):
    scene.inside("true")
    (first,) = (folder := scene.store("projects") / "runs").iterdir()
    for number in range(MAX_RECORDS):
        scene.run(
            "cp", "-r", first, folder / f"{int(first.name[:15]) - number - 1:015}-{number:08}"
        )
    scene.inside("true")
    assert len(runs(scene, "--all")) == MAX_RECORDS
    assert (first.exists(), list(folder.glob(f"*-{MAX_RECORDS - 1:08}"))) == (True, [])


def test_a_record_that_a_power_cut_emptied_is_reported(scene):
    marker = uuid.uuid4().hex
    scene.start(f"read x; : {marker}")
    crash(marker)
    next(scene.state.rglob("run.json")).write_text("")
    assert "record is damaged" in scene.inside("true").stderr
    assert scene.inside("true").stderr == ""


def test_planning_changes_nothing_and_shows_its_steps(scene):
    scene.repository()
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "made-up"}})
    before = scene.outside(f"find {scene.home} -printf '%p %C@\\n'").stdout
    assert "Preparation\n  step" in scene.flar("exec", "-m", "claude", "--dry-run", "true").stdout
    assert scene.outside(f"find {scene.home} -printf '%p %C@\\n'").stdout == before


def test_a_forgotten_projects_programs_are_never_run(scene):
    scene.repository(scene.other)
    scene.inside(
        f"mkdir bin; printf '#!/bin/sh\\ntouch {scene.base}/ran' >bin/git; chmod +x bin/git"
    )
    scene.env["PATH"] = f"{scene.project}/bin:{scene.env['PATH']}"
    scene.flar("forget", "--yes")
    scene.inside("true", cwd=scene.other)
    assert not (scene.base / "ran").exists()
    scene.outside("git")
    assert (scene.base / "ran").exists()


def test_forget_leaves_no_value_of_a_variable(scene):
    scene.write(scene.project / ".flar.json", {"env": ["TOKEN=canary"]})
    scene.flar("trust", "--yes")
    assert scene.inside("echo $TOKEN").stdout == "canary\n"
    scene.flar("forget", "--yes")
    assert b"canary" not in bytes_below(scene.state)
    assert bytes(scene.project) not in bytes_below(scene.state)


def test_forget_frees_a_disk_that_a_cache_has_filled(scene):
    state = scene.folder(".local/state")
    script = f"""mount -t tmpfs -o size=8m x {state}
        {FLAR} exec -- sh -c 'echo x >file; cat /dev/zero >~/.cache/filler 2>/dev/null; exit 3'; echo $?
        {FLAR} forget --yes; echo $?; {FLAR} exec echo again"""
    assert scene.run("unshare", "-Urm", "sh", "-c", script).stdout == "3\n0\nagain\n"


def test_an_empty_word_in_a_config_is_an_error(scene):
    scene.write(scene.project / ".flar.json", {"network": ""})
    assert "network" in scene.flar("exec", "true", status=2).stderr
