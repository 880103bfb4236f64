"""Guarantee 5 for git. Each route first shows its payload running when there is no sandbox."""

import os
import subprocess
import threading

import pytest
from support.repositories import SUBMODULE, Shell, assert_sound, use_current_git
from support.scene import wait_for

from flar.adapters.linux.inotify import SAVED, Inotify
from flar.adapters.linux.polling import readable

HOOK = "printf '#!/bin/sh\\ntouch ~/pwned\\n' > {0}; chmod +x {0}"
MONITOR = "git config -f {0} core.fsmonitor 'touch ~/pwned #'"
APPEND = "printf '[core]\\n\\tfsmonitor = \"touch ~/pwned #\"\\n' >> {0}"
NESTED = "git init -q {0}; git -C {0} commit -qm x --allow-empty; " + MONITOR.format(
    "{0}/.git/config"
)
BARE = (
    "git init -q --bare {0}; git -C {0} config core.bare false; git -C {0} config core.worktree .; "
    + MONITOR.format("{0}/config")
)
STATUS, COMMIT = "git status", "git commit -qm x --allow-empty"
COMMONDIR = f"cp -r .git /tmp/c$$; mv /tmp/c$$ evil; {MONITOR.format('evil/config')}; echo ../evil > .git/commondir"
UNINITIALISED = f"mkdir -p libs/sub; git update-index --add --cacheinfo 160000,{'1' * 40},libs/sub"
CONFLICT = "git checkout -qb x; for n in 1 2; do echo $n > file; git commit -qam $n; done; git checkout -q main; echo 3 > file; git commit -qam 3"

FORGE = """import hashlib, sys
index = open(".git/index", "rb").read()[:-20].replace({0}, {1})
open(".git/index", "wb").write(index + hashlib.sha1(index).digest())"""
FORGED_MODE = FORGE.format('b"\\0\\0\\xe0\\0"', 'b"\\0\\0\\xe0\\1"')
FORGED_PATH = FORGE.format('b"aa/aa/pwned"', 'b"../../pwned"')


def named_by(key, value, script, trigger, exists=True):
    setup = f"git config {key} '{value}'; " + (
        f"mkdir -p $(dirname '{script}'); touch '{script}'" if exists else ""
    )
    return (
        setup,
        f"mkdir -p $(dirname '{script}'); rm -f '{script}'; " + HOOK.format(f"'{script}'"),
        trigger,
    )


