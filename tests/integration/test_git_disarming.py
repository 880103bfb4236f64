"""Repositories made during a run: in added folders, and when disarming them is made hard."""

from support.repositories import COMMIT

ARM = "git config core.fsmonitor 'touch ~/ran #'"
NEW = f"git init -q; {COMMIT} x; {ARM}"


def is_armed(scene, folder):
    scene.run("git", "status", cwd=folder, status=None)
    return (scene.home / "ran").exists()


def test_a_new_repositorys_worktree_goes_on_working(scene):
    done = scene.inside(f"git init -q b; cd b; {COMMIT} x; git worktree add -q ../a")
    assert scene.git("-C", "a", "log", "--format=%s") == "x"
    assert "restore" not in done.stderr
