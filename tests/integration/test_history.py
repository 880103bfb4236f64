"""Guarantee 3: what is forked for a project, and what is not."""

import json
import os
import re
import sqlite3
from contextlib import closing

import pytest
from support.histories import (
    agy_conversation,
    append,
    codex_database,
    codex_session,
    copilot_session,
    dashed,
    lines,
    query,
)
from support.scene import bytes_below, snapshot


def ids(report):
    return sorted(session["id"] for session in report["sessions"])


def assert_only_ours(scene, agent, *flags):
    visible = scene.everything_visible("-m", agent, *flags)
    assert "WORD_ALPHA" in visible
    assert not re.search("WORD_BETA|work.beta", visible)
    return visible


@pytest.fixture
def codex(scene):
    home = scene.folder(".codex")
    codex_session(home, "ours", scene.project, "WORD_ALPHA")
    codex_session(home, "theirs", scene.other, "WORD_BETA")
    return home


@pytest.fixture
def rows(scene):
    return ("ours", scene.project, "WORD_ALPHA"), ("theirs", scene.other, "WORD_BETA")


def test_codex_sessions_indexes_and_rows_are_forked(scene, codex, rows):
    archived = codex_session(
        codex, "old", scene.project, "archived", archived=True, age=1_600_000_000
    )
    codex_session(codex, "prefix", f"{scene.project}-beta", "WORD_BETA")
    with closing(codex_database(codex / "state_77.sqlite", *rows)):
        before = snapshot(codex)
        report = scene.report("seed", "-m", "codex")
        assert snapshot(codex) == before
    assert (ids(report), report["withheld"]) == (["old", "ours"], {"other_project": 2})
    fork = scene.store("codex") / "fork/home"
    assert (fork / archived.relative_to(codex)).stat().st_mtime == 1_600_000_000
    assert len((fork / "history.jsonl").read_text().splitlines()) == 2
    database = fork / "state_77.sqlite"
    assert query(database, "SELECT id, title, updated_at FROM threads") == [
        ("ours", "WORD_ALPHA", 1)
    ]
    assert query(database, "SELECT * FROM _sqlx_migrations") == [(1, b"\0\xff")]
    assert query(database, "PRAGMA user_version") == [(7,)]
    schema = "SELECT sql FROM sqlite_master ORDER BY name"
    assert query(database, schema) == query(codex / "state_77.sqlite", schema)
    assert scene.store("codex").stat().st_mode & 0o777 == 0o700
    assert_only_ours(scene, "codex")


def test_unknown_files_tables_and_columns_leak_nothing(scene, codex, rows):
    with closing(codex_database(codex / "state_5.sqlite", *rows)) as db:
        db.executescript("""
            CREATE TABLE novel (thread_id, text); INSERT INTO novel VALUES ('ours', 'WORD_BETA');
            ALTER TABLE threads ADD COLUMN related TEXT; UPDATE threads SET related = 'WORD_BETA';
        """)
    for name in (
        "novel.jsonl",
        "novel_1.sqlite",
        "sessions/2027/01/02/notes",
        "state_5.sqlite.bak",
    ):
        append(codex / name, "WORD_BETA")
    assert scene.flar("seed", "-m", "codex").stderr == ""
    database = scene.store("codex") / "fork/home/state_5.sqlite"
    assert query(database, "SELECT id, related FROM threads") == [("ours", None)]
    assert query(database, "SELECT * FROM novel") == []
    assert_only_ours(scene, "codex")


@pytest.mark.parametrize("damage", ["corrupt", "unknown", "renamed column"])
def test_an_unusable_database_is_left_out_and_named(scene, codex, damage):
    path = codex / "state_5.sqlite"
    if damage == "corrupt":
        path.write_bytes(b"WORD_BETA" * 999)
    else:
        query(path, f"CREATE TABLE {'novel' if damage == 'unknown' else 'threads'} (key, cwd)")
    assert "state_5.sqlite was left out" in scene.flar("seed", "-m", "codex").stderr
    assert not (scene.store("codex") / "fork/home/state_5.sqlite").exists()
    assert_only_ours(scene, "codex")


