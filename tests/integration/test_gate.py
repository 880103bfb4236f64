"""`flar gate`."""

import os
import shutil
import subprocess

import pytest
from support.scene import FLAR, snapshot
from support.servers import Server, mirror


def test_the_worktree_and_temp_are_writable_and_the_status_is_passed_on(scene):
    scene.repository()
    done = scene.inside(
        "touch built /tmp/x && git status --short; exit 3", command="gate", status=3
    )
    assert (done.stdout, done.stderr) == ("?? built\n", "")


@pytest.mark.parametrize("folder", ["node_modules", "packages/a/b/c/node_modules"])
def test_what_it_writes_in_node_modules_is_thrown_away(scene, folder):
    scene.repository()
    packages = scene.write(f"work/alpha/{folder}/a/index.js", "installed\n").parents[1]
    scene.write(packages / ".vite/deps/old", "")
    before = snapshot(packages)
    script = f"""set -e; cd {folder}; echo more >>a/index.js; cat a/index.js; rm -r a
        mkdir -p .vite/new .vite-temp; mv .vite/new .vite/deps; git tag scratch; ! mv "$PWD" ../x 2>/dev/null"""
    assert scene.inside(script, command="gate").stdout == "installed\nmore\n"
    assert (snapshot(packages), scene.git("tag")) == (before, "")
    scene.outside(f"rm -r {folder}/a")


def test_what_is_hidden_or_read_only_in_node_modules_stays_so(scene):
    scene.write("work/alpha/node_modules/.npmrc", "canary")
    scene.write("work/alpha/tool/node_modules/file", "")
    flags = ("--hide", "node_modules/.npmrc", "--ro", "tool")
    script = "touch node_modules/x && cat node_modules/.npmrc && ! touch tool/node_modules/x"
    assert scene.inside(script, *flags, command="gate").stdout == ""


def test_vitest_and_vite_work_in_a_fresh_project(scene, installed):
    scene.repository()
    scene.run("cp", "-a", installed / "js/node_modules", scene.project)
    (scene.bin / "node").symlink_to(shutil.which("node"))
    files = {
        "package.json": {"type": "module"},
        "vite.config.js": "import {defineConfig} from 'vite'; export default defineConfig({})",
        "a.test.js": "import {test, expect} from 'vitest'; test('a', () => expect(1).toBe(1))",
        "index.html": "<script type=module>console.log(1)</script>",
    }
    for name, content in files.items():
        scene.write(scene.project / name, content)
    before = sorted(os.listdir(scene.project / "node_modules"))
    script = "node_modules/.bin/vitest run --no-color && node_modules/.bin/vite build"
    assert "1 passed" in scene.inside(script, "--ro", scene.bin, command="gate").stdout
    assert sorted(os.listdir(scene.project / "node_modules")) == before
    scene.flar("undo", "--yes")
    assert not (scene.project / "dist").exists()


def test_it_can_use_what_runs_have_installed_and_leaves_that_as_it_was(scene):
    tools = ("~/.cache/ms-playwright/chrome", "~/.npm/_npx/tool")
    install = "mkdir -p $(dirname {0}); printf '#!/bin/sh\\necho works' >{0}; chmod +x {0}"
    scene.inside("; ".join(map(install.format, tools)))
    script = "set -e; {0}; echo broken >{0}; touch {0}.lock"
    for _ in ("first", "again"):
        done = scene.inside("; ".join(map(script.format, tools)), command="gate")
        assert done.stdout == "works\nworks\n"
    assert not list(scene.store("projects").rglob("*.lock"))


def test_nothing_else_lasts(scene):
    scene.inside("mkdir -p ~/.cache; touch ~/.cache/x", command="gate")
    scene.inside("test ! -e ~/.cache/x", command="gate")


def test_a_linked_worktree_sees_its_repository_and_changes_nothing_there(scene):
    scene.repository()
    scene.write("work/alpha/node_modules/package", "installed\n")
    scene.outside("git worktree add -q ../tree; ln -s ../alpha/node_modules ../tree/node_modules")
    options = {"command": "gate", "cwd": scene.home / "work/tree"}
    assert (
        scene.inside("git log --format=%s; cat node_modules/*", **options).stdout
        == "first\ninstalled\n"
    )
    scene.inside("git commit -qm x --allow-empty && touch node_modules/x", **options)
    assert scene.git("log", "--all", "--format=%s") == "first"
    assert os.listdir(scene.project / "node_modules") == ["package"]


def test_no_network_and_no_login_whatever_the_config_says(scene):
    scene.write(".claude/.credentials.json", '{"x": "canary"}')
    scene.env["ANTHROPIC_API_KEY"] = "canary"
    with Server(mirror) as server:
        config = {
            "network": "host",
            "allow_ports": [server.port],
            "agent": "claude",
            "env": ["ANTHROPIC_API_KEY"],
        }
        scene.write(".config/flar/config.json", config)
        scene.assert_denied(f"curl -sf http://127.0.0.1:{server.port}/", command="gate")
    assert "canary" not in scene.everything_visible(command="gate")
    scene.flar("gate", "-network", "host", "--", "true", status=2)


def test_twenty_at_once(scene):
    scene.repository()
    script = "touch at.$0; until [ $(ls at.* | wc -l) = 20 ]; do sleep 0.05; done; exit $0"
    options = {"cwd": scene.project, "env": scene.env, "stderr": subprocess.PIPE}
    runs = [
        subprocess.Popen([FLAR, "gate", "--", "sh", "-c", script, str(n)], **options)
        for n in range(20)
    ]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", n) for n in range(20)]


@pytest.mark.parametrize("bwrap", ["missing", "broken"])
def test_without_a_working_bwrap_it_fails_closed(scene, bwrap):
    scene.env["PATH"] = str(scene.bin)
    if bwrap == "broken":
        scene.stand_in("bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    line = ("--", "/bin/sh", "-c", "echo ran; exit 4")
    done = scene.flar("gate", *line, status=125)
    assert done.stdout == ""
    assert "install a working bubblewrap" in done.stderr
    assert "FLAR_SANDBOX_GATES=0" in done.stderr
    scene.env["FLAR_SANDBOX_GATES"] = "0"
    done = scene.flar("gate", *line, status=4)
    assert (done.stdout, "WITHOUT a sandbox" in done.stderr) == ("ran\n", True)
    assert scene.flar("exec", *line, status=125).stdout == ""


def test_git_lfs_can_write_its_scratch_files(scene):
    scene.repository()
    scene.outside("git lfs install; git lfs track '*.bin'; echo one > a.bin; git add -A")
    scene.outside("git commit -qm large; echo two > a.bin")
    before = sorted((scene.project / ".git/lfs").rglob("*"))
    done = scene.inside("git status --short && git diff --stat >/dev/null", command="gate")
    assert (done.stdout, done.stderr) == (" M a.bin\n", "")
    assert sorted((scene.project / ".git/lfs").rglob("*")) == before
