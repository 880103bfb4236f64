"""After a kill, a full disk or a project that moves, the next run works and no history is lost."""

import json
import os
import shutil
import sys
import threading
from itertools import count

import pytest
from support.histories import claude_session, codex_database, codex_session, query
from support.scene import FLAR, bytes_below, processes_with, snapshot, wait_for

from flar.domain.slugs import slug

# flar, killed just before its Nth change to a file, lock or process.
KILLED = """
import os, sys
from flar.app.main import main
left, pid = int(sys.argv.pop(1)), os.getpid()
STEPS = "os.rename os.mkdir os.rmdir os.remove os.symlink os.fork os.posix_spawn fcntl.flock".split()
def step(event, arguments):
    global left
    if os.getpid() == pid and (event in STEPS or (event == "open" and arguments[2] & os.O_CREAT)):
        left -= 1
        left or os.kill(pid, 9)
sys.addaudithook(step)
main()
"""
SHARDS = 4
WORDS = "cat $(find ~/.codex ~/.claude -name '*.jsonl' 2>/dev/null) | grep -o 'WORD_[A-Z]*' | sort -u | xargs"


def words(scene, agent, **options):
    return scene.inside(WORDS, "-m", agent, **options).stdout.split()


def history(scene):
    for number, word in enumerate(("WORD_ONE", "WORD_TWO")):
        codex_session(scene.home / ".codex", f"s{number}", scene.project, word)
        claude_session(
            scene.home / ".claude",
            slug(str(scene.project), "alphanumeric"),
            f"s{number}",
            scene.project,
            word,
        )
    codex_session(scene.home / ".codex", "other", scene.other, "WORD_OTHER")
    codex_database(scene.home / ".codex/state_5.sqlite", ("s0", scene.project, "title")).close()


def work_inside(scene):
    scene.inside(
        "echo WORD_INSIDE >> ~/.codex/sessions/2027/01/02/rollout-s0.jsonl; echo kept > ~/.codex/auth.json",
        "-m",
        "codex",
    )


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("case", ["first codex run", "first claude run", "resumed run", "refresh"])
@pytest.mark.slow
def test_a_kill_at_every_step(scene, case, shard):
    scene.repository()
    history(scene)
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "canary"}})
    agent, expected = "claude" if "claude" in case else "codex", ["WORD_ONE", "WORD_TWO"]
    line = ["exec", "-m", agent, "sh", "-c", "true", scene.base.name]
    scene.flar("exec", "true")
    if not case.startswith("first"):
        work_inside(scene)
        expected = ["WORD_INSIDE", *expected]
    if case == "refresh":
        codex_session(scene.home / ".codex", "later", scene.project, "WORD_ZLATER")
        line, expected = ["seed", "-m", agent, "--refresh"], [*expected, "WORD_ZLATER"]
    scene.run("cp", "-a", scene.state, start := scene.base / "start")
    for step in count(1 + shard, SHARDS):
        done = scene.run(sys.executable, "-c", KILLED, step, *line, status=None)
        wait_for(lambda: not processes_with(f"true\0{scene.base.name}"))
        if case == "refresh":
            wait_for(lambda: scene.flar(*line, status=None).returncode == 0)
        assert words(scene, agent) == expected, step
        assert b"canary" not in bytes_below(scene.state)
        assert case.startswith("first") or (scene.store(agent) / "kept/auth.json").exists()
        if agent == "codex":
            assert query(
                scene.store(agent) / "fork/home/state_5.sqlite", "SELECT id FROM threads"
            ) == [("s0",)]
        if done.returncode != -9:
            break
        shutil.rmtree(scene.state)
        scene.run("cp", "-a", start, scene.state)
    assert (done.returncode, step > 10) == (0, True)


def on_a_small_disk(scene, script):
    """`run` is flar, and `fill` takes all the room that is left for its state."""
    state = scene.folder(".local/state")
    tools = f"""run() {{ {FLAR} exec -m codex -- sh -c "$1"; echo status $?; }}
        fill() {{ cat /dev/zero > {state}/filler 2>/dev/null; }}; free() {{ rm {state}/filler; }}"""
    return scene.run(
        "unshare", "-Urm", "sh", "-c", f"mount -t tmpfs -o size=8m x {state}; {tools}\n{script}"
    )


def test_a_disk_that_is_full_at_launch_or_fills_during_the_run(scene):
    history(scene)
    done = on_a_small_disk(
        scene,
        """run 'echo WORD_INSIDE >> ~/.codex/history.jsonl'
        fill; run 'echo ran'; free
        run 'cat /dev/zero > ~/.cache/filler 2>/dev/null; echo x > ~/.codex/auth.json; exit 3'
        rm ~/.local/state/flar/projects/*/caches/.cache/filler
        run 'grep -c WORD ~/.codex/history.jsonl'""",
    )
    assert done.stdout.split("\n") == ["status 0", "status 125", "status 3", "3", "status 0", ""]
    assert "No space left on device. Make room" in done.stderr


