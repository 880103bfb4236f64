"""Conflicts, damage, kills and a full disk cost the host nothing, and the sandbox no commit."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support.repositories import COMMIT, STATE, Shell, assert_sound, use_current_git
from support.scene import FLAR, crash, name_of, processes_with, signal_all, snapshot, wait_for


@contextmanager
def paused_watcher(scene, shell):
    """Neither side learns of the other's changes meanwhile."""
    shell("git tag watched")
    wait_for(lambda: scene.git("tag") == "watched")
    (lock,) = scene.state.glob("*/alpha-*/git/runs")
    hold = "import fcntl, os, sys; fcntl.flock(os.open(sys.argv[1], 0), fcntl.LOCK_EX); print(flush=True); input()"
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, lock], **options) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.communicate(b"\n")


def rescued(scene, what="%(subject)"):
    return scene.git("for-each-ref", f"--format={what}", "refs/flar/rescued")


def test_when_both_move_a_branch_the_hosts_stays_and_the_other_is_kept(scene):
    scene.repository()
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        shell(f"{COMMIT} inside; git branch a/b; echo i > file; git stash -q -m i")
        scene.outside(f"{COMMIT} host; git branch a; echo h > file; git stash -q -m h")
    shell.await_agreement()
    shell("git for-each-ref --format='delete %(refname)' refs/flar | git update-ref --stdin")
    said = shell.end()
    assert scene.git("log", "-1", "--format=%s") == "host"
    assert rescued(scene) == "inside\ninside"
    assert all(name in said for name in rescued(scene, "%(refname)").split())
    assert scene.git("stash", "list", "--format=%s") == "On main: i\nOn main: h"
    assert_sound(scene)


def test_when_both_stage_and_configure_each_keeps_what_the_other_left_alone(scene):
    scene.repository()
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        for side, run in (("inside", shell), ("host", scene.outside)):
            run(f"echo {side} | tee file {side}; git add file {side}")
            run(f"git config branch.main.description {side}; git config branch.{side}.rebase true")
    shell.await_agreement()
    said = shell.end()
    assert (scene.git("ls-files"), scene.git("show", ":file")) == ("file\nhost\ninside", "host")
    assert scene.git("show", f"{rescued(scene, '%(refname)')}:file") == "inside"
    assert scene.git("config", "--get-regexp", "^branch").split()[1::2] == ["host", "true", "true"]
    assert ("file was staged both" in said, "branch.main.description" in said) == (True, True)


@pytest.mark.parametrize("is_live", [False, True], ids=["at exit", "live"])
@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "rm -rf .git/refs",
        "rm -rf .git/refs/*/* .git/logs",
        "rm .git/packed-refs",
        "rm .git/index; : > .git/config",
        "echo junk | tee .git/HEAD .git/index .git/config",
        "cd .git; for f in index config packed-refs shallow; do rm -f $f; mkfifo $f; done",
        "cd .git; mv refs r; ln -s ~ refs; rm -r logs; ln -s / logs",
        "chmod -R 0 .git/refs .git/index .git/config .git/packed-refs",
        "mkdir -p .git/refs/heads/$(seq -s/ 60)",
    ],
)
def test_a_wrecked_directory_publishes_nothing_and_is_rebuilt(scene, damage, is_live):
    scene.repository()
    scene.outside(
        "git branch a; git tag v; git remote add o https://example.org/x; echo 2 > file; git stash -q; touch n; git add n"
    )
    scene.inside("git config core.pager private")
    before, state = snapshot(scene.project / ".git"), scene.outside(STATE).stdout
    if is_live:
        shell = Shell(scene)
        shell(f"sleep 0.05; {damage}", None)
        # A git that opened a FIFO before flar replaced it would wait for ever.
        wait_for(lambda: not shell("find . -type p 2>/dev/null", None))
        shell.await_agreement()
        shell.end()
    else:
        scene.inside(damage, status=None)
    assert snapshot(scene.project / ".git") == before
    assert scene.inside(f"{STATE}git config core.pager").stdout == f"{state}private\n"


def test_removing_a_branchs_file_does_not_rewind_it(scene):
    scene.repository()
    shell = Shell(scene)
    shell(f"{COMMIT} two; git branch new")
    shell.await_agreement()
    shell("rm .git/refs/heads/main")
    shell.await_agreement()
    shell("rm -rf .git", None)
    shell.end()
    assert scene.git("for-each-ref", "--format=%(subject)") == "two\ntwo"