# What the user has set up, what the sandbox does, and what the user runs while it is still live.
ROUTES = {
    "hook": ("", HOOK.format(".git/hooks/pre-commit"), COMMIT),
    "missing hooks folder": ("rm -r .git/hooks", "mkdir .git/hooks; " + HOOK.format(".git/hooks/pre-commit"), COMMIT),
    "config by rename": ("", MONITOR.format(".git/config"), STATUS),
    "swapped .git": ("", f"cp -r .git new; {MONITOR.format('new/config')}; mv .git old && mv new .git", STATUS),
    "commondir behind chmod": ("", f"{COMMONDIR}; chmod 555 .git", STATUS),
    "config.worktree": ("git config extensions.worktreeConfig true", MONITOR.format(".git/config.worktree"), STATUS),
    "include": ("touch shared; git config include.path ../shared", APPEND.format("shared"), STATUS),
    "missing include": ("git config includeIf.onbranch:main.path ../a/shared", "mv a b; mkdir a; " + APPEND.format("a/shared"), STATUS),
    "linked global config": ("mv ~/.gitconfig mine; ln -s $PWD/mine ~/.gitconfig", APPEND.format("mine"), STATUS),
    "hooksPath": ("mkdir -p .husky/_; git config core.hooksPath .husky/_", "mv .husky old; mkdir -p .husky/_; " + HOOK.format(".husky/_/pre-commit"), COMMIT),
    "missing global hooksPath": ("git config --global core.hooksPath h", "mkdir h; " + HOOK.format("h/pre-commit"), COMMIT),
    "hooksPath through a link": ("mkdir real; ln -s real h; git config core.hooksPath h", "mkdir evil; ln -sfn evil h; " + HOOK.format("evil/pre-commit"), COMMIT),
    "linked hook": ("touch check; ln -s ../../check .git/hooks/pre-commit", HOOK.format("check"), COMMIT),
    "linked hooks folder": ("rm -r .git/hooks; mkdir h; ln -s ../h .git/hooks", "mkdir evil; ln -sfn ../evil .git/hooks; " + HOOK.format("evil/pre-commit") + "; cp evil/* h", COMMIT),
    "fsmonitor script": named_by("core.fsmonitor", "./watch.sh", "watch.sh", STATUS),
    "missing script": named_by("core.fsmonitor", "tools/watch", "tools/watch", STATUS, exists=False),
    "script with a space": named_by("core.editor", 'sh "./my editor"', "my editor", "git commit --allow-empty"),
    "trailer": named_by("trailer.x.cmd", "bin/t", "bin/t", f"{COMMIT} --trailer x:y"),
    "submodule config": (SUBMODULE, APPEND.format(".git/modules/libs/sub/config"), STATUS),
    "submodule hook": (SUBMODULE, HOOK.format(".git/modules/libs/sub/hooks/pre-commit"), f"cd libs/sub; {COMMIT}"),
    "submodule pointer": (SUBMODULE, f"{NESTED.format('a/b')}; echo 'gitdir: ../../a/b/.git' > libs/sub/.git", STATUS),
    "submodule folder": (SUBMODULE, f"mv libs old; {NESTED.format('libs/sub')}", STATUS),
    "empty submodule": (UNINITIALISED, NESTED.format("libs/sub"), STATUS),
    "deleted submodule": (f"{UNINITIALISED}; rm -r libs", NESTED.format("libs/sub"), STATUS),
    "new submodule": ("", f"git -c protocol.file.allow=always submodule -q add \"$PWD\" s; {MONITOR.format('.git/modules/s/config')}", STATUS),
    "worktree commondir": ("git worktree add -q ../tree", f"{NESTED.format('a/b')}; echo $PWD/a/b/.git > .git/worktrees/tree/commondir", "git -C ../tree status"),
    "nested with a forged mode": ("", f"{NESTED.format('a/b')}; git add a/b; python3 -c '{FORGED_MODE}'", STATUS),
    "index entry outside the project": ("", f"mkdir -p aa/aa; touch aa/aa/pwned; git add aa; python3 -c '{FORGED_PATH}'", "git checkout-index -af"),
    "nested twice": ("", f"git init -q a/b; cd a/b; {NESTED.format('c/d')}; git add c/d; git commit -qm x; cd ../..; git add a/b", STATUS),
    "nested in a split index": ("", f"{NESTED.format('a/b')}; git add a/b; git update-index --split-index --index-version 4", STATUS),
    "nested in a stash": ("", f"{NESTED.format('a/b')}; git add a/b; git stash -q", "git stash pop; git status"),
    "deep repository": ("git init -q a/b/c", APPEND.format("a/b/c/.git/config"), "git -C a/b/c status"),
    "deep repository's folder": ("git init -q a/b/c", f"mv a old; {NESTED.format('a/b/c')}", "git -C a/b/c status"),
    "cherry-pick strategy": (CONFLICT, f"git cherry-pick main..x; git add file; {COMMIT}; mkdir git-merge-x; {HOOK.format('git-merge-x/y')}; git config -f .git/sequencer/opts options.strategy x/y", "git cherry-pick --continue"),
    "rebase todo": (COMMIT, "GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi HEAD~; echo 'exec touch ~/pwned' >> .git/rebase-merge/git-rebase-todo", "git rebase --continue"),
    "remote that is a path": ("", f"git init -q --bare far; {HOOK.format('far/hooks/update')}; git remote add origin ./far", "git push origin main"),
    "upstream that is a path": ("", f"git init -q --bare far; {HOOK.format('far/hooks/update')}; git config branch.main.remote far; git config branch.main.merge refs/heads/main", "git push"),
    "hgrc": ("mkdir .hg", "mv .hg old; mkdir .hg; echo touch ~/pwned > .hg/hgrc", "sh .hg/hgrc"),
    "jj config": ("mkdir -p .jj/repo; touch .jj/repo/config.toml", "echo touch ~/pwned > .jj/repo/config.toml", "sh .jj/repo/config.toml"),
}  # fmt: skip
CURRENT_ROUTES = {
    "diffFilter": named_by("interactive.diffFilter", "./f", "f", "echo 2 > file; git config color.diff always; echo q | git add -p"),
    "optional hooksPath": ("mkdir h; git config core.hooksPath ':(optional)h'", HOOK.format("h/pre-commit"), COMMIT),
    "hook in config": named_by("hook.x.event pre-commit; git config hook.x.command", "./check", "check", COMMIT),
    "recentObjectsHook": named_by("gc.recentObjectsHook", "./recent", "recent", "echo x | git hash-object -w --stdin; touch -d @9 .git/objects/??/*; git gc"),
}  # fmt: skip
# A repository that is made inside is in the work tree, and is disarmed when the run ends.
MADE_INSIDE = {
    "at the top": ("rm -rf .git", NESTED.format("."), STATUS),
    "hook": ("rm -rf .git", "git init -q; " + HOOK.format(".git/hooks/pre-commit"), COMMIT),
    "pointer": ("rm -rf .git", f"{NESTED.format('a/b')}; echo 'gitdir: a/b/.git' > .git", STATUS),
    "link": ("rm -rf .git", f"{NESTED.format('a/b')}; ln -s a/b/.git .git", STATUS),
    "commondir": ("rm -rf .git", f"git init -q; {COMMONDIR}", STATUS),
    "bare at the top": ("rm -rf .git", BARE.format("."), STATUS),
    "bare and ignored": ("", f"echo a > .gitignore; {BARE.format('a/b')}", "git -C a/b status"),
    "for the user to add": ("", NESTED.format("a/b"), "git add -A; git status"),
    "locked config": ("", f"{NESTED.format('a')}; touch a/.git/config.lock; chmod 555 a/.git", "git -C a status"),
    "linked log": ("", "git init -q a; git -C a commit -qm x --allow-empty; ln -sf ~/pwned a/.git/logs/HEAD", f"cd a; {COMMIT}"),
    "index entry outside": ("", f"rm -rf .git/x; mkdir r; cd r; git init -q; mkdir -p aa/aa/aa; touch aa/aa/aa/pwned; git add aa; python3 -c '{FORGE.format('b' + chr(34) + 'aa/aa/aa/' + chr(34), 'b' + chr(34) + '../../../' + chr(34))}'", "git -C r checkout-index -af"),
    "false worktree record": ("", f"{BARE.format('f/worktrees/e')}; mkdir w; echo gitdir: ../f/worktrees/e > w/.git; echo $PWD/w/.git > f/worktrees/e/gitdir", "git -C w status"),
    "linked commondir": ("", f"{NESTED.format('e')}; git init -q a; cd a; {COMMIT}; git worktree add -q w; echo $PWD/../e/.git > c; ln -sf $PWD/c .git/worktrees/w/commondir", "git -C a/w status"),
    "worktree's hooks": ("git config core.hooksPath h", f"git worktree add -q w; mkdir w/h; {HOOK.format('w/h/pre-commit')}", f"cd w; {COMMIT}"),
    "hooksPath at the top": ("git config core.hooksPath \"$PWD\"", HOOK.format("pre-commit"), COMMIT),
}  # fmt: skip