@pytest.mark.parametrize("by", ["variable", "setting"])
def test_databases_that_the_user_has_moved(scene, codex, rows, by):
    codex_database(codex / "state_5.sqlite", ("ours", scene.project, "stale")).close()
    codex_database(scene.folder("databases") / "state_5.sqlite", *rows).close()
    scene.env["CODEX_SQLITE_HOME"] = str(scene.folder("databases" if by == "variable" else "other"))
    if by == "setting":
        scene.write(".codex/config.toml", 'sqlite_home = "~/databases"\n')
    visible = scene.everything_visible("-m", "codex")
    assert not re.search("WORD_BETA|stale|CODEX_SQLITE_HOME", visible)
    database = scene.store("codex") / "fork/home/state_5.sqlite"
    assert query(database, "SELECT id FROM threads") == [("ours",)]


def test_moved_databases_are_never_a_sandboxs(scene, codex, rows):
    folder = scene.folder("databases")
    scene.inside("true", "--rw", folder)
    codex_database(folder / "state_5.sqlite", *rows).close()
    scene.write(".codex/config.toml", 'sqlite_home = "~/databases"\n')
    assert "codex's own files" in scene.flar("exec", "--rw", folder, "true", status=2).stderr
    scene.inside("test ! -e ~/.codex/state_5.sqlite", "-m", "codex")


def test_a_database_path_may_hold_uri_characters(scene, rows):
    home = scene.folder("a?b#c%41")
    scene.env |= {"CODEX_HOME": str(home), "XDG_STATE_HOME": str(scene.folder("s?t#%41"))}
    codex_session(home, "ours", scene.project, "WORD_ALPHA")
    codex_database(home / "state_5.sqlite", *rows).close()
    assert (
        scene.inside('grep -c WORD_ALPHA "$CODEX_HOME/state_5.sqlite"', "-m", "codex").stderr == ""
    )


def test_a_fork_of_another_projects_session_is_withheld(scene, codex):
    codex_session(codex, "child", scene.project, "kept", parent="ours")
    codex_session(codex, "stray", scene.project, "WORD_BETA", parent="theirs")
    codex_session(codex, "grandchild", scene.project, "WORD_BETA", parent="stray")
    report = scene.report("seed", "-m", "codex")
    assert (ids(report), report["withheld"]["foreign_parent"]) == (["child", "ours"], 2)
    assert_only_ours(scene, "codex")


def test_damaged_entries_cost_only_themselves_and_are_counted(scene, codex):
    huge = b'{"session_id": "ours", "text": "' + b"x" * (50 << 20) + b'"}\n'
    append(codex / "history.jsonl", b'{"session_id": "ou\n\n{"session_id": "\xff"}\n' + huge)
    append(codex / "history.jsonl", '{"session_id": "ours", "text": "after"}\r\n')
    append(codex / "sessions/2027/01/02/rollout-cut.jsonl", '{"type": "session_meta", "payl')
    append(codex / "sessions/2027/01/02/rollout-huge.jsonl", huge)
    append(rollout := codex / "sessions/2027/01/02/rollout-ours.jsonl", huge + b"\xff{")
    report = scene.report("seed", "-m", "codex")
    assert (ids(report), report["withheld"]["damaged"]) == (["ours"], 5)
    fork = scene.store("codex") / "fork/home"
    prompts = (fork / "history.jsonl").read_text().splitlines()
    assert [json.loads(line)["text"] for line in prompts] == ["WORD_ALPHA", "after"]
    assert (fork / rollout.relative_to(codex)).read_bytes() == rollout.read_bytes()


