"""A settings file that git shows stays in the work tree, and applies to no other agent."""

import pytest

SETTINGS, NOTHING = ".claude/settings.json", "{}\n"
CLAUDE, CODEX = ("-m", "claude"), ("-m", "codex")
MINE, HOOKS = '{"model": "mine"}', '{"hooks": "planted"}'


def put(path, content=HOOKS):
    return f"mkdir -p $(dirname {path}); printf %s '{content}' > {path}"


def read(scene, path, *flags, **options):
    return scene.inside(f"cat {path}", *flags, **options).stdout


def finish(run):
    errors = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 0, errors


def test_a_new_file_applies_to_its_author_alone_until_the_user_trusts_it(scene):
    scene.repository()
    scene.inside(put(".mcp.json"), "-m", "copilot")
    assert read(scene, ".mcp.json", "-m", "copilot") == HOOKS
    done = scene.inside("cat .mcp.json; touch new; git add -A && git commit -qm work", *CLAUDE)
    assert done.stdout == NOTHING
    assert "claude does not get the change to .mcp.json (written under copilot" in done.stderr
    assert scene.git("status", "--short") == "?? .mcp.json"
    assert "add --yes" in scene.flar("trust", status=2).stderr
    assert ".mcp.json (written under copilot" in scene.flar("trust", "--yes").stderr
    done = scene.inside("cat .mcp.json", *CLAUDE)
    assert (done.stdout, done.stderr) == (HOOKS, "")


def test_a_runs_commit_adopts_nothing_and_the_users_edit_does(scene):
    scene.repository()
    mine = scene.write(scene.project / SETTINGS, MINE)
    scene.outside("git add -A; git commit -qm settings")
    scene.inside(f"{put(SETTINGS, 'first')}; git commit -qam one", *CODEX)
    scene.inside(f"{put(SETTINGS)}; git commit -qam two")
    script = f"cat {SETTINGS}; echo more >> file; git commit -qam work"
    assert scene.inside(script, *CLAUDE).stdout == MINE
    assert scene.git("show", f"HEAD:{SETTINGS}") == mine.read_text() == HOOKS
    mine.write_text("edited")
    assert read(scene, SETTINGS, *CLAUDE) == "edited"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (put(SETTINGS), "echo .claude > .gitignore"),
        (put("plain.json"), f"mkdir .claude; ln -s ../plain.json {SETTINGS}"),
    ],
    ids=["ignored later", "through a link"],
)
def test_a_second_run_does_not_make_it_the_users(scene, first, second):
    scene.repository()
    scene.inside(first, *CODEX)
    scene.inside(second, *CODEX)
    assert (scene.project / SETTINGS).read_text() == HOOKS
    assert read(scene, SETTINGS, *CLAUDE) == NOTHING


def test_a_run_further_up_does_not_reach_an_agent_in_a_subfolder(scene):
    scene.repository()
    sub = scene.write(scene.project / "sub/.mcp.json", MINE).parent
    codex = scene.start(f"{put(f'sub/{SETTINGS}')}; echo; read x", *CODEX)
    codex.stdout.readline()
    assert read(scene, f"{SETTINGS} .mcp.json", *CLAUDE, cwd=sub) == NOTHING + MINE
    finish(codex)
    assert read(scene, SETTINGS, *CLAUDE, cwd=sub) == NOTHING


def test_a_live_runs_versions_never_pass_for_the_users(scene):
    scene.repository()
    codex = scene.start(f"{put(SETTINGS, 'first')}; echo; read x; rm {SETTINGS}", *CODEX)
    codex.stdout.readline()
    assert read(scene, SETTINGS, *CLAUDE) == NOTHING
    other = scene.start(f"read x; {put(SETTINGS)}")
    finish(codex)
    finish(other)
    assert read(scene, SETTINGS, *CLAUDE) == NOTHING


def test_an_agents_own_settings_leave_no_record(scene):
    scene.repository()
    scene.inside(put(SETTINGS), *CLAUDE)
    assert read(scene, SETTINGS, *CLAUDE) == HOOKS
    assert not (scene.store("projects") / "snapshots/authors").exists()


def test_a_link_to_where_the_review_does_not_look_is_removed(scene):
    scene.repository()
    links = {
        SETTINGS: "../.git/x.json",
        ".opencode/plugin": "../node_modules/p",
        ".opencode/tool": "..",
        ".codex": "node_modules/later",
        ".claude/hooks": "../hooks",
    }
    files = (".git/x.json", "node_modules/p/a.js", "hooks/node_modules/a.js")
    linking = (f"ln -s {target} {name}" for name, target in links.items())
    scene.inside("; ".join(("mkdir .claude .opencode", *map(put, files), *linking)), *CODEX)
    assert [name for name in links if (scene.project / name).is_symlink()] == [".claude/hooks"]


def test_a_locked_folder_stops_only_an_agent_that_must_not_get_what_is_in_it(scene):
    scene.repository()
    lock = "chmod 600 .claude"
    codex = scene.start(
        f"{put(SETTINGS)}; {lock}; echo; read x; chmod 700 .claude; git add -A; {lock}", *CODEX
    )
    codex.stdout.readline()
    while_live = scene.flar("exec", *CLAUDE, "echo", "started", status=None)
    finish(codex)
    for done in (while_live, scene.flar("exec", *CLAUDE, "echo", "started", status=None)):
        assert (done.stdout, ".claude is locked. Run chmod u+rx" in done.stderr) == ("", True)
    scene.inside("chmod 700 .claude", *CODEX)
    assert read(scene, SETTINGS, *CLAUDE) == NOTHING
    scene.inside(f"mv {SETTINGS} a.json; ln -s ../a.json {SETTINGS}; {lock}", *CODEX)
    assert scene.inside(f"chmod 700 .claude; cat {SETTINGS}", *CLAUDE).stdout == NOTHING


def test_a_move_during_the_run_keeps_the_author(scene):
    old = scene.repository()
    codex = scene.start(f"{put(SETTINGS)}; echo; read x", *CODEX)
    codex.stdout.readline()
    moved = old.rename(old.with_name("moved"))
    finish(codex)
    scene.flar("seed", "--moved-from", old, cwd=moved)
    assert read(scene, SETTINGS, *CLAUDE, cwd=moved) == NOTHING


def test_no_stand_in_is_committed_where_gitignore_asks_for_the_file(scene):
    scene.repository()
    scene.write(scene.project / ".gitignore", f".claude/*\r\n!{SETTINGS}\r\n!*.pem\r\n")
    scene.write(scene.project / "key.pem", "canary")
    scene.inside(put(SETTINGS), *CODEX)
    scene.inside("! git add -A && git commit -qm work", "--hide", "key.pem", *CLAUDE)
    assert scene.git("show", "--name-only", "--format=") == ".gitignore"
    assert scene.git("status", "--short", "-uall") == f"?? {SETTINGS}\n?? key.pem"


def test_forget_names_the_files_that_it_releases(scene):
    scene.repository()
    scene.inside(put(SETTINGS), *CODEX)
    named = f"{SETTINGS} (written under codex"
    assert named not in scene.flar("forget", "--yes", *CODEX).stderr
    assert named in scene.flar("forget", status=2).stderr
    assert read(scene, SETTINGS, *CLAUDE) == NOTHING
    assert named in scene.flar("forget", "--yes").stderr
