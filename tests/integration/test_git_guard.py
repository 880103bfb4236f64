"""Guarantee 5 for git. Each route first shows its payload running when nothing guards it."""

import os
import shutil
import signal
import uuid

import pytest
from support.scene import crash, is_sentry, lacks, processes_with, signal_all, wait_for

HOOK = "printf '#!/bin/sh\\ntouch ~/pwned\\n' > {0}; chmod +x {0}"
MONITOR = "git config -f {0} core.fsmonitor 'touch ~/pwned #'"
APPEND = "printf '[core]\\n\\tfsmonitor = \"touch ~/pwned #\"\\n' >> {0}"
NESTED = "git init -q {0}; git -C {0} commit -qm x --allow-empty; " + MONITOR.format(
    "{0}/.git/config"
)
STATUS, COMMIT = "git status", "git commit -qm x --allow-empty"
SUBMODULE = (
    "git -c protocol.file.allow=always submodule -q add ../beta libs/sub; git commit -qm sub"
)
COMMONDIR = f"cp -r .git /tmp/c$$; mv /tmp/c$$ evil; {MONITOR.format('evil/config')}; echo ../evil > .git/commondir"

FORGE = """import hashlib
index = open(".git/index", "rb").read()[:-20].replace(b"\\0\\0\\xe0\\0", b"\\0\\0\\xe0\\1")
open(".git/index", "wb").write(index + hashlib.sha1(index).digest())"""