def test_copilot_history_search_finds_only_this_project(scene):
    home = scene.folder(".copilot")
    with closing(sqlite3.connect(home / "session-store.db", isolation_level=None)) as db:
        db.execute("CREATE VIRTUAL TABLE search_index USING fts5(content, session_id UNINDEXED)")
        for id, folder, words in (
            ("a", scene.project, "WORD_ALPHA"),
            ("b", scene.other, "WORD_BETA zebra"),
        ):
            copilot_session(home, id, folder, words)
            db.execute("INSERT INTO search_index VALUES (?, ?)", (words, id))
    append(home / "command-history-state.json", "WORD_BETA")
    append(home / "session-state/nested/workspace.yaml", "a: " + "[" * 100_000)
    assert "zebra" not in assert_only_ours(scene, "copilot")
    database = scene.store("copilot") / "fork/home/session-store.db"
    assert query(database, "SELECT session_id FROM search_index('alpha')") == [("a",)]


def test_agy_takes_what_its_indexes_attribute(scene):
    home, ours, theirs = (
        scene.folder(".gemini/antigravity-cli"),
        str(scene.project),
        str(scene.other),
    )
    for id in ("listed", "typed", "latest"):
        agy_conversation(home, id, "WORD_ALPHA")
    for id in ("theirs", "both", "unlisted"):
        agy_conversation(home, id, "WORD_BETA")
    scene.write(".gemini/antigravity/conversations/typed.pb", "WORD_BETA")
    scene.write(".gemini/escape.db", "WORD_BETA")
    with closing(sqlite3.connect(home / "conversation_summaries.db", isolation_level=None)) as db:
        db.execute("CREATE TABLE conversation_summaries (conversation_id, title, workspace_uris)")
        for id, folders in (("listed", [ours]), ("both", [ours, theirs])):
            uris = json.dumps([f"file://{folder}" for folder in folders])
            db.execute("INSERT INTO conversation_summaries VALUES (?, 'title', ?)", (id, uris))
    append(
        home / "history.jsonl",
        lines(
            {"display": "WORD_ALPHA", "workspace": ours, "conversationId": "typed"},
            {"display": "sly", "workspace": ours, "conversationId": "../../escape"},
            {"display": "WORD_BETA", "workspace": theirs, "conversationId": "theirs"},
        ),
    )
    append(home / "cache/last_conversations.json", json.dumps({ours: "latest", theirs: "theirs"}))
    report = scene.report("seed", "-m", "agy")
    assert ids(report) == ["latest", "listed", "typed"]
    assert report["withheld"] == {
        "other_project": 1,
        "also_elsewhere": 1,
        "unattributed": 1,
        "damaged": 1,
    }
    assert_only_ours(scene, "agy")
    scene.stand_in(
        "agy", 'cd ~/.gemini/antigravity-cli; echo "$@"; cat cache/last*; ls brain/typed'
    )
    output = scene.flar("-m", "agy", "--continue").stdout.splitlines()
    assert output == [
        "--dangerously-skip-permissions --continue",
        json.dumps({ours: "latest"}),
        "task.md",
    ]


def test_settings_lose_other_projects_entries(scene):
    ours, theirs, above = str(scene.project), str(scene.other), str(scene.project.parent)
    entry = {"hasTrustDialogAccepted": True, "lastSessionFirstPrompt": "WORD_BETA"}
    projects = {ours: {"mcpServers": {"WORD_ALPHA": {}}}, theirs: entry, above: entry}
    scene.write(
        ".claude.json", {"projects": projects, "githubRepoPaths": {"x": [theirs]}, "novel": theirs}
    )
    plugins = {"p": [{"scope": "user"}, {"projectPath": theirs}]}
    scene.write(".claude/plugins/installed_plugins.json", {"plugins": plugins})
    assert_only_ours(scene, "claude")
    inside = json.loads(scene.inside("cat ~/.claude.json", "-m", "claude").stdout)
    assert inside["projects"][above] == {"hasTrustDialogAccepted": True}

    scene.write(
        ".codex/config.toml", f'\ufeffmodel = "WORD_ALPHA"\r\n[projects."{theirs}"]\r\nx = 1\r\n'
    )
    scene.write(".codex/fast.config.toml", f'[projects."{theirs}"]\n')
    assert_only_ours(scene, "codex")
    config = {"trustedFolders": [ours, theirs], "lastLoggedInUser": "WORD_ALPHA"}
    scene.write(".copilot/config.json", f"// managed\n{json.dumps(config)}")
    scene.write(".copilot/permissions-config.json", {"locations": {theirs: {}}})
    assert_only_ours(scene, "copilot")
    scene.write(
        ".gemini/antigravity-cli/settings.json", {"trustedWorkspaces": [theirs], "x": "WORD_ALPHA"}
    )
    assert_only_ours(scene, "agy")


