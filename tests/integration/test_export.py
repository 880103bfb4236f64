"""`flar export`, with sessions that are written by hand."""

import pytest
from support.histories import (
    agy_conversation,
    append,
    claude_session,
    claude_turn,
    codex_session,
    dashed,
    lines,
)
from support.scene import FLAR, bytes_below, snapshot
from support.terminal import Terminal

PARENT, CHILD = (f"{digit * 8}-2222-4333-8444-555555555555" for digit in "12")


def store_home(scene, agent):
    scene.flar("seed", "-m", agent)
    return scene.store(agent) / "fork/home"


def files(folder):
    return {path: entry for path, entry in snapshot(folder).items() if entry}


@pytest.fixture
def inside(scene):
    """Claude's home in the store, with two sessions that the host lacks and one that it has."""
    claude_session(scene.home / ".claude", dashed(scene.project), "host", scene.project, "old")
    home = store_home(scene, "claude")
    for id in ("made-1", "made-2"):
        claude_session(home, dashed(scene.project), id, scene.project, f"in {id} \x1b[2J")
    return home


def test_it_names_the_risk_and_asks(scene, inside):
    before = snapshot(scene.home / ".claude")
    assert "--yes" in scene.flar("export", "-m", "claude", status=2).stderr
    for answer, status in (("n", 1), ("y", 0)):
        assert snapshot(scene.home / ".claude") == before
        with Terminal(scene, FLAR, "export", "-m", "claude", "--", "made-1") as terminal:
            terminal.expect("[y/N]")
            assert "run commands with no sandbox" in terminal.text
            assert "in made-1 \\x1b[2J" in terminal.text
            terminal.press(f"{answer}\n")
            assert terminal.wait() == status
    added = files(scene.home / ".claude").keys() - before.keys()
    assert sorted(path.split("/")[-1] for path in added) == ["made-1.jsonl", "v1"]


def test_by_default_it_takes_the_newest_that_the_host_lacks(scene, inside):
    append(inside / f"projects/{dashed(scene.project)}/made-1.jsonl", "\n")
    for id in ("made-1", "made-2"):
        assert f"claude --resume {id}" in scene.flar("export", "-m", "claude", "--yes").stderr
    assert "that the host lacks" in scene.flar("export", "-m", "claude", "--yes", status=1).stderr
    assert "already" in scene.flar("export", "-m", "claude", "--", "made-1").stderr


def test_it_overwrites_nothing(scene, inside):
    folder = f"projects/{dashed(scene.project)}"
    append(inside / folder / "host.jsonl", claude_turn(scene.project, "host", "continued"))
    (inside / "file-history/host/v1").write_text("forged")
    before = files(scene.home / ".claude")
    done = scene.flar("export", "-m", "claude", "--yes", "--", "host")
    assert "keeps its own version" in done.stderr
    assert before.items() < files(scene.home / ".claude").items()
    assert "continued" in (scene.home / ".claude" / folder / "host-f1a40001.jsonl").read_text()
    assert scene.inside("true", "-m", "claude").stderr == ""
    assert scene.report("status", "-m", "claude")["stores"][0]["sessions"] == 3


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["made"], "could mean 2"),
        (["../x"], "no claude session ../x"),
        (["made-1", "made-2"], "one session"),
    ],
)
def test_a_bad_name_is_explained(scene, inside, words, message):
    assert message in scene.flar("export", "-m", "claude", "--yes", "--", *words, status=2).stderr


def test_with_no_store_or_no_files_it_says_so(scene):
    assert "no codex session" in scene.flar("export", "-m", "codex", status=1).stderr
    assert "its own export" in scene.flar("export", "-m", "opencode", status=1).stderr
    assert not (scene.state / "codex").exists()


def test_links_and_memory_stay_behind(scene, inside):
    folder, secret = inside / "projects" / dashed(scene.project), scene.write("secret", "canary")
    (inside / "file-history/made-1/link").symlink_to(secret)
    (folder / "made-1").symlink_to(scene.home)
    append(folder / "memory.jsonl", claude_turn(scene.project, "memory", "x"))
    append(folder / "memory/MEMORY.md", "canary")
    for id in ("made-1", "memory"):
        scene.flar("export", "-m", "claude", "--yes", "--", id)
    assert b"canary" not in bytes_below(scene.home / ".claude")
    assert not any(path.is_symlink() for path in (scene.home / ".claude").rglob("*"))


def test_a_session_cannot_pass_for_another_projects_or_another_one(scene):
    home = store_home(scene, "codex")
    codex_session(home, PARENT, scene.other, "for another project")
    path = codex_session(home, CHILD, scene.project, "under another name")
    path.rename(path.with_name("rollout-else.jsonl"))
    scene.flar("export", "-m", "codex", "--yes", status=1)
    assert not (scene.home / ".codex").exists()


def test_a_forked_codex_session_takes_its_parent_along(scene):
    host = scene.home / ".codex"
    original = codex_session(host, PARENT, scene.project, "start")
    home = store_home(scene, "codex")
    append(home / original.relative_to(host), lines({"text": "went on"}))
    codex_session(home, CHILD, scene.project, "child", parent=PARENT)
    scene.flar("export", "-m", "codex", "--yes", "--", CHILD[:4])
    second = f"{PARENT[:-8]}f1a40001"
    assert "went on" not in original.read_text()
    assert "went on" in original.with_name(f"rollout-{second}.jsonl").read_text()
    assert second in original.with_name(f"rollout-{CHILD}.jsonl").read_text()


def test_agys_files_are_exported_unless_the_host_has_another_version(scene):
    home, host = store_home(scene, "agy"), scene.home / ".gemini/antigravity-cli"
    agy_conversation(home, "a", "made inside")
    append(home / "history.jsonl", lines({"workspace": str(scene.project), "conversationId": "a"}))
    assert "agy --conversation a" in scene.flar("export", "-m", "agy", "--yes").stderr
    assert bytes_below(host).count(b"made inside") == 3
    before = snapshot(host)
    append(home / "conversations/a.db-wal", "more")
    assert "another version" in scene.flar("export", "-m", "agy", "--yes", status=1).stderr
    assert snapshot(host) == before
