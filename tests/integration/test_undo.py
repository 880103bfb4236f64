"""Guarantee 6: whatever a run did to the project can be seen and taken back."""

import os
import re
import signal
import subprocess

import pytest
from support.repositories import use_current_git
from support.scene import FLAR, crash, snapshot, wait_for
from support.terminal import Terminal
from support.trees import git_state, state_of


def files(scene, *flags):
    return {each["path"]: each["status"] for each in scene.report("diff", *flags)["files"]}


def undo(scene, *arguments, **options):
    return scene.flar("undo", "--yes", *arguments, **options)


def undo_id(done):
    return re.search(r"flar undo --run (\S+)", done.stderr)[1]


def finish(run):
    errors = run.communicate("\n", timeout=60)[1]
    assert run.returncode == 0, errors
    return errors


def test_reset_and_clean_are_reported_and_taken_back(scene):
    scene.repository()
    scene.outside(
        "echo .env > .gitignore; echo staged > staged; git add .; echo work >> file; "
        "echo KEY=1 > .env; chmod 600 .env; mkdir -p empty notes; echo n > notes/n; ln -s file link"
    )
    before, in_git = state_of(scene.project, [".git"]), git_state(scene)
    done = scene.inside("git reset -q --hard; git clean -qfdx")
    (line,) = done.stderr.splitlines()
    assert "git cannot bring back: .env, .gitignore, file, staged, notes/n." in line
    undo(scene)
    assert (state_of(scene.project, [".git"]), git_state(scene)) == (before, in_git)


def test_edits_and_what_git_has_are_not_reported_as_destroyed(scene):
    scene.repository()
    scene.outside("seq 9 > draft; seq 5 > moved")
    assert scene.inside("rm file; echo more >> draft; mv moved there; touch new").stderr == ""
    assert files(scene) == {
        "file": "deleted",
        "draft": "modified",
        "moved": "deleted",
        "there": "added",
        "new": "added",
    }


def test_an_overwritten_file_is_reported_without_a_repository(scene):
    scene.outside("printf 'A=1\\nB=2\\n' > .env")
    assert "cannot bring back: .env" in scene.inside("echo A=example > .env").stderr
    assert os.listdir(scene.project) == [".env"]


@pytest.mark.parametrize("command", ["exec", "gate"])
def test_a_terminal_gets_one_line_at_exit(scene, command):
    scene.repository()
    with Terminal(scene, FLAR, command, "sh", "-c", "touch a b; rm file") as terminal:
        assert terminal.wait() == 0
        assert terminal.text == (
            "flar: changed 3 files (2 added, 1 deleted). "
            "`flar diff` shows that, and `flar undo` takes it back."
        )
    with Terminal(scene, FLAR, command, "true") as terminal:
        assert (terminal.wait(), terminal.text) == (0, "")
    assert len(files(scene)) == 3


def test_from_a_subfolder_with_repo(scene):
    package = scene.write("work/alpha/pkg/notes", "mine").parent
    scene.repository()
    done = scene.inside("rm notes ../file", "--repo", cwd=package)
    command = re.search("`flar (undo .*)`", done.stderr)[1].split()
    scene.flar(*command, "--yes", "--", "notes", cwd=package)
    assert scene.outside("ls . pkg").stdout == ".:\npkg\n\npkg:\nnotes\n"


def test_the_snapshot_is_out_of_reach_and_stores_content_once(scene):
    content = os.urandom(2 << 20)
    for name in ("a", "b", "deep/c"):
        scene.write(scene.project / name, content)
    scene.assert_denied(f"ls {scene.state}/projects/*/snapshots")
    scene.inside("mv a moved; touch b; cp b copy")
    scene.inside("true")
    (kept,) = scene.report("status")["snapshots"]
    assert len(content) < kept["size"] < len(content) * 1.1
    assert "(snapshots)" in scene.flar("status").stdout
    scene.flar("forget", "--yes")
    assert not os.path.exists(kept["path"])
    assert "no recorded run" in scene.flar("diff").stderr


