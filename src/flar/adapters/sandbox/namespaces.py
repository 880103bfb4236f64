"""Work inside a sandbox's namespaces, by a child process. flar creates no namespace itself.

A child that has entered the mounts no longer sees Python's own files, so it can import nothing.
"""

import fcntl
import os
from collections.abc import Callable

from flar.adapters.linux import libc

NS_GET_USERNS = 0xB701
MS_RDONLY, MS_REMOUNT, MS_BIND = 1, 32, 4096


class Namespace:
    def __init__(self, pid: int, kind: str) -> None:
        self._fd = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY | os.O_CLOEXEC)

    def run(self, work: Callable[[], None]) -> bool:
        """Whether `work` ended well, in a child with all rights over this namespace."""
        if (child := os.fork()) == 0:
            try:
                self.enter()
                work()
                os._exit(0)
            finally:
                os._exit(1)
        return os.waitpid(child, 0)[1] == 0

    def output(self, work: Callable[[], bytes]) -> bytes | None:
        """What `work` returns in such a child, up to 64 KiB. None if it does not end well."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

        def send() -> None:
            os.write(writer, work())

        with open(reader, "rb") as answer:
            with open(writer, "wb"):
                has_ended_well = self.run(send)
            return answer.read() if has_ended_well else None

    def enter(self, *others: "Namespace") -> None:
        # bubblewrap may nest a second user namespace; the rights are in the one that owns this.
        libc.call("setns", fcntl.ioctl(self._fd, NS_GET_USERNS), 0)
        for each in (self, *others):
            libc.call("setns", each._fd, 0)


def make_read_only(mount_point: bytes) -> None:
    # The flags that the host's mount has are locked, and must be repeated.
    inherited = os.statvfs(mount_point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    libc.call("mount", None, mount_point, None, MS_REMOUNT | MS_BIND | MS_RDONLY | inherited, None)
