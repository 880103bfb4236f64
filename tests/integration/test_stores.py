"""The life of a store: seed, resume, refresh, status and forget."""

import json
import shutil
import subprocess
import sys
import time

import pytest
from support.histories import codex_database, codex_session, query
from support.scene import FLAR, PYTHON, snapshot
from support.terminal import Terminal

COUNT = "find ~/.codex/sessions -type f | wc -l"
# Ends without closing, so that the change is in the write-ahead log only.
RETITLE = """
import os, sqlite3
db = sqlite3.connect("state_5.sqlite", isolation_level=None)
db.executescript("PRAGMA journal_mode = WAL; UPDATE threads SET title = 1")
os._exit(0)
"""


def many(scene, count, words="words", start=0):
    for number in range(start, start + count):
        codex_session(scene.home / ".codex", f"s{number}", scene.project, words)


def status(scene, *flags, **options):
    (store,) = scene.report("status", "-m", "codex", *flags, **options)["stores"]
    return store


def test_dry_run_writes_nothing_and_seed_does_that_plan(scene):
    many(scene, 2, "fix \x1b]0;title\x07 [red]it")
    codex_session(scene.home / ".codex", "theirs", scene.other, "other")
    before = snapshot(scene.home)
    table = scene.flar("seed", "-m", "codex", "--dry-run").stdout
    planned = scene.report("seed", "-m", "codex", "--dry-run")
    assert snapshot(scene.home) == before
    assert "\x1b" not in table
    assert all(
        text in table for text in ("2023-11-14", "[red]it", "Would fork 2", "1 of other projects")
    )
    assert scene.report("seed", "-m", "codex") == {**planned, "dry_run": False}
    assert "--refresh" in scene.flar("seed", "-m", "codex").stdout


def test_a_fork_is_independent_until_it_is_refreshed(scene):
    home = scene.home / ".codex"
    many(scene, 2)
    host = codex_database(home / "state_5.sqlite", ("s0", scene.project, "host"))
    scene.write("work/alpha/retitle.py", RETITLE)
    scene.inside(
        f"cd ~/.codex; {PYTHON} $OLDPWD/retitle.py; echo mine >> history.jsonl; "
        "cd sessions/2027/01/02; echo mine >> rollout-s0.jsonl; rm rollout-s1.jsonl",
        "-m",
        "codex",
    )
    many(scene, 1, "later", start=2)
    host.execute("INSERT INTO threads VALUES ('s2', ?, 'later', 0)", (str(scene.project),))
    host.close()
    assert scene.inside(COUNT, "-m", "codex").stdout == "1\n"
    assert (status(scene)["sessions"], status(scene)["newer_on_host"]) == (1, 1)

    for added in (["s2"], []):
        assert [
            s["id"] for s in scene.report("seed", "-m", "codex", "--refresh")["sessions"]
        ] == added
    fork = scene.store("codex") / "fork/home"
    assert (fork / "sessions/2027/01/02/rollout-s0.jsonl").read_text().endswith("mine\n")
    assert (fork / "history.jsonl").read_text().splitlines()[2:] == [
        "mine",
        '{"session_id": "s2", "text": "later"}',
    ]
    assert query(fork / "state_5.sqlite", "SELECT id, title FROM threads ORDER BY id") == [
        ("s0", "1"),
        ("s2", "later"),
    ]
    assert (status(scene)["sessions"], status(scene)["newer_on_host"]) == (2, 0)


def test_the_record_is_out_of_the_sandboxs_reach(scene):
    many(scene, 1)
    scene.flar("seed", "-m", "codex")
    scene.assert_denied(f"cat {scene.store('codex')}/fork/record.json", "-m", "codex")


