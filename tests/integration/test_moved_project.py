"""A project that was moved takes its stores along."""

import shutil
import sys

import pytest
from support.agents import NAMES, converse, get_ready
from support.scene import bytes_below, crash, snapshot


def move(scene, name="else where/Renamed é"):
    """Returns the old path."""
    old, scene.project = scene.project, scene.home / name
    scene.project.parent.mkdir(exist_ok=True)
    old.rename(scene.project)
    return old


def take_along(scene, old, **options):
    return scene.flar("seed", "--moved-from", old, **options)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_real_agents_resume(agents, scene, name):
    scene.repository()
    agents.inside(name, "WORD_OLD")
    done = take_along(scene, move(scene))
    assert len(done.stderr.splitlines()) == 1
    assert "SAW WORD_NEW WORD_OLD END" in agents.inside(name, "WORD_NEW", resume=True).stdout
    if name != "opencode":
        scene.flar("export", "-m", name, "--yes")
        assert b"WORD_OLD" in bytes_below(scene.home / f".{name}")


def test_a_codex_fork_resumes_after_two_moves(agents, scene):
    agents.inside("codex", "WORD_A")
    (parent,) = scene.store("codex").glob("fork/home/sessions/*/*/*/*.jsonl")
    line = ("exec", "--skip-git-repo-check", "fork", parent.stem[-36:], "WORD_B")
    scene.flar("-m", "codex", *agents.flags, "--", *line)
    for name in ("one/place", "a/much longer place"):
        take_along(scene, move(scene, name))
    assert "SAW WORD_A WORD_B WORD_C END" in agents.inside("codex", "WORD_C", resume=True).stdout


def test_codex_lists_the_old_sessions_and_those_made_before_the_move_was_known(agents, scene):
    scene.repository()
    converse(agents, "codex", "WORD_OLD typed")
    old = move(scene)
    agents.inside("codex", "WORD_BETWEEN")
    take_along(scene, old)
    with agents.terminal("codex", "resume", "--last") as terminal:
        terminal.expect("SAW WORD_OLD END")
        assert get_ready(terminal, "codex") == []
        terminal.submit('RUN<<echo WORD_$(basename "$PWD" | cut -c1-7 | tr a-z A-Z)>>')
        terminal.expect("WORD_RENAMED END")
    assert scene.report("status", "-m", "codex")["stores"][0]["sessions"] == 2


def work(scene):
    """A project with a trusted file, a saved flag, a tool, private git state and a run to undo."""
    scene.repository()
    scene.write(scene.project / "key", "canary")
    scene.write(scene.project / ".flar.json", {"env": ["A=1"], "rw": ["out"], "hide": ["k*y"]})
    scene.flar("trust", "--yes")
    scene.flar("allow", "--save", "--ro", scene.write("notes", "saved\n"))
    scene.inside("""echo '{"env": ["A=1"], "rw": ["out"]}' > .flar.json; touch ~/go/bin/tool
        git config alias.mine '!echo private'""")
    scene.inside(
        "echo two > file; git commit -qam second; echo memory > ~/.codex/own", "-m", "codex"
    )


def assert_all_is_there(scene):
    script = "cat key ~/notes ~/.codex/own; ls ~/go/bin/; git mine; git log -1 --format=%s"
    done = scene.inside(script, "-m", "codex")
    assert done.stdout == "saved\nmemory\ntool\nprivate\nsecond\n"
    assert "hide" in done.stderr
    scene.flar("undo", "--yes")
    assert (scene.git("log", "--format=%s"), (scene.project / "file").read_text()) == (
        "first",
        "one\n",
    )
    assert {each["project"] for each in scene.report("status", "--all")["stores"]} == {
        str(scene.project)
    }


def test_undo_git_tools_saved_flags_and_held_restrictions_follow(scene):
    work(scene)
    old = move(scene)
    before = snapshot(scene.state / "projects")
    assert "would take along" in scene.flar("seed", "--dry-run", "--moved-from", old).stderr
    assert snapshot(scene.state / "projects") == before
    take_along(scene, old)
    assert_all_is_there(scene)


