"""Shows long output through the user's pager, which never comes from a project."""

import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.domain.workspace import Host, Workspace


class HostPager:
    def __init__(self, host: Host) -> None:
        self._host = host

    def wants_colour(self) -> bool:
        environ = self._host.environ
        return os.isatty(1) and not environ.get("NO_COLOR") and environ.get("TERM") != "dumb"

    def show(self, lines: Iterable[str], workspace: Workspace) -> None:
        encoded = (f"{line}\n".encode(errors="backslashreplace") for line in lines)
        command = self._command(workspace) if os.isatty(1) else None
        if command is None:
            sys.stdout.buffer.writelines(encoded)
            return
        environ = {"LESS": "FRX", **self._host.environ, "PATH": trusted_path(self._host, workspace)}
        if os.path.basename(command[0]) == "less":
            command.append("-R")
        pager = subprocess.Popen(command, stdin=subprocess.PIPE, cwd="/", env=environ)
        # Ctrl-C belongs to the pager, and the user may leave it before the end.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            with suppress(BrokenPipeError), pager.stdin or sys.stdout.buffer as pipe:
                pipe.writelines(encoded)
        finally:
            pager.wait()
            signal.signal(signal.SIGINT, handler)

    def _command(self, workspace: Workspace) -> list[str] | None:
        try:
            words = shlex.split(self._host.environ.get("PAGER", "less"))
        except ValueError:
            return None  # A quote is not closed. The output then goes straight to the terminal.
        program = for_the_host(words[0], self._host, workspace) if words else None
        return [program, *words[1:]] if program else None
