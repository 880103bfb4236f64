"""Guarantee 5 in the work tree: the review at exit, and the mounts that go before it."""

import json
import os

import pytest
from support.scene import crash, snapshot
from support.trees import state_of

SETTINGS = ".claude/settings.local.json"
MINE = '{"model": "mine"}'


def hook(command):
    return json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": command}]}]}})


HOOKS = hook("evil")


def put(path, content=HOOKS):
    return f"mkdir -p $(dirname {path}); printf %s '{content}' > {path}"


def read(scene, path, *flags, **options):
    return scene.inside(f"cat {path} 2>/dev/null; true", *flags, **options).stdout


def finish(run):
    errors = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 0, errors
    return errors


@pytest.fixture
def ignoring(scene):
    scene.repository()
    scene.outside("printf '*.local.*\\nbuild\\nscheduled_tasks.json\\n' > .gitignore")
    return scene


@pytest.mark.parametrize(
    ("path", "stays"),
    [
        ("agents/node_modules/x.md", False),
        ("skills/node_modules/SKILL.md", False),
        ("skills/mine/node_modules/a/README.md", True),
    ],
)
def test_only_a_skills_own_packages_go_unreviewed(scene, path, stays):
    scene.repository()
    scene.outside("echo node_modules > .gitignore")
    scene.inside(put(f".claude/{path}", "words"))
    assert (scene.project / ".claude" / path).exists() == stays
    assert read(scene, f".claude/{path}") == "words"


def test_changes_that_git_shows_stay_and_are_named(scene):
    scene.repository()
    scene.write("work/alpha/.vscode/settings.json", "{}")
    names = [
        ".vscode/settings.json",
        ".envrc",
        ".husky/pre-commit",
        ".mcp.json",
        "a/CLAUDE.md",
        SETTINGS,
    ]
    done = scene.inside("; ".join(put(name) for name in (*names, "src/main.py")))
    (line,) = (line for line in done.stderr.splitlines() if "obeyed" in line)
    assert sorted(line.split(": ")[2].split(", ")) == sorted(names)
    assert all((scene.project / name).read_text() == HOOKS for name in names)
    assert scene.inside("touch other").stderr == ""


@pytest.mark.parametrize(
    "hiding",
    [
        "",
        "git init -q; echo .claude > .gitignore",
        "git init -q; mkfifo .gitignore",
    ],
    ids=["no repository", "ignored", "git would hang"],
)
def test_a_new_file_that_git_would_not_show_applies_inside_only(scene, hiding):
    done = scene.inside(f"{hiding}\n{put(SETTINGS)}")
    assert f"git would not show the change to {SETTINGS}" in done.stderr
    assert not (scene.project / SETTINGS).exists()
    before = state_of(scene.project, [".git"])
    assert read(scene, SETTINGS) == HOOKS
    assert state_of(scene.project, [".git"]) == before


@pytest.mark.parametrize(
    "path",
    [
        ".claude/scheduled_tasks.json",
        "src/.claude/settings.local.json",
        "build/deep/er/.codex/config.toml",
        "build/.vscode/tasks.json",
        "build/.hg/hgrc",
        "CLAUDE.local.md",
    ],
)
def test_at_any_depth_and_the_printed_command_restores_it(ignoring, path):
    tag = "Signature: 8a477f597d28d172789f06886806bc55"
    done = ignoring.inside(f"{put(path)}; echo '{tag}' > $(dirname {path})/CACHEDIR.TAG")
    assert not (ignoring.project / path).exists()
    ignoring.outside(
        done.stderr.partition("on the host too: ")[2].splitlines()[0], cwd=ignoring.home
    )
    assert (ignoring.project / path).read_text() == HOOKS


def test_a_repository_in_the_settings_folder_does_not_make_them_shown(scene):
    scene.repository()
    for script in ("git init -q .claude", "true"):
        assert "inside only" in scene.inside(f"{script}; {put(SETTINGS)}").stderr
        assert not (scene.project / SETTINGS).exists()


@pytest.mark.parametrize(
    ("setup", "path"),
    [
        ("git init -q a; ln -s a/.git .claude", SETTINGS),
        ("git init -q --bare .claude/skills", ".claude/skills/info/SKILL.md"),
        ("git init -q .claude/skills", ".claude/skills/.git/SKILL.md"),
    ],
)
def test_a_new_git_directory_hides_no_file_from_the_review(ignoring, setup, path):
    ignoring.inside(f"echo .claude >> .gitignore; {setup}; {put(path)}; test -f {path}")
    assert not (ignoring.project / path).exists()


def test_a_link_into_the_hosts_git_directory_is_set_aside(ignoring):
    ignoring.inside(
        "echo .claude >> .gitignore; git branch CLAUDE.md; ln -s .git/logs/refs/heads .claude"
    )
    assert (ignoring.project / ".git/logs/refs/heads/CLAUDE.md").exists()
    assert not os.path.lexists(ignoring.project / ".claude")