def test_the_patch_applies(scene):
    scene.outside(
        "seq 100 > long; printf 'a\\r\\nb\\r\\n' > crlf; printf x > bare; echo 1 > gone; "
        "echo 1 > 'with space'; echo 1 > mode; echo 1 > 'q\"é'; ln -s long link; cp -a . ../copy"
    )
    scene.inside(
        "sed -i '3d; 50s/$/x/; 98a y' long; printf 'c\\r\\n' >> crlf; echo y >> bare; rm gone; "
        "echo 2 >> 'with space'; chmod +x mode; echo 2 >> q*; mkdir d; printf '\\ta\\n' > d/new; "
        "ln -sf bare link; touch empty"
    )
    patch = scene.flar("diff", text=False, errors=None).stdout
    copy = scene.project.parent / "copy"
    scene.run("git", "apply", cwd=copy, input=patch, text=False, errors=None)
    assert state_of(copy) == state_of(scene.project)
    assert "modified long  +2 -2" in scene.flar("diff", "--stat").stdout


def test_nothing_that_the_sandbox_writes_hides_a_change(scene):
    scene.repository()
    scene.outside("echo one > other; echo 'echo hi' > script; git add .; git commit -qm more")
    scene.inside(
        "cp -p file /tmp/time; echo two > file; touch -r /tmp/time file; "
        "git update-index --skip-worktree other; echo two > other; "
        "mkdir d; echo '*' > d/.gitignore; echo '* -diff' > .gitattributes; echo x > d/hidden; "
        "printf '#\\0\\necho planted here\\n' >> script; "
        "echo 'Signature: 8a477f597d28d172789f06886806bc55' > CACHEDIR.TAG"
    )
    patch = scene.flar("diff").stdout
    assert patch.count("\n-one\n+two\n") == 2
    assert "+++ b/d/hidden" in patch
    assert "+echo planted here" in patch


def test_a_cache_tag_does_not_take_a_folder_out_of_later_snapshots(scene):
    scene.write(scene.project / "src/main.c", "mine")
    scene.write(scene.project / ".cache/main.c", "mine")
    tag = "Signature: 8a477f597d28d172789f06886806bc55"
    scene.inside(
        f"mkdir -p new/conda-meta; for d in src .cache new; do echo {tag} > $d/CACHEDIR.TAG; done"
    )
    scene.write(scene.project / "new/main.c", "mine")
    scene.inside("rm -r src .cache new")
    undo(scene)
    assert scene.outside("cat src/main.c .cache/main.c new/main.c").stdout == "mine" * 3


def test_names_and_contents_cannot_act_on_the_terminal(scene):
    scene.repository()
    script = r"""printf '\033[2Jx\rgone\n\302\233\377\n' > "$(printf 'a\033]0;t\007\nb\377')"
    git add .; git commit -qm "$(printf 'm\033[2J')" """
    scene.inside(script)
    outputs = [
        scene.flar(*line).stdout for line in (["diff"], ["diff", "--stat"], ["undo", "--dry-run"])
    ]
    assert all(char.isprintable() or char == "\n" for char in "".join(outputs))
    assert r'"b/a\033]0;t\007\nb\377"' in outputs[0]
    assert r"+\x1b[2Jx\rgone" in outputs[0]
    assert list(files(scene)) == ["a\x1b]0;t\x07\nb\\udcff"]


def test_a_terminal_gets_colour_through_a_pager_that_is_not_the_projects(scene):
    scene.inside("mkdir bin; printf '#!/bin/sh\\necho PLANTED\\n' > bin/less; chmod +x bin/less")
    scene.stand_in("less", "echo paged; cat -v")
    scene.env["PATH"] = f"{scene.project}/bin:{scene.env['PATH']}"
    with Terminal(scene, FLAR, "diff") as terminal:
        assert terminal.wait() == 0
        assert terminal.text.startswith("paged\n")
        assert "^[[32m+echo PLANTED^[[m" in terminal.text