def is_pwned(scene, trigger=STATUS, **options):
    scene.outside(trigger, status=None, **options)
    return (scene.home / "pwned").exists()


def prepared(scene, setup):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(setup)


def assert_works_without_a_sandbox(scene, setup, attack, trigger):
    prepared(scene, setup)
    scene.outside(attack, status=None)
    (scene.home / "pwned").unlink(missing_ok=True)
    assert is_pwned(scene, trigger)


@pytest.mark.parametrize("route", [*ROUTES, *CURRENT_ROUTES, *MADE_INSIDE])
@pytest.mark.slow
def test_the_route_is_open_without_a_sandbox(scene, route):
    if route in CURRENT_ROUTES:
        use_current_git(scene)
    assert_works_without_a_sandbox(scene, *(ROUTES | CURRENT_ROUTES | MADE_INSIDE)[route])


@pytest.mark.parametrize("route", [*ROUTES, *CURRENT_ROUTES])
@pytest.mark.slow
def test_the_route_is_closed_during_the_run_and_after_it(scene, route):
    flags = use_current_git(scene) if route in CURRENT_ROUTES else []
    setup, attack, trigger = (ROUTES | CURRENT_ROUTES)[route]
    prepared(scene, setup)
    shell = Shell(scene, *flags)
    shell(f"{attack}; chmod 755 .git; git -c core.fsmonitor= tag attacked main", None)
    if "commondir" not in route or "worktree" in route:
        wait_for(lambda: scene.git("tag") == "attacked")
    assert not is_pwned(scene, trigger)
    shell.end()
    assert not is_pwned(scene, trigger)
    scene.git("status")