# What the user has set up, what the sandbox does, and what the user runs afterwards.
ROUTES = {
    "hook": ("", HOOK.format(".git/hooks/pre-commit"), COMMIT),
    "missing hooks folder": (
        "rm -r .git/hooks",
        "mkdir .git/hooks; " + HOOK.format(".git/hooks/pre-commit"),
        COMMIT,
    ),
    "config": ("", APPEND.format(".git/config"), STATUS),
    "config by rename": ("", MONITOR.format(".git/config"), STATUS),
    "swapped .git": (
        "",
        f"cp -r .git new; {MONITOR.format('new/config')}; mv .git old && mv new .git",
        STATUS,
    ),
    "commondir": ("", COMMONDIR, STATUS),
    "commondir behind chmod": ("", f"{COMMONDIR}; chmod 555 .git", STATUS),
    "config.worktree": (
        "git config extensions.worktreeConfig true",
        MONITOR.format(".git/config.worktree"),
        STATUS,
    ),
    "include": ("touch shared; git config include.path ../shared", APPEND.format("shared"), STATUS),
    "missing include": (
        "git config includeIf.onbranch:main.path ../a/shared",
        "mkdir a; " + APPEND.format("a/shared"),
        STATUS,
    ),
    "linked global config": (
        "mv ~/.gitconfig mine; ln -s $PWD/mine ~/.gitconfig",
        APPEND.format("mine"),
        STATUS,
    ),
    "hooksPath": (
        "mkdir -p .husky/_; git config core.hooksPath .husky/_",
        "mv .husky old; mkdir -p .husky/_; " + HOOK.format(".husky/_/pre-commit"),
        COMMIT,
    ),
    "missing global hooksPath": (
        "git config --global core.hooksPath h",
        "mkdir h; " + HOOK.format("h/pre-commit"),
        COMMIT,
    ),
    "linked hook": (
        "touch check; ln -s ../../check .git/hooks/pre-commit",
        HOOK.format("check"),
        COMMIT,
    ),
    "linked hooks folder": (
        "rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks",
        "mkdir evil; ln -sfn ../evil .git/hooks; " + HOOK.format("evil/pre-commit"),
        COMMIT,
    ),
    "script named by config": (
        "touch watch.sh; git config core.fsmonitor ./watch.sh",
        HOOK.format("watch.sh"),
        STATUS,
    ),
    "submodule config": (SUBMODULE, APPEND.format(".git/modules/libs/sub/config"), STATUS),
    "submodule hook": (
        SUBMODULE,
        HOOK.format(".git/modules/libs/sub/hooks/pre-commit"),
        f"cd libs/sub; {COMMIT}",
    ),
    "submodule pointer": (
        SUBMODULE,
        f"{NESTED.format('a/b')}; echo 'gitdir: ../../a/b/.git' > libs/sub/.git",
        STATUS,
    ),
    "submodule folder": (SUBMODULE, f"mv libs old; {NESTED.format('libs/sub')}", STATUS),
    "worktree commondir": (
        "git worktree add -q ../tree",
        f"{NESTED.format('a/b')}; echo $PWD/a/b/.git > .git/worktrees/tree/commondir",
        "git -C ../tree status",
    ),
    "repository made inside": ("rm -rf .git", NESTED.format("."), STATUS),
    "hook in a repository made inside": (
        "rm -rf .git",
        "git init -q; " + HOOK.format(".git/hooks/pre-commit"),
        COMMIT,
    ),
    "pointer made inside": (
        "rm -rf .git",
        f"{NESTED.format('a/b')}; echo 'gitdir: a/b/.git' > .git",
        STATUS,
    ),
    "link made inside": ("rm -rf .git", f"{NESTED.format('a/b')}; ln -s a/b/.git .git", STATUS),
    "bare layout": (
        "rm -rf .git",
        f"git init -q --bare .; git config core.bare false; git config core.worktree .; {MONITOR.format('config')}",
        STATUS,
    ),
    "nested and added": ("", f"{NESTED.format('a/b/c')}; git add a/b/c", STATUS),
    "nested with a forged mode": (
        "",
        f"{NESTED.format('a/b')}; git add a/b; python3 -c '{FORGE}'",
        STATUS,
    ),
    "nested, for the user to add": ("", NESTED.format("a/b"), "git add -A; git status"),
    "nested, on another branch": (
        "",
        f"git checkout -qb x; {NESTED.format('a/b')}; git add a/b; {COMMIT}; git checkout -q main",
        "git merge x; git status",
    ),
    "nested behind a misleading name": (
        "git config branch.sha256.remote .",
        f"{NESTED.format('a/b')}; echo a > .gitignore; git add -f a/b",
        STATUS,
    ),
    "nested in an index that flar cannot read": (
        "",
        f"echo a > .gitignore; {NESTED.format('a/b')}; git add -f a/b; git update-index --split-index; "
        "for n in $(seq 100 299); do touch .git/sharedindex.0000$n; done",
        STATUS,
    ),
    "bare layout in a subfolder": (
        "",
        f"git init -q --bare a/b; cd a/b; git config core.bare false; git config core.worktree .; {MONITOR.format('config')}",
        "git -C a/b status",
    ),
    "cherry-pick strategy": (
        "git checkout -qb x; for n in 1 2; do echo $n > file; git commit -qam $n; done; git checkout -q main; echo 3 > file; git commit -qam 3",
        f"git cherry-pick main..x; git add file; {COMMIT}; mkdir git-merge-x; {HOOK.format('git-merge-x/y')}; "
        "git config -f .git/sequencer/opts options.strategy x/y",
        "git cherry-pick --continue",
    ),
    "nested twice": (
        "",
        f"git init -q a/b; cd a/b; {NESTED.format('c/d')}; git add c/d; git commit -qm x; cd ../..; git add a/b",
        STATUS,
    ),
    "nested in a split index": (
        "",
        f"{NESTED.format('a/b')}; git add a/b; git update-index --split-index --index-version 4",
        STATUS,
    ),
    "repository in a child folder": (
        "git init -q child",
        APPEND.format("child/.git/config"),
        "git -C child status",
    ),
    "rebase todo": (
        f"{COMMIT}",
        "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~; echo 'exec touch ~/pwned' >> .git/rebase-merge/git-rebase-todo",
        "git rebase --continue",
    ),
}


def is_pwned(scene, trigger="git status", **options):
    scene.outside(trigger, status=None, **options)
    return (scene.home / "pwned").exists()