@pytest.fixture
def installed(scene):
    scene.outside(
        "mkdir -p .venv/bin .venv/lib/python3/site-packages node_modules/.bin node_modules/a; "
        "touch .venv/pyvenv.cfg; echo good > .venv/bin/activate; echo good > node_modules/a/index.js"
    )
    scene.write(scene.project / "node_modules/a/large", os.urandom(1 << 20))
    return scene


@pytest.mark.parametrize("command", ["exec", "gate"])
def test_programs_in_rebuildable_folders_are_named_and_removed(installed, command):
    scene, packages = installed, ".venv/lib/python3/site-packages"
    planted = [".venv/bin/activate", ".venv/bin/git", f"{packages}/x.pth", f"{packages}/x.pyc"]
    planted += ["node_modules/.bin/node"] if command == "exec" else []
    script = "cp -p .venv/bin/activate /tmp/time; " + "".join(f"echo evil > {p}; " for p in planted)
    done = scene.inside(
        f"{script} touch -r /tmp/time .venv/bin/activate {packages}/data", command=command
    )
    assert ".venv/bin/activate, .venv/bin/git" in done.stderr
    report = scene.report("diff")
    assert [path for each in report["folders"] for path in each["programs"]] == planted
    assert (report["files"], report["folders"][0]["added"]) == ([], 4)
    assert all(path in scene.flar("diff").stdout for path in planted)
    assert scene.report("status")["snapshots"][0]["size"] < 1 << 19
    assert "no copy of .venv, so delete the environment" in undo(scene).stdout
    assert not any(os.path.lexists(scene.project / path) for path in planted)
    assert (scene.project / "node_modules/a/index.js").read_text() == "good\n"


def test_a_new_rebuildable_folder_goes_whole(scene):
    scene.inside(
        "mkdir -p node_modules/a/b __pycache__; touch node_modules/a/b/c __pycache__/x.pyc"
    )
    assert "no copy" not in undo(scene).stdout
    assert os.listdir(scene.project) == []


def test_a_huge_file_survives_deletion_and_a_write_in_place_is_reported(scene):
    scene.outside("for f in a b; do echo start > $f; truncate -s 2G $f; done; echo small > c")
    done = scene.inside("rm a c; echo x | dd of=b conv=notrunc status=none")
    assert "the snapshot has no copy of a, b" in done.stderr
    assert "changed or deleted what the snapshot has no copy of: b" in done.stderr
    assert "leave    b (flar has no copy)" in undo(scene).stdout
    assert scene.outside("head -qn1 a b c; stat -c %s a").stdout == f"start\nx\nsmall\n{2 << 30}\n"
    assert scene.inside("true").stderr == ""


def test_a_huge_file_that_was_replaced_comes_and_goes_and_no_link_outlasts_a_quiet_run(scene):
    scene.outside("for f in a quiet; do echo old > $f; truncate -s 2G $f; done")
    done = scene.inside("echo new > b; truncate -s 3G b; mv b a")
    assert "2.0 GiB of large files stay on the disk" in done.stderr
    assert (scene.project / "quiet").stat().st_nlink == 1
    done = undo(scene)
    assert scene.outside("head -n1 a").stdout == "old\n"
    undo(scene, "--run", undo_id(done))
    assert scene.outside("head -n1 a").stdout == "new\n"


def test_undo_previews_and_asks(scene):
    scene.inside("touch new")
    before = snapshot(scene.home)
    assert "remove   new" in scene.flar("undo", "--dry-run").stdout
    assert "--yes" in scene.flar("undo", status=2).stderr
    assert snapshot(scene.home) == before
    for answer, status in (("n", 1), ("y", 0)):
        assert (scene.project / "new").exists()
        with Terminal(scene, FLAR, "undo") as terminal:
            terminal.expect("[y/N]")
            assert "remove   new" in terminal.text
            terminal.press(f"{answer}\n")
            assert terminal.wait() == status
    assert os.listdir(scene.project) == []