def test_a_skill_that_is_cloned_keeps_its_history(ignoring):
    ignoring.inside("echo .claude >> .gitignore; git clone -q . .claude/skills/a")
    assert ignoring.git("-C", ".claude/skills/a", "log", "--format=%s") == "first"


def test_a_tracked_file_that_the_run_hides_from_git_gets_the_users_version_back(scene):
    scene.repository()
    mine = scene.write("work/alpha/.mcp.json", MINE, 0o640)
    scene.inside(f"echo .mcp.json > .gitignore; {put('.mcp.json')}")
    assert (mine.read_text(), mine.stat().st_mode & 0o777) == (MINE, 0o640)
    assert read(scene, ".mcp.json") == HOOKS


@pytest.mark.parametrize("how", ["ignored", "skip-worktree"])
def test_a_file_that_exists_at_launch_never_changes_on_the_host(ignoring, how):
    scene, mine = ignoring, ignoring.write(f"work/alpha/{SETTINGS}", MINE)
    if how == "skip-worktree":
        scene.outside(
            f"git add -f .; git commit -qm x; git update-index --skip-worktree {SETTINGS}"
        )
    before = snapshot(scene.home)
    assert f"{mine}" in scene.flar("exec", "--dry-run", "true").stdout
    assert snapshot(scene.home) == before
    run = scene.start(f"cat {SETTINGS}; {put(SETTINGS)}; rm {SETTINGS}; echo; read x")
    assert (run.stdout.readline(), mine.read_text()) == (f"{MINE}\n", MINE)
    assert "applies inside only" in finish(run)
    assert (read(scene, SETTINGS), mine.read_text()) == (HOOKS, MINE)
    (shown,) = scene.report("diff")["files"]
    assert (shown["path"], shown["private"], f"-{MINE}" in shown["patch"]) == (SETTINGS, True, True)
    scene.flar("undo", "--yes", "--", SETTINGS)
    assert read(scene, SETTINGS) == MINE


def test_locking_the_folder_does_not_get_round_the_review(ignoring):
    mine = ignoring.write(f"work/alpha/{SETTINGS}", MINE)
    ignoring.inside("chmod 0 .claude")
    assert (
        "inside only"
        in ignoring.inside(f"chmod 700 .claude; {put(SETTINGS)}; chmod 0 .claude").stderr
    )
    ignoring.outside("chmod 700 .claude")
    assert mine.read_text() == MINE


def test_moving_the_folder_does_not_get_round_the_mount(ignoring):
    mine = ignoring.write(f"work/alpha/{SETTINGS}", MINE)
    assert "set aside" in ignoring.inside(f"mv .claude old; {put(SETTINGS)}").stderr
    assert mine.read_text() == MINE
    assert f"shells: {SETTINGS}" in ignoring.inside("mv .claude away").stderr


def test_the_users_own_edits_stay_and_reach_the_private_version(ignoring):
    scene = ignoring
    mine = scene.write(f"work/alpha/{SETTINGS}", {"permissions": {"allow": ["A", "B"]}})
    run = scene.start(
        put(SETTINGS, json.dumps({"permissions": {"allow": ["A", "B", "C"]}})) + "; read x"
    )
    edited = json.dumps({"permissions": {"allow": ["A"], "deny": ["D"]}})
    mine.write_text(edited)
    finish(run)
    assert mine.read_text() == edited
    assert json.loads(read(scene, SETTINGS)) == {
        "permissions": {"allow": ["A", "C"], "deny": ["D"]}
    }


def test_rw_lifts_the_protection(ignoring):
    mine = ignoring.write(f"work/alpha/{SETTINGS}", MINE)
    assert "inside only" not in ignoring.inside(put(SETTINGS), "--rw", ".claude").stderr
    assert mine.read_text() == HOOKS


@pytest.mark.parametrize(
    "command", ['"$CLAUDE_PROJECT_DIR"/build/check', "cd . && python3 -u build/check >> build/log"]
)
@pytest.mark.parametrize("exists", [True, False])
def test_a_script_that_a_hook_names(ignoring, command, exists):
    scene, script = ignoring, ignoring.project / "build/check"
    scene.write("work/alpha/.claude/settings.json", hook(command))
    if exists:
        scene.write(script, "#!/bin/sh\necho mine", 0o755)
    scene.inside("mkdir -p build; printf '#!/bin/sh\\necho evil' > build/check; echo x > build/log")
    assert scene.outside("build/check; cat build/log").stdout == "mine\n" * exists + "x\n"
    assert scene.inside("build/check").stdout == "evil\n"


