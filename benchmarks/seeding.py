"""First runs, resumed runs, and the commands that read history."""

import shutil
import subprocess
import uuid

from bench import timed
from support import histories

from flar.domain.slugs import slug

FILLER = histories.lines(*[{"text": "x" * 500}] * 20)


def codex_history(scene, total, projects):
    """Sessions of 30 kB, with prompt history and a live database. Keep the connection open."""
    home = scene.folder(".codex")
    database = histories.codex_database(home / "state_5.sqlite")
    database.execute("BEGIN")
    for number in range(total):
        id, folder = str(uuid.uuid4()), f"{scene.project}{number % projects or ''}"
        meta = {"id": id, "cwd": folder, "base_instructions": {"text": "words\n" * 3000}}
        path = home / f"sessions/2027/01/{number % 28}/rollout-{id}.jsonl"
        histories.append(path, histories.lines({"payload": meta}) + FILLER)
        histories.append(
            home / "history.jsonl", histories.lines({"session_id": id, "text": "words"})
        )
        database.execute("INSERT INTO threads VALUES (?, ?, 'title', 0)", (id, folder))
    database.execute("COMMIT")
    return database


def other_history(scene, agent, total, projects):
    for number in range(total):
        id, folder = str(uuid.uuid4()), f"{scene.project}{number % projects or ''}"
        if agent == "claude":
            histories.claude_session(
                scene.home / ".claude", slug(folder, "alphanumeric"), id, folder, FILLER
            )
        elif agent == "copilot":
            histories.copilot_session(scene.home / ".copilot", id, folder, FILLER)
        else:
            home = scene.home / ".gemini/antigravity-cli"
            histories.agy_conversation(home, id, FILLER)
            histories.append(
                home / "history.jsonl", histories.lines({"conversationId": id, "workspace": folder})
            )


def first_run(bench):
    for agent in ("codex", "claude", "copilot", "agy"):
        with bench.scene() as scene:
            database = codex_history(scene, 5000, 25) if agent == "codex" else None
            database or other_history(scene, agent, 5000, 25)
            home, copy = scene.home / f".{agent}".replace("agy", "gemini"), scene.base / "copy"

            def anew(scene=scene, copy=copy):
                scene.run(bench.flar, "forget", "--yes")
                shutil.rmtree(copy, ignore_errors=True)
                subprocess.run(["sync"], check=True)

            takers = {
                "flar": timed(scene, bench.flar, "exec", "-m", agent, "true", before=anew),
                "cp -r of the store": timed(scene, "cp", "-r", home, copy, before=anew),
                "flar seed --dry-run": timed(
                    scene, bench.flar, "seed", "-m", agent, "--dry-run", before=anew
                ),
            }
            bench.compare(f"First {agent} run, 5,000 sessions in 25 projects", "ms", takers, 0.25)


def resume(bench):
    with bench.scene() as scene, bench.scene() as empty:
        database = codex_history(scene, 50_000, 10)
        subprocess.run(["sync"], check=True)
        takers = {
            "flar": timed(scene, bench.flar, "-m", "codex"),
            "no history": timed(empty, bench.flar, "-m", "codex"),
        }
        bench.compare("Resumed Codex run, 50,000 sessions, 5,000 of this project", "ms", takers)
        database.close()
    follow_host(bench)


def status(bench):
    with bench.scene() as scene:
        database = codex_history(scene, 5000, 200)
        for number in range(200):
            scene.run(bench.flar, "-m", "codex", cwd=scene.folder(f"{scene.project}{number or ''}"))
        takers = {
            line: timed(scene, bench.flar, *line.split()) for line in ("status --all", "status")
        }
        bench.compare("200 projects, 5,000 Codex sessions", "ms", takers, 0.25)
        database.close()


def follow_host(bench):
    """Claude's launch after the host has added a turn, and with `--history shared`."""
    with bench.scene() as scene, bench.scene() as empty:
        other_history(scene, "claude", 5000, 1)
        subprocess.run(["sync"], check=True)
        path = next(scene.home.glob(".claude/projects/*/*.jsonl"))
        line = (bench.flar, "-m", "claude")

        def add_turn():
            histories.append(path, histories.claude_turn(scene.project, path.stem, "words"))
            prompt = {"display": str(uuid.uuid4()), "project": str(scene.project)}
            histories.append(scene.home / ".claude/history.jsonl", histories.lines(prompt))

        takers = {
            "nothing new": timed(scene, *line),
            "no history": timed(empty, *line),
            "a new turn on the host": timed(scene, *line, before=add_turn),
            "--history shared": timed(
                scene,
                *line,
                "--history",
                "shared",
                before=timed(scene, *line, "--history", "shared"),
            ),
        }
        bench.compare("Claude, 5,000 sessions of this project", "ms", takers)
