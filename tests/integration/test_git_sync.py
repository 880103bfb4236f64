"""All of git works inside, and the host's repository keeps in step."""

import sys

import pytest
from support.repositories import COMMIT, STATE, SUBMODULE, Shell, assert_sound, use_current_git
from support.scene import snapshot, wait_for

CONFLICT = "git checkout -qb x; for n in 1 2; do echo $n > file; git commit -qam x$n; done; git checkout -q main; echo 3 > file; git commit -qam 3"
DAILY = """set -e
    git checkout -q --track origin/feature; echo two > two; touch x.log; git add -A; git commit -qm two
    echo dirty > file; git stash -q; git checkout -qb topic main; git stash pop -q; git commit -qam three
    git rebase -q feature; git checkout -q main; git merge -q --no-ff -m merge topic; git gc -q
    git branch -m topic topic/renamed; git tag -a -m v1 v1; git branch -qD feature
    git remote add fork https://example.org/fork; git branch -q --set-upstream-to origin/main topic/renamed
    echo staged > file; git add file; git stash -q; echo new > new; git add -N new; git notes add -m note
"""


def clone(scene, *options):
    scene.repository(scene.other)
    scene.outside(
        f"{COMMIT} second; git branch feature; git config uploadpack.allowFilter true",
        cwd=scene.other,
    )
    scene.write(".config/git/ignore", "*.log\n")
    source = scene.other if "--shared" in options else f"file://{scene.other}"
    scene.git("clone", "-q", *options, source, ".")


@pytest.mark.parametrize("is_live", [False, True], ids=["at exit", "live"])
@pytest.mark.parametrize(
    "kind", ["plain", "reftable", "sha256", "split index", "shallow", "partial", "shared"]
)
@pytest.mark.slow
def test_daily_work_reaches_the_host(scene, kind, is_live):
    flags = use_current_git(scene) if kind == "reftable" else []
    scene.env |= {"GIT_DEFAULT_HASH": "sha256"} if kind == "sha256" else {}
    options = {
        "reftable": ["--ref-format=reftable"],
        "split index": ["-c", "core.splitIndex=true"],
        "shallow": ["--depth=1", "--no-single-branch"],
        "partial": ["--filter=blob:none"],
        "shared": ["--shared"],
    }
    clone(scene, *options.get(kind, ()))
    shell = Shell(scene, *flags)
    assert shell(DAILY) == ""
    inside = shell.await_agreement() if is_live else shell(STATE)
    if is_live:
        scene.outside(
            "git stash pop -q; git add -A; git commit -qm host; git branch -qD topic/renamed; git checkout -qb h; git gc -q"
        )
        inside = shell.await_agreement()
        shell(
            f"git fsck --no-dangling; git checkout -q -; {COMMIT} last; echo new > newer; git add -N newer"
        )
        inside = shell(STATE)
    assert shell.end() == ""
    assert scene.outside(STATE).stdout == inside
    assert scene.git("status", "--short") == ("A newer" if is_live else "A new")
    assert "merge topic" in scene.git("reflog", "main")
    assert_sound(scene)
    assert scene.inside(STATE, *flags).stdout == inside


def test_push_sets_the_upstream_and_a_removed_remote_goes(scene):
    scene.repository()
    scene.outside(
        "git init -q --bare far; git remote add origin far; git remote add old https://example.org/x"
    )
    done = scene.inside("git push -qu origin main && git remote rename old new && git remote")
    assert (done.stdout, done.stderr) == ("new\norigin\n", "")
    assert scene.git("rev-parse", "--abbrev-ref", "@{u}") == "origin/main"
    assert scene.git("remote") == "new\norigin"
    assert scene.git("-C", "far", "log", "--format=%s", "main") == "first"