@pytest.mark.parametrize("is_seeded", [False, True])
def test_a_read_only_state_folder(scene, is_seeded):
    history(scene)
    state = scene.folder(".local/state")
    if is_seeded:
        work_inside(scene)
    script = f"mount --bind -o ro {state} {state}; {FLAR} status >/dev/null && {FLAR} exec -m codex echo ran"
    done = scene.run("unshare", "-Urm", "sh", "-c", script, status=125)
    assert (done.stdout, "Read-only" in done.stderr, "XDG_STATE_HOME" in done.stderr) == (
        "",
        True,
        True,
    )
    assert words(scene, "codex") == ["WORD_INSIDE"] * is_seeded + ["WORD_ONE", "WORD_TWO"]


def test_an_agent_that_writes_its_database_during_a_seed(scene):
    history(scene)
    path, stop, is_writing = (
        scene.home / ".codex/state_6.sqlite",
        threading.Event(),
        threading.Event(),
    )

    def write():
        db = codex_database(path, ("s0", scene.project, "0"), ("s1", scene.project, "0"))
        db.execute("PRAGMA synchronous = OFF")
        for number in count():
            db.execute("UPDATE threads SET title = ? WHERE id LIKE 's_'", (number,))
            db.execute(
                "INSERT INTO threads VALUES (?, ?, ?, 0)",
                (f"n{number}", str(scene.other), "canary" * 99),
            )
            number % 200 or db.execute("PRAGMA wal_checkpoint(RESTART)")
            is_writing.set()
            if stop.wait(0.0005):
                break
        db.close()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert is_writing.wait(30)
        for _ in range(6):
            assert scene.flar("seed", "-m", "codex").stderr == ""
            fork = scene.store("codex") / "fork/home/state_6.sqlite"
            assert query(fork, "SELECT count(*), count(DISTINCT title) FROM threads") == [(2, 1)]
            assert b"canary" not in fork.read_bytes()
            scene.flar("forget", "--yes")
    finally:
        stop.set()
        writer.join()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_project_that_is_moved_during_a_run_is_reviewed_there(scene, is_killed):
    old = scene.repository()
    scene.git("config", "alias.mine", "!true")
    plant = "git init -q sub; git -C sub config core.fsmonitor 'touch ../ran'; echo {} > .mcp.json"
    run = scene.start(f"echo .mcp.json > .gitignore; {plant}; echo run > file; echo; read x")
    run.stdout.readline()
    moved = old.rename(scene.home / "work/moved")
    scene.git("status", cwd=moved / "sub")
    (moved / "ran").unlink()
    scene.git("clone", "-q", "-c", "alias.mine=!true", moved, old, cwd=moved)
    run.kill() if is_killed else run.communicate("\n")
    scene.flar("status")
    scene.git("status", cwd=moved / "sub")
    assert not (moved / "ran").exists()
    assert not (moved / ".mcp.json").exists()
    assert [scene.git("config", "alias.mine", cwd=each) for each in (old, moved)] == ["!true"] * 2
    shutil.rmtree(old)
    scene.flar("seed", "--moved-from", old, cwd=moved)
    scene.flar("undo", "--yes", cwd=moved)
    assert scene.git("status", "--short", cwd=moved) == ""


@pytest.mark.parametrize("when", ["between runs", "during a run"])
@pytest.mark.parametrize("how", ["moved", "deleted"])
def test_a_project_that_goes_away(scene, how, when):
    scene.repository()
    history(scene)
    work_inside(scene)
    run = scene.start("read x", "-m", "codex") if when == "during a run" else None
    moved = scene.project.rename(scene.home / "work/moved")
    if how == "deleted":
        shutil.rmtree(moved)
    if run:
        (said,) = run.communicate("\n")[1].splitlines()
        words_of = {"moved": f"was moved to {moved}", "deleted": "was moved or deleted"}
        assert (words_of[how] in said, run.returncode) == (True, 0)
    stores = scene.report("status", "--all", cwd=scene.other)["stores"]
    assert [(each["gone"], each["sessions"]) for each in stores] == [(True, 2)]
    if how == "moved":
        scene.inside("git status -s", "-m", "codex", cwd=moved)
    scene.project.mkdir()
    assert words(scene, "codex") == ["WORD_INSIDE", "WORD_ONE", "WORD_TWO"]


@pytest.mark.parametrize("owner", ["codex", "projects"])
def test_a_store_of_a_newer_format_is_refused_and_untouched(scene, owner):
    history(scene)
    work_inside(scene)
    (scene.store(owner) / "format").write_text("3\n")
    before = snapshot(scene.store(owner))
    lines = ["exec -m codex true", "seed -m codex --refresh", "status", "forget --yes"]
    for line in lines + ["log", "trust --revoke", "gate true"] * (owner == "projects"):
        assert "newer flar. Upgrade" in scene.flar(*line.split(), status=125).stderr, line
    assert snapshot(scene.store(owner)) == before
    (scene.store(owner) / "format").write_text("2\n")
    assert words(scene, "codex") == ["WORD_INSIDE", "WORD_ONE", "WORD_TWO"]


def test_damaged_caches_of_flars_own_are_made_again(scene):
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "x"}})
    scene.inside("true", "-m", "claude")
    for path in filter(os.path.isfile, (scene.state / "cache").rglob("*")):
        path.write_bytes(path.read_bytes()[:100])
    assert json.loads(scene.inside("cat ~/.claude/.credentials.json", "-m", "claude").stdout)
