"""Measures launch, relay and first-run seeding through the CLI. docs/performance.md has the method.

.venv/bin/python benchmarks/run.py [launch] [relay] [seeding]
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import histories, isolation
from support.scene import FLAR, PYTHON, Scene
from support.servers import Server, echo, read_head

GIB = 1 << 30
PING = """
import socket, sys, time
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.send(b"x"), connection.recv(1)
    start = time.perf_counter()
    for _ in range(10000):
        connection.send(b"x"), connection.recv(1)
    print((time.perf_counter() - start) * 100)
"""
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def milliseconds(scene, *command, runs=40):
    def once():
        start = time.perf_counter()
        subprocess.run(command, cwd=scene.project, env=scene.env, check=True)
        return (time.perf_counter() - start) * 1000

    return statistics.median([once() for _ in range(runs + 2)][2:])


def launch(scene):
    for name in ("claude", "codex"):
        shutil.copy("/usr/bin/true", scene.bin / name)
    scene.write(".claude/.credentials.json", {"claudeAiOauth": {"accessToken": "made-up"}})
    scene.write(".claude.json", {"projects": {f"/p/{n}": {"allowedTools": []} for n in range(100)}})
    scene.write(".codex/config.toml", 'model = "m"\n')
    scene.write(".config/flar/config.json", {"ask": False})
    print(f"launch, no repository: {milliseconds(scene, FLAR):.0f} ms")
    scene.repository()
    for line in (["-m", "claude"], ["-m", "codex"], ["exec", "true"], ["gate", "true"]):
        print(f"launch, flar {' '.join(line)}: {milliseconds(scene, FLAR, *line):.0f} ms")
    blob = scene.git("rev-parse", "HEAD:file")
    entries = "".join(f"100644 {blob}\td{n % 300}/f{n}\n" for n in range(100_000))
    scene.git("update-index", "--index-info", input=entries)
    print(f"launch, 100,000 files in the index: {milliseconds(scene, FLAR):.0f} ms")


def relay(scene):
    def download(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (4 * GIB))
        block = bytes(1 << 20)
        for _ in range(4 * GIB >> 20):
            connection.sendall(block)

    with Server(download) as source, Server(echo) as mirror:
        flags = ("-allow-port", source.port, "-allow-port", mirror.port)
        curl = f"curl -so /dev/null -w '%{{speed_download}}' http://127.0.0.1:{source.port}/"
        for name, run, options in (
            ("no sandbox", scene.outside, ""),
            ("forwarded port", lambda script: scene.inside(script, *flags), ""),
            ("CONNECT", lambda script: scene.inside(script, *flags), "--noproxy '' -p"),
            ("plain HTTP", lambda script: scene.inside(script, *flags), "--noproxy ''"),
        ):
            speeds = [float(run(f"{curl} {options}").stdout) for _ in range(3)]
            print(f"relay, {name}: {statistics.median(speeds) / 1e9:.1f} GB/s")
        ping = f"{PYTHON} -c '{PING}' {mirror.port}"
        print(f"round trip, no sandbox: {float(scene.outside(ping).stdout):.0f} us")
        print(f"round trip, forwarded port: {float(scene.inside(ping, *flags).stdout):.0f} us")


def seeding(scene):
    home = scene.folder(".codex")
    database, made = histories.codex_database(home / "state_5.sqlite"), 0
    for total in (50, 5_000, 50_000):
        database.execute("BEGIN")
        for number in range(made, total):
            id, folder = str(uuid.uuid4()), f"{scene.project}{number % 10 or ''}"
            meta = {"id": id, "cwd": folder, "base_instructions": {"text": "words\n" * 3000}}
            body = histories.lines({"payload": meta}, *[{"text": "x" * 500}] * 20)
            histories.append(home / f"sessions/2027/01/{number % 28}/rollout-{id}.jsonl", body)
            histories.append(home / "history.jsonl", json.dumps({"session_id": id}) + "\n")
            database.execute("INSERT INTO threads VALUES (?, ?, 'title', 0)", (id, folder))
        database.execute("COMMIT")
        made, results = total, []
        for _ in range(3):
            start = time.perf_counter()
            peak = scene.run(sys.executable, "-c", PEAK, FLAR, "exec", "-m", "codex", "true").stdout
            results.append((time.perf_counter() - start, int(peak) * 1024 / 1e6))
            scene.flar("forget", "--yes")
        seconds, megabytes = sorted(results)[1]
        print(f"first run, {total:,} sessions: {seconds:.2f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    isolation.isolate()
    for benchmark in (launch, relay, seeding):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            scene = Scene(Path(tempfile.mkdtemp(prefix="flar-benchmark-", dir="/var/tmp")))
            try:
                benchmark(scene)
            finally:
                scene.close()