def test_a_file_saved_while_the_question_is_open_stays(scene):
    scene.inside("echo run > new")
    with Terminal(scene, FLAR, "undo") as terminal:
        terminal.expect("[y/N]")
        scene.outside("echo mine >> new")
        terminal.press("y\n")
        assert terminal.wait() == 1
    assert (scene.project / "new").read_text() == "run\nmine\n"


def test_named_files_come_back_with_their_folders(scene):
    scene.outside("mkdir -p a/b c; for f in a/b/one a/b/two c/three top; do echo $f > $f; done")
    scene.inside("rm -r a c/three top")
    undo(scene, "--", "a/b/one")
    undo(scene, "..", "--", ".", cwd=scene.project / "c")
    assert sorted(state_of(scene.project)) == [".", "a", "a/b", "a/b/one", "c", "c/three"]
    assert "did not change typo" in undo(scene, "--", "typo", status=2).stderr
    assert "not in the project" in undo(scene, "--", "../beta", status=2).stderr
    assert "has no run" in undo(scene, "--run", "zz", status=2).stderr


def test_later_changes_are_left_alone_and_an_undo_can_be_undone(scene):
    scene.outside("for f in edited kept deleted; do echo old > $f; done")
    run = scene.start(
        "echo run > edited; echo run > kept; rm deleted; mkdir d; touch d/run; read x"
    )
    scene.outside("echo during > mine")
    finish(run)
    scene.outside("echo later > edited; echo later > deleted; touch d/later")
    after = state_of(scene.project)
    done = undo(scene)
    assert re.findall(r"leave +(\S+) \(changed after the run", done.stdout) == [
        "d",
        "deleted",
        "edited",
    ]
    assert scene.outside("cat edited kept deleted; ls d").stdout == "later\nold\nlater\nlater\n"
    assert files(scene, "--run", undo_id(done))["mine"] == "deleted"
    assert undo_id(undo(scene)) == undo_id(done)
    undo(scene, "--run", undo_id(done))
    assert state_of(scene.project) == after


def test_undo_follows_no_link(scene):
    outside = scene.write("precious/file", "theirs").parent
    scene.outside("mkdir a b; echo mine > a/file; echo mine > b/file; echo mine > c")
    before = state_of(outside)
    done = scene.inside(f"rm -r a b/file c; ln -s {outside} a; ln -s {outside}/file c")
    assert f"lead out of the project: a -> {outside}, c -> {outside}/file" in done.stderr
    scene.outside(f"rmdir b; ln -s {outside} b")
    assert "leave    b/file" in undo(scene).stdout
    assert scene.outside("cat a/file c").stdout == "mine\nmine\n"
    assert state_of(outside) == before


def test_a_live_run_can_be_seen_but_not_undone(scene):
    scene.inside("touch earlier")
    run = scene.start("echo x > new; echo ready; read x; touch last")
    run.stdout.readline()
    assert files(scene) == {"new": "added"}
    assert "so far" in scene.flar("diff").stdout
    assert "is live" in undo(scene, status=1).stderr
    finish(run)
    assert files(scene) == {"last": "added", "new": "added"}


def test_runs_that_overlap_say_so(scene):
    first, second = (scene.start(f"touch {name}; echo ready; read x") for name in "ab")
    second.stdout.readline()
    assert "Choose one with --run" in scene.flar("diff", status=2).stderr
    finish(first), finish(second)
    newer, older = (each["id"] for each in scene.report("ps", "--all")["runs"])
    assert scene.report("diff", "--run", older)["overlapped"] == [newer]
    assert f"changed meanwhile by: {newer}" in undo(scene, "--run", older).stdout
    assert os.listdir(scene.project) == []


def test_a_killed_run_can_be_undone(scene):
    scene.outside("echo mine > work")
    scene.start("rm work; echo ready; read x # killed-run").stdout.readline()
    crash("killed-run")
    assert "cannot bring back: work" in undo(scene).stderr
    assert (scene.project / "work").read_text() == "mine\n"


