"""Repositories made during a run: in added folders, and when disarming them is made hard."""

import os

import pytest
from support.repositories import COMMIT, Shell

ARM = "git config core.fsmonitor 'touch ~/ran #'"
NEW = f"git init -q; {COMMIT} x; {ARM}"


def is_armed(scene, folder):
    scene.run("git", "status", cwd=folder, status=None)
    return (scene.home / "ran").exists()


def test_a_new_repositorys_worktree_goes_on_working(scene):
    done = scene.inside(f"git init -q b; cd b; {COMMIT} x; git worktree add -q ../a")
    assert scene.git("-C", "a", "log", "--format=%s") == "x"
    assert "restore" not in done.stderr


def test_a_repository_that_cannot_be_cleaned_is_made_unusable(scene):
    """No file can be moved onto a folder."""
    objects = "cd .git/objects; mkdir -p flar-host x/y; touch flar-host/x"
    armed = "git config extensions.worktreeConfig true; git config --worktree core.fsmonitor 'touch ~/ran #'"
    script = f"git init -q; {COMMIT} x; {armed}; {objects}; echo flar-host > info/alternates"
    done = scene.inside(script)
    assert not is_armed(scene, scene.project)
    assert "not finished" not in done.stderr
    scene.outside(done.stderr.partition("run: ")[2].partition("\n")[0])
    assert is_armed(scene, scene.project)


def test_a_hook_that_is_all_holes_takes_no_room(scene):
    done = scene.inside("git init -q; cd .git/hooks; echo a > x; truncate -s 256M x; echo b >> x")
    copies = [path for path in scene.state.glob("*/*/git/**/*") if path.stat().st_size > 1 << 20]
    assert copies
    assert all(path.stat().st_blocks < 10_000 for path in copies)
    scene.outside(done.stderr.partition("run: ")[2].partition("\n")[0])
    scene.outside("(echo a; head -c 268435454 /dev/zero; echo b) | cmp - .git/hooks/x")


def test_locks_that_a_run_left_are_not_waited_for_one_by_one(scene):
    """That would take longer than a test may."""
    one = f"git init -q --template= 0; cd 0; {ARM}; touch .git/config.lock; cd .."
    scene.inside(f"{one}; for n in $(seq 45); do cp -r 0 $n; done")
    assert not is_armed(scene, scene.project / "45")


def test_a_launch_names_the_locked_folder_that_stops_it(scene):
    scene.repository(scene.project / "a/b")
    scene.inside("chmod 0 a")
    done = scene.flar("exec", "true", status=None)
    if os.getuid():
        assert f"{scene.project}/a is locked. Run chmod u+rx on it" in done.stderr
    else:
        assert done.returncode == 0


@pytest.mark.parametrize("place", [".", "new"])
def test_a_repository_made_in_an_added_folder_is_disarmed(scene, place):
    folder = scene.other / place
    done = scene.inside(f"mkdir -p {folder}; cd {folder}; {NEW}", "--rw", scene.other)
    assert not is_armed(scene, folder)
    scene.outside(done.stderr.partition("run: ")[2].partition("\n")[0])
    assert is_armed(scene, folder)


def test_a_hidden_repository_in_an_added_folder_is_left_alone(scene):
    mine = scene.repository(scene.other / "mine")
    scene.outside(ARM, cwd=mine)
    assert scene.inside("true", "--rw", scene.other, "--hide", mine).stderr == ""
    assert is_armed(scene, mine)


def test_a_locked_folder_does_not_hide_its_repository(scene):
    folder = scene.other / "new"
    scene.inside(f"mkdir {folder}; cd {folder}; {NEW}; chmod 0 .", "--rw", scene.other)
    folder.chmod(0o700)
    assert not is_armed(scene, folder)
    folder.chmod(0)
    scene.flar(
        "exec",
        "--rw",
        scene.other,
        "--",
        "sh",
        "-c",
        f"chmod 700 {folder}; cd {folder} && {ARM}",
        status=None,
    )
    folder.chmod(0o700)
    assert not is_armed(scene, folder)


def test_a_folder_allowed_during_the_run_is_checked_too(scene):
    mine, new = scene.repository(scene.other / "mine"), scene.folder("work/beta/new")
    shell = Shell(scene)
    scene.outside(ARM, cwd=mine)
    scene.flar("allow", "--rw", scene.other)
    shell(f"cd {new}; {NEW}; mkdir ../x; echo gitdir: {mine}/.git > ../x/.git")
    shell.end()
    assert not is_armed(scene, new)
    assert is_armed(scene, mine)
