"""With a rich home, each real agent's first request is the same inside as outside."""

import difflib
import json
import re

import pytest
from support import rich_homes
from support.agents import NAMES, TURNS
from support.model import texts

BYPASS = {
    "claude": ["--dangerously-skip-permissions"],
    "codex": ["--dangerously-bypass-approvals-and-sandbox", "--no-daemon"],
    "copilot": ["--allow-all"],
    "reasonix": ["--permission-mode", "danger-full-access"],
    "qwen": ["--yolo"],
    "opencode": ["--auto"],
}
ARGUMENTS = {"codex": ["--dangerously-bypass-hook-trust", "-p", "deep"]}
# All that may differ: random ids, and the time.
VARYING = [
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"<current_datetime>[^<]*|Today's date.*|<current_date>.*|Date: .*",
    r'_unix_ms\\":\d+',
]


def first_request(model):
    """The first that offers tools. Some agents ask for a title before it."""
    request = next(each for each in model.bodies_seen if each.get("tools"))
    model.bodies_seen.clear()
    return request


def lines(request):
    text = json.dumps(request, indent=1, sort_keys=True).replace("\\n", "\n")
    return re.sub("|".join(VARYING), "", text).splitlines()


@pytest.mark.parametrize("name", NAMES)
def test_the_first_request_is_the_same(agents, scene, name):
    # The sandbox always has this folder on PATH, and Reasonix lists the tools that it finds.
    scene.env["PATH"] += ":/usr/local/bin"
    expected = getattr(rich_homes, name)(scene).split()
    turn = [*TURNS[name][0], *ARGUMENTS.get(name, ()), "hello"]
    at = 1 if turn[0] == "run" else 0
    scene.run(name, *turn[:at], *BYPASS[name], *turn[at:], env={"IS_SANDBOX": "1"})
    outside = first_request(agents.model)
    done = scene.flar("-m", name, *agents.flags, "--", *turn)
    inside = first_request(agents.model)
    words = re.findall("(?<![A-Z])WORD[-_]([A-Z]+)", " ".join(texts(outside)).upper())
    assert set(words) >= set(expected)
    assert not (diff := [*difflib.unified_diff(lines(outside), lines(inside), n=0)]), "\n".join(
        diff
    )
    assert "flar: " not in done.stderr
