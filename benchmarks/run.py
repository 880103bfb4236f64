"""Measures flar through its CLI, in turns with its baselines. docs/performance.md has the method."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

TOP = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TOP / "tests"))

import granting  # noqa: E402
import launching  # noqa: E402
import relaying  # noqa: E402
import seeding  # noqa: E402
import swapping  # noqa: E402
import terminal  # noqa: E402
from bench import Bench  # noqa: E402
from support import isolation  # noqa: E402
from support.scene import FLAR  # noqa: E402

RUNTIME = "@anthropic-ai/sandbox-runtime@0.0.78"
MEASURES = {
    measure.__name__: measure
    for measure in (
        *(launching.launch, launching.heavy, launching.large, launching.refresh),
        *(relaying.bulk, relaying.download, relaying.small, relaying.idle),
        *(relaying.redirected, relaying.loopback),
        *(seeding.first_run, seeding.resume, seeding.status),
        *(terminal.echo, terminal.output),
        granting.grants,
        swapping.swap,
    )
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"by default all of: {' '.join(MEASURES)}")
    parser.add_argument("--flar", default=FLAR, help="the installed flar to measure")
    parser.add_argument("--rounds", type=int, default=21, help="slow measures take a share of them")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="runs the words added to it in a sandbox; {port} is the host's port to allow",
    )
    options = parser.parse_args()
    if unknown := set(options.measures) - MEASURES.keys():
        parser.error(f"there is no measure {unknown.pop()}")
    if not all("=" in peer for peer in options.peer):
        parser.error("--peer takes NAME=COMMAND")
    if missing := [name for name in ("iperf3", "socat", "rg", "npm") if not shutil.which(name)]:
        parser.error(f"install {', '.join(missing)} first")
    prefix = TOP / ".peers"
    if not (prefix / "bin/srt").exists():
        subprocess.run(["npm", "install", "--global", "--prefix", prefix, RUNTIME], check=True)
    agents = Path(os.environ.get("FLAR_TEST_AGENTS", TOP / ".agents-under-test"))
    # The native program, without the Node script that starts it.
    if not (codex := next(agents.glob("lib/node_modules/@openai/**/vendor/*/bin/codex"), None)):
        parser.error("run scripts/setup --dev first")
    isolation.isolate()
    # Only loopback addresses reuse ports by default, and the test hosts would run out of them.
    Path("/proc/sys/net/ipv4/tcp_tw_reuse").write_text("1")
    peers = dict(peer.split("=", 1) for peer in options.peer)
    bench = Bench(options.flar, prefix / "bin/srt", codex, peers, options.rounds)
    for name in options.measures or MEASURES:
        MEASURES[name](bench)


if __name__ == "__main__":
    main()