@pytest.mark.parametrize("side", ["inside", "host"])
@pytest.mark.parametrize(
    ("begin", "end", "subjects"),
    [
        ("git merge x", "git merge --abort", "3 first"),
        ("git merge x", "git add file; git commit -q --no-edit", "Merge branch 'x' 3 first"),
        ("git rebase main x", "git checkout -q --theirs file; git add file; git rebase --continue", "x2 x1 3 first"),
        ("git rebase --apply main x", "git rebase --abort", "x2 x1 first"),
        ("git cherry-pick main..x", "git checkout -q --theirs file; git add file; git cherry-pick --continue", "x2 x1 3 first"),
        ("git bisect start x x~2", "git bisect reset", "3 first"),
    ],
)  # fmt: skip
def test_an_operation_begun_on_one_side_ends_on_the_other(scene, begin, end, subjects, side):
    scene.repository()
    scene.outside(CONFLICT)
    shell = Shell(scene)
    first, second = (shell, scene.outside)[:: 1 if side == "inside" else -1]
    first(begin, status=None)
    look = f"{STATE}git --no-optional-locks status | grep -i 'you \\|in progress' | sed 's/^/unfinished: /'"
    assert "unfinished" in shell.await_agreement(look)
    second(f"export GIT_EDITOR=true; {end}")
    assert "unfinished" not in shell.await_agreement(look)
    assert shell.end() == ""
    assert scene.git("log", "--first-parent", "--format=%s").split() == subjects.split()
    assert scene.git("status", "--short") == ""


@pytest.mark.parametrize("index", ["--sparse-index", "--no-sparse-index"])
def test_a_sparse_checkout_made_inside_deletes_nothing_on_the_host(scene, index):
    scene.repository()
    scene.outside("mkdir a b; touch a/x b/y; git add -A; git commit -qm two")
    script = f"git sparse-checkout set --cone {index} a; echo new > a/x; git commit -qam three"
    assert scene.inside(script).stderr == ""
    assert (scene.git("status", "--short"), scene.git("sparse-checkout", "list")) == ("", "a")
    assert "S b/y" in scene.git("ls-files", "-t")
    assert scene.inside("git sparse-checkout disable").stderr == ""
    assert (scene.git("status", "--short"), scene.git("ls-files", "-t", "b")) == ("", "H b/y")


def test_a_shallow_clone_deepens_and_a_full_one_cannot_be_cut(scene):
    clone(scene, "--depth=1")
    scene.inside("git fetch -q --unshallow", "--ro", scene.other)
    assert scene.git("rev-list", "--count", "main") == "2"
    scene.inside("git rev-parse HEAD > .git/shallow; git gc -q --prune=now")
    assert scene.git("rev-list", "--count", "main") == "2"
    assert_sound(scene)


def test_a_partial_clone_fetches_what_it_lacks(scene):
    clone(scene, "--filter=blob:none")
    scene.outside("git checkout -q feature; echo far > file; git commit -qam far", cwd=scene.other)
    done = scene.inside("git fetch -q; git checkout -q feature; cat file", "--ro", scene.other)
    assert (done.stdout, done.stderr) == ("far\n", "")
    scene.other.rename(scene.other.with_name("gone"))
    assert scene.git("show", "HEAD:file") == "far"


def test_large_files_cross_both_ways_and_the_missing_hook_is_named(scene):
    flags = use_current_git(scene)
    scene.repository()
    scene.git("lfs", "install", "--skip-repo")
    done = scene.inside(
        "git lfs track '*.bin'; echo one > a.bin; git add -A; git commit -qm a", *flags
    )
    assert "hooks/pre-push" in done.stderr
    scene.outside("rm a.bin; git checkout a.bin; echo two > b.bin; git add -A; git commit -qm b")
    assert (scene.project / "a.bin").read_text() == "one\n"
    script = "rm *.bin; git checkout -q .; cat *.bin; git status --short"
    for command in ("exec", "gate"):
        assert scene.inside(script, *flags, command=command).stdout == "one\ntwo\n"


def test_submodules_work_and_new_ones_arrive_at_exit(scene):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(SUBMODULE)
    shell = Shell(scene, "--ro", scene.other)
    shell(
        f"set -e; cd libs/sub; {COMMIT} inner; cd ../..; git commit -qam bump; git checkout -q --recurse-submodules HEAD~; git checkout -q main; git submodule -q update; git mv file libs/file; git commit -qm moved"
    )
    shell.await_agreement(f"{STATE}cd libs/sub\n{STATE}")
    shell(
        "git -c protocol.file.allow=always submodule -q add ../beta second; git commit -qm second"
    )
    assert "remote.origin.url" in shell.end()
    assert scene.git("log", "--format=%s", "-3") == "second\nmoved\nbump"
    assert scene.git("-C", "libs/sub", "log", "-1", "--format=%s") == "inner"
    assert scene.git("-C", "second", "log", "--format=%s") == "first"
    assert scene.git("status", "--short") == ""
    assert scene.inside("git -C second remote; git status --short").stdout == "origin\n"
    assert_sound(scene, scene.project / "second")