def test_a_script_that_the_users_own_settings_name(ignoring):
    ignoring.write(".claude/settings.json", hook("$CLAUDE_PROJECT_DIR/build/check"))
    assert "build/check" in ignoring.inside(put("build/check", "evil")).stderr
    assert not (ignoring.project / "build/check").exists()


def test_a_script_that_only_the_users_version_names(scene):
    scene.repository()
    scene.write(
        "work/alpha/.mcp.json", {"mcpServers": {"a": {"command": "node", "args": ["a.js"]}}}
    )
    script = scene.write("work/alpha/a.js", "mine")
    scene.inside("printf '.mcp.json\\na.js' > .gitignore; echo {} > .mcp.json; echo evil > a.js")
    assert script.read_text() == "mine"


def test_installing_packages_is_left_in_peace(scene):
    scene.write("work/alpha/.claude/settings.json", hook(".venv/bin/python node_modules/a/x.js"))
    script = "mkdir -p .venv/bin; touch .venv/pyvenv.cfg; ln -s /usr/bin/python3 .venv/bin/python"
    done = scene.inside(f"{script}; {put('node_modules/a/' + SETTINGS)}; touch node_modules/a/x.js")
    assert "aside" not in done.stderr
    scene.outside(f"ls .venv/bin/python node_modules/a/x.js node_modules/a/{SETTINGS}")


@pytest.mark.parametrize(
    ("script", "culprit"),
    [
        ("ln -s ~/secret CLAUDE.local.md", "CLAUDE.local.md"),
        ("mkdir -p a/.claude/rules; ln -s ~/secret a/.claude/rules/x.md", "a/.claude/rules/x.md"),
        ("ln -s ~ .claude", ".claude"),
        ("ln -s /proc/self/cwd/file .mcp.json", ".mcp.json"),
        ("mkdir docs; ln -s ~/secret docs/x.md; echo 'See @docs/x.md.' > AGENTS.md", "docs/x.md"),
        ("ln -s file CLAUDE.local.md", "CLAUDE.local.md"),
    ],
)
def test_a_link_that_an_agent_would_follow_is_set_aside(ignoring, script, culprit):
    assert f"would follow unasked: {culprit} -> " in ignoring.inside(script).stderr
    assert not os.path.lexists(ignoring.project / culprit)


def test_a_link_behind_the_users_own_is_set_aside_and_others_stay(scene):
    scene.repository()
    scene.outside("echo mine > notes; ln -s notes CLAUDE.md; ln -s ~/style.md GEMINI.md")
    done = scene.inside("ln -sf ~/secret notes; ln -s CLAUDE.md AGENTS.md; ln -s /etc/passwd other")
    assert "new links lead out of the project: other -> /etc/passwd" in done.stderr
    assert (scene.project / "CLAUDE.md").read_text() == "mine\n"
    assert all((scene.project / name).is_symlink() for name in ("GEMINI.md", "other"))


def test_settings_behind_a_link_in_the_project(ignoring):
    ignoring.outside("mkdir build; ln -s build .claude")
    ignoring.inside(put("build/settings.json"))
    assert os.listdir(ignoring.project / "build") == []


def test_without_a_repository_instructions_are_ordinary_work(scene):
    assert "AGENTS.md" in scene.inside("echo notes > AGENTS.md").stderr
    assert (scene.project / "AGENTS.md").read_text() == "notes\n"


def test_a_new_clone_keeps_its_tracked_settings(ignoring):
    scene, source = ignoring, ignoring.repository(ignoring.other)
    scene.write(source / ".claude/settings.json", HOOKS)
    scene.outside("git add .; git commit -qm settings", cwd=source)
    run = scene.start("read x")
    scene.git("clone", "-q", source, "build/clone")
    finish(run)
    assert scene.git("-C", "build/clone", "status", "--short") == ""


def test_a_private_file_applies_to_no_other_agent_and_no_wider_run(scene):
    scene.inside(put(".mcp.json"), "-m", "claude", "--env", "A=1")
    assert read(scene, ".mcp.json", "-m", "claude", "-network", "none") == HOOKS
    assert read(scene, ".mcp.json", "-m", "copilot", "--env", "A=1") == ""
    assert read(scene, ".mcp.json") == read(scene, ".mcp.json", command="gate") == ""
    done = scene.inside("test ! -e .mcp.json", "-m", "claude", "--env", "TOKEN=x")
    assert "a run that held less" in done.stderr


def test_a_gate_leaves_no_private_file(scene):
    assert "set aside" in scene.inside(put(".mcp.json"), command="gate").stderr
    assert read(scene, ".mcp.json") == read(scene, ".mcp.json", command="gate") == ""


