"""Reads a whole tree for comparison, also where permissions have been taken away."""

import os
import stat


def state_of(top, skip=()):
    """Each entry's mode, with a file's bytes or a link's text."""
    found = {}

    def visit(path, name):
        mode = os.lstat(path).st_mode
        if stat.S_ISLNK(mode):
            found[name] = (mode, os.readlink(path))
            return
        os.chmod(path, mode | 0o500) if mode & 0o500 != 0o500 and _needs_rights(mode) else None
        try:
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = (mode, file.read())
            else:
                found[name] = (mode, None)
            for child in os.listdir(path) if stat.S_ISDIR(mode) else ():
                if child not in skip:
                    visit(f"{path}/{child}", f"{name}/{child}".removeprefix("./"))
        finally:
            if os.lstat(path).st_mode != mode:
                os.chmod(path, mode)

    visit(str(top), ".")
    return found


def _needs_rights(mode):
    return stat.S_ISDIR(mode) or not mode & 0o400


def git_state(scene, cwd=None):
    queries = (
        "git rev-parse --symbolic-full-name HEAD; git rev-parse HEAD; git for-each-ref",
        "git ls-files --stage; git stash list --format='%H %gs'; git status --porcelain=v2",
        "git status | head -5; git fsck --no-dangling",
    )
    return scene.outside("; ".join(queries), cwd=cwd).stdout