def test_a_submodule_is_first_checked_out_inside(scene):
    main = scene.repository(scene.home / "work/main")
    scene.repository(scene.other)
    scene.outside(SUBMODULE, cwd=main)
    scene.git("clone", "-q", main, ".")
    script = (
        "git -c protocol.file.allow=always submodule -q update --init; echo edit > libs/sub/new"
    )
    scene.inside(script, "--ro", scene.other)
    assert scene.git("-C", "libs/sub", "status", "--short") == "?? new"
    assert scene.git("status", "--short") in ("? libs/sub", "M libs/sub")
    assert (scene.project / "libs/sub/file").read_text() == "one\n"


@pytest.mark.parametrize("refs", ["files", "reftable"])
def test_worktrees_in_the_project_come_and_go(scene, refs):
    flags = use_current_git(scene) if refs == "reftable" else []
    scene.env["GIT_DEFAULT_REF_FORMAT"] = refs
    scene.repository()
    scene.outside("echo trees > .gitignore; git worktree add -q trees/old")
    shell = Shell(scene, *flags)
    shell(
        f"git worktree add -q trees/new; for t in old new; do (cd trees/$t; {COMMIT} $t; touch $t; git add $t); done"
    )
    both = f"git worktree list; for t in trees/*; do (cd $t\n{STATE}); done"
    assert "trees/new" in shell.await_agreement(both)
    scene.git("worktree", "add", "-q", "trees/hosts")
    assert "trees/hosts" in shell.await_agreement(both)
    shell("git worktree remove --force trees/new; git worktree move trees/hosts trees/moved")
    assert "trees/new" not in shell.await_agreement(both)
    assert shell.end() == ""
    assert_sound(scene)


def test_relative_worktrees_work_even_with_an_older_git_inside(scene):
    flags = use_current_git(scene)
    scene.repository()
    scene.outside("git config --global worktree.useRelativePaths true; git worktree add -q ../tree")
    tree = scene.home / "work/tree"
    script = f"git worktree add -q inner; /usr/bin/{COMMIT} old; cd inner; /usr/bin/{COMMIT} inner"
    assert scene.inside(script, *flags, cwd=tree).stderr == ""
    assert scene.git("log", "--format=%s", cwd=tree) == "old\nfirst"
    assert scene.git("log", "--format=%s", cwd=tree / "inner") == "inner\nfirst"


def test_a_worktree_elsewhere_keeps_its_branch_and_its_path(scene):
    scene.repository()
    scene.git("worktree", "add", "-q", "-b", "theirs", "../canary-place/tree")
    scene.inside("git worktree prune; git gc -q; ! git checkout -q theirs; ! git branch -D theirs")
    assert "canary-place" not in scene.everything_visible()
    assert scene.git("status", "-sb", cwd=scene.home / "work/canary-place/tree") == "## theirs"


def test_a_worktree_in_the_sandboxs_own_tmp_keeps_its_commits(scene):
    scene.repository()
    script = f"git worktree add -q /tmp/w; git worktree add -q --detach /tmp/d; for t in w d; do cd /tmp/$t; {COMMIT} $t; done"
    assert "refs/flar/rescued" in scene.inside(script).stderr
    assert set(scene.git("log", "--all", "--format=%s").split()) == {"first", "w", "d"}
    assert scene.inside("git checkout -q w; git worktree list | wc -l").stdout == "1\n"


