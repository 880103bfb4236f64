"""Claude's and Reasonix's transcripts: forked, following the host, and `--history shared`."""

import fcntl
import os
import re
import shlex
import shutil

import pytest
from support.histories import append, claude_session, claude_turn, dashed
from support.scene import FLAR, snapshot, wait_for
from support.terminal import Terminal

ID = "11111111-2222-4333-8444-555555555555"
SECOND = "11111111-2222-4333-8444-5555f1a40001"
CLAUDE = ("-m", "claude")
SHARED = (*CLAUDE, "--history", "shared")


@pytest.fixture
def folder(scene):
    """The host's folder of this project's transcripts, which has the same path inside."""
    home = scene.folder(".claude")
    claude_session(home, dashed(scene.project), ID, scene.project, "WORD_ALPHA")
    claude_session(home, dashed(scene.other), "theirs", scene.other, "WORD_BETA")
    append(home / f"projects/{dashed(scene.project)}/memory/MEMORY.md", "remembered\n")
    return home / "projects" / dashed(scene.project)


def add_turn(scene, folder, words, id=ID):
    """A command that does so."""
    return f"printf %s {shlex.quote(claude_turn(scene.project, id, words))} >> {folder}/{id}.jsonl"


def words_by_session(scene, folder, *flags):
    """Inside, or with no flags on the host."""
    script = f"cd {folder}; grep -o 'WORD_[A-Z]*' /dev/null *.jsonl"
    found = {}
    for line in (scene.inside(script, *flags) if flags else scene.outside(script)).stdout.split():
        name, word = line.split(".jsonl:WORD_")
        found[name] = f"{found.get(name, '')} {word}".strip()
    return found


def test_by_default_nothing_done_inside_reaches_the_host(scene, folder):
    before = snapshot(scene.home / ".claude")
    visible = scene.everything_visible(*CLAUDE)
    assert all(f"{kind} WORD_ALPHA" in visible for kind in ("rewind", "pasted", "prompt"))
    assert not re.search("WORD_BETA|work.beta", visible)
    scene.inside(
        f"{add_turn(scene, folder, 'WORD_NEW', 'new')}; cd {folder}; rm {ID}.jsonl; "
        "echo planted >> memory/MEMORY.md; echo typed >> ../../history.jsonl",
        *CLAUDE,
    )
    assert words_by_session(scene, folder, *CLAUDE) == {"new": "NEW"}
    again = scene.inside(f"cat {folder}/memory/*; tail -1 ~/.claude/history.jsonl", *CLAUDE)
    assert again.stdout == "remembered\nplanted\ntyped\n"
    assert snapshot(scene.home / ".claude") == before


def test_the_hosts_prompts_come_in_once_whether_its_file_grows_or_is_rewritten(scene, folder):
    home, prompts = scene.home / ".claude", "~/.claude/history.jsonl"

    def after(word, script=""):
        claude_session(home, folder.name, word, scene.project, f"WORD_{word}")
        claude_session(home, dashed(scene.other), f"their-{word}", scene.other, "WORD_BETA")
        seen = scene.inside(f"grep -o 'WORD_[A-Z]*' {prompts}; {script}", *CLAUDE).stdout
        return seen.replace("WORD_", "").split()

    assert after("ONE", f"printf WORD_TYPED >> {prompts}") == ["ALPHA", "ONE"]
    pasted = "grep -o 'WORD_.*' ~/.claude/paste-cache/TWO.txt"
    assert after("TWO", pasted) == ["ALPHA", "ONE", "TYPED", "TWO", "TWO"]
    scene.outside(f"sed -i 1d {prompts}")
    assert after("THREE", f"rm {prompts}") == ["ALPHA", "ONE", "TYPED", "TWO", "THREE"]
    assert after("FOUR") == ["ONE", "TWO", "THREE", "FOUR"]


