"""Random git commands, inside and on the host, against the same commands with no sandbox."""

import os
import random
import signal
import subprocess

import pytest
from support.repositories import STATE, Shell, assert_sound, copy_of, use_current_git
from support.scene import crash, name_of, processes_with, signal_all, wait_for

# Set FLAR_TEST_SEEDS to run more.
SEEDS = range(int(os.environ.get("FLAR_TEST_SEEDS", "1")))
GITS = ["debian", "current", "reftable"]
FILES, BRANCHES = ("a", "b", "d/c", "d e"), ("main", "x", "y", "x2/z")
COMMANDS = [
    *["mkdir -p d; echo {n} >> '{file}'; git add -A; git commit -m {n}"] * 5,
    *["git checkout {branch} || git checkout -b {branch}"] * 3,
    *["mkdir -p d; echo {n} > '{file}'; git add '{file}'"] * 2,
    *["echo {n} >> a; git stash -u -m {n}", "git merge --no-edit {branch}"] * 2,
    "mkdir -p d; echo {n} > '{file}'; git add -N '{file}'",
    "git rm -f '{file}'",
    "chmod +x '{file}'; git add -u",
    "git commit --amend -m {n}",
    "git checkout --detach HEAD~",
    "git reset --hard HEAD~",
    "git reset",
    "git stash pop",
    "git stash drop stash@{{1}}",
    "git rebase {branch}",
    "git cherry-pick {branch}~ {branch}",
    "git revert --no-edit HEAD~",
    "git add -A; git rebase --continue || git cherry-pick --continue || git commit --no-edit",
    "git rebase --abort || git merge --abort || git cherry-pick --abort || git revert --abort",
    "git branch -D {branch}",
    "git branch -m {branch} {other}",
    "git tag -a -m {n} v{n}",
    "git tag | head -1 | xargs git tag -d",
    "git remote add r{n} https://example.org/{n}; git update-ref refs/remotes/r{n}/main HEAD; git branch -u r{n}/main",
    "git branch --unset-upstream",
    "git pack-refs --all",
    "git gc",
    "git status",
]


def prepared(scene, git):
    flags = [] if git == "debian" else use_current_git(scene)
    scene.env["GIT_DEFAULT_REF_FORMAT"] = "reftable" if git == "reftable" else "files"
    scene.repository()
    return flags


def random_command(rng, n):
    names = {
        "file": rng.choice(FILES),
        "branch": rng.choice(BRANCHES),
        "other": rng.choice(BRANCHES),
    }
    date = f"@{1_800_000_000 + n} +0000"
    fixed = f"export GIT_EDITOR=true GIT_AUTHOR_DATE='{date}' GIT_COMMITTER_DATE='{date}'"
    return f"{fixed}; {{ {rng.choice(COMMANDS).format(n=n, **names)}; }} >/dev/null 2>&1; echo $?"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("git", GITS)
def test_in_turns_it_ends_as_without_a_sandbox(scene, git, seed):
    flags, rng = prepared(scene, git), random.Random(f"{git} {seed}")
    model, shell, n = copy_of(scene.project, "model"), Shell(scene, *flags), 0
    for _ in range(24):
        commands = [random_command(rng, n := n + 1) for _ in range(rng.choice((1, 1, 2, 4)))]
        script, is_inside = "\n".join(commands), rng.random() < 0.6
        print("inside:" if is_inside else "host:", script)
        statuses = shell(script) if is_inside else scene.outside(script).stdout
        assert statuses == scene.outside(script, cwd=model).stdout
        if rng.random() < 0.1:
            assert shell.end() == ""
            shell = Shell(scene, *flags)
        assert shell.await_agreement() == scene.outside(f"exec 2>&1\n{STATE}", cwd=model).stdout
    assert shell.end() == ""
    for look in (STATE, "git status --short"):
        assert scene.outside(look).stdout == scene.outside(look, cwd=model).stdout
    assert_sound(scene)


# Each commit that git has made is noted. Branches only move forward, so all must stay reachable.
WRITER = """
until test -e stop; do
    branch=refs/heads/$(shuf -n1 -e shared {side}); old=$(git rev-parse -q --verify $branch)
    echo $$ $old > {side}.txt; git add {side}.txt; git status
    new=$(git commit-tree -p ${{old:-main}} -m "{side} $(date +%N)" $(git write-tree)) &&
        git update-ref $branch $new "$old" && echo $new >> {side}.made
    test $(shuf -n1 -i 1-12) = 1 && git pack-refs --all
done >/dev/null 2>&1
"""


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("git", GITS)
def test_at_once_and_killed_at_random_no_commit_is_lost(scene, git, seed):
    flags, rng = prepared(scene, git), random.Random(seed)
    made = scene.write(scene.project / "inside.made", "")
    writer = ["sh", "-c", WRITER.format(side="host")]
    with subprocess.Popen(writer, cwd=scene.project, env=scene.env):
        try:
            for victim in rng.sample(["all", "flar", "watcher"], 3):
                shell = Shell(scene, *flags)
                shell.send(WRITER.format(side="inside"))
                goal = made.stat().st_size + 41 * rng.randint(2, 12)
                wait_for(lambda goal=goal: made.stat().st_size >= goal)
                if victim == "all":
                    crash(shell.marker)
                else:
                    pids = processes_with(shell.marker)
                    watchers = [pid for pid in pids if name_of(pid) == "flar-git"]
                    signal_all(
                        watchers if watchers and victim == "watcher" else [shell.process.pid],
                        signal.SIGKILL,
                    )
                    wait_for(lambda shell=shell: not processes_with(shell.marker))
        finally:
            (scene.project / "stop").touch()
    assert "not finished" not in scene.inside("true", *flags).stderr
    commits = {
        id
        for side in ("host", "inside")
        for id in (scene.project / f"{side}.made").read_text().split()
    }
    assert commits - set(scene.git("rev-list", "--all").split()) == set()
    assert scene.inside(STATE, *flags).stdout == scene.outside(STATE).stdout
    assert_sound(scene)
