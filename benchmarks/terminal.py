"""The terminal relay: a keystroke's echo, and output in bulk."""

import os
import shlex
import statistics
import time

import pexpect

KEYS, BYTES = 500, 100_000_000


def started(scene, prefix, script):
    """On a raw terminal, once the command runs. It goes on after one key."""
    script = f"stty raw -echo; printf ready; head -c1 >/dev/null; {script}"
    line = (
        [*prefix, "sh", "-c", script]
        if prefix != ["script"]
        else ["script", "-qc", script, "/dev/null"]
    )
    child = pexpect.spawn(shlex.join(line), cwd=scene.project, env=scene.env)
    child.expect("ready")
    time.sleep(0.5)  # flar has loaded its services by then.
    os.write(child.child_fd, b"k")
    return child


def ways(bench):
    return {"flar": [bench.flar, "exec", "--"], "script": ["script"], "no relay": []}


def echo(bench):
    def take(scene, prefix):
        with started(scene, prefix, "printf .; exec cat") as child:
            os.read(child.child_fd, 1)
            times = []
            for _ in range(KEYS):
                time.sleep(0.001)
                start = time.perf_counter()
                os.write(child.child_fd, b"k")
                os.read(child.child_fd, 1)
                times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e6

    with bench.scene() as scene:
        takers = {name: lambda p=prefix: take(scene, p) for name, prefix in ways(bench).items()}
        bench.compare("A keystroke's echo", "µs", takers, share=0.2)


def output(bench):
    def take(scene, prefix):
        with started(scene, prefix, "cat output; exec cat") as child:
            start, left = time.perf_counter(), BYTES
            while left > 0:
                left -= len(os.read(child.child_fd, 1 << 16))
            return (time.perf_counter() - start) * 1000

    lines = {"plain": b"x" * 79 + b"\n", "coloured": b"\x1b[32m" + b"x" * 71 + b"\x1b[m\n"}
    with bench.scene() as scene:
        takers = {name: lambda p=prefix: take(scene, p) for name, prefix in ways(bench).items()}
        for kind, line in lines.items():
            scene.write(scene.project / "output", line * (BYTES // len(line)))
            bench.compare(f"100 MB of {kind} output", "ms", takers, share=0.2)