@pytest.mark.parametrize("another_run", [False, True])
def test_what_the_host_gains_comes_in_at_the_next_launch(scene, folder, another_run):
    scene.start("read x", *CLAUDE) if another_run else scene.inside("true", *CLAUDE)
    claude_session(scene.home / ".claude", folder.name, "later", scene.project, "WORD_LATER")
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    append(folder / ID / "subagents/a.jsonl", "from a subagent")
    os.utime(folder / f"{ID}.jsonl", (1_700_000_000, 1_700_000_000))
    assert scene.report("status", *CLAUDE)["stores"][0]["newer_on_host"] == 2
    assert words_by_session(scene, folder, *CLAUDE) == {ID: "ALPHA MORE", "later": "LATER"}
    assert scene.inside(f"stat -c %Y {folder}/{ID}.jsonl", *CLAUDE).stdout == "1700000000\n"
    visible = scene.everything_visible(*CLAUDE)
    assert all(f"{kind} WORD_LATER" in visible for kind in ("rewind", "pasted", "prompt"))
    assert "from a subagent" in visible
    assert scene.report("status", *CLAUDE)["stores"][0]["newer_on_host"] == 0


def test_a_session_that_both_sides_continue_becomes_two(scene, folder):
    scene.inside(add_turn(scene, folder, "WORD_INSIDE"), *CLAUDE)
    scene.outside(add_turn(scene, folder, "WORD_HOST"))
    assert f"now session {SECOND}" in scene.inside("true", *CLAUDE).stderr
    scene.outside(add_turn(scene, folder, "WORD_AGAIN"))
    assert scene.inside("true", *CLAUDE).stderr == ""
    assert words_by_session(scene, folder, *CLAUDE) == {
        ID: "ALPHA INSIDE",
        SECOND: "ALPHA HOST AGAIN",
    }
    assert words_by_session(scene, folder) == {ID: "ALPHA HOST AGAIN"}


def test_a_session_deleted_inside_returns_only_when_the_host_continues_it(scene, folder):
    scene.inside(f"rm {folder}/{ID}.jsonl", *CLAUDE)
    claude_session(scene.home / ".claude", folder.name, "later", scene.project, "WORD_LATER")
    assert words_by_session(scene, folder, *CLAUDE) == {"later": "LATER"}
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    assert words_by_session(scene, folder, *CLAUDE)[ID] == "ALPHA MORE"


def test_memory_of_both_sides_is_kept(scene, folder):
    memory = folder / "memory"
    append(memory / "edited.md", "old\n")
    append(memory / "deleted.md", "wrong\n")
    scene.inside(f"cd {memory}; echo inside >> MEMORY.md; rm deleted.md", *CLAUDE)
    append(memory / "MEMORY.md", "host\n")
    (memory / "edited.md").write_text("new\n")
    append(memory / "topic.md", "topic\n")
    output = scene.inside(f"cat {memory}/*", *CLAUDE).stdout
    assert output.split() == ["remembered", "inside", "host", "new", "topic"]


@pytest.mark.parametrize("flags", [CLAUDE, SHARED])
@pytest.mark.parametrize("size", [10, 2_000_000])
def test_turns_from_another_project_do_not_come_in(scene, folder, flags, size):
    scene.inside(f"truncate -s 20 {folder}/{ID}.jsonl", *flags)
    append(folder / f"{ID}.jsonl", claude_turn(scene.other, ID, "canary"))
    append(folder / f"{ID}.jsonl", claude_turn(scene.project, ID, "y" * size))
    assert "canary" not in scene.everything_visible(*flags)


@pytest.mark.parametrize("flags", [CLAUDE, SHARED])
@pytest.mark.parametrize("neighbour", ["a folder", "a deleted folder's session"])
def test_after_a_collision_only_what_names_this_project_comes_in(scene, folder, flags, neighbour):
    scene.inside("true", *flags)
    twin = scene.home / "work-alpha"
    if neighbour == "a folder":
        twin.mkdir()
    else:
        claude_session(scene.home / ".claude", folder.name, "twin", twin, "WORD_BETA")
    append(folder / "memory/MEMORY.md", "WORD_BETA\n")
    append(folder / "nameless.jsonl", '{"text": "WORD_BETA"}\n')
    claude_session(scene.home / ".claude", folder.name, "later", scene.project, "WORD_LATER")
    done = scene.inside(add_turn(scene, folder, "WORD_NEW", "new"), *flags)
    assert ("flar export" in done.stderr) == (flags == SHARED)
    assert not (folder / "new.jsonl").exists()
    assert words_by_session(scene, folder, *flags) == {ID: "ALPHA", "later": "LATER", "new": "NEW"}
    assert "WORD_BETA" not in scene.everything_visible(*flags)


@pytest.mark.parametrize("flags", [CLAUDE, SHARED])
def test_the_hosts_folder_may_be_a_symlink(scene, folder, flags):
    folder.rename(scene.home / "synced")
    folder.symlink_to(scene.home / "synced")
    assert words_by_session(scene, folder, *flags) == {ID: "ALPHA"}
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    assert words_by_session(scene, folder, *flags) == {ID: "ALPHA MORE"}