def test_a_killed_undo_can_be_repeated(scene):
    for number in range(3000):
        scene.write(scene.project / f"d{number % 10}/{number}", str(number))
    before = state_of(scene.project)
    scene.inside("rm -r d*; touch d0 d9; mkdir new; touch new/file")
    after = state_of(scene.project)
    command = [FLAR, "undo", "--yes"]
    with subprocess.Popen(
        command, cwd=scene.project, env=scene.env, stdout=subprocess.DEVNULL
    ) as first:
        wait_for((scene.project / "d1/1").exists)
        first.send_signal(signal.SIGKILL)
    done = undo(scene)
    assert state_of(scene.project) == before
    undo(scene, "--run", undo_id(done))
    assert state_of(scene.project) == after


GIT_DAMAGE = {
    "commits": "echo two > file; git commit -qam second; git switch -qc new; git tag -am t v1",
    "rewound": "git reset -q --hard HEAD~; git update-ref -d refs/heads/side",
    "stash": "git stash drop -q stash@{1}; git stash -q",
    "no stash": "git stash clear; git pack-refs --all",
    "detached": "git checkout -qf --detach side",
    "merge": "git commit -qam mine; git merge side >/dev/null || true",
    "rebase": "git commit -qam mine; git rebase side >/dev/null 2>&1 || true",
}


@pytest.fixture
def history(scene):
    scene.repository()
    scene.outside(
        "git switch -qc side; echo side > file; git commit -qam side; git switch -q main; "
        "git commit -q --allow-empty -m last; for n in 1 2; do echo $n > file; git stash -q; done; "
        "echo staged > file; git add file; echo unstaged >> file"
    )
    return scene


@pytest.mark.parametrize("damage", GIT_DAMAGE)
def test_refs_head_index_and_stash_come_back(history, damage):
    scene, before = history, git_state(history)
    scene.inside(f"set -e; {GIT_DAMAGE[damage]}")
    after = git_state(scene)
    assert after != before
    done = undo(scene)
    assert (git_state(scene), "leave" in done.stdout) == (before, False)
    undo(scene, "--run", undo_id(done))
    assert git_state(scene) == after


def test_commits_and_branches_are_shown_and_lost_ones_reported(history):
    done = history.inside(
        "git commit -qam second; git branch new; git update-ref -d refs/heads/side; git stash drop -q"
    )
    assert "1 stash entry, the commits of branch side" in done.stderr
    (git,) = history.report("diff")["repositories"]
    subjects = {
        ref["name"]: [[each["subject"] for each in ref[key]] for key in ("added", "removed")]
        for ref in git["refs"]
    }
    assert subjects == {
        "refs/heads/main": [["second"], []],
        "refs/heads/new": [["second"], []],
        "refs/heads/side": [[], ["side"]],
    }
    assert "branch side: deleted" in history.flar("diff").stdout


def test_a_branch_that_moved_on_stays_and_no_hook_runs(history):
    scene = history
    scene.inside("git switch -qc new; git commit -qam run; git branch -f side main")
    scene.outside("git commit -q --allow-empty -m mine")
    for hook in ("reference-transaction", "post-index-change"):
        scene.write(
            scene.project / f".git/hooks/{hook}", f"#!/bin/sh\n: > {scene.home}/ran\n", 0o755
        )
    assert "leave    branch new (changed after the run)" in undo(scene).stdout
    assert scene.git("log", "--format=%s", "-1") == "mine"
    assert scene.git("log", "--format=%s", "-1", "side") == "side"
    assert not (scene.home / "ran").exists()
    scene.git("branch", "other")
    assert (scene.home / "ran").exists()


