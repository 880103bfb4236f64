"""What all measurements share: the rivals, taking turns, and the report."""

import shlex
import shutil
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from support.isolation import HOST_A
from support.scene import Scene

BARE = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc"
# For peers that start only agents: it drops their flags and runs the rest.
ANY_COMMAND = 'while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"'


class Bench:
    def __init__(self, flar, runtime, codex, peers, rounds):
        self.codex = codex
        self.flar, self.runtime, self.peers, self.rounds = flar, runtime, peers, rounds

    @contextmanager
    def scene(self):
        """A scratch home with a git repository, no-op agents, and sandbox-runtime's settings."""
        scene = Scene(Path(tempfile.mkdtemp(prefix="flar-benchmark-", dir="/var/tmp")))
        try:
            scene.repository()
            for name in ("claude", "codex", "copilot"):
                shutil.copy("/usr/bin/true", scene.bin / name)
            scene.stand_in("agy", ANY_COMMAND)
            (scene.bin / "node").symlink_to(shutil.which("node"))
            network = {"allowedDomains": [HOST_A], "deniedDomains": []}
            files = {"denyRead": [], "allowWrite": ["."], "denyWrite": []}
            scene.write(".srt-settings.json", {"network": network, "filesystem": files})
            yield scene
        finally:
            scene.close()

    def peer_lines(self, port=1):
        lines = {name: line.replace("{port}", str(port)) for name, line in self.peers.items()}
        return {name: shlex.split(line) for name, line in lines.items()}

    def compare(self, title, unit, takers, share=1.0):
        """Each taker measures once and returns a number. The first is set against the others."""
        samples = {name: [] for name in takers}
        for _ in range(1 + max(3, round(self.rounds * share))):
            for name, take in takers.items():
                samples[name].append(take())
        medians = {name: statistics.median(values[1:]) for name, values in samples.items()}
        (first, own), *_ = medians.items()
        print(f"\n{title}")
        for name, value in medians.items():
            ratio = "" if name == first else f"  {first} / this = {own / value:.2f}"
            print(f"  {name:34} {value:10,.1f} {unit}{ratio}", flush=True)


def timed(scene, *command, before=lambda: None, cwd=None):
    """A taker of the milliseconds from a command's start to its exit."""
    line, options = [str(word) for word in command], {"cwd": cwd or scene.project, "env": scene.env}

    def take():
        before()
        start = time.perf_counter()
        subprocess.run(line, **options, stdin=subprocess.DEVNULL, capture_output=True, check=True)
        return (time.perf_counter() - start) * 1000

    return take