@pytest.mark.parametrize(
    "name", [f"{ID}.jsonl", ID, "memory", "memory/MEMORY.md", "../../projects"]
)
@pytest.mark.parametrize("trap", ["ln -s {bait}", "ln -s {bait}/x", "mkfifo", "truncate -s 1T"])
def test_what_is_planted_in_the_fork_does_not_divert_the_hosts_turns(scene, folder, name, trap):
    bait = scene.write("bait/x", "").parent
    path = os.path.normpath(folder / name)
    scene.inside(f"rm -rf {path}; {trap.format(bait=bait)} {path}", *CLAUDE)
    before = snapshot(bait)
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    append(folder / ID / "tool-results/a.txt", "result")
    append(folder / "memory/MEMORY.md", "more\n")
    scene.inside(f"find {folder} -type f -size -9k | xargs grep -q WORD_MORE", *CLAUDE)
    assert snapshot(bait) == before


def test_a_session_that_an_agent_has_locked_is_not_extended(scene):
    sessions = f".reasonix/projects/{str(scene.project).replace('/', '-')}/sessions-v4"
    log = scene.write(f"{sessions}/s/events.frames", "one")
    scene.write(f"{sessions}/s/writer.lock", "")
    scene.inside("true", "-m", "reasonix")
    append(log, " two")
    with next(scene.store("reasonix").rglob("writer.lock")).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        done = scene.inside(f"paste ~/{sessions}/*/events.frames", "-m", "reasonix")
    assert sorted(done.stdout.strip().split("\t")) == ["one", "one two"]


def test_shared_sessions_reach_the_host_and_memory_does_not(scene, folder):
    turns = f"{add_turn(scene, folder, 'WORD_MORE')}; {add_turn(scene, folder, 'WORD_NEW', 'new')}"
    planted = (
        f"echo planted | tee -a {folder}/memory/MEMORY.md {folder}/memory/a {folder}/memory.jsonl"
    )
    assert scene.inside(f"{turns}; {planted}", *SHARED).stderr == ""
    assert words_by_session(scene, folder) == {ID: "ALPHA MORE", "new": "NEW"}
    assert [path.read_text() for path in (folder / "memory").iterdir()] == ["remembered\n"]
    assert "planted" in scene.inside(f"cat {folder}/memory/MEMORY.md", *SHARED).stdout
    assert words_by_session(scene, folder, *CLAUDE) == {ID: "ALPHA MORE", "new": "NEW"}


def test_sharing_works_before_the_agent_ever_ran_on_the_host(scene):
    folder = scene.home / ".claude/projects" / dashed(scene.project)
    scene.inside(add_turn(scene, folder, "WORD_NEW"), *SHARED)
    assert words_by_session(scene, folder) == {ID: "NEW"}


@pytest.mark.parametrize("damage", ["rm -rf", "truncate -s 0", "sed -i s/ALPHA/FORGED/"])
def test_deleting_or_changing_a_shared_transcript_costs_the_host_nothing(scene, folder, damage):
    append(folder / ID / "subagents/a.jsonl", "WORD_ALPHA")
    before = {path: entry for path, entry in snapshot(folder).items() if entry}
    script = f"{damage} {folder}/{ID}.jsonl {folder}/{ID}/subagents/a.jsonl"
    scene.inside(script, *SHARED)
    assert before.items() <= snapshot(folder).items()
    assert "ALPHA" in words_by_session(scene, folder, *SHARED).values()
    scene.outside(script)
    assert not before.items() <= snapshot(folder).items()


def test_only_regular_files_leave_a_shared_run(scene, folder):
    scene.write("secret", "canary")
    scene.inside(
        f"{add_turn(scene, folder, 'WORD_MORE')}; cd {folder}; mkdir {ID}; echo x > {ID}/plain; "
        f"chmod +x {ID}/plain; ln -s ~/secret link.jsonl; ln -s ~/secret {ID}/link; "
        f"mkfifo fifo.jsonl {ID}/fifo; echo x > unknown",
        *SHARED,
    )
    names = {str(path.relative_to(folder)) for path in folder.rglob("*")}
    assert names == {f"{ID}.jsonl", ID, f"{ID}/plain", "memory", "memory/MEMORY.md"}
    assert not os.access(folder / ID / "plain", os.X_OK)