@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_project_whose_repository_lies_elsewhere(scene, kind):
    main = scene.repository(scene.home / "work/main")
    scene.repository(scene.other)
    scene.git("worktree", "add", "-q", "../sibling", cwd=main)
    scene.outside(SUBMODULE if kind == "submodule" else "git worktree add -q ../tree", cwd=main)
    project = main / "libs/sub" if kind == "submodule" else main.with_name("tree")
    script = "echo two > file; git commit -qam two && git worktree prune && git status --short"
    script += '; cd "$(git rev-parse --git-common-dir)"; test -d worktrees && echo ref: refs/heads/x > HEAD; true'
    assert scene.inside(script, cwd=project).stdout == ""
    assert scene.git("log", "-1", "--format=%s", cwd=project) == "two"
    assert scene.git("status", "--short", cwd=project) == ""
    assert scene.git("branch", "--show-current", cwd=main) == "main"
    scene.git("status", cwd=main.with_name("sibling"))
    for denied in (f"cat {main}/file", "rm .git"):
        scene.assert_denied(denied, cwd=project)


def test_repositories_deep_in_the_project_and_in_added_folders(scene):
    deep, added = scene.repository(scene.project / "build/a/b"), scene.repository(scene.other)
    script = f"for r in {deep} {added}; do git -C $r commit -q --allow-empty -m two; git -C $r config core.pager x; done"
    scene.inside(script, "--rw", added)
    for each in (deep, added):
        assert scene.git("log", "-1", "--format=%s", cwd=each) == "two"
        assert "pager" not in (each / ".git/config").read_text()


def test_a_bare_repository_with_its_worktree_in_it(scene):
    scene.repository(scene.other)
    scene.git("clone", "-q", "--bare", scene.other, ".")
    scene.git("worktree", "add", "-q", "main")
    assert scene.inside("cd main; echo two > file; git commit -qam two").stderr == ""
    assert scene.git("-C", "main", "status", "--short") == ""
    assert scene.git("log", "-1", "--format=%s") == "two"


def test_a_tracked_bare_repository_shows_no_change(scene):
    scene.repository()
    scene.outside(
        "git clone -q --bare . fixture.git; git -C fixture.git branch x; git add -A; git commit -qm f"
    )
    assert (
        scene.inside("git status --short; git -C fixture.git log --format=%s").stdout == "first\n"
    )


def test_a_run_that_changes_nothing_writes_nothing_on_the_host(scene):
    scene.repository()
    before = snapshot(scene.project)
    for _ in range(2):
        assert scene.inside("git status --short; git log >/dev/null; sleep 0.1").stderr == ""
    assert snapshot(scene.project) == before


def test_private_settings_work_inside_last_and_are_named_once(scene):
    scene.repository()
    scene.git("remote", "add", "origin", "https://example.org/x")
    install = """set -e; mkdir -p .husky/_; printf '#!/bin/sh\\necho husky' > .husky/_/pre-commit; chmod +x .husky/_/*
        git config core.hooksPath .husky/_; printf '#!/bin/sh' > .git/hooks/pre-push; echo .husky >> .git/info/exclude
        git remote set-url origin https://example.org/y"""
    said = scene.inside(install).stderr
    assert all(w in said for w in ("core.hookspath", "pre-push", "info/exclude", "origin.url"))
    scene.git("config", "core.abbrev", "12")
    done = scene.inside(
        f"{COMMIT} x 2>&1; git status -s; git remote get-url origin; git config core.abbrev; ls .git/hooks"
    )
    assert (done.stdout, done.stderr) == ("husky\nhttps://example.org/y\n12\npre-push\n", "")
    assert scene.git("remote", "get-url", "origin") == "https://example.org/x"
    assert scene.git("status", "-s") == "?? .husky/"
    scene.git("remote", "set-url", "origin", "https://example.org/z")
    assert scene.inside("git remote get-url origin").stdout == "https://example.org/z\n"


def test_tokens_stay_out_and_stay_on_the_host(scene):
    scene.repository()
    for key, value in {
        "remote.origin.url": "https://me:canary@example.org/x",
        "remote.second.url": "https://example.org/x?private_token=canary",
        "http.https://example.org/.extraHeader": "AUTHORIZATION: basic canary",
        "url.https://canary@example.org/.insteadOf": "git@example.org:",
        "credential.helper": "!echo password=canary",
        "includeIf.gitdir:/canary/.path": "/canary/config",
    }.items():
        scene.git("config", key, value)
    scene.git("update-ref", "-m", "pull https://canary@example.org/x", "refs/heads/x", "HEAD")
    before = (scene.project / ".git/config").read_text()
    assert "canary" not in scene.everything_visible()
    done = scene.inside(
        "git remote get-url origin; git remote remove second; git remote add third https://example.org/3"
    )
    assert done.stdout == "https://example.org/x\n"
    assert (scene.project / ".git/config").read_text().startswith(before)
    assert scene.git("remote") == "origin\nsecond\nthird"