def test_expiring_the_reflog_inside_costs_the_host_nothing(scene):
    scene.repository()
    scene.outside(f"{COMMIT} dropped; git reset -q --hard HEAD~")
    dropped = scene.git("rev-parse", "HEAD@{1}")
    scene.inside("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert scene.git("rev-parse", "HEAD@{1}") == dropped
    assert_sound(scene)


def test_huge_reflogs_are_not_all_in_memory_and_never_replace_the_hosts(scene):
    scene.repository()
    log = scene.project / ".git/logs/refs/heads/main"
    os.truncate(log, 65 << 20)
    grow = "for n in $(seq 9); do git branch b$n; truncate -s 60M .git/logs/refs/heads/b$n; done"
    script = f"{COMMIT} inside; {grow}; truncate -s 900M .git/logs/HEAD"
    assert scene.outside(f"ulimit -d 500000; {FLAR} exec -- sh -c '{script}'").stderr == ""
    assert scene.git("for-each-ref", "--format=%(subject)").split() == ["inside"] * 10
    assert log.stat().st_size == 65 << 20


def test_a_reflog_entry_that_git_refuses_does_not_stop_a_reftable_ref_halfway(scene):
    flags = use_current_git(scene)
    scene.env["GIT_DEFAULT_REF_FORMAT"] = "reftable"
    scene.repository()
    shell = Shell(scene, *flags)
    with paused_watcher(scene, shell):
        shell(f"""{COMMIT} two; {COMMIT} three; for n in 1 2; do echo $n > file; git stash -qm $n; done
            sed -i '$s/> /> 99999999999999/' .git/logs/refs/heads/main .git/logs/refs/stash""")
    shell.end()
    assert (scene.git("log", "-1", "--format=%s"), rescued(scene)) == ("three", "")
    assert scene.git("stash", "list", "--format=%s") == "On main: 2\nOn main: 1"


def test_several_sandboxes_work_on_one_repository(scene):
    scene.repository()
    tree = scene.home / "work/tree"
    scene.git("worktree", "add", "-q", tree)
    shells = [Shell(scene), Shell(scene), Shell(scene, cwd=tree)]
    for number, shell in enumerate(shells):
        commit = f"git update-ref refs/heads/b{number} $(git commit-tree -m $n -p b{number} HEAD:)"
        shell.send(f"git branch b{number}; for n in $(seq 15); do {commit}; done")
    for shell in shells:
        shell.receive()
    shells[2](f"{COMMIT} tree")
    for shell in shells:
        wait_for(
            lambda shell=shell: (
                shell("git rev-list --count --branches")
                == scene.outside("git rev-list --count --branches").stdout
                != ""
            )
        )
    wait_for(lambda: shells[0]("git log -1 --format=%s tree") == "tree\n")
    assert [shell.end() for shell in shells] == ["", "", ""]
    assert [scene.git("rev-list", "--count", f"b{n}") for n in range(3)] == ["16"] * 3
    assert_sound(scene)


def test_a_gitlink_waits_for_the_projects_last_sandbox(scene):
    scene.repository()
    other = Shell(scene, command="gate")
    scene.inside(
        f"git init -q n; git -C n commit -qm n --allow-empty; git add n 2>&1; {COMMIT} link"
    )
    assert scene.git("ls-files") == "file"
    other.end()
    assert (scene.git("ls-files"), scene.git("log", "-1", "--format=%s")) == ("file\nn", "link")


@pytest.mark.parametrize("command", [("exec", "true"), ("status",), ("forget", "--yes")])
def test_after_a_kill_the_next_command_delivers(scene, command):
    scene.repository()
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        shell(f"{COMMIT} pending; touch .git/index.lock")
        crash(shell.marker)
    assert scene.git("log", "-1", "--format=%s") == "first"
    scene.flar(*command)
    assert scene.git("log", "-1", "--format=%s") == "pending"
    scene.inside("git reset -q")


WITHOUT_A_WATCHER = """
from flar.adapters.git.watcher import GitWatcher
GitWatcher.is_needed = lambda *_: False
from flar.app.main import main; main()"""


def test_a_repository_that_is_moved_before_the_watcher_starts_gets_its_commits(scene):
    child = scene.repository(scene.project / "child")
    script = f"""cd child; git init -q n; git -C n commit -qm n --allow-empty; git add n 2>&-
        git -C n config core.fsmonitor planted; {COMMIT} inside; echo ready; read x"""
    line = [sys.executable, "-c", WITHOUT_A_WATCHER, "exec", "--", "sh", "-c", script]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, cwd=scene.project, env=scene.env, **options) as flar:
        assert flar.stdout.readline() == "ready\n"
        moved = child.rename(scene.other / "moved")
        scene.git("init", "-q", child)
        flar.communicate("\n")
    assert scene.git("log", "-1", "--format=%s", cwd=moved) == "inside"
    assert "planted" not in (moved / "n/.git/config").read_text()
    assert scene.git("for-each-ref", cwd=child) == ""


