"""What each released format stored must open, whole, in this and every later release.

A fixture is a home at /home/me, left by real runs of that release. Never make one again.
"""

import json
from pathlib import Path

import pytest
from support.histories import query
from support.scene import FLAR

from flar.adapters.state.store import FORMAT

FIXTURES = Path(__file__).parents[1] / "fixtures"


def opened(scene, format):
    """Unpacks a fixture. Returns a function that runs flar in its project."""
    fixture = FIXTURES / f"format-{format}.tar.gz"
    scene.run("tar", "--no-same-owner", "-xf", fixture, cwd=scene.home)
    return lambda *arguments: scene.run(*scene.at_fixed_home("work/alpha"), FLAR, *arguments)


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_the_log_the_restrictions_and_the_stores(scene, format):
    flar = opened(scene, format)
    first = flar("log", "--json")
    (blocked,) = json.loads(first.stdout)["hosts"]
    assert (blocked["host"], blocked["verdict"]) == ("a.test", "blocked")
    status = json.loads(flar("status", "--all", "--json").stdout)
    stores = [(each["agent"], each["state"], each["sessions"]) for each in status["stores"]]
    assert stores == [("claude", "seeded", 1), ("codex", "seeded", 1)]

    # The last run was killed, after it had dropped a restriction.
    assert flar("exec", "cat", "secret").stdout == ""
    scene.write(scene.project / ".flar.json", {"env": ["GRANTED=yes"], "hide": ["secret"]})

    assert json.loads(flar("seed", "-m", "codex", "--refresh", "--json").stdout)["sessions"] == []
    script = (
        "echo $GRANTED; cd ~/.codex; cat sessions/*/*/*/* auth.json config.toml ~/.cache/x ~/.npm/x"
    )
    done = flar("exec", "-m", "codex", "sh", "-c", script)
    for word in (
        "yes",
        "WORD_SEEDED",
        "WORD_INSIDE",
        "WORD_LOGIN",
        '"trusted"',
        "WORD_CACHE",
        "WORD_NPM",
    ):
        assert word in done.stdout
    assert ("WORD_DELETED" in done.stdout, done.stderr) == (False, "")
    assert query(
        scene.store("codex") / "fork/home/state_5.sqlite", "SELECT title FROM threads"
    ) == [("WORD_ROW",)]
    output = flar(
        "exec", "-m", "claude", "sh", "-c", "cd ~/.claude; cat projects/*/memory/* history.jsonl"
    ).stdout
    assert ("WORD_MEMORY" in output, "prompt WORD_SHARED" in output) == (True, True)


def test_format_1_with_a_commondir_that_the_killed_run_had_planted(scene):
    assert "commondir" in opened(scene, 1)("log").stderr
    assert not (scene.project / ".git/commondir").exists()


def test_format_2_with_the_killed_runs_commit_and_snapshot(scene):
    flar = opened(scene, 2)
    assert scene.git("log", "-1", "--format=%s") == "first"
    assert "+WORD_DAMAGE" in flar("diff").stdout
    assert scene.git("log", "-1", "--format=%s") == "WORD_PENDING"
    flar("undo", "--yes")
    assert (scene.project / "file").read_text() == "one\n"
    assert (scene.project / ".env").read_text() == "WORD_IGNORED\n"
    assert "saved.example" in flar("allow", "--save").stdout
