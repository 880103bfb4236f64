"""Looks at a tree for an undo, and applies the undo's steps. No link is followed."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from flar.adapters.linux.safefs import ABSENT, ROOT, by_descriptor
from flar.adapters.snapshots.capture import digest_of
from flar.adapters.snapshots.contents import Contents, MissingContentError
from flar.adapters.snapshots.walk import entered, entry_of
from flar.domain.changes import TOP, Change, Changes
from flar.domain.manifest import MAX_FILE, Entry


class RestorableTree:
    def __init__(self, root: str, contents: Contents) -> None:
        self._root, self._contents = root, contents
        # The same for each undo, so that a repeated one finds what a kill left.
        self._draft = f".flar-draft-{os.stat(contents.folder).st_ino:x}"

    def look(self, path: str, with_digest: bool) -> Entry | None:
        with suppress(*ABSENT), self._parent(path, 0o100) as (folder, name):
            entry = entry_of(os.lstat(name, dir_fd=folder))
            if with_digest and entry.has_content and entry.size <= MAX_FILE:
                return entry._replace(digest=digest_of(folder, name))
            return entry
        return None

    def count(self, folder: str) -> int:
        try:
            return sum(name != self._draft for name, _ in ROOT.entries(f"{self._root}/{folder}"))
        except PermissionError:
            return 1  # Another user's folder may hold anything.

    def can_restore(self, entry: Entry) -> bool:
        if entry.is_linked:
            return self._contents.links.find(entry) is not None
        if entry.has_content:
            return self._contents.has(entry.digest)
        return entry.is_folder or stat.S_ISFIFO(entry.mode) or stat.S_ISSOCK(entry.mode)

    def can_link(self) -> bool:
        return os.stat(self._contents.folder).st_dev == os.stat(self._root).st_dev

    def apply(self, steps: Changes) -> list[tuple[str, str]]:
        """Returns what failed, and why. A file is replaced whole or not at all.

        What only goes, goes first, which makes room on a full disk.
        """
        from flar.domain.undo import moves

        failed: dict[str, str] = {}
        moved = moves(steps)
        not_made = {*moved, *moved.values()}

        @contextmanager
        def attempt(step: Change) -> Iterator[None]:
            try:
                yield
            except MissingContentError as error:
                failed.setdefault(step.path, str(error).partition(". ")[0])
            except OSError as error:
                failed.setdefault(step.path, str(error.strerror))

        def remove_folders() -> None:
            for step in reversed(steps):
                if _is_folder(step.before) and not _is_folder(step.after):
                    with attempt(step):
                        self._remove_folder(step.path)

        for step in steps:
            if (
                step.before
                and not step.before.is_folder
                and (not step.after or step.after.is_folder)
            ):
                with attempt(step), self._parent(step.path) as (folder, name):
                    self._give_up(folder, name, step.before)
                    os.unlink(name, dir_fd=folder)
        for step in steps:
            if _is_folder(step.after) and not _is_folder(step.before) and step.path not in not_made:
                with attempt(step), self._parent(step.path) as (folder, name):
                    os.mkdir(name, 0o700, dir_fd=folder)
        if moved:
            known = dict(failed)
            remove_folders()
            failed.clear()
            failed.update(known)
            for source, dest in moved.items():
                with attempt(Change(dest, None, None)):
                    ROOT.move(f"{self._root}/{source}", ROOT, f"{self._root}/{dest}")
        remove_folders()
        for step in steps:
            if step.after and not step.after.is_folder:
                with attempt(step):
                    self.put(
                        step.path, step.after, None if _is_folder(step.before) else step.before
                    )
        for step in reversed(steps):
            if step.after and step.after.is_folder and step.path not in failed:
                with attempt(step):
                    self._set_mode(step.path, step.after)
        return list(failed.items())

    def put(self, path: str, entry: Entry, replaces: Entry | None) -> None:
        """A restored file gets a new mtime, so that build tools notice it."""
        with self._parent(path) as (folder, name):
            self._give_up(folder, name, replaces)
            if replaces and _needs_only_mode(replaces, entry, os.lstat(name, dir_fd=folder)):
                self._set_mode(path, entry)
                return
            self._drop_draft(folder)
            try:
                self._make_draft(folder, entry)
                os.rename(self._draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                self._drop_draft(folder)
                raise

    def remove(self, path: str) -> None:
        with suppress(*ABSENT), self._parent(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def _give_up(self, folder: int, name: str, expected: Entry | None) -> None:
        """Raises unless what has that name may go."""
        _check_unchanged(folder, name, expected)
        if expected and expected.is_linked:
            if not self._contents.links.make(folder, name, expected.inode, to_keep=True):
                raise OSError(errno.EPERM, "it is too large to copy, and cannot be linked")

    def _make_draft(self, folder: int, entry: Entry) -> None:
        if entry.is_linked:
            if (source := self._contents.links.find(entry)) is None:
                raise MissingContentError(self._contents.folder)
            os.link(source, self._draft, dst_dir_fd=folder, follow_symlinks=False)
        elif entry.kind == "link":
            os.symlink(self._contents.read(entry.digest), self._draft, dir_fd=folder)
        elif entry.kind == "file":
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
            with open(os.open(self._draft, flags, 0o600, dir_fd=folder), "wb") as file:
                file.writelines(self._contents.chunks(entry.digest))
        else:
            os.mknod(self._draft, entry.mode, dir_fd=folder)
        if entry.kind != "link":
            _chmod(folder, self._draft, entry)

    def _drop_draft(self, folder: int) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._draft, dir_fd=folder)

    def _set_mode(self, path: str, entry: Entry) -> None:
        with self._parent(path, 0o100) as (folder, name):
            _chmod(folder, name, entry)

    def _remove_folder(self, path: str) -> None:
        with suppress(*ABSENT), self._parent(path) as (folder, name):
            ROOT.unlink(f"{self._root}/{path}/{self._draft}")
            os.rmdir(name, dir_fd=folder)

    @contextmanager
    def _parent(self, path: str, rights: int = 0o300) -> Iterator[tuple[int, str]]:
        """The folder that holds `path`, with its owner's `rights` for the time being."""
        above, _, name = (self._root if path == TOP else f"{self._root}/{path}").rpartition("/")
        with entered(above, rights) as folder:
            yield folder, name


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.is_folder


def _needs_only_mode(now: Entry, wanted: Entry, found: os.stat_result) -> bool:
    """A second name of the file may want another mode."""
    is_same = now.kind == wanted.kind == "file" and now.digest == wanted.digest
    return is_same and wanted.is_copied and found.st_nlink == 1


def _check_unchanged(folder: int, name: str, expected: Entry | None) -> None:
    """The user may have saved the file while the question was on the screen."""
    try:
        found = entry_of(os.lstat(name, dir_fd=folder))[:4]
    except FileNotFoundError:
        found = None
    if found != (expected and expected[:4]):
        raise OSError(errno.EEXIST, "it has just been changed")


def _chmod(folder: int, name: str, entry: Entry) -> None:
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, dir_fd=folder)
    try:
        found = os.fstat(handle).st_mode
        if stat.S_IFMT(found) != stat.S_IFMT(entry.mode):
            raise OSError(errno.EEXIST, "it has just been changed")
        if found != entry.mode:
            os.chmod(by_descriptor(handle), stat.S_IMODE(entry.mode))
    finally:
        os.close(handle)
