"""git inside against git outside, the delay until a change shows, and launches among repositories.

python benchmarks/git.py [speed] [step] [launch]
"""

import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import isolation
from support.repositories import COMMIT, Shell
from support.scene import FLAR, Scene, name_of, processes_with

FILES = """python3 -c "
import os
for n in range({}):
    os.makedirs(f'd{{n // 200}}', exist_ok=True); open(f'd{{n // 200}}/f{{n}}', 'w').write(str(n % 1000))
"; git add -A; git -c gc.auto=0 commit -qm files; git gc -q; sleep 1; git status"""
REFS = "seq 10000 | sed 's,.*,create refs/heads/b/& HEAD,' | git update-ref --stdin"
MODULES = """git init -q ../s; git -C ../s commit -qm s --allow-empty
for n in $(seq 40); do git worktree add -q ../w$n; done
for n in $(seq 50); do git -c protocol.file.allow=always submodule -q add ../s m/$n; done; git commit -qm m"""
SHAPES = {
    "1 file": "",
    "10,000 files": FILES.format(10_000),
    "100,000 files": FILES.format(100_000),
    "10,000 loose refs": REFS,
    "10,000 packed refs": f"{REFS}; git pack-refs --all",
    "50 submodules, 40 worktrees": MODULES,
}
WORK = {
    "status": "git status",
    "add and commit": "date +%N > file; git add file; git commit -qm x",
    "switch twice": "git checkout -q other; git checkout -q main",
    "stash and pop": "date +%N > file; git stash -q; git stash pop -q",
    "log": "git log --stat -5 first",
}


@contextmanager
def project(setup):
    scene = Scene(Path(tempfile.mkdtemp(prefix="flar-benchmark-", dir="/var/tmp")))
    try:
        scene.repository()
        scene.outside(f"git config gc.auto 0; git tag first\n{setup}")
        yield scene
    finally:
        scene.close()


def speed():
    print("\nwith 10,000 files, ms inside, outside and their ratio: elapsed, then git's own CPU")
    with project(f"{FILES.format(10_000)}; git branch other") as scene:
        for name, work in WORK.items():
            timed = f"TIMEFORMAT='%R %U %S'; time for n in 1 2 3 4 5; do {work}; done >/dev/null"
            script, sides = f'bash -c "{timed}" 2>&1', ([], [])
            for _ in range(5):
                shell = Shell(scene)
                shell("sleep 0.2; git status")
                sides[0].append(_times(shell(script)))
                shell.end()
                scene.git("status")
                sides[1].append(_times(scene.outside(script).stdout))
            columns = (
                [statistics.median(each[n] for each in side) for side in sides] for n in (0, 1)
            )
            print(
                f"  {name:16}", *(f"{a:8.1f} {b:7.1f} {a / b:5.2f}" for a, b in columns), flush=True
            )


def _times(output):
    elapsed, user, system = (200 * float(word) for word in output.split())
    return elapsed, user + system


def cpu_ms(shell):
    """Of the watcher and the git processes that it has run."""
    (pid,) = (pid for pid in processes_with(shell.marker) if name_of(pid) == "flar-git")
    return 10 * sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:17]))


def delay(act, path):
    """From the end of a git command on one side until `path` changes on the other."""
    before = path.read_bytes() if path.exists() else None
    act()
    start = time.perf_counter()
    while (path.read_bytes() if path.exists() else None) == before:
        assert time.perf_counter() < start + 20
        time.sleep(0.001)
    taken = time.perf_counter() - start
    time.sleep(0.1 + 2 * taken)
    return 1000 * taken


def step():
    print("\nmedian ms: commit out, commit in, branch out, staged out; CPU per change; launch")
    for shape, setup in SHAPES.items():
        with project(setup) as scene:
            print(f"  {shape:28}", *(f"{each:7.0f}" for each in _steps(scene)), flush=True)


def _steps(scene):
    gitdir = scene.project / ".git"
    scene.inside("true")
    launch = _launch(scene)
    shell = Shell(scene)
    time.sleep(1.5)
    (private,) = (
        p
        for p in scene.state.glob("*/alpha-*/git/*/private")
        if (p / "refs/heads").exists() and "refs/tags/first" in (p / "packed-refs").read_text()
    )
    before, rounds = cpu_ms(shell), range(7)
    commit = "date +%N > file; git commit -qm x file"
    medians = [
        statistics.median(delay(act, path) for _ in rounds)
        for act, path in (
            (lambda: shell(commit), gitdir / "refs/heads/main"),
            (lambda: scene.outside(commit), private / "refs/heads/main"),
            (
                lambda: shell(
                    "git update-ref refs/heads/x $(git commit-tree -m $(date +%N) first:)"
                ),
                gitdir / "refs/heads/x",
            ),
            (lambda: shell("date +%N > file; git add file"), gitdir / "index"),
        )
    ]
    cpu = (cpu_ms(shell) - before) / 4 / len(rounds)
    shell.end()
    return [*medians, cpu, launch]


def _launch(scene, rounds=5, command="exec"):
    def once():
        start = time.perf_counter()
        scene.run(FLAR, command, "--", "true")
        return 1000 * (time.perf_counter() - start)

    return statistics.median(once() for _ in range(rounds))


def launch():
    print("\nms for `flar exec true` with nested repositories: the first, a later one, and a gate")
    for count in (0, 10, 100, 300, 1000):
        copies = f"mkdir r; for n in $(seq {count}); do cp -r ../seed r/$n; done"
        with project(
            f"git init -q --template= ../seed; cd ../seed; {COMMIT} x; cd ../alpha; {copies}"
        ) as scene:
            times = (_launch(scene, 1), _launch(scene, 5), _launch(scene, 1, "gate"))
            print(f"  {count:5}", *(f"{each:8.0f}" for each in times), flush=True)


if __name__ == "__main__":
    isolation.isolate()
    for name in sys.argv[1:] or ("speed", "step", "launch"):
        {"speed": speed, "step": step, "launch": launch}[name]()