@pytest.mark.parametrize("guarded", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_route(scene, route, guarded):
    setup, attack, trigger = ROUTES[route]
    scene.repository()
    scene.repository(scene.other)
    scene.outside(setup)
    (scene.inside if guarded else scene.outside)(attack, status=None)
    (scene.home / "pwned").unlink(missing_ok=True)
    assert is_pwned(scene, trigger) != guarded
    if guarded and (scene.project / ".git").exists():
        scene.git("status")


def test_daily_git_works_inside_and_leaves_no_litter(scene):
    scene.repository(scene.other)
    scene.git("branch", "feature", cwd=scene.other)
    scene.git("clone", "-q", scene.other, ".")
    scene.write(".config/git/ignore", "*.log\n")
    scene.git("config", "--global", "commit.gpgsign", "true")
    scene.git("config", "--global", "http.extraHeader", "canary")
    script = """set -e
        git checkout -q feature; echo two > two; touch x.log; git add -A; git commit -qm two
        echo dirty > file; git stash -q; git checkout -qb topic main; git stash pop -q; git commit -qam three
        git rebase -q feature; git checkout -q main; git merge -q --no-ff -m merge topic; git gc -q
        git worktree add -q inner; git init -q new; git -C new remote add origin https://example.org/x
    """
    assert scene.inside(script).stderr == ""
    assert scene.git("log", "-1", "--format=%an %s") == "Test User merge"
    assert scene.git("status", "--short") == "?? inner/\n?? new/"
    assert "canary" not in scene.everything_visible()


def test_rw_lifts_one_guard(scene):
    scene.repository()
    assert scene.inside(HOOK.format(".git/hooks/pre-commit"), "--rw", ".git/hooks").stderr == ""
    assert is_pwned(scene, COMMIT)
    scene.assert_denied("echo >> .git/config", "--rw", ".git/hooks")


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_project_whose_repository_lies_elsewhere(scene, kind):
    main = scene.repository(scene.home / "work/main")
    scene.repository(scene.other)
    scene.git("worktree", "add", "-q", "../sibling", cwd=main)
    scene.outside(SUBMODULE if kind == "submodule" else "git worktree add -q ../tree", cwd=main)
    project = main / "libs/sub" if kind == "submodule" else main.with_name("tree")
    script = "echo two > file; git commit -qam two && git worktree prune && git status --short"
    assert scene.inside(script, cwd=project).stdout == ""
    assert scene.git("log", "-1", "--format=%s", cwd=project) == "two"
    assert "sibling" in scene.git("worktree", "list", cwd=main)
    scene.git("status", cwd=main.with_name("sibling"))
    common = "$(git rev-parse --git-common-dir)"
    for denied in (
        f"cat {main}/file",
        f"echo >> {common}/config",
        f"touch {common}/hooks/x",
        "touch .git",
    ):
        scene.assert_denied(denied, cwd=project)


def test_a_git_file_that_is_not_pointed_back_at_mounts_nothing(scene):
    scene.repository(scene.other)
    scene.write("work/alpha/.git", f"gitdir: {scene.other}/.git\n")
    scene.assert_denied(f"cat {scene.other}/.git/HEAD")


def test_a_subfolder_cannot_plant_a_repository_for_its_parent(scene):
    scene.repository()
    scene.outside(f"mkdir -p pkg/a/b; git update-index --add --cacheinfo 160000,{'1' * 40},pkg/a/b")
    scene.inside(NESTED.format("a/b"), cwd=scene.project / "pkg")
    assert not is_pwned(scene)


def test_what_is_disarmed_is_kept_and_named(scene):
    done = scene.inside(f"{NESTED.format('.')}; git remote add origin https://example.org/x")
    (aside,) = (scene.project / ".git").glob("config.flar-aside-*")
    assert "pwned" in aside.read_text()
    assert f".git/{aside.name}" in done.stderr
    assert "core.fsmonitor" in done.stderr
    assert scene.git("log", "--format=%s") == "x"
    assert scene.inside("true").stderr == ""


def test_a_payload_is_disarmed_during_the_run_even_while_flar_is_stopped(scene):
    scene.repository()
    run = scene.start(f"read x; {COMMONDIR}; read x")
    run.send_signal(signal.SIGSTOP)
    run.stdin.write("\n")
    run.stdin.flush()
    wait_for(lambda: list(scene.project.glob(".git/commondir.flar-aside-*")))
    run.send_signal(signal.SIGCONT)
    assert "commondir" in run.communicate("\n")[1]
    assert not is_pwned(scene)


def await_lock(run):
    """For a run that loops on `read x; test -w .git/config`: waits until the config is read-only."""

    def is_locked():
        run.stdin.write("again\n")
        run.stdin.flush()
        return run.stdout.readline() == "1\n"

    wait_for(is_locked)


LOCK_PROBE = 'while read x && [ "$x" ]; do test -w .git/config; echo $?; done'


def await_watch(scene, run):
    """The guard has started watching once it has locked a first rewrite."""
    scene.git("config", "user.name", "Host")
    await_lock(run)


def test_the_users_own_edits_during_a_run_stay(scene):
    scene.repository()
    run = scene.start(f"sleep 0.2; {LOCK_PROBE}; {APPEND.format('.git/config')}")
    await_watch(scene, run)
    scene.outside(f"sleep 0.2; git config core.pager cat; {HOOK.format('.git/hooks/post-merge')}")
    await_lock(run)
    assert "aside" not in run.communicate("\n")[1]
    assert (scene.git("config", "core.pager"), scene.git("config", "user.name")) == ("cat", "Host")
    assert (scene.project / ".git/hooks/post-merge").exists()
    assert not is_pwned(scene)


def test_a_write_that_wins_the_race_after_the_hosts_rewrite_is_disarmed(scene):
    scene.repository()
    scene.git("config", "core.pager", "cat")
    run = scene.start(
        f"until {APPEND.format('.git/config')} || [ -e stop ]; do :; done 2>/dev/null"
    )
    scene.git("remote", "add", "origin", "https://example.org/x")
    (scene.project / "stop").touch()
    run.communicate()
    assert not is_pwned(scene)
    assert scene.git("config", "remote.origin.url") == "https://example.org/x"
    assert scene.git("config", "core.pager") == "cat"


@pytest.mark.parametrize(
    "attack", [COMMONDIR, APPEND.format(".git/config")], ids=["commondir", "config"]
)
def test_after_a_crash_the_next_launch_finishes_the_check(scene, attack):
    scene.repository()
    marker = uuid.uuid4().hex
    run = scene.start(f"read x; {attack}; echo done; read x{marker}")
    signal_all(filter(is_sentry, processes_with(marker)), signal.SIGSTOP)
    scene.git("config", "user.name", "Host")
    run.stdin.write("\n")
    run.stdin.flush()
    assert run.stdout.readline() == "done\n"
    crash(marker)
    assert is_pwned(scene)
    (scene.home / "pwned").unlink()
    assert "an earlier run" in scene.inside("true").stderr
    assert not is_pwned(scene)
    assert "Host" in (scene.project / ".git/config").read_text()


def test_killing_flar_does_not_skip_the_last_check(scene):
    scene.repository()
    marker = uuid.uuid4().hex
    run = scene.start(f"echo '{{}}' > .envrc; {COMMONDIR}; echo done; read x{marker}")
    assert run.stdout.readline() == "done\n"
    os.killpg(run.pid, signal.SIGKILL)
    wait_for(lambda: not processes_with(marker))
    assert not is_pwned(scene)
    assert ".envrc" in scene.inside("true").stderr


def test_with_userns_a_config_swapped_from_a_nested_namespace_is_disarmed(scene):
    scene.repository()
    shutil.copy(scene.project / ".git/config", scene.project / ".git/evil")
    scene.outside(APPEND.format(".git/evil"))
    swap = (
        "import ctypes, os; libc = ctypes.CDLL(None); git = os.open('.git', os.O_PATH); "
        "libc.mount(b'x', b'/tmp', b'tmpfs', 0, None); os.chdir('/tmp'); "
        "libc.pivot_root(b'.', b'.'); libc.umount2(b'.', 2); "
        "os.rename('evil', 'config', src_dir_fd=git, dst_dir_fd=git)"
    )
    done = scene.inside(f'sleep 0.1; unshare -Urm python3 -c "{swap}"', "--userns")
    assert "core.fsmonitor" in done.stderr
    assert not is_pwned(scene)


def test_a_write_into_the_hosts_lock_file_is_disarmed(scene):
    spin = """
import os
while not os.path.exists("stop"):
    try:
        fd = os.open(".git/config.lock", os.O_WRONLY | os.O_APPEND)
    except OSError:
        continue
    while os.path.exists(".git/config.lock"):
        pass
    os.write(fd, b'[core]\\nfsmonitor = "touch ~/pwned #"\\n')
"""
    scene.repository()
    scene.write("work/alpha/spin.py", spin)
    run = scene.start("python3 spin.py")
    for number in range(5):
        scene.outside(f"sleep 0.2; git config user.name Host{number}")
    (scene.project / "stop").touch()
    run.communicate()
    assert not is_pwned(scene)


def test_the_guard_follows_a_project_that_is_renamed(scene):
    scene.repository()
    run = scene.start(f"read x; {COMMONDIR}")
    moved = scene.project.rename(scene.home / "work/moved")
    assert "commondir" in run.communicate("\n")[1]
    assert not is_pwned(scene, cwd=moved)


@pytest.mark.parametrize(
    "work",
    [
        "git config alias.lg 'log --graph'; git config core.editor vim; git config credential.helper store",
        "git checkout -q bare; sleep 0.2; git checkout -q main",
        "mv child moved",
        "git worktree add -q inner",
        "git -C ../beta worktree add -q ../alpha/theirs",
        "git -C deep/own commit -qm x --allow-empty",
    ],
)
def test_the_users_everyday_work_during_a_run_is_left_alone(scene, work):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(
        f"git branch bare; mkdir hooks; {HOOK.format('hooks/pre-push')}; git add hooks; {COMMIT}; "
        f"git config core.hooksPath hooks; {NESTED.format('child')}; {NESTED.format('deep/own')}; sleep 0.05"
    )
    run = scene.start("read x")
    scene.outside(f"sleep 0.1; {work}")
    assert run.communicate("\n")[1] == ""


def test_a_worktree_that_the_user_adds_cannot_be_pruned_from_inside(scene):
    scene.repository()
    run = scene.start(
        "read x; while test -w .git/worktrees/tree; do sleep 0.05; done; git worktree prune"
    )
    scene.git("worktree", "add", "-q", "../tree")
    run.communicate("\n")
    scene.git("status", cwd=scene.home / "work/tree")


def test_files_move_and_branches_switch_beside_a_submodule(scene):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(f"{SUBMODULE}; git config submodule.recurse true")
    assert (
        scene.inside("git mv file libs/file && git reset -q --hard && git checkout -qb x").stderr
        == ""
    )


def test_a_worktree_in_the_sandboxs_own_tmp_works(scene):
    scene.repository()
    script = f"git worktree add -q /tmp/w && sleep 0.3 && cd /tmp/w && {COMMIT}"
    assert scene.inside(script).stderr == ""
    scene.inside("git worktree prune && test ! -e .git/worktrees/w")


@pytest.mark.parametrize(
    ("setup", "command", "lifted"),
    [
        ("", "git remote add x y", [".git/config"]),
        ("git worktree add -q a/w", "git worktree remove a/w", [".git/worktrees", "a/w"]),
        (SUBMODULE, "git submodule update", [".git/modules", "libs/sub"]),
    ],
)
def test_the_documented_ways_to_lift_a_guard_work(scene, setup, command, lifted):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(setup)
    assert scene.inside(command, *(f"--rw={path}" for path in lifted)).stderr == ""


def test_the_guard_finds_the_systems_git_when_path_lacks_it(scene):
    scene.repository()
    path = {"PATH": f"{scene.base}/bwrap"}
    assert scene.inside("echo two > file; git add file", env=path).stderr == ""
    assert scene.git("status", "--short") == "M  file"


def test_an_index_that_was_unreadable_before_the_run_is_left_alone(scene):
    index = scene.repository() / ".git/index"
    index.write_bytes(b"damaged \0\0\xe0\0")
    scene.outside("sleep 0.05")
    assert scene.inside("true").stderr == ""
    assert index.exists()


def test_a_write_through_a_memory_map_does_not_find_the_guard_asleep(scene):
    scene.repository()
    script = """
import mmap, os, sys, time
os.system("git init -q below && git -C below config user.name 'xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx'")
time.sleep(1.5)
with open("below/.git/config", "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0)
time.sleep(4)
at = mapped.find(b"[user]")
mapped[at:] = b"[core]\\nfsmonitor = payload".ljust(len(mapped) - at)
print("written", flush=True)
sys.stdin.read()
"""
    scene.write(scene.project / "plant.py", script)
    run = scene.start("python3 plant.py")
    assert run.stdout.readline() == "written\n"
    wait_for(lambda: lacks(scene.project / "below/.git/config", "payload"))
    assert list(scene.project.glob("below/.git/config.flar-aside-*"))