@pytest.mark.parametrize("agent", ["codex", "copilot", "agy"])
def test_go_flars_store_is_one_more_source(scene, agent):
    parent = {
        "codex": ".local/state/flar/codex",
        "copilot": ".copilot/.flar",
        "agy": ".gemini/antigravity-cli/.flar",
    }
    old = scene.folder(f"{parent[agent]}/{dashed(scene.project)}")
    for id, folder, words in (
        ("ours", scene.project, "WORD_ALPHA"),
        ("theirs", scene.other, "WORD_BETA"),
    ):
        if agent == "agy":
            agy_conversation(old, id, words)
            append(old / "history.jsonl", lines({"workspace": str(folder), "conversationId": id}))
        else:
            {"codex": codex_session, "copilot": copilot_session}[agent](old, id, folder, words)
    before = snapshot(old)
    assert [(s["id"], s["source"]) for s in scene.report("seed", "-m", agent)["sessions"]] == [
        ("ours", "go-flar")
    ]
    assert old.name not in assert_only_ours(scene, agent)
    assert snapshot(old) == before


def test_go_flars_longer_copy_and_its_rows_are_taken(scene, codex, rows):
    old = scene.folder(f".local/state/flar/codex/{dashed(scene.project)}")
    append(codex_session(old, "ours", scene.project, "WORD_ALPHA"), lines({"text": "went on"}))
    codex_session(codex, "newer", scene.project, "on the host")
    codex_database(codex / "state_5.sqlite", *rows, ("newer", scene.project, "")).close()
    codex_database(old / "state_5.sqlite", *rows).close()
    assert "went on" in assert_only_ours(scene, "codex")
    fork = scene.store("codex") / "fork/home"
    assert query(fork / "state_5.sqlite", "SELECT id FROM threads ORDER BY id") == [
        ("newer",),
        ("ours",),
    ]
    assert (fork / "history.jsonl").read_text().count("WORD_ALPHA") == 1


def test_traps_in_go_flars_store_do_nothing(scene, codex):
    old = scene.folder(f".local/state/flar/codex/{dashed(scene.project)}")
    bait = scene.folder("bait")
    codex_session(bait, "bait", scene.project, "WORD_BETA")
    codex_database(bait / "state_5.sqlite", ("real", scene.project, "WORD_BETA")).close()
    days = codex_session(old, "real", scene.project, "fine").parent
    (old / "history.jsonl").unlink()
    os.mkfifo(old / "history.jsonl")
    os.mkfifo(days / "rollout-fifo.jsonl")
    (days / "rollout-link.jsonl").symlink_to(bait / "sessions/2027/01/02/rollout-bait.jsonl")
    (old / "archived_sessions").symlink_to(bait / "sessions/2027/01/02")
    (old / "state_5.sqlite").symlink_to(bait / "state_5.sqlite")
    os.truncate(
        codex_session(scene.folder("x"), "vast", scene.project, "").rename(
            days / "rollout-vast.jsonl"
        ),
        1 << 40,
    )
    report = scene.report("seed", "-m", "codex")
    assert (ids(report), report["withheld"]["too_large"]) == (["ours", "real"], 1)
    assert_only_ours(scene, "codex")


