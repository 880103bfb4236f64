"""Hard links to files that are too large to copy. One survives a deletion, but not a write.

A link also keeps a deleted file's space in use. So those made at a launch go when the last run
ends, and only those to files that a run or an undo has taken away are kept.
"""

import errno
import os
from collections.abc import Callable

from flar.adapters.linux.safefs import ROOT
from flar.domain.manifest import Entry

_NO_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSPC)


class HardLinks:
    def __init__(self, folder: str) -> None:
        self._live, self._kept = f"{folder}/links/live", f"{folder}/links/kept"

    def make(self, folder: int, name: str, inode: int, to_keep: bool = False) -> bool:
        """False if the filesystem does not allow it, or another file has taken that name."""
        try:
            with ROOT.sub(self._kept if to_keep else self._live, create=True) as links:
                if not links.stat(str(inode)):
                    ends = {"src_dir_fd": folder, "dst_dir_fd": links.fd}
                    os.link(name, str(inode), **ends, follow_symlinks=False)
                return os.lstat(str(inode), dir_fd=links.fd).st_ino == inode
        except OSError as error:
            if error.errno not in _NO_HARD_LINK:
                raise
            return False

    def find(self, entry: Entry) -> str | None:
        """The link to a file, unless the file has been written since."""
        for path in (f"{self._kept}/{entry.inode}", f"{self._live}/{entry.inode}"):
            found = ROOT.stat(path)
            if found and (found.st_size, found.st_mtime_ns) == (entry.size, entry.mtime):
                return path
        return None

    def keep(self, entry: Entry) -> bool:
        if (path := self.find(entry)) is None:
            return False
        with ROOT.sub(path.rpartition("/")[0]) as links:
            return self.make(links.fd, str(entry.inode), entry.inode, to_keep=True)

    def identities(self) -> list[tuple[int, int]]:
        """The device and inode of each link."""
        folders = (self._live, self._kept)
        found = (ROOT.stat(f"{top}/{name}") for top in folders for name, _ in ROOT.entries(top))
        return [(each.st_dev, each.st_ino) for each in found if each]

    def release(self) -> None:
        ROOT.remove(self._live)

    def keep_only(self, is_needed: Callable[[bytes], bool]) -> None:
        for name, _ in ROOT.entries(self._kept):
            if not is_needed(Entry(0, 0, int(name), 0, 0).as_linked().digest):
                ROOT.unlink(f"{self._kept}/{name}")

    def size(self) -> int:
        """Of the files that have no other name left."""
        found = (ROOT.stat(f"{self._kept}/{name}") for name, _ in ROOT.entries(self._kept))
        return sum(each.st_blocks * 512 for each in found if each and each.st_nlink == 1)