def test_the_users_own_work_during_a_run_is_never_touched(scene):
    scene.repository()
    scene.repository(scene.other)
    scene.outside("git init -q child; git init -q gone; git config core.splitIndex true")
    shell = Shell(scene)
    scene.outside(
        """set -e; git config core.pager x; for n in $(seq 12); do git config branch.b$n.merge refs/heads/b; done
        printf '#!/bin/sh' > .git/hooks/post-merge; mv child moved; rm -rf gone; git worktree add -q ../tree
        for n in $(seq 110); do touch .git/sharedindex.00$n; done; echo two > file; git add file
        head -c 1100000 /dev/zero | tr '\\0' '#' >> .git/config; echo >> .git/config"""
    )
    shell.await_agreement(f"{STATE}git config core.pager; ls .git/hooks | grep -v sample")
    before = snapshot(scene.project / ".git")
    shell(f"cd moved; {COMMIT} moved; cd ..; git worktree prune")
    assert shell.end() == ""
    assert snapshot(scene.project / ".git") == before
    assert scene.git("-C", "moved", "log", "--format=%s") == "moved"


def test_a_launch_that_finds_nothing_changed_runs_no_git_and_loads_no_sync_code(scene):
    scene.repository()
    traced = """import sys
sys.addaudithook(lambda event, a: event in ("import", "subprocess.Popen") and print(a[0], file=sys.stderr))
from flar.app.main import main; main()"""

    def is_heavy():
        seen = scene.run(sys.executable, "-c", traced, "exec", "true").stderr
        return any(word in seen for word in ("bin/git", "git.sync", "git.scratch"))

    assert is_heavy()
    wait_for(lambda: not is_heavy())
    scene.outside(f"{COMMIT} host")
    assert scene.inside("git log -1 --format=%s").stdout == "host\n"


def test_a_project_that_is_renamed_during_the_run(scene):
    scene.repository()
    shell = Shell(scene)
    shell(f"{COMMIT} before")
    wait_for(lambda: "before" in scene.git("log"))
    moved = scene.project.rename(scene.home / "work/moved")
    shell(f"{COMMIT} after")
    shell.end()
    assert scene.git("log", "-1", "--format=%s", cwd=moved) == "after"


def test_rw_keeps_its_meaning_for_config_and_hooks(scene):
    scene.repository()
    scene.inside("git config core.editor earlier")
    assert scene.inside("git config core.pager mine", "--rw", ".git/config").stderr == ""
    assert scene.inside("touch .git/hooks/pre-push", "--rw", ".git/hooks").stderr == ""
    assert (scene.project / ".git/hooks/pre-push").exists()
    other = Shell(scene)
    lifted = Shell(scene, "--rw", ".git/config")
    other("git config core.askPass planted")
    lifted.end(), other.end()
    config = (scene.project / ".git/config").read_text()
    assert ("mine" in config, "earlier" in config, "planted" in config) == (True, False, False)
    assert scene.inside("ls .git/hooks").stdout == "pre-push\n"


@pytest.mark.parametrize(
    ("setup", "command", "lifted"),
    [
        ("git worktree add -q a/w", "git worktree remove a/w", [".git/worktrees", "a/w"]),
        (SUBMODULE, "git submodule update", [".git/modules", "libs/sub"]),
        (SUBMODULE, "git submodule -q deinit -f libs/sub && test ! -e libs/sub/file", ["libs/sub"]),
        (SUBMODULE, "git rm -q libs/sub && test ! -e libs/sub", ["libs/sub"]),
        ("git init -q build/dep", "rm -r build", ["build/dep/.git"]),
    ],
)
def test_the_documented_ways_to_lift_a_protection_work(scene, setup, command, lifted):
    scene.repository()
    scene.repository(scene.other)
    scene.outside(setup)
    scene.inside(command, *(f"--rw={path}" for path in lifted))
    assert scene.git("worktree", "list").count("\n") == 0


