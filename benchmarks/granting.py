"""Fetching, pushing and signing through a grant, beside the same on the host."""

import subprocess
import time
from functools import partial
from itertools import count

from bench import timed
from support.remotes import Forge
from support.repositories import COMMIT, Shell

MEGABYTES = 20


def grants(bench):
    for scheme in ("ssh", "https"):
        with bench.scene() as scene, Forge(scene) as forge:
            forge.publish(scene.project, scheme)
            scene.outside(
                "git config --global gpg.format ssh; git config --global user.signingKey ~/.ssh/id"
            )
            scene.outside(f"git clone -q {forge.url(scheme)} .", cwd=scene.other)
            shell = Shell(scene, "--grant", "push,sign")
            compare = partial(_compare, bench, scene, shell, count())
            compare(f"A fetch with nothing new, {scheme}", "git fetch -q", 0.3)
            compare(
                f"A push of one commit, {scheme}",
                "git push -q origin HEAD:b$n",
                0.3,
                f"{COMMIT} $n",
            )
            if scheme == "ssh":
                compare("A signed commit", f"{COMMIT} x -S", 0.3)
            large = f"head -c {MEGABYTES}M /dev/urandom >large; git add large; git commit -qm large"
            compare(
                f"A push of {MEGABYTES} MB, {scheme}",
                "git push -q origin HEAD:large$n",
                0,
                f"git reset -q --hard origin/main; {large}",
            )
            shell.end()
            if scheme == "https":
                launches = {
                    name: timed(scene, bench.flar, "exec", *flags, "true")
                    for name, flags in (
                        ("--grant push,sign", ["--grant=push,sign"]),
                        ("no grant", []),
                    )
                }
                bench.compare("A launch", "ms", launches)


def _compare(bench, scene, shell, numbers, title, script, share, before=":"):
    def outside(line):
        subprocess.run(
            ["sh", "-c", line],
            cwd=scene.other,
            env=scene.env,
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def take(run):
        prefix = f"set -e; n={next(numbers)}; "
        run(prefix + before)
        start = time.perf_counter()
        run(prefix + script)
        return (time.perf_counter() - start) * 1000

    bench.compare(
        title, "ms", {"flar": partial(take, shell), "no sandbox": partial(take, outside)}, share
    )
