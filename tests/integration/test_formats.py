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


def test_todays_format_has_a_fixture():
    assert (FIXTURES / f"format-{FORMAT}.tar.gz").exists()


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_it_opens(scene, fixture):
    def flar(*arguments):
        return scene.run(*scene.at_fixed_home("work/alpha"), FLAR, *arguments)

    scene.run("tar", "--no-same-owner", "-xf", fixture, cwd=scene.home)
    first = flar("log", "--json")
    (blocked,) = json.loads(first.stdout)["hosts"]
    assert (blocked["host"], blocked["verdict"]) == ("a.test", "blocked")
    status = json.loads(flar("status", "--all", "--json").stdout)
    stores = [(each["agent"], each["state"], each["sessions"]) for each in status["stores"]]
    assert stores == [("claude", "seeded", 1), ("codex", "seeded", 1)]

    # The last run was killed, after it had planted a commondir and dropped a restriction.
    done = flar("exec", "cat", "secret")
    assert (done.stdout, "commondir" in first.stderr) == ("", True)
    assert not (scene.project / ".git/commondir").exists()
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
