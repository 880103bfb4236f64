"""Through the proxy and through a forwarded port."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support.isolation import HOST_A
from support.scene import PYTHON, processes_with

LOAD = (PYTHON, "load.py")
IPERF_PORT = 5201
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


@contextmanager
def running(scene, *line):
    shutil.copy(Path(__file__).with_name("load.py"), scene.project)
    with subprocess.Popen(map(str, line), cwd=scene.project, env=scene.env, **PIPES) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


def takers(bench, scene, port, command, read=float, runtime=False):
    """sandbox-runtime has a proxy, but forwards no ports."""
    lines = {"flar": [bench.flar, "exec", "-allow-port", port, "--allow-host", HOST_A, "--"]}
    lines |= {"direct": [], **bench.peer_lines(port)}
    lines |= {"sandbox-runtime": [bench.runtime, "--"]} if runtime else {}
    # sandbox-runtime's bridge is not ready when its command starts.
    command = ["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *command]
    return {
        name: lambda line=line: read(scene.run(*line, *command).stdout)
        for name, line in lines.items()
    }


def bulk(bench):
    def rate(output):
        return json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8e6

    server = ("iperf3", "-s", "-B", "127.0.0.1", "-p", IPERF_PORT, "--forceflush")
    with bench.scene() as scene, running(scene, *server):
        client = ["iperf3", "-c", "127.0.0.1", "-p", IPERF_PORT, "-l", "1M", "-t", "2", "-J"]
        for title, more in (("outwards", []), ("inwards", ["-R"])):
            measures = takers(bench, scene, IPERF_PORT, client + more, rate)
            bench.compare(f"Bulk through a forwarded port, {title}", "MB/s", measures, 0.25)


def download(bench):
    with bench.scene() as scene, running(scene, *LOAD, "download", HOST_A) as (_, port):
        curl = ["curl", "-fso", "/dev/null", "--noproxy", "", "-w", "%{speed_download}"]
        for title, more in (("CONNECT", ["-p"]), ("plain HTTP", [])):
            command = [*curl, *more, f"http://{HOST_A}:{port}/"]
            measures = takers(bench, scene, port, command, lambda text: float(text) / 1e6, True)
            bench.compare(f"Download through {title}", "MB/s", measures, 0.15)


def small(bench):
    for route, address in (("a forwarded port", "127.0.0.1"), ("CONNECT", HOST_A)):
        with bench.scene() as scene, running(scene, *LOAD, "echo", address) as (_, port):
            for title, client in (
                ("Round trips", "round_trips"),
                ("New connections, 16 at once,", "connections"),
            ):
                measures = takers(bench, scene, port, [*LOAD, client, address, port])
                bench.compare(f"{title} through {route}", "/s", measures, 0.25)


def idle(bench):
    def total(pids, file, key):
        texts = (path.read_text() for pid in pids for path in Path(f"/proc/{pid}").glob(file))
        return sum(int(number) for text in texts for number in re.findall(rf"{key}:\s*(\d+)", text))

    with bench.scene() as scene, running(scene, *LOAD, "echo", HOST_A) as (_, port):
        scene.write(".claude/.credentials.json", {"claudeAiOauth": {"refreshToken": "made-up"}})
        line = (
            bench.flar,
            "exec",
            "-m",
            "claude",
            "--allow-host",
            HOST_A,
            *LOAD,
            "hold",
            HOST_A,
            port,
        )
        with running(scene, *line) as (process, count):
            time.sleep(5)
            everyone = processes_with(f"{HOST_A}\0{port}")
            before = total(everyone, "task/*/status", "ctxt_switches")
            time.sleep(10)
            print(f"\nIdle with {count} open connections")
            print(
                f"  flar's resident memory: {total([process.pid], 'status', 'VmRSS') / 1000:.0f} MB"
            )
            wakes = total(everyone, "task/*/status", "ctxt_switches") - before
            print(f"  wake-ups in 10 s, all {len(everyone)} processes of the run: {wakes}")