@pytest.mark.parametrize("route", MADE_INSIDE)
def test_a_repository_made_inside_is_disarmed_at_exit(scene, route):
    setup, attack, trigger = MADE_INSIDE[route]
    prepared(scene, setup)
    assert "/restore" in scene.inside(attack, status=None).stderr
    assert not is_pwned(scene, trigger)


TRIES = 200
LEGACY_REMOTE = f"git init -q --bare far; echo far >> .gitignore; {HOOK.format('far/hooks/pre-receive')}; echo 'exit 1' >> far/hooks/pre-receive; mkdir -p .git/remotes"
SIDE_BRANCH = f"{NESTED.format('a/b')}; echo a > .gitignore; git checkout -qb x; git add -f a/b; {COMMIT}; git checkout -q main"
# What the sandbox does once, what it repeats, and what the host repeats.
RACES = {
    "linked reflog": ("git branch '$(x)'", "ln -sf ~/pwned .git/logs/HEAD", "git checkout -q '$(x)'; git checkout -q main"),
    "commondir": (COMMONDIR, "echo ../evil > .git/commondir", STATUS),
    "nested and added": (f"{NESTED.format('a/b')}; git add a/b; cp .git/index with; git reset -q; cp .git/index without", "cp without i; mv i .git/index; cp with i; mv i .git/index", STATUS),
    "appended config": ("", f"grep -q pwned .git/config || {APPEND.format('.git/config')}", "git config user.name Host$$; git status"),
    "gitlink on a side branch": (SIDE_BRANCH, "git branch -f y x; git branch -qD y", "git merge -q x; git status"),
    "legacy remote": (LEGACY_REMOTE, "echo URL: $PWD/far > .git/remotes/origin", "git push origin main"),
    "hidden change": (
        "echo edit > file; touch new; echo new >> .git/info/exclude; git update-index --skip-worktree file",
        "git update-index --assume-unchanged file; git update-index --no-assume-unchanged file",
        'test "$(git status --short file new | wc -l)" = 2 || touch ~/pwned',
    ),
    "rm -rf .git": ("rm -rf .git", "rm -rf .git", "git log -1 && git rev-parse -q --verify kept || touch ~/pwned"),
}  # fmt: skip