@pytest.mark.parametrize("flags", [CLAUDE, SHARED])
@pytest.mark.parametrize("name", [".", f"{ID}.jsonl"])
def test_permissions_taken_away_inside_cost_no_turn(scene, folder, flags, name):
    scene.inside(f"{add_turn(scene, folder, 'WORD_NEW', 'new')}; chmod 0 {folder}/{name}", *flags)
    assert (folder / "new.jsonl").exists() == (flags == SHARED)
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    scene.inside(f"chmod -R u+rwX {folder}; grep -qr WORD_MORE {folder}", *flags)
    scene.flar("forget", "--yes")


def test_a_shared_session_that_the_host_continues_meanwhile_becomes_two(scene, folder):
    run = scene.start(f"read x; {add_turn(scene, folder, 'WORD_INSIDE')}", *SHARED)
    scene.outside(add_turn(scene, folder, "WORD_HOST"))
    assert SECOND in run.communicate("\n")[1]
    for flags in (SHARED, SHARED, ()):
        found = words_by_session(scene, folder, *flags)
        assert sorted(found.values()) == ["ALPHA HOST", "ALPHA INSIDE"]


def test_a_shared_run_takes_nothing_of_a_forked_run_to_the_host(scene, folder):
    run = scene.start(f"read x; {add_turn(scene, folder, 'WORD_MORE')}", *SHARED)
    forged = f"{add_turn(scene, folder, 'WORD_FORGED')}; {add_turn(scene, folder, 'WORD_X', 'x')}"
    scene.inside(forged, *CLAUDE)
    run.communicate("\n")
    assert words_by_session(scene, folder) == {ID: "ALPHA MORE"}


def test_a_shared_session_reaches_the_host_after_flar_is_killed(scene, folder):
    run = scene.start(f"{add_turn(scene, folder, 'WORD_MORE')}; echo done; read x", *SHARED)
    assert run.stdout.readline() == "done\n"
    run.kill()
    wait_for(lambda: "WORD_MORE" in (folder / f"{ID}.jsonl").read_text())


def last_line(scene, *arguments, cwd=None):
    with Terminal(scene, FLAR, *arguments, cwd=cwd) as terminal:
        assert terminal.wait() == 0
        return terminal.text.splitlines()[-1]


def test_the_last_line_resumes_with_the_runs_flags_and_path(scene, folder):
    shutil.rmtree(scene.other)
    scene.stand_in("claude", f"mkdir -p {folder}; {add_turn(scene, folder, 'WORD_NEW', 'new')}")
    scene.folder("my notes")
    flags = ["--ro", "my notes", "-allow-port", "5432"]
    line = last_line(scene, *flags, "work/alpha", cwd=scene.home)
    command = shlex.split(line.partition("in the sandbox: ")[2])
    assert command == ["flar", *CLAUDE, *flags, str(scene.project), "--", "--resume", "new"]
    assert scene.flar(*CLAUDE).stderr == ""


def test_the_last_line_names_the_session_that_the_agent_named(scene, folder):
    printed = f"echo claude --dangerously-skip-permissions --resume {ID}"
    scene.stand_in("claude", f"{add_turn(scene, folder, 'WORD_OTHER', 'other-run')}; {printed}")
    assert last_line(scene, *CLAUDE).endswith(f": flar -m claude -- --resume {ID}")


def test_a_run_that_wrote_no_session_names_none(scene, folder):
    scene.stand_in("claude", "echo 2.1")
    assert last_line(scene, *CLAUDE, "--", "--version") == "2.1"


@pytest.mark.parametrize("flags", [CLAUDE, SHARED])
def test_a_dry_run_lists_the_steps_and_takes_none(scene, folder, flags):
    scene.inside("true", *CLAUDE)
    scene.outside(add_turn(scene, folder, "WORD_MORE"))
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "made-up"}})
    left_by_a_killed_run = scene.store("claude") / "fork/home/settings.json"
    left_by_a_killed_run.write_text('{"theme": "dark"}')
    before = snapshot(scene.home)
    plan = scene.flar("exec", *flags, "--dry-run", "--", "true").stdout
    assert snapshot(scene.home) == before
    assert all(text in plan for text in ("make certificates for", "take in the host's new"))
    assert "dark" in scene.inside("cat ~/.claude/settings.json", *flags).stdout