def test_six_first_runs_at_once(scene):
    many(scene, 500)
    line = [
        FLAR,
        "exec",
        "-m",
        "codex",
        "--",
        "sh",
        "-c",
        f"{COUNT}; mktemp ~/.codex/made.XXXXXX >&2",
    ]
    options = {
        "cwd": scene.project,
        "env": scene.env,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    runs = [subprocess.Popen(line, **options) for _ in range(6)]
    assert [run.communicate()[0] for run in runs] == [b"500\n"] * 6
    assert len(list(scene.store("codex").glob("fork/home/made.*"))) == 6


@pytest.mark.parametrize("flags", [[], ["--refresh"]])
def test_a_kill_while_seeding_leaves_no_half_fork(scene, flags):
    if flags:
        scene.flar("seed", "-m", "codex")
    many(scene, 3000)
    with subprocess.Popen(
        [FLAR, "seed", "-m", "codex", *flags], cwd=scene.project, env=scene.env
    ) as run:
        while not any(scene.state.glob("codex/*/staging/home/sessions/*/*/*/*")):
            assert run.poll() is None
            time.sleep(0.001)
        run.kill()
    assert status(scene)["sessions"] == 0
    scene.flar("seed", "-m", "codex", *flags)
    assert (
        scene.inside(f"{COUNT}; wc -l < ~/.codex/history.jsonl", "-m", "codex").stdout
        == "3000\n3000\n"
    )
    assert not (scene.store("codex") / "staging").exists()


def test_a_full_disk_starts_nothing_and_loses_nothing(scene):
    many(scene, 30, "x" * 50_000)
    state = scene.folder(".local/state")
    run = f"{FLAR} exec -m codex -- sh -c '{COUNT}'; echo status $?"
    fill = f"mount -t tmpfs -o size=9m x {state}; head -c 8M /dev/zero > {state}/filler"
    script = f"{fill}; {run}; rm {state}/filler; {run}"
    done = scene.run("unshare", "-Urm", "sh", "-c", script)
    assert done.stdout == "status 125\n30\nstatus 0\n"
    assert "No space left" in done.stderr


def test_a_long_seeding_shows_progress_on_a_terminal(scene):
    many(scene, 2500)
    with Terminal(scene, FLAR, "seed", "-m", "codex") as terminal:
        assert terminal.child.expect("Forking codex's history") == 0
        terminal.expect("Forked 2500")


def test_memory_stays_bounded_with_50000_sessions(scene):
    day = scene.folder(".codex/sessions/2027/01/02")
    rows = [(f"{number:036}", scene.project, "title") for number in range(50_000)]
    for id, folder, _ in rows:
        meta = {"payload": {"id": id, "cwd": str(folder)}}
        (day / f"rollout-2027-01-02T00-00-00-{id}.jsonl").write_text(json.dumps(meta))
    scene.write(".codex/history.jsonl", "".join(f'{{"session_id": "{row[0]}"}}\n' for row in rows))
    database = codex_database(scene.home / ".codex/state_5.sqlite")
    database.execute("BEGIN")
    database.executemany(
        "INSERT INTO threads VALUES (?, ?, ?, 0)", [tuple(map(str, row)) for row in rows]
    )
    database.commit()
    database.close()
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    report, kib = scene.run(
        sys.executable, "-c", measure, FLAR, "seed", "-m", "codex", "--json"
    ).stdout.splitlines()
    assert len(json.loads(report)["sessions"]) == 50_000
    assert int(kib) * 1024 < 150_000_000


def test_status_for_one_project_and_for_all(scene):
    many(scene, 2)
    before = status(scene)
    assert (before["state"], before["seeded_at"], before["newer_on_host"]) == ("unseeded", None, 2)
    assert not scene.state.exists()
    for project in (scene.project, scene.other):
        scene.flar("seed", "-m", "codex", project)
    after = status(scene)
    assert (after["state"], after["sessions"], after["path"]) == (
        "seeded",
        2,
        str(scene.store("codex")),
    )
    assert after["size"] > 0
    shutil.rmtree(scene.other)
    stores = scene.report("status", "--all")["stores"]
    assert [(each["project"], each["gone"]) for each in stores] == [
        (str(scene.project), False),
        (str(scene.other), True),
    ]
    assert f"{scene.other} (gone)" in scene.flar("status", "--all").stdout
    scene.flar("forget", "--yes", scene.other)
    assert len(scene.report("status", "--all")["stores"]) == 1


def test_forget_asks_first_and_leaves_the_host_alone(scene):
    many(scene, 1)
    deep = "import os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\nos.mkdir('x', 0); os.chmod('.', 0)"
    scene.inside(f'cd ~/.codex; {PYTHON} -c "{deep}"', "-m", "codex")
    before, store = snapshot(scene.home / ".codex"), scene.store("codex")
    assert "--yes" in scene.flar("forget", status=2).stderr
    for answer, exit_status in (("n", 1), ("y", 0)):
        assert store.exists()
        with Terminal(scene, FLAR, "forget") as terminal:
            terminal.expect("[y/N]")
            terminal.press(f"{answer}\n")
            assert terminal.wait() == exit_status
    assert list(store.parent.iterdir()) == []
    assert snapshot(scene.home / ".codex") == before


def test_forget_and_refresh_refuse_while_a_run_is_live(scene):
    run = scene.start("read x", "-m", "codex")
    for line in (["forget", "--yes"], ["seed", "-m", "codex", "--refresh"]):
        assert "a run is live" in scene.flar(*line, status=1).stderr
    run.communicate("\n")
    scene.flar("forget", "--yes")
