"""Agents' histories, written by hand in the shapes that the real agents use."""

import json
import os
import re
import sqlite3
from contextlib import closing

THREADS = """
CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, checksum BLOB);
INSERT INTO _sqlx_migrations VALUES (1, x'00ff');
CREATE TABLE threads (id TEXT PRIMARY KEY, cwd TEXT NOT NULL, title TEXT, updated_at INTEGER);
CREATE INDEX by_cwd ON threads (cwd);
CREATE TRIGGER stamp AFTER INSERT ON threads BEGIN
    UPDATE threads SET updated_at = 999 WHERE id = NEW.id AND NEW.updated_at = 1;
END;
"""


def dashed(path):
    return re.sub("[^A-Za-z0-9]", "-", str(path))


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


def codex_session(home, id, folder, words, parent=None, archived=False, age=1_700_000_000):
    meta = {"id": id, "cwd": str(folder), "history_base": parent and {"thread_id": parent}}
    path = (
        home / ("archived_sessions" if archived else "sessions/2027/01/02") / f"rollout-{id}.jsonl"
    )
    message = {"type": "event_msg", "payload": {"type": "user_message", "message": words}}
    append(path, lines({"type": "session_meta", "payload": meta}, message))
    os.utime(path, (age, age))
    append(home / "history.jsonl", lines({"session_id": id, "text": words}))
    append(home / "session_index.jsonl", lines({"id": id, "thread_name": words}))
    return path


def codex_database(path, *rows):
    """Returns the open connection: while it lives, every row is in the write-ahead log only."""
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version = 7;" + THREADS)
    db.executemany("INSERT INTO threads VALUES (?, ?, ?, 0)", [tuple(map(str, r)) for r in rows])
    db.execute("UPDATE threads SET updated_at = 1")
    return db


def query(path, sql):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


def copilot_session(home, id, folder, words):
    append(
        home / f"session-state/{id}/workspace.yaml", f"id: {id}\ncwd: {json.dumps(str(folder))}\n"
    )
    event = {"type": "user.message", "data": {"content": words}}
    append(home / f"session-state/{id}/events.jsonl", lines(event))


def claude_session(home, slug, id, folder, words):
    entry = {"cwd": str(folder), "message": {"role": "user", "content": words}}
    append(home / f"projects/{slug}/{id}.jsonl", lines({"type": "queue-operation"}, entry))
    append(home / f"file-history/{id}/v1", f"rewind {words}")
    append(home / f"paste-cache/{id}.txt", f"pasted {words}")
    prompt = {
        "display": f"prompt {words}",
        "project": str(folder),
        "pastedContents": {"1": {"contentHash": id}},
    }
    append(home / "history.jsonl", lines(prompt))


def claude_turn(folder, id, words):
    message = {"role": "user", "content": words}
    return lines({"message": message, "cwd": str(folder), "sessionId": id})


def agy_conversation(home, id, words):
    for name in (f"conversations/{id}.db", f"brain/{id}/task.md", f"implicit/{id}.pb"):
        append(home / name, f"\0{words}")