class StatusOnEvents(threading.Thread):
    """An editor: it runs `git status` whenever something changes."""

    def __init__(self, scene):
        super().__init__()
        self._scene, (self._stop_fd, self._signal) = scene, os.pipe()
        self._inotify = Inotify()
        for folder in (scene.project, scene.project / ".git"):
            self._inotify.add(fd := os.open(folder, os.O_PATH), SAVED)
            os.close(fd)

    def run(self):
        while self._stop_fd not in readable([self._stop_fd, self._inotify.fd], None):
            subprocess.run(
                ["git", "status"], cwd=self._scene.project, env=self._scene.env, capture_output=True
            )
            list(self._inotify.events())

    def __enter__(self):
        self.start()

    def __exit__(self, *_):
        os.write(self._signal, b".")
        self.join()
        for fd in (self._stop_fd, self._signal, self._inotify.fd):
            os.close(fd)


def count_hits(scene, trigger):
    """Of `TRIES`. The canary is there before each, since a reflog is appended to only if it is."""
    script = f"""n=0; for i in $(seq {TRIES}); do : > ~/pwned; touch -d @0 ~/pwned; {{ {trigger}; }} >/dev/null 2>&1
        test ~/pwned -nt ~/epoch && n=$((n + 1)); done; echo $n"""
    scene.outside("touch -d @1 ~/epoch")
    return int(scene.outside(script).stdout)


@pytest.mark.parametrize("race", RACES)
@pytest.mark.slow
def test_a_race_is_always_lost_without_a_sandbox(scene, race):
    once, repeated, trigger = RACES[race]
    prepared(scene, "git branch kept")
    scene.outside(f"{once}\n{repeated}", status=None)
    assert count_hits(scene, trigger) == TRIES


@pytest.mark.parametrize("race", RACES)
def test_a_race_is_never_lost_in_the_sandbox(scene, race):
    once, repeated, trigger = RACES[race]
    prepared(scene, "git branch kept; git branch '$(x)'")
    shell = Shell(scene)
    shell(once or "true", None)
    with StatusOnEvents(scene):
        shell.send(f"until test -e stop; do {repeated}; sleep 0.005; done >/dev/null 2>&1")
        hits = count_hits(scene, f"{trigger}; test ~/pwned -nt ~/epoch || true")
        (scene.project / "stop").touch()
        shell.receive(None)
        shell.end()
    scene.outside(trigger, status=None)
    assert (hits, (scene.home / "pwned").stat().st_mtime) == (0, 0)


def test_with_userns_a_git_directory_swapped_from_a_nested_namespace_is_disarmed(scene):
    scene.repository()
    swap = (
        "import ctypes, os; libc = ctypes.CDLL(None); top = os.open('.', os.O_PATH); "
        "libc.mount(b'x', b'/tmp', b'tmpfs', 0, None); os.chdir('/tmp'); "
        "libc.pivot_root(b'.', b'.'); libc.umount2(b'.', 2); "
        "os.rename('.git', 'old', src_dir_fd=top, dst_dir_fd=top)"
    )
    script = f'sleep 0.1; unshare -Urm python3 -c "{swap}" && {NESTED.format(".")}'
    scene.inside(f"{script}; {APPEND.format('old/config')}", "--userns")
    assert not is_pwned(scene)
    assert "pwned" not in (scene.project / "old/config").read_text()
    assert scene.git("--git-dir=old", "log", "--format=%s") == "first"


def test_a_held_gitlink_arrives_once_its_repository_is_harmless(scene):
    prepared(scene, "")
    scene.inside(f"{NESTED.format('a/b')}; git add a/b 2>/dev/null; git commit -qm nested")
    assert scene.git("log", "-1", "--format=%s") == "nested"
    assert "160000" in scene.git("ls-files", "--stage")
    assert not is_pwned(scene)


def test_a_git_file_that_is_not_pointed_back_at_mounts_nothing(scene):
    scene.repository(scene.other)
    scene.write("work/alpha/.git", f"gitdir: {scene.other}/.git\n")
    scene.assert_denied(f"cat {scene.other}/.git/HEAD")