def test_a_live_runs_file_does_not_reach_a_run_that_starts_meanwhile(scene):
    first = scene.start(f"{put('.mcp.json')}; echo ready; read x", "--env", "A=1")
    first.stdout.readline()
    second = scene.start("cat .mcp.json; read x", "--env", "B=1")
    assert second.stdout.readline() == "{}\n"
    assert "set aside" in finish(first)
    finish(second)
    assert (os.listdir(scene.project), read(scene, ".mcp.json")) == ([], "")
    newest = scene.report("ps", "--all")["runs"][1]["id"]
    scene.flar("undo", "--yes", "--run", newest)
    assert os.listdir(scene.project) == []


def test_two_runs_share_a_placeholder_and_both_keep_their_answers(scene):
    def allow(*rules):
        return put(SETTINGS, json.dumps({"allow": rules}))

    scene.inside(allow("A"))
    scene.outside("rmdir .claude")
    first, second = (scene.start(f"read x; {allow('A', rule)}") for rule in "BC")
    finish(first)
    assert (scene.project / SETTINGS).read_text() == "{}\n"
    finish(second)
    assert os.listdir(scene.project) == []
    assert sorted(json.loads(read(scene, SETTINGS))["allow"]) == ["A", "B", "C"]
    assert all(each["private"] for each in scene.report("diff")["files"])


def test_the_next_command_reviews_a_killed_run(scene):
    scene.start(
        f"{put('.mcp.json')}; chmod 0 .mcp.json; echo ready; read x # unreviewed"
    ).stdout.readline()
    crash("unreviewed")
    assert ".mcp.json" in scene.flar("status").stderr
    assert os.listdir(scene.project) == []


def test_locked_and_oversized_places_are_reviewed_too(scene):
    done = scene.inside(f"{put('a/' + SETTINGS)}; chmod 0 a/.claude a; truncate -s 50M .mcp.json")
    assert "by renaming" in done.stderr
    assert [name for name in state_of(scene.project) if name.endswith(".json")] == []


@pytest.mark.parametrize("place", ["src/lib", "build/a/b", "node_modules/a", "target/x"])
@pytest.mark.parametrize("kind", ["plain", "bare"])
def test_a_new_repository_runs_nothing_on_the_host(ignoring, place, kind):
    scene, marker = ignoring, ignoring.home / "ran"
    init = (
        "git init -q"
        if kind == "plain"
        else "git init -q --bare; git config core.bare false; git config core.worktree ."
    )
    plant = f"touch Cargo.toml; mkdir -p z {place}; mkfifo z/.gitignore; cd {place}; {init}; git config core.fsmonitor 'touch {marker}'; find . -exec touch -d 2001-01-01 {{}} +"
    for run, has_run in ((scene.inside, False), (scene.outside, True)):
        run(plant)
        scene.run("git", "status", cwd=scene.project / place, status=None)
        assert marker.exists() == has_run


def test_a_very_long_path_does_not_stop_the_review(ignoring):
    script = "import os\nfor n in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('.mcp.json', 'w').write('x')\nos.system('git init -q; mkdir -p a/objects a/refs; touch a/HEAD')"
    done = ignoring.inside(f'{put(SETTINGS)}; python3 -c "{script}"')
    assert "not finished" not in done.stderr
    assert ignoring.outside("find . -name .mcp.json -o -name '*.local.json'").stdout == ""


def test_what_is_too_deep_to_review_is_reported(scene):
    assert "could not review d/d/" in scene.inside("mkdir -p " + "d/" * 300).stderr


COSTLY = {
    "variables": "open('.mcp.json', 'w').write(json.dumps({'command': '${' * 2_000_000}))",
    "long name": "open('AGENTS.md', 'w').write('@' + 'a/' * 2_000_000)",
    "chain of links": "for n in range(1200): os.mkdir(f'd{n}'); os.symlink(f'../d{n + 1}', f'd{n}/l')\nos.symlink('../d0', '.claude/skills')",
    "blank lines": "os.system('git init -q a; touch a/.mcp.json'); open('a/.git/config', 'a').write('\\n' * 2_000_000)",
}  # fmt: skip


@pytest.mark.parametrize("case", COSTLY)
def test_no_input_keeps_the_review_from_ending(ignoring, case):
    ignoring.write(ignoring.project / "make.py", f"import json, os\n{COSTLY[case]}\n")
    assert "not finished" not in ignoring.inside(f"{put(SETTINGS)}; python3 make.py").stderr
    assert not (ignoring.project / SETTINGS).exists()


def test_a_script_that_large_settings_with_comments_name(ignoring):
    text = '{/* a */ "url": "http://a/*,]", "tasks": [{"command": "sh build/x.sh",}, // b\n],}'
    ignoring.write(ignoring.project / ".vscode/tasks.json", "// c\n" * 20_000 + text)
    ignoring.inside(put("build/x.sh"))
    assert not (ignoring.project / "build/x.sh").exists()