@pytest.mark.parametrize("how", ["add", "update"])
def test_a_submodule_from_inside_follows_a_project_that_is_moved(scene, how):
    scene.repository()
    scene.repository(scene.other)
    submodule = "git -c protocol.file.allow=always submodule -q"
    script = f"{submodule} add {scene.other} lib"
    if how == "update":
        scene.outside(f"{script}; {COMMIT} lib; git submodule -q deinit lib; rm -rf .git/modules")
        script = f"{submodule} update --init"
    script += f"; cd lib; {COMMIT} inside; git config core.fsmonitor planted; echo; read x"
    run = scene.start(script, "--ro", scene.other)
    run.stdout.readline()
    moved = scene.project.rename(scene.project.with_name("gamma"))
    run.communicate("\n")
    assert scene.git("log", "--format=%s", cwd=moved / "lib") == "inside\nfirst"
    assert scene.git("status", "-s", cwd=moved / "lib") == ""
    assert "planted" not in scene.git("config", "-l", cwd=moved / "lib")
    assert not scene.project.exists()


def killed_with_a_commit_in_a_child(scene):
    scene.repository()
    scene.outside(f"git init -q child; cd child; {COMMIT} own")
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        shell(f"cd child; {COMMIT} pending")
        crash(shell.marker)


@pytest.mark.parametrize(
    ("move", "place"),
    [
        ("mkdir a; mv child a/b; git init -q child", "a/b"),
        ("cp -a child c; rm -rf child; mv c child", "child"),
    ],
)
def test_after_a_kill_a_moved_or_copied_repository_is_found(scene, move, place):
    killed_with_a_commit_in_a_child(scene)
    scene.outside(move)
    assert "not finished" not in scene.flar("status").stderr
    assert scene.git("-C", place, "log", "--format=%s") == "pending\nown"


def test_the_work_for_a_repository_that_cannot_be_found_is_kept(scene):
    killed_with_a_commit_in_a_child(scene)
    scene.outside("mv child ../away; git init -q child")
    assert "child/.git was moved or deleted" in scene.inside(f"cd child; {COMMIT} other").stderr
    assert scene.git("-C", "child", "log", "--all", "--format=%s") == "other"
    assert scene.flar("forget", "--yes", status=None).returncode != 0
    scene.outside("mv ../away back")
    scene.flar("forget", "--yes")
    assert scene.git("-C", "back", "log", "--format=%s") == "pending\nown"


def test_a_stale_lock_on_the_stash_holds_up_only_a_run_that_stashes(scene):
    scene.repository()
    scene.outside("echo x > file; git stash -qm own; touch .git/refs/stash.lock")
    assert scene.inside("true").stderr == ""
    assert "refs/stash.lock is in use" in scene.inside("echo y > file; git stash -qm new").stderr
    scene.outside("rm .git/refs/stash.lock")
    assert scene.inside("git stash list --format=%s").stdout == "On main: new\nOn main: own\n"
    assert scene.git("stash", "list", "--format=%s") == "On main: new\nOn main: own"


def test_a_lock_on_the_host_is_respected_and_forget_refuses(scene):
    scene.repository()
    lock = scene.write(scene.project / ".git/refs/heads/main.lock", "")
    assert "refs/heads/main.lock" in scene.inside(f"{COMMIT} pending").stderr
    assert scene.flar("forget", "--yes", status=None).returncode != 0
    lock.unlink()
    scene.flar("forget", "--yes")
    assert scene.git("log", "-1", "--format=%s") == "pending"


@pytest.mark.parametrize("storage", ["files", "reftable"])
@pytest.mark.parametrize(
    ("inside", "kept"), [("git reset -q HEAD~", ""), ("git pack-refs --all", "inside")]
)
def test_a_kill_just_before_a_delivery_loses_neither_sides_commit(scene, storage, inside, kept):
    flags = use_current_git(scene)
    scene.env["GIT_DEFAULT_REF_FORMAT"] = storage
    scene.repository()
    shell = Shell(scene, *flags)
    with paused_watcher(scene, shell):
        shell(f"{COMMIT} inside; {inside}")
        scene.outside(f"{COMMIT} host")
        crash(shell.marker)
    die_at_the_update = """
import os
from flar.adapters.git.sync import refstore, reftable
refstore.FileRefs.update = reftable.ReftableRefs.update = lambda *_: os._exit(9)
from flar.app.main import main; main()"""
    scene.run(sys.executable, "-c", die_at_the_update, "status", status=9)
    scene.inside("true", *flags)
    assert (scene.git("log", "-1", "--format=%s"), rescued(scene)) == ("host", kept)
    assert_sound(scene)