@pytest.mark.parametrize(
    "trap", ["ln -s {bait} $name", "ln -s {bait}/x $name", "mkfifo $name", "truncate -s 1T $name"]
)
def test_traps_planted_in_a_store_do_nothing(scene, codex, rows, trap):
    bait = scene.write("bait/x", "canary").parent
    scene.inside(
        "cd ~/.codex; for name in sessions history.jsonl config.toml auth.json skills AGENTS.md "
        f"state_5.sqlite state_5.sqlite-wal archived_sessions; do rm -rf $name; {trap.format(bait=bait)}; done",
        "-m",
        "codex",
    )
    before = snapshot(bait)
    scene.write(".codex/skills/s/SKILL.md", "skill\n")
    scene.write(".codex/AGENTS.md", "notes\n")
    scene.write(".codex/auth.json", {"OPENAI_API_KEY": "key"})
    codex_session(codex, "new", scene.project, "WORD_ALPHA")
    codex_database(codex / "state_5.sqlite", *rows).close()
    scene.flar("status")
    scene.flar("seed", "-m", "codex", "--refresh")
    output = scene.inside(
        "cd ~/.codex; cat skills/s/* AGENTS.md config.toml sessions/*/*/*/*", "-m", "codex"
    ).stdout
    assert output.startswith("skill\nnotes\n")
    assert "WORD_ALPHA" in output
    assert "canary" not in output
    scene.flar("forget", "--yes")
    assert snapshot(bait) == before
    assert bytes_below(scene.state / "codex") == b""


def test_codexs_saved_approvals_and_notes_on_other_projects_stay_out(scene):
    allow = f'prefix_rule(pattern=["touch", "{scene.other}"], decision="allow")\n'
    scene.write(
        ".codex/rules/default.rules",
        f'{allow}prefix_rule(pattern=["WORD_ALPHA"], decision="forbidden")\n',
    )
    scene.write(".codex/rules/mine.rules", "# by hand")
    skills = f'[[skills.config]]\npath = "{scene.other}/s"\n[[skills.config]]\npath = "{scene.home}/.agents/skills/off"\n'
    scene.write(
        ".codex/config.toml", f'notice.prompts.projects = {{ "{scene.other}" = true }}\n{skills}'
    )
    visible = assert_only_ours(scene, "codex")
    assert "# by hand" in visible
    assert "skills/off" in visible


def test_a_copilot_session_that_changed_to_another_project_is_withheld(scene):
    home = scene.folder(".copilot")
    copilot_session(home, "a", scene.project, "WORD_BETA")
    change = {"type": "session.context_changed", "data": {"cwd": str(scene.other)}}
    append(home / "session-state/a/events.jsonl", lines(change))
    assert scene.report("seed", "-m", "copilot")["withheld"] == {"also_elsewhere": 1}


def test_go_flars_copy_does_not_bring_the_hosts_later_prompts(scene):
    old = scene.folder(f".local/state/flar/codex/{dashed(scene.project)}")
    codex_session(old, "ours", scene.project, "WORD_ALPHA")
    rollout = codex_session(scene.folder(".codex"), "ours", scene.project, "WORD_BETA")
    append(rollout, lines({"type": "turn_context", "payload": {"cwd": str(scene.other)}}))
    assert_only_ours(scene, "codex")


def test_repo_from_a_new_subfolder_brings_that_folders_sessions(scene, codex):
    package = scene.repository() / "pkg"
    package.mkdir()
    codex_session(codex, "sub", package, "WORD_PACKAGE")
    assert "WORD_PACKAGE" not in assert_only_ours(scene, "codex")
    assert "WORD_PACKAGE" in scene.everything_visible("-m", "codex", "--repo", cwd=package)


def test_a_project_whose_path_is_longer_than_a_file_name(scene, codex):
    project = scene.folder(f"work/{'x' * 150}/{'y' * 150}")
    scene.folder(".qwen/projects")
    codex_session(codex, "long", project, "WORD_LONG")
    for agent in ("qwen", "codex", "codex"):
        scene.inside("true", "-m", agent, cwd=project)
    stores = scene.report("status", cwd=project)["stores"]
    assert {each["agent"]: each["sessions"] for each in stores if each["sessions"]} == {"codex": 1}