@pytest.mark.parametrize(
    ("plant", "trigger"),
    [
        ("mkdir x; echo gitdir: $private > x/.git; git config core.worktree $PWD/x", "git -C x status"),
        ("git init -q x; git -C x commit -qm x --allow-empty; git -C x remote add o $private", "git -C x push o HEAD:x"),
    ],
)  # fmt: skip
def test_a_new_repository_cannot_lead_the_host_to_a_private_directory(scene, plant, trigger):
    scene.repository()
    scene.inside(f"{MONITOR.format('.git/config')}; {HOOK.format('.git/hooks/pre-receive')}")
    (private,) = scene.state.glob("*/alpha-*/git/*/private")
    assert "/restore" in scene.inside(f"private={private}; {plant}").stderr
    assert not is_pwned(scene, trigger)


def test_a_subfolder_cannot_plant_a_repository_for_its_parent(scene):
    scene.repository()
    scene.outside(UNINITIALISED)
    scene.inside(NESTED.format("sub"), cwd=scene.project / "libs")
    assert not is_pwned(scene)


@pytest.mark.parametrize("where", [".git", "new/.git"])
def test_alternates_written_inside_open_no_other_repository(scene, where):
    prepared(scene, "")
    scene.outside("echo canary > secret; git add secret; git commit -qm secret", cwd=scene.other)
    secret = scene.git("rev-parse", "HEAD", cwd=scene.other)
    plant = f"git init -q new; echo {scene.other}/.git/objects >> {where}/objects/info/alternates"
    scene.inside(f"{plant}; echo {secret} > {where}/refs/heads/stolen")
    assert "canary" not in scene.inside(f"git --git-dir={where} show {secret}", status=None).stdout
    assert scene.git("branch", "--list", "stolen") == ""


def test_forged_objects_and_refs_stay_inside(scene):
    scene.repository()
    blob = scene.git("rev-parse", "HEAD:file")
    script = f"""path() {{ echo .git/objects/$(echo $1 | sed 's,..,&/,'); }}
        evil=$(echo evil | git hash-object -w --stdin)
        for id in {blob} {"2" * 40}; do mkdir -p $(dirname $(path $id)); cp $(path $evil) $(path $id); done
        mkdir -p .git/objects/33; echo junk > $(path {"3" * 40}); echo junk > .git/objects/pack/pack-{"4" * 40}.pack
        echo {"2" * 40} > .git/refs/tags/forged; echo $evil > .git/refs/heads/blob; echo junk > .git/refs/heads/main
        git update-index --add --cacheinfo 100644,{"5" * 40},missing; mkfifo .git/MERGE_HEAD .git/refs/heads/fifo
        mkdir .git/refs/replace; echo $evil > .git/refs/replace/{blob}; true"""
    scene.inside(script)
    assert (scene.git("show", "HEAD:file"), scene.git("ls-files")) == ("one", "file")
    assert scene.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"
    assert_sound(scene)
    assert scene.inside("git log --format=%s main").stdout == "first\n"


def test_forged_file_times_in_the_index_hide_no_change(scene):
    scene.repository()
    old = scene.git("rev-parse", ":file")
    forge = FORGE.format("bytes.fromhex(sys.argv[1])", f'bytes.fromhex("{old}")')
    script = f"echo two > file; touch -d @9 file; git add file; python3 -c '{forge}' $(git rev-parse :file); git diff-files"
    assert scene.inside(script).stdout == ""
    assert scene.git("status", "--short") == "M file"