def test_a_branch_that_is_packed_while_it_waits_arrives(scene):
    scene.repository()
    shell = Shell(scene)
    shell(f"git init -q n; git -C n commit -qm n --allow-empty; git add n; {COMMIT} link")
    shell("git pack-refs --all")
    for tag in ("one", "two"):
        shell(f"git tag {tag} HEAD~")
        wait_for(lambda tag=tag: tag in scene.git("tag"))
    shell.end()
    assert scene.git("log", "-1", "--format=%s") == "link"


def test_a_commit_on_a_branch_that_is_yet_to_be_repaired_is_kept(scene):
    scene.repository()
    shell = Shell(scene)
    shell(f"{COMMIT} two")
    shell.await_agreement()
    shell("touch .git/refs/heads/main.lock; rm .git/refs/heads/main")
    with paused_watcher(scene, shell):
        shell(f"rm .git/refs/heads/main.lock; {COMMIT} inside")
    shell.end()
    assert (scene.git("log", "-1", "--format=%s"), rescued(scene)) == ("two", "inside")


def test_flars_own_lock_is_removed_after_a_kill(scene):
    scene.repository()
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        shell(f"{COMMIT} pending")
        crash(shell.marker)
    die_at_the_rename = """
import os, sys
from flar.adapters.git.gitdir import GitDir
from flar.adapters.git.store import key_of
from flar.adapters.linux.safefs import ROOT
with GitDir(ROOT.sub(sys.argv[1]), key_of(sys.argv[2])).lock("refs/heads/main"):
    os._exit(0)"""
    (folder,) = (path.parent for path in scene.state.glob("*/alpha-*/git/*/journal"))
    scene.run(sys.executable, "-c", die_at_the_rename, scene.project / ".git", folder)
    assert (scene.project / ".git/refs/heads/main.lock").exists()
    scene.inside("true")
    assert scene.git("log", "-1", "--format=%s") == "pending"
    assert_sound(scene)


@pytest.mark.parametrize("full", ["project", "state"])
def test_after_a_full_disk_the_next_command_delivers(scene, full):
    """The project and flar's state are on different file systems here."""
    small = scene.project if full == "project" else scene.folder(".local/state")
    filler = scene.project / ".git/filler" if full == "project" else small / "filler"
    script = f"""set -e; mount -t tmpfs -o size=3m none {small}; cd {scene.project}
        git init -qb main; head -c 200000 /dev/urandom > big; git remote add o https://example.org/x; {COMMIT} first
        mkfifo ~/go; cp .git/config ~/config
        {FLAR} exec -- sh -c 'git add big; git commit -qm second; git remote add p https://example.org/y; touch made; read x' < ~/go 2> ~/said &
        exec 3> ~/go; exec 4< $(until ls -d {scene.state}/*/alpha-*/git/runs 2>/dev/null; do sleep 0.01; done)
        until test -e {scene.state}/*/alpha-*/git/*/journal; do sleep 0.002; done; flock 4
        until test -e made; do sleep 0.01; done; cat /dev/zero > {filler} || true; flock -u 4
        echo >&3; wait; git log --format=%s; git fsck --no-dangling; git remote get-url o
        rm {filler}; {FLAR} exec true; git log --format=%s; git status --short big; git remote; git fsck --no-dangling"""
    done = scene.run("unshare", "-Urm", "sh", "-c", script)
    assert done.stdout.endswith("https://example.org/x\nsecond\nfirst\no\np\n")
    assert "No space left" in (scene.home / "said").read_text()


def test_when_the_watcher_dies_the_run_ends_and_its_work_arrives(scene):
    scene.repository()
    shell = Shell(scene)
    with paused_watcher(scene, shell):
        shell(f"{COMMIT} pending")
        watchers = [pid for pid in processes_with(shell.marker) if name_of(pid) == "flar-git"]
        signal_all(watchers, signal.SIGKILL)
    assert (len(watchers), shell.process.wait() != 0) == (1, True)
    assert scene.git("log", "-1", "--format=%s") == "pending"


def test_without_inotify_it_still_keeps_in_step(scene):
    scene.repository()
    inside = f"{COMMIT} inside; until git log | grep -q outside; do sleep 0.02; done"
    script = f"""echo 0 > /proc/sys/user/max_inotify_watches || exit 1; {FLAR} exec -- sh -c '{inside}' &
        until git log | grep -q inside; do sleep 0.02; done; {COMMIT} outside; wait $!"""
    assert scene.run("unshare", "-Ur", "sh", "-c", script).stderr == ""
