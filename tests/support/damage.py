"""Grows random trees and damages them. As a program it runs in the sandbox, so it stands alone."""

import os
import random
import stat
import sys
from contextlib import suppress

NAMES = [
    *(b"a", b"b", b"A", b"a b", b" ", b"-rf", b"...", b"*", b"[a]", b"a\nb", b"\x1b[2J", b"\\"),
    *(b"\xff\xfe", "é".encode(), "e\u0301".encode(), "🚀".encode(), b"x" * 255, b".hidden", b"a.b"),
]
MODES = (0, 0o100, 0o200, 0o400, 0o500, 0o600, 0o644, 0o755, 0o1777)


def grow(folder, rng, outside, depth=3):
    for name in rng.sample(NAMES, rng.randint(0 if depth < 3 else 4, 6)):
        make(os.path.join(os.fsencode(folder), name), rng, outside, depth)


def make(path, rng, outside, depth):
    kind = rng.choice(["file"] * 4 + ["folder"] * 3 * (depth > 0) + ["link", "fifo"])
    if kind == "link":
        target = os.fsencode(outside)
        return os.symlink(rng.choice([b"..", b"a", b"\xff", target, target + b"/file"]), path)
    if kind == "folder":
        os.mkdir(path)
        grow(path, rng, outside, depth - 1)
    elif kind == "fifo":
        os.mkfifo(path)
    else:
        with open(path, "wb") as file:
            file.write(rng.randbytes(rng.choice([0, 1, 10, 10, 5000] * 8 + [(1 << 20) + 1])))
    if rng.random() < 0.15:
        os.chmod(path, rng.choice(MODES))
    return None


def entries(folder):
    with suppress(PermissionError):
        for name in sorted(os.listdir(folder)):
            yield (path := os.path.join(folder, name))
            if os.path.isdir(path) and not os.path.islink(path):
                yield from entries(path)


def remove(path):
    if os.path.islink(path) or not os.path.isdir(path):
        return os.unlink(path)
    os.chmod(path, 0o700)
    for name in os.listdir(path):
        remove(os.path.join(path, name))
    return os.rmdir(path)


def harm(top, rng, outside):
    paths = list(entries(top))
    if not paths:
        return grow(top, rng, outside)
    path, other = rng.choice(paths), rng.choice(paths)
    status = os.lstat(path)
    action = rng.choice(
        ["delete", "replace", "link", "move", "hard link", "chmod", "forge", "forge"]
    )
    if action in ("delete", "replace", "link"):
        remove(path)
    if action == "replace":
        make(path, rng, outside, 2)
    elif action == "link":
        os.symlink(outside, path)
    elif action == "move":
        os.rename(path, os.path.join(os.path.dirname(other), rng.choice(NAMES)))
    elif action == "hard link":
        os.link(path, os.path.join(top, rng.choice(NAMES)), follow_symlinks=False)
    elif action == "chmod" and not stat.S_ISLNK(status.st_mode):
        os.chmod(path, rng.choice(MODES))
    elif action == "forge" and stat.S_ISREG(status.st_mode):
        with open(path, "r+b") as file:
            file.write(rng.randbytes(status.st_size))
        os.utime(path, ns=(0, rng.choice([status.st_mtime_ns, -(10**18), 10**19])))
    return None


if __name__ == "__main__":
    seeded = random.Random(sys.argv[1])
    print("ready", flush=True)
    input()
    for tree in sorted(os.listdir(b".")):
        for _ in range(8):
            # Some of it is impossible, such as moving a folder into itself.
            with suppress(OSError):
                harm(tree, seeded, sys.argv[2])
    os.chmod(".", seeded.choice([0o755, 0o700, 0o500]))