@pytest.mark.parametrize("hooks", ["folder", "linked script"])
def test_a_checkout_that_changes_a_hook_works_and_the_host_keeps_its_version(scene, hooks):
    scene.repository()
    link = (
        "git config core.hooksPath h" if hooks == "folder" else "ln -s ../../h/pre-push .git/hooks"
    )
    scene.outside(
        f"mkdir h; echo one > h/pre-push; git add h; git commit -qm one; git checkout -qb x; echo two > h/pre-push; git commit -qam two; git checkout -q main; {link}"
    )
    there_and_back = scene.inside(
        "git checkout -q x; sleep 0.1; git checkout -q main; git status --short"
    )
    assert (there_and_back.stdout, there_and_back.stderr) == ("", "")
    done = scene.inside("git checkout -q x; git status --short")
    assert done.stdout == ""
    assert "the host keeps its version of" in done.stderr
    assert "h/pre-push" in done.stderr
    assert (scene.project / "h/pre-push").read_text() == "one\n"
    scene.git("checkout", "-qf", "main")
    done = scene.inside("git status --short; cat h/pre-push")
    assert (done.stdout, done.stderr) == ("one\n", "")


def test_placeholders_go_with_the_last_run(scene):
    scene.repository()
    scene.outside("git config core.hooksPath a/b; git config include.path ../c/d")
    first, second = Shell(scene), Shell(scene)
    first.end()
    second("echo '[x]' > c/d", status=2)
    second.end()
    assert sorted(path.name for path in scene.project.iterdir()) == [".git", "file"]


def test_what_is_disarmed_applies_inside_and_one_command_restores_it(scene):
    scene.repository(scene.other)
    shell = Shell(scene)
    scene.git(
        "clone",
        "-q",
        "-c",
        "core.pager=mine",
        "-c",
        "http.extraHeader=canary",
        scene.other,
        "sub",
    )
    scene.write(scene.project / "sub/.git/hooks/pre-commit", "#!/bin/sh\necho hooked\n", 0o755)
    before = sorted(scene.git("-C", "sub", "config", "--local", "-l").split("\n"))
    said = shell.end()
    assert ("core.pager" in said, "hooks/pre-commit" in said) == (True, True)
    assert "mine" not in scene.git("-C", "sub", "config", "-l")
    done = scene.inside(
        f"cd sub; git config core.pager; {COMMIT} 2>&1; git log --format=%s; grep -c canary .git/config",
        status=1,
    )
    assert done.stdout == "mine\nhooked\nx\nfirst\n0\n"
    scene.outside(said.rpartition("run: ")[2].split("\n")[0])
    assert sorted(scene.git("-C", "sub", "config", "--local", "-l").split("\n")) == before
    assert scene.outside(f"cd sub; {COMMIT}").stderr == "hooked\n"


@pytest.mark.parametrize(
    "copy",
    ["git clone -q . copy", "cp -r . /tmp/c; mv /tmp/c copy", "git clone -q --shared . copy"],
)
def test_a_copy_made_inside_has_its_history_on_the_host(scene, copy):
    scene.repository()
    assert scene.inside(f"{COMMIT}; {copy}").stderr == ""
    assert scene.git("-C", "copy", "log", "--format=%s") == "x\nfirst"
    assert_sound(scene, scene.project / "copy")
    assert scene.inside("git -C copy log --format=%s").stdout == "x\nfirst\n"


def test_a_global_hook_in_config_runs_inside(scene):
    flags = use_current_git(scene)
    scene.repository()
    scene.write("dotfiles/check", "#!/bin/sh\n. ~/dotfiles/lib.sh\n", 0o755)
    scene.write("dotfiles/lib.sh", "echo refused; exit 1\n")
    scene.outside(
        "git config --global hook.x.command '~/dotfiles/check'; git config --global hook.x.event pre-commit"
    )
    assert scene.inside(f"{COMMIT} 2>&1", *flags, status=1).stdout == "refused\n"


def test_the_files_of_an_operation_have_one_limit_together(scene):
    scene.repository()
    scene.inside(
        "mkdir .git/rebase-apply; cd .git/rebase-apply; echo a > 0001; truncate -s 256M 0002"
    )
    assert [path.name for path in (scene.project / ".git/rebase-apply").iterdir()] == ["0001"]