@pytest.mark.parametrize(
    "setup",
    [
        "git init -qb main --object-format=sha256",
        "git init -qb main --ref-format=reftable",
        "git init -qb main; git config core.splitIndex true",
    ],
    ids=["sha256", "reftable", "split index"],
)
def test_other_formats(scene, setup):
    flags = use_current_git(scene) if "reftable" in setup else []
    scene.outside(
        f"{setup}; echo one > file; git add .; git commit -qm first; "
        "echo stashed > file; git stash -q; echo two > file; git add ."
    )
    before = git_state(scene)
    script = (
        "git reset -q --hard; git stash drop -q; git switch -qc new; git commit -qm x --allow-empty"
    )
    assert "cannot bring back: 1 stash entry, file" in scene.inside(script, *flags).stderr
    undo(scene)
    assert git_state(scene) == before


def test_a_submodules_commit_is_taken_back(scene):
    scene.repository(), scene.repository(scene.other)
    scene.outside(
        "git -c protocol.file.allow=always submodule -q add ../beta lib; git commit -qm lib"
    )
    before = git_state(scene), git_state(scene, scene.project / "lib")
    scene.inside("cd lib; echo two > file; git commit -qam inner; cd ..; git commit -qam outer")
    assert [each["path"] for each in scene.report("diff")["repositories"]] == [".", "lib"]
    undo(scene)
    assert (git_state(scene), git_state(scene, scene.project / "lib")) == before


@pytest.mark.parametrize("packing", ["true", "git gc -q"])
def test_an_ordinary_gc_keeps_the_old_commits_that_undo_needs(history, packing):
    history.outside(f"{packing}; git reflog expire --expire=now HEAD")
    history.outside("echo spare | git hash-object -w --stdin > .git/spare")
    before = git_state(history)
    history.outside("find .git/objects -type f -exec touch -d '60 days ago' {} +")
    history.inside("git branch -qD side; git stash clear")
    history.outside("git gc -q; ! git cat-file -e $(cat .git/spare)")
    undo(history)
    assert git_state(history) == before
    history.git("fsck")


def test_what_git_has_pruned_since_is_left_alone(history):
    history.inside("git branch -qD side; git reset -q")
    history.outside("git reflog expire --expire=now HEAD; git gc -q --prune=now")
    left = re.findall(r"leave +(.*) \(flar has no copy", undo(history).stdout)
    assert left == ["branch side", "the index"]
    history.git("fsck")


def test_another_worktrees_commits_stay(scene):
    main = scene.repository(scene.other)
    linked = scene.home / "work/linked"
    scene.git("worktree", "add", "-q", linked, cwd=main)
    run = scene.start("git commit -q --allow-empty -m run; read x", cwd=linked)
    scene.git("commit", "-q", "--allow-empty", "-m", "theirs", cwd=main)
    finish(run)
    assert "branch main (another worktree" in undo(scene, cwd=linked).stdout
    assert [scene.git("log", "--format=%s", cwd=each) for each in (main, linked)] == [
        "theirs\nfirst",
        "first",
    ]


def test_a_new_repository_goes_whole_or_not_at_all(scene):
    scene.inside("for r in a b; do git init -q $r; git -C $r commit -q --allow-empty -m run; done")
    assert [each["kind"] for each in scene.report("diff")["folders"]] == ["repository"] * 2
    scene.outside("git -C b commit -q --allow-empty -m mine")
    assert "leave    b/.git" in undo(scene).stdout
    assert os.listdir(scene.project) == ["b"]
    assert scene.git("-C", "b", "log", "--format=%s") == "mine\nrun"
    scene.git("-C", "b", "fsck")


def test_a_repository_that_moved_with_its_parent_goes_back(scene):
    inner = scene.repository(scene.project / "vendor/lib")
    before = state_of(scene.project, [".git"]), git_state(scene, inner)
    run = scene.start("read x")
    scene.outside("mv vendor moved")
    finish(run)
    undo(scene)
    assert (state_of(scene.project, [".git"]), git_state(scene, inner)) == before


def test_a_removed_worktree_is_no_failure(scene):
    scene.repository()
    scene.git("worktree", "add", "-q", "a/w")
    assert "failed" not in scene.inside("git worktree remove a/w", "--rw", "a/w").stderr
    assert not (scene.project / ".git/worktrees").exists()
