"""Mounts a path of the host's into a live sandbox.

A child builds the whole subtree, with all that is hidden or read-only in it, in a copy of the
host's mounts. It then appears inside in one step.
"""

import errno
import fcntl
import os
from collections.abc import Sequence

from flar.adapters.linux import libc, mounting
from flar.adapters.linux.safefs import Tree
from flar.adapters.live.entry import Entry
from flar.adapters.sandbox.namespaces import NS_GET_USERNS
from flar.domain import widening
from flar.domain.errors import FlarError
from flar.domain.mounts import Layout
from flar.domain.paths import parents
from flar.domain.widening import AddedTree

CLONE_NEWNS, MS_REC, MS_SLAVE = 0x20000, 0x4000, 0x80000
_HARMLESS = mounting.NO_SETUID | mounting.NO_DEVICES


def add(entry: Entry, trees: Sequence[AddedTree]) -> None:
    errors, inlet = os.pipe()
    if (child := os.fork()) == 0:
        try:
            _add(entry, trees)
            os._exit(0)
        except OSError as error:
            old_kernel = ". That needs Linux 5.12" if error.errno == errno.ENOSYS else ""
            os.write(inlet, f"{error.strerror}{old_kernel}".encode())
        finally:
            os._exit(1)
    os.close(inlet)
    with open(errors) as file:
        problem = file.read()
    if os.waitpid(child, 0)[1]:
        paths = " ".join(tree.top.dest for tree in trees)
        raise FlarError(f"cannot mount {paths} in the live run: {problem}. {widening.RESTART}")


def _add(entry: Entry, trees: Sequence[AddedTree]) -> None:
    libc.call("setns", fcntl.ioctl(entry.namespaces["mnt"], NS_GET_USERNS), 0)
    libc.call("unshare", CLONE_NEWNS)
    libc.call("mount", None, b"/", None, MS_REC | MS_SLAVE, None)
    with Tree.at("/") as host:
        built = [_build(host, tree) for tree in trees]
        are_folders = [host.kind(tree.top.dest) == "dir" for tree in trees]
    libc.call("setns", entry.namespaces["mnt"], 0)
    layout = Layout(entry.mounts)
    for tree, detached, is_folder in zip(trees, built, are_folders, strict=True):
        if not entry.root.kind(tree.top.dest):
            place, path = _writable_place(entry.root, layout, tree.top.dest)
            (place.make_folder if is_folder else place.touch)(path)
        if entry.root.kind(tree.top.dest) == "link":
            raise OSError(errno.ELOOP, "the sandbox has put a link there")
        mounting.attach(detached, entry.root.handle(tree.top.dest))
        for link in tree.links:
            if not entry.root.kind(link.dest):
                place, path = _writable_place(entry.root, layout, link.dest)
                place.link(path, link.source)


def _build(host: Tree, tree: AddedTree) -> int:
    for mount in tree.below:
        if not host.kind(mount.dest):
            continue
        if mount.kind == "empty":
            os.fchdir(host.sub(mount.dest).fd)
            mounting.mount_new(b"tmpfs", b".", flags=mounting.READ_ONLY)
            continue
        cover = mounting.clone(host.handle(os.devnull if mount.kind == "blank" else mount.dest))
        if mount.kind != "rw":
            mounting.restrict(cover, mounting.READ_ONLY)
        mounting.attach(cover, host.handle(mount.dest))
    whole = mounting.clone(host.handle(tree.top.dest))
    mounting.restrict(whole, _HARMLESS | (mounting.READ_ONLY if tree.top.kind == "ro" else 0))
    return whole


def _writable_place(root: Tree, layout: Layout, path: str) -> tuple[Tree, str]:
    """A tree through which `path` can be made, and the path within that tree."""
    holder = layout.holding(path)
    if holder and holder.kind != "empty":
        return root, path
    # The sandbox's root, and each cover, is a tmpfs that is mounted read-only.
    folder = next(each for each in parents(path) if root.kind(each))
    writable = mounting.clone(root.handle(folder))
    mounting.make_writable(writable)
    return Tree(writable), os.path.relpath(path, folder)
