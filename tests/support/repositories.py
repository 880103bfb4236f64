"""Ways to drive git inside a live run, and to compare repositories."""

import os
import shutil
import uuid
from pathlib import Path

from support.scene import wait_for

COMMIT = "git commit -q --allow-empty -m"
SUBMODULE = (
    "git -c protocol.file.allow=always submodule -q add ../beta libs/sub; git commit -qm sub"
)
# All that must be the same on both sides.
STATE = r"""
git for-each-ref --format='%(refname) %(objectname) %(symref)'
git symbolic-ref -q HEAD || git rev-parse HEAD
git ls-files --stage -t
git stash list --format='%H %gs'
git config --local -l | grep -E '^(branch|remote|submodule)\.' | sort
for name in MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD; do git rev-parse -q --verify $name; done
for name in rebase-merge/git-rebase-todo rebase-apply/next sequencer/todo; do
    cat "$(git rev-parse --git-path $name)" 2>/dev/null
done; true
"""
INSTALLED = Path(
    os.environ.get("FLAR_TEST_AGENTS", Path(__file__).parents[2] / ".agents-under-test")
)


def use_current_git(scene):
    """Puts conda-forge's git and git-lfs on PATH. Returns the flags that show them inside."""
    prefix = Path(os.environ.get("FLAR_TEST_GIT") or INSTALLED / "git").resolve()
    assert (prefix / "bin/git-lfs").exists(), f"no current git in {prefix}; run scripts/test"
    # The prefix that it was installed for may have been copied.
    places = f"GIT_EXEC_PATH={prefix}/libexec/git-core GIT_TEMPLATE_DIR={prefix}/share/git-core/templates"
    scene.stand_in("git", f'{places} exec {prefix}/bin/git "$@"')
    scene.stand_in("git-lfs", f'exec {prefix}/bin/git-lfs "$@"')
    return ["--ro", str(prefix), "--ro", str(scene.bin)]


class Shell:
    """A live run that takes one script after another."""

    def __init__(self, scene, *flags, **options):
        self.marker = uuid.uuid4().hex
        self._scene, self._cwd = scene, options.get("cwd")
        self.process = scene.start(f"exec sh -s {self.marker}", *flags, **options)

    def send(self, script):
        self.process.stdin.write(f"(\n{script}\n) </dev/null 2>&1; echo {self.marker} $?\n")
        self.process.stdin.flush()

    def receive(self, status=0):
        output = ""
        while self.marker not in (line := self.process.stdout.readline()):
            assert line, self.process.stderr.read()
            output += line
        last, _, code = line.partition(self.marker)
        assert status in (None, int(code)), output + last
        return output + last

    def __call__(self, script, status=0):
        self.send(script)
        return self.receive(status)

    def await_agreement(self, script=STATE):
        """Until the script prints the same on both sides, which it returns."""
        seen = []

        def agree():
            outside = self._scene.outside(f"exec 2>&1\n{script}", cwd=self._cwd, status=None)
            seen[:] = self(script, None), outside.stdout
            return seen[0] == seen[1]

        try:
            wait_for(agree, 20)
        except AssertionError:
            assert seen[0] == seen[1]
        return seen[0]

    def end(self):
        """What flar says at exit, less what it offers to undo."""
        errors = self.process.communicate("exit 0\n")[1]
        assert self.process.returncode == 0, errors
        assert "Traceback" not in errors, errors
        return "".join(line for line in errors.splitlines(True) if "flar undo" not in line)


def assert_sound(scene, cwd=None):
    done = scene.run("git", "fsck", "--no-dangling", "--no-progress", cwd=cwd)
    assert done.stdout + done.stderr == ""
    gitdir = Path(scene.git("rev-parse", "--path-format=absolute", "--git-common-dir", cwd=cwd))
    assert not [*gitdir.rglob("*.lock"), *gitdir.rglob("flar-draft-*"), *gitdir.rglob("flar-host*")]


def copy_of(folder, name):
    return Path(shutil.copytree(folder, folder.with_name(name), symlinks=True))