@pytest.mark.parametrize("stores", ["taken along", "left behind", "forgotten"])
def test_a_repository_made_inside_still_cannot_borrow_another_projects_objects(scene, stores):
    objects = scene.repository(scene.other) / ".git/objects"
    scene.inside(f"git init -q sub && echo {objects} > sub/.git/objects/info/alternates")
    if stores == "forgotten":
        scene.flar("forget", "--yes")
    elif stores == "left behind":
        move(scene)
    else:
        take_along(scene, move(scene))
    scene.assert_denied(f"git -C sub show {scene.git('rev-parse', 'HEAD', cwd=scene.other)}")


def test_trust_follows_for_the_same_file_only(scene):
    scene.write(scene.project / ".flar.json", {"env": ["A=1"], "rw": ["out"]})
    scene.flar("trust", "--yes")
    old = move(scene)
    assert scene.inside("echo $A").stdout == "\n"
    take_along(scene, old)
    assert scene.inside("echo $A").stdout == "1\n"
    scene.write(scene.project / ".flar.json", {"env": ["A=2"], "rw": ["out"]})
    assert scene.inside("echo $A").stdout == "\n"


def test_runs_made_before_the_move_was_known_can_still_be_undone(scene):
    work(scene)
    old = move(scene)
    scene.inside("echo three > file; git commit -qam third", "-m", "codex")
    take_along(scene, old)
    third, second = (run["id"] for run in scene.report("ps", "--all")["runs"][:2])
    scene.flar("undo", "--yes", "--run", third)
    assert scene.inside("git mine; git log -1 --format=%s").stdout == "private\nsecond\n"
    scene.flar("undo", "--yes", "--run", second)
    assert (scene.project / "file").read_text() == "one\n"


@pytest.mark.parametrize("how", ["renamed", "copied", "linked"])
def test_the_first_launch_and_status_point_to_it(scene, how):
    scene.inside("true")
    old = move(scene, "disk/alpha" if how == "copied" else "disk/renamed")
    if how == "copied":
        shutil.copytree(scene.project.rename(old), scene.project)
        assert "still exists" in take_along(scene, old, status=2).stderr
        old.rmdir()
    elif how == "linked":
        old.symlink_to(scene.project)
    hint = f"`flar seed --moved-from {old}`"
    assert [hint in scene.inside("true").stderr for _ in range(2)] == [True, False]
    assert scene.inside("true", cwd=scene.other).stderr == ""
    assert hint in scene.flar("status").stderr
    take_along(scene, old)
    assert scene.flar("status").stderr == ""
    assert "keeps nothing" in take_along(scene, scene.home / "never", status=2).stderr


def test_another_projects_damaged_store_does_not_stop_a_first_launch(scene):
    scene.inside("true")
    (scene.store("projects") / "format").write_text("99")
    scene.inside("true", cwd=scene.other)


def test_a_live_or_unfinished_run_holds_the_move_back(scene):
    scene.start("read _ # moved-marker")
    old = move(scene)
    assert "live" in take_along(scene, old, status=1).stderr
    crash("moved-marker")
    assert "Move the project back" in take_along(scene, old, status=1).stderr
    scene.project.rename(old)
    scene.flar("status", cwd=old)
    old.rename(scene.project)
    take_along(scene, old)


KILLED = """
import os, sys
from flar.app.main import main
rename, left = os.rename, int(sys.argv.pop(1))
def counted(*arguments, **options):
    global left
    rename(*arguments, **options)
    left -= 1
    if not left:
        os._exit(9)
os.rename = os.replace = counted
main()
"""


def test_a_move_that_is_killed_again_and_again_loses_nothing(scene):
    """Each attempt gets one rename further than the last."""
    work(scene)
    old = move(scene)
    scene.inside("true", "-m", "codex")
    for renames in range(1, 100):
        line = (sys.executable, "-c", KILLED, renames, "seed", "--moved-from", old)
        if scene.run(*line, status=None).returncode != 9:
            break
        if renames == 3:
            assert "cut short" in scene.flar("exec", "true", status=1).stderr
    assert renames > 5
    assert_all_is_there(scene)
