"""Through the proxy, redirected, through a forwarded port, and on the sandbox's own loopback."""

import json
import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from support.isolation import HOST_A
from support.scene import PYTHON, processes_with

LOAD = (PYTHON, "load.py")
IPERF_PORT = 5201
NO_PROXY = ("env", "-u", "HTTP_PROXY")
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


def rate(output):
    return json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8e6


def iperf(address):
    return ["iperf3", "-c", address, "-p", IPERF_PORT, "-l", "1M", "-t", "2", "-J"]


def bulk(bench):
    server = ("iperf3", "-s", "-B", "127.0.0.1", "-p", IPERF_PORT, "--forceflush")
    with bench.scene() as scene, running(scene, *server):
        for title, more in (("outwards", []), ("inwards", ["-R"])):
            measures = takers(bench, scene, IPERF_PORT, iperf("127.0.0.1") + more, rate)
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


def redirected(bench):
    """With no proxy setting. The same servers are reached by a forwarded port, and directly."""

    def compare(title, unit, port, command, read=float):
        far, near = (
            takers(bench, scene, port, [*NO_PROXY, *command(host)], read)
            for host in (HOST_A, "127.0.0.1")
        )
        measures = {
            "redirected": far["flar"],
            "forwarded port": near["flar"],
            "direct": far["direct"],
        }
        bench.compare(f"{title}, redirected", unit, measures, 0.25)

    with bench.scene() as scene:
        with running(scene, "iperf3", "-s", "-p", IPERF_PORT, "--forceflush"):
            compare("Bulk outwards", "MB/s", IPERF_PORT, iperf, rate)
            compare("Bulk inwards", "MB/s", IPERF_PORT, lambda host: [*iperf(host), "-R"], rate)
        with running(scene, *LOAD, "echo", "0.0.0.0") as (_, port):
            compare("Round trips", "/s", port, lambda host: [*LOAD, "round_trips", host, port])
            compare(
                "New connections, 16 at once",
                "/s",
                port,
                lambda host: [*LOAD, "connections", host, port],
            )
        measures = takers(bench, scene, 1, [*LOAD, "lookups", "a.test"])
        bench.compare("Lookups of a name in the host's /etc/hosts", "/s", measures, 0.15)


def loopback(bench):
    """Both ends are inside. A gate's network has none of the rules that a run's has."""
    iperf_pair = f"iperf3 -s -1 -p {IPERF_PORT} >/dev/null & sleep 0.3; {' '.join(map(str, iperf('127.0.0.1')))}"
    pair = "{0} echo 127.0.0.1 | {{ read port; {0} {1} 127.0.0.1 $port; kill 0; }}"
    with bench.scene() as scene:
        shutil.copy(Path(__file__).with_name("load.py"), scene.project)
        for title, unit, script, read in (
            ("Bulk", "MB/s", iperf_pair, rate),
            ("Round trips", "/s", pair.format(" ".join(LOAD), "round_trips"), float),
            (
                "New connections, 16 at once,",
                "/s",
                pair.format(" ".join(LOAD), "connections"),
                float,
            ),
        ):
            measures = {
                name: partial(read_output, read, scene, bench.flar, command, "sh", "-c", script)
                for name, command in (("flar", "exec"), ("without the rules", "gate"))
            }
            bench.compare(f"{title} on the sandbox's own loopback", unit, measures, 0.25)


def read_output(read, scene, *line):
    return read(scene.run(*line, status=None).stdout)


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
