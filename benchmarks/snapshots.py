"""Snapshots, through the CLI and beside nono's engine. docs/undo.md has the figures.

    python benchmarks/snapshots.py [--nono PYTHON] [small] [typical] [many] [packages] [links]

PYTHON is an interpreter that has `nono-py`.
"""

import argparse
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import isolation
from support.scene import FLAR, Scene

NONO = """
import nono_py, sys, time
start = time.perf_counter()
manager = nono_py.SnapshotManager(sys.argv[1], [sys.argv[2]])
manager.create_baseline()
manager.create_incremental()
print(time.perf_counter() - start)
"""


@contextmanager
def project(files, size, below="src"):
    """Ten files in each folder. No two have the same content."""
    scene = Scene(Path(tempfile.mkdtemp(prefix="flar-benchmark-", dir="/var/tmp")))
    rng = random.Random(0)
    try:
        scene.repository()
        scene.inside("true", cwd=scene.other)
        for number in range(files):
            folder = scene.project / f"{below}/{number // 1000}/{number // 10 % 100}"
            if number % 10 == 0:
                folder.mkdir(parents=True)
            (folder / f"module_{number}.js").write_bytes(rng.randbytes(rng.randint(16, 2 * size)))
        os.sync()
        yield scene
    finally:
        scene.close()


def measure(scene, *arguments, meanwhile=None):
    """Seconds, and the peak memory of the largest process in MB."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} if meanwhile else {}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | pipes
    start = time.perf_counter()
    with subprocess.Popen([FLAR, *arguments], cwd=scene.project, env=scene.env, **streams) as flar:
        if meanwhile:
            flar.stdout.readline()
            meanwhile()
            flar.stdin.close()
        _, status, usage = os.wait4(flar.pid, 0)
        flar.returncode = status
    assert status == 0, arguments
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def first_run(scene):
    scene.flar("forget", "--yes")
    os.sync()
    return measure(scene, "exec", "true")


def show(title, samples, baseline=None):
    seconds, memory = (
        statistics.median(each[0] for each in samples),
        max(each[1] for each in samples),
    )
    ratio = f"  {seconds / baseline:.2f} of nono's" if baseline else ""
    print(f"  {title:32} {seconds:8.3f} s {memory:6.0f} MB{ratio}", flush=True)


def runs(scene, rounds, baseline=None):
    show("first run", [first_run(scene) for _ in range(rounds)], baseline)
    os.sync()
    show("later run", [measure(scene, "exec", "true") for _ in range(3 * rounds)], baseline)
    edit = ("exec", "sh", "-c", "date +%N >> file")
    show(
        "later run that edits a file", [measure(scene, *edit) for _ in range(3 * rounds)], baseline
    )


def destruction(scene, folder):
    """The folder is moved away, since `rm` would take longer than flar."""
    away = partial(os.rename, scene.project / folder, scene.home / "away")
    show(
        "a run that loses it all", [measure(scene, "exec", "sh", "-c", "echo; cat", meanwhile=away)]
    )
    show("flar diff --stat", [measure(scene, "diff", "--stat")])
    show("flar undo", [measure(scene, "undo", "--yes")])


def small(_):
    print("A repository with 100 files")
    with project(100, 8000) as scene:
        runs(scene, 5)


def typical(nono):
    print("20,000 files, 160 MB")
    with project(20_000, 8000) as scene:
        seconds = []
        for _ in range(3 if nono else 0):
            session = scene.folder("nono")
            seconds.append(float(scene.run(nono, "-c", NONO, session, scene.project).stdout))
            shutil.rmtree(session)
            os.sync()
        baseline = statistics.median(seconds) if seconds else None
        if baseline:
            print(f"  {'nono: baseline and end of run':32} {baseline:8.3f} s")
        runs(scene, 3, baseline)
        destruction(scene, "src")


def many(_):
    print("300,000 files, 300 MB")
    with project(300_000, 1000) as scene:
        runs(scene, 1)
        destruction(scene, "src")


def packages(_):
    print("100,000 files in node_modules")
    with project(100_000, 1000, "node_modules") as scene:
        runs(scene, 1)
        destruction(scene, "node_modules")


def links(_):
    print("30,000 hard links in node_modules, 120 MB")
    with project(30_000, 4000, "node_modules") as scene:
        scene.outside("cp -al node_modules ~/store")
        start = time.perf_counter()
        scene.outside("cp -a node_modules ~/copy; sync -f .")
        print(f"  {'cp -a, and sync':32} {time.perf_counter() - start:8.3f} s")
        show("first run", [measure(scene, "exec", "true")])
        show("later run", [measure(scene, "exec", "true") for _ in range(3)])


def main():
    measures = {each.__name__: each for each in (small, typical, many, packages, links)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"by default all of: {' '.join(measures)}")
    parser.add_argument("--nono", help="a Python that has nono-py")
    options = parser.parse_args()
    if unknown := set(options.measures) - measures.keys():
        parser.error(f"there is no measure {unknown.pop()}")
    isolation.isolate()
    for name in options.measures or measures:
        measures[name](options.nono)


if __name__ == "__main__":
    main()
