"""Standard streams that are files. The sandbox gets a copy of the input, and a pipe for output."""

import fcntl
import os
import threading
from contextlib import suppress

from flar.adapters.linux import libc
from flar.adapters.linux.polling import readable
from flar.domain.errors import UsageError
from flar.domain.run import Finding, Report

MAX_INPUT = 1 << 30
_CHUNK = 1 << 20


class InputCopy:
    """Afterwards the original stands where the copy was read to."""

    def __init__(self, original: int) -> None:
        self._original, self._start = original, os.lseek(original, 0, os.SEEK_CUR)
        if os.fstat(original).st_size - self._start > MAX_INPUT:
            raise UsageError(
                "standard input is a file of over 1 GiB. Pipe it in: cat FILE | flar ..."
            )
        self.fd = libc.memfd(b"")
        if fcntl.fcntl(original, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
            with open(self.fd, "wb", closefd=False) as copy:
                while chunk := os.read(original, _CHUNK):
                    copy.write(chunk)
            os.lseek(self.fd, 0, os.SEEK_SET)

    def close(self) -> None:
        read = os.lseek(self.fd, 0, os.SEEK_CUR)
        end = max(os.fstat(self._original).st_size, self._start)
        os.lseek(self._original, min(self._start + read, end), os.SEEK_SET)


class OutputFile:
    """Adds to a file whatever is written to `inlet`."""

    def __init__(self, fd: int) -> None:
        self.fd = os.dup(fd)
        self._outlet, self.inlet = os.pipe()
        with suppress(PermissionError):  # Past the user's limit, the default size serves.
            fcntl.fcntl(self.inlet, fcntl.F_SETPIPE_SZ, _CHUNK)
        self._stop = os.eventfd(0, os.EFD_CLOEXEC)
        self._thread: threading.Thread | None = None
        self._error: OSError | None = None

    def start(self) -> None:
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def close(self, report: Report) -> None:
        os.eventfd_write(self._stop, 1)
        if self._thread:
            self._thread.join()
        else:
            self._copy()
        if self._error:
            report(Finding(f"not all of the output could be written: {self._error.strerror}."))

    def _copy(self) -> None:
        is_last = False
        while not is_last:
            # A process that `flar shell` has left in the background may keep the pipe open.
            is_last = self._stop in readable([self._outlet, self._stop], None)
            data = os.read(self._outlet, _CHUNK) if readable([self._outlet], 0) else b""
            is_last |= not data
            try:
                while data:
                    data = data[os.write(self.fd, data) :]
            except OSError as error:
                self._error = error
