"""Random trees, random damage in a real sandbox, then undo: the first tree again."""

import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import damage
from support.scene import PYTHON
from support.trees import state_of

from flar.adapters.snapshots import capture
from flar.adapters.snapshots.contents import Contents
from flar.adapters.snapshots.walk import walk
from flar.domain.changes import compare
from flar.domain.manifest import Manifest

TREES = 12
CLOCK = """
import sys, time
real_ns, step = time.time_ns, int(sys.argv.pop(1))
def time_ns():
    import os
    return real_ns() - (step if os.path.exists(sys.step_marker) else 0)
sys.step_marker = sys.argv.pop(1)
time.time_ns, time.time = time_ns, lambda: time_ns() / 1e9
from flar.app.main import main
main()
"""


@pytest.mark.parametrize("seed", range(6))
def test_undo_gives_the_first_tree_again(scene, seed):
    """Each round has many trees side by side. With odd seeds flar's clock steps back an hour."""
    outside = scene.write("outside/file", "theirs").parent
    for number in range(TREES):
        damage.grow(
            scene.folder(f"work/alpha/{number}"), random.Random(f"{seed} {number}"), outside
        )
    states, untouched = [state_of(scene.project)], state_of(outside)
    marker = scene.home / "clock has stepped"
    flar = [sys.executable, "-P", "-c", CLOCK, str(seed % 2 * 3600 * 10**9), marker]
    source = Path(damage.__file__).read_text()
    runs = []
    for round in range(2):
        command = [*flar, "exec", "--", PYTHON, "-c", source, f"{seed} {round}", outside]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=scene.project, env=scene.env, **options) as run:
            assert run.stdout.readline() == b"ready\n", run.stderr.read()
            marker.touch()
            errors = run.communicate(b"\n")[1]
        assert run.returncode == 0, errors
        states.append(state_of(scene.project))
        known = json.loads(scene.run(*flar, "ps", "--all", "--json").stdout)["runs"]
        runs += (each["id"] for each in known if each["id"] not in runs)
    assert states[0] != states[1] != states[2]
    undos = []
    for run, state in zip(reversed(runs), (states[1], states[0]), strict=True):
        done = scene.run(*flar, "undo", "--yes", "--run", run)
        assert state_of(scene.project) == state
        undos.append(re.search(r"--run (\S+)", done.stderr)[1])
    for undo, state in zip(reversed(undos), states[1:], strict=True):
        scene.run(*flar, "undo", "--yes", "--run", undo)
        assert state_of(scene.project) == state
    assert state_of(outside) == untouched


@pytest.mark.parametrize("has_stepped", [True, False])
def test_after_a_step_back_a_write_is_found_even_with_the_old_ctime(scene, has_stepped):
    """The kernel's clock cannot be set here, so the snapshot is given the stamp that such a write
    would repeat. Without a step that stamp is believed, which shows that only the step finds it.
    """
    root, contents = str(scene.project), Contents(str(scene.folder("store")))
    file = scene.write(scene.project / "file", "old")

    def take(previous):
        with contents.writing():
            return capture.capture(root, walk(root, previous).manifest, previous, contents)

    before = take(Manifest({}))
    file.write_text("new")
    stamps = walk(root, before).manifest.folders[""].stamps
    later = os.stat(file).st_ctime_ns + 3 * 10**9
    step = 10 * 10**9 * has_stepped
    before.folders[""] = before.folders[""]._replace(stamps=stamps)
    before = before._replace(taken=max(later, time.time_ns()), booted=before.booted + step)
    assert [each.path for each in compare(before, take(before))] == ["file"] * has_stepped
