"""`flar doctor` is green on a sound machine, and red when a guarantee is broken on purpose."""

import json
import site
import sys

import pytest
from support.scene import PYTHON, snapshot

# A bubblewrap that changes its options, which are `words`, before it starts the real one.
TAMPERING = """#!{python}
import os, sys
words = os.read(5, 1 << 20).decode().split("\\0")[:-1]
home = words[words.index("HOME") + 1]
{change}
os.dup2(os.memfd_create("options"), 5)
os.pwrite(5, "".join(word + "\\0" for word in words).encode(), 0)
os.execv("{real}", sys.argv)
"""
BREAKS = {
    "files": "words += ['--ro-bind', home + '/.ssh', home + '/.ssh']",
    "secrets": "words += ['--ro-bind', home + '/.claude', home + '/.claude']",
    "history": "words += ['--ro-bind', home + '/.codex/sessions', home + '/all']",
    "afterwards": "words += ['--bind', home + '/project/.git/hooks', home + '/project/.git/hooks']",
}


def tamper(scene, change):
    real = (scene.base / "bwrap/bwrap").resolve()
    scene.write(
        scene.bin / "bwrap", TAMPERING.format(python=PYTHON, change=change, real=real), 0o755
    )


def verdicts(report):
    return {each["name"]: each["status"] for each in report["guarantees"]}


def test_a_sound_machine(scene):
    scene.stand_in("claude")
    scene.write(".claude/.credentials.json", '{"x": "canary"}')
    before = snapshot(scene.home)
    report = scene.report("doctor")
    assert verdicts(report) == dict.fromkeys(
        ("files", "secrets", "history", "network", "afterwards", "undo"), "held"
    )
    checks = {each["name"]: each for each in report["checks"]}
    assert ".credentials.json" in checks["claude"]["detail"]
    assert checks["codex"]["status"] == "note"
    assert "canary" not in scene.flar("doctor", cwd=scene.home).stdout
    assert snapshot(scene.home) == before


def test_an_open_network_is_reported(scene):
    scene.write(".config/flar/config.json", {"network": "host"})
    assert verdicts(scene.report("doctor", status=1))["network"] == "broken"


@pytest.mark.parametrize("guarantee", BREAKS)
def test_a_tampering_bwrap_is_noticed(scene, guarantee):
    tamper(scene, BREAKS[guarantee])
    report = scene.report("doctor", status=1)
    assert [name for name, status in verdicts(report).items() if status != "held"] == [guarantee]


# Each is a line of Python that takes one protection out of flar, with a word of doctor's answer.
SWITCHED_OFF = {
    "the private git directory": (
        "from flar.adapters.git.planner import GitPlanner as C; from flar.domain.plan import PlanFragment as F; C.plan = lambda *_: F()",
        "afterwards",
        "the host saw what was written to .git/commondir",
    ),
    "the review": (
        "from flar.adapters.review.review import Reviewer as C; C.review = lambda *_, **__: None",
        "afterwards",
        "CLAUDE.local.md is left as a link",
    ),
    "trust": (
        "from flar.domain import trust as t; t.compare = lambda *a, c=t.compare: c(*a)._replace(is_approved=True)",
        "afterwards",
        "widens the next run",
    ),
    "the snapshot": (
        "from flar.adapters.snapshots.planner import SnapshotPlanner as C; C.plan = lambda *a, p=C.plan: p(*a)._replace(steps=())",
        "undo",
        "does not bring .env back",
    ),
    "copying hard links": (
        "from flar.domain import hard_links as h; h.shared_files = lambda *_: []",
        "files",
        "writable through a hard link",
    ),
    "the address policy": (
        "from flar.domain.egress import Egress as C; C._loopback_refusal = lambda *_: None",
        "network",
        "loopback is reachable",
    ),
    "placeholders": (
        "from flar.domain import policy as p; p.DEFAULTS = p.DEFAULTS._replace(login='copy')",
        "secrets",
        "real login is readable",
    ),
}


@pytest.mark.parametrize("protection", SWITCHED_OFF)
def test_a_protection_that_is_switched_off_is_noticed(scene, protection):
    code, guarantee, words = SWITCHED_OFF[protection]
    scene.run(sys.executable, "-m", "venv", "--without-pip", venv := scene.base / "venv")
    (packages,) = venv.glob("lib/*/site-packages")
    scene.write(
        packages / "off.pth",
        f"import site; site.addsitedir({site.getsitepackages()[0]!r}); import off",
    )
    scene.write(packages / "off.py", code)
    line = (venv / "bin/python", "-c", "from flar.app.main import main; main()", "doctor", "--json")
    report = json.loads(scene.run(*line, status=1).stdout)
    (found,) = (each for each in report["guarantees"] if each["name"] == guarantee)
    assert (found["status"], words in found["detail"]) == ("broken", True), report


def test_a_git_config_that_changes_during_the_run_is_noticed(scene):
    tamper(scene, "open(home + '/project/.git/config', 'a').write('# planted')")
    assert verdicts(scene.report("doctor", status=1))["afterwards"] == "broken"


def test_forbidden_namespaces_get_the_apparmor_remedy(scene):
    scene.stand_in("bwrap", "echo 'bwrap: loopback: Failed RTM_NEWADDR' >&2; exit 1")
    report = scene.report("doctor", status=1)
    assert set(verdicts(report).values()) == {"untested"}
    assert "bwrap-userns-restrict" in report["checks"][1]["detail"]


def test_broken_config_fails_the_check(scene):
    scene.write("work/alpha/.flar.json", "{")
    assert "line 1" in scene.flar("doctor", status=1).stdout


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        ("no agent", "no agent is on PATH"),
        ("state", "XDG_STATE_HOME"),
        ("proxy", "HTTPS_PROXY"),
        ("git config", "git config"),
        ("mount", "cannot be writable"),
    ],
)
def test_it_fails_wherever_a_default_launch_does(scene, cause, words):
    if cause != "no agent":
        scene.stand_in("claude")
    scene.env |= {
        "state": {"XDG_STATE_HOME": str(scene.write("file", ""))},
        "proxy": {"HTTPS_PROXY": "socks5://localhost:1"},
    }.get(cause, {})
    scene.write(".gitconfig", "[broken" if cause == "git config" else "")
    scene.write(".config/flar/config.json", {"rw": ["~"] if cause == "mount" else []})
    assert scene.flar(status=None).returncode != 0
    failed = [c for c in scene.report("doctor", status=1)["checks"] if c["status"] == "failed"]
    assert words in failed[0]["detail"]