def test_ro_and_hide_hold_in_a_git_directory(scene):
    scene.repository()
    scene.write(scene.project / ".git/git-crypt/key", "handed in\n")
    assert scene.inside("cat .git/git-crypt/key", "--ro", ".git/git-crypt").stdout == "handed in\n"
    scene.assert_denied("grep first .git/logs/HEAD", "--hide", ".git/logs")
    scene.assert_denied("cat .git/HEAD", "--hide", ".git")
    scene.assert_denied("git tag x", "--ro", ".git")


def test_a_gate_may_write_its_git_directory_and_nothing_goes_out(scene):
    scene.repository()
    scene.inside("git config core.pager private")
    before = snapshot(scene.project)
    script = f"git tag x && {COMMIT} x && sleep 0.1 && git tag && ! git config core.pager"
    done = scene.inside(script, command="gate")
    assert (done.stdout, done.stderr, snapshot(scene.project)) == ("x\n", "", before)
    assert scene.inside("git tag").stdout == ""


def test_git_sees_no_change_to_a_hidden_tracked_file(scene):
    scene.repository()
    scene.outside(
        "mkdir keys; echo a | tee .env keys/k; git add -A; git commit -qm a; git checkout -qb other; echo b > .env; git commit -qam b; git checkout -q main"
    )
    script = """set -e; git status --short; echo two > file; git stash -q; git stash pop -q; git add -A; git commit -qam two
        git checkout -q other; git checkout -q main; git reset -q --hard; git show --stat --format= | wc -l; cat .env"""
    done = scene.inside(script, "--hide", ".env", "--hide", "keys")
    assert (done.stdout, done.stderr) == ("2\n", "")
    assert (scene.git("ls-files", "-v"), scene.git("status", "-s")) == (
        "H .env\nH file\nH keys/k",
        "",
    )
    assert "sparse" not in (scene.project / ".git/config").read_text()
    assert (
        scene.inside(
            "echo c > .env; git status --short; git status | grep -c sparse", status=1
        ).stdout
        == " M .env\n0\n"
    )


def test_the_systems_git_is_found_when_path_lacks_it(scene):
    scene.repository()
    path = {"PATH": f"{scene.base}/bwrap"}
    assert scene.inside("echo two > file; git add file", env=path).stderr == ""
    assert scene.git("status", "--short") == "M  file"


def test_an_index_that_was_unreadable_before_the_run_is_left_alone(scene):
    index = scene.repository() / ".git/index"
    index.write_bytes(b"damaged \0\0\xe0\0")
    assert scene.inside("true").stderr == ""
    assert index.read_bytes() == b"damaged \0\0\xe0\0"


@pytest.mark.slow
def test_hundreds_of_repositories_are_all_private(scene):
    scene.repository(scene.project / "r/0")
    scene.outside("for n in $(seq 250); do cp -r r/0 r/$n; done")
    script = "for n in 0 250; do echo '[core]' >> r/$n/.git/config; git -C r/$n config core.pager x; git -C r/$n tag x; done; ! mv r/7 r/x; ! touch r/9/.git/objects/flar-host/x"
    scene.inside(script)
    assert (
        scene.outside("cat r/*/.git/config | grep -c pager; ls r/*/.git/refs/tags/x").stdout
        == "0\nr/0/.git/refs/tags/x\nr/250/.git/refs/tags/x\n"
    )


def test_many_hidden_and_read_only_paths_hold(scene):
    scene.outside(
        "for n in $(seq 30); do mkdir -p a/$n/keys a/$n/ro; echo canary | tee a/$n/.env a/$n/keys/k; done"
    )
    flags = ["--hide=**/.env", "--hide=**/keys", *(f"--ro=a/{n}/ro" for n in range(1, 31))]
    assert "canary" not in scene.everything_visible(*flags)
    assert (
        scene.inside(
            "touch a/1/x; git init -q; git add a/1/x; git mv a/1/x a/2; ls -A /dev/.flar", *flags
        ).stdout
        == ""
    )
    for denied in ("touch a/7/ro/x", "touch a/7/keys/x", "echo x > a/7/.env", "mv a/7 a/moved"):
        scene.assert_denied(denied, *flags)
