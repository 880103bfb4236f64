"""Sessions that format 1 stored, with the transcripts shared or forked, are all there afterwards.

The fixture is a home at /home/me, left by runs of that release in both modes. Never make it again.
"""

import re
from pathlib import Path

import pytest
from support.scene import FLAR, snapshot

FIXTURE = Path(__file__).parents[1] / "fixtures/both-history-modes-1.tar.gz"
ON_THE_HOST = ["BOTH SHAREDSIDE", "DELETED", "GROWN MORE", "HOST", "SHARED"]
EACH_SESSION = "for f in ~/.claude/projects/*/*.jsonl; do paste -s $f; done"


@pytest.fixture
def words(scene):
    def inside(script, *flags):
        line = [*scene.at_fixed_home("work/alpha"), FLAR, "exec", "-m", "claude", *flags]
        output = scene.run(*line, "--", "sh", "-c", script).stdout
        return [" ".join(re.findall("WORD_([A-Z]+)", each)) for each in output.splitlines()]

    scene.run("tar", "--no-same-owner", "-xf", FIXTURE, cwd=scene.home)
    return inside


@pytest.mark.parametrize("first", ["fork", "shared"])
def test_no_session_is_lost(scene, words, first):
    before = snapshot(scene.home / ".claude")
    words("true", "--history", first)
    assert sorted(words(EACH_SESSION)) == sorted([*ON_THE_HOST, "BOTH FORKSIDE", "FORKED"])
    assert sorted(words(EACH_SESSION, "--history", "shared")) == ON_THE_HOST
    assert snapshot(scene.home / ".claude") == before


def test_memory_and_settings_made_inside_stay(words):
    script = "cd ~/.claude; cat projects/*/memory/MEMORY.md settings.json agents/a.md"
    for _ in range(2):
        assert words(script, "-allow-port", "5432") == ["OLD", "INSIDE", "NEW", "MODEL", "AGENT"]
