"""Starts one more command in a live sandbox, confined as bubblewrap confines the first."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
from collections.abc import Mapping
from itertools import count
from typing import NoReturn

from flar.adapters.linux import libc
from flar.adapters.live.entry import Entry, entry_to
from flar.adapters.sandbox import init, seccomp
from flar.adapters.sandbox.namespaces import NS_GET_USERNS
from flar.adapters.terminal.streams import StandardStreams
from flar.domain import environment
from flar.domain.errors import SandboxError
from flar.domain.run import Report, Run
from flar.domain.workspace import Host

PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_CAPBSET_DROP = 4, 22, 24
PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER, CAPABILITY_VERSION_3 = 38, 2, 0x20080522
_ERRORS = 5
# These come from the terminal in which the shell runs, not from the run's.
_OWN = environment.TERMINAL_AND_LOCALE


class LiveShell:
    def __init__(self, host: Host, streams: StandardStreams) -> None:
        self._host, self._streams = host, streams

    def run(self, run: Run, command: tuple[str, ...], report: Report) -> int:
        """With no command, the user's shell."""
        entry, streams, channel = entry_to(run), self._streams, init.InitChannel()
        own = {each.name: each.value for each in environment.passed(self._host.environ, _OWN, "")}
        variables = {k: v for k, v in entry.variables.items() if k not in _OWN} | own
        passed, reopened = streams.prepare(init.TERMINAL)
        command = command or (variables.get("SHELL", "/bin/sh"),)
        line = init.command_line(command, reopened, streams.has_terminal)
        errors, inlet = os.pipe()
        fds = {init.STDERR if number == 2 else number: fd for number, fd in passed.items()}
        fds |= {init.CHANNEL: channel.theirs, _ERRORS: inlet}
        if (child := os.fork()) == 0:
            _enter_and_run(entry, line, variables | {"PWD": entry.cwd}, fds)
        for fd in fds.values():
            os.close(fd)
        status = None
        try:
            if problem := os.read(errors, 4096):
                raise SandboxError(f"cannot enter run {run.id}: {problem.decode()}.")
            channel.receive()
            streams.open(entry.root)
            channel.answer(streams.terminal_number)
            if pid := channel.receive():
                streams.relay(pid, channel)
                channel.answer()
            status = _exit_status(child)
            return status
        finally:
            streams.close(report, status)


def _enter_and_run(
    entry: Entry, line: list[str], variables: Mapping[str, str], fds: dict[int, int]
) -> NoReturn:
    errors = fds[_ERRORS]
    try:
        program = seccomp.program(os.uname().machine, entry.userns)
        os.setpgid(0, 0)
        _enter(entry)
        os.chdir(entry.cwd)
        _keep_only(fds)
        errors = _ERRORS
        _drop_privileges(program)
        # Only a child is in the PID namespace. This process waits outside, for the exit status.
        if child := os.fork():
            os.closerange(0, _ERRORS + 1)
            os._exit(_exit_status(child))
        os.setsid()
        for each in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(each, signal.SIG_DFL)
        os.set_inheritable(_ERRORS, False)
        os.execve(line[0], line, variables)
    except OSError as error:
        os.write(errors, str(error.strerror).encode())
    finally:
        os._exit(SandboxError.status)


def _enter(entry: Entry) -> None:
    namespaces = dict(entry.namespaces)
    own = {kind: os.stat(f"/proc/self/ns/{kind}") for kind in namespaces}
    user, owner = namespaces.pop("user"), fcntl.ioctl(namespaces["mnt"], NS_GET_USERNS)
    libc.call("setns", owner, 0)
    for kind, fd in namespaces.items():
        if not os.path.samestat(own[kind], os.fstat(fd)):
            libc.call("setns", fd, 0)
    # bubblewrap may have nested a second user namespace in the one that owns the others.
    if not os.path.sameopenfile(owner, user):
        libc.call("setns", user, 0)


def _keep_only(fds: dict[int, int]) -> None:
    """Moves each to its number, and closes the rest. A missing standard stream is /dev/null."""
    fds = dict.fromkeys((0, 1, 2), os.open(os.devnull, os.O_RDWR)) | fds
    high = {to: fcntl.fcntl(fd, fcntl.F_DUPFD, _ERRORS + 1) for to, fd in fds.items()}
    os.closerange(0, _ERRORS + 1)
    for to, fd in high.items():
        os.dup2(fd, to)
    os.closerange(_ERRORS + 1, os.sysconf("SC_OPEN_MAX"))


def _drop_privileges(program: bytes) -> None:
    try:
        for capability in count():
            libc.call("prctl", PR_CAPBSET_DROP, capability, 0, 0, 0)
    except OSError as error:
        if error.errno != errno.EINVAL:  # That comes past the kernel's last capability.
            raise
    libc.call("capset", struct.pack("Ii", CAPABILITY_VERSION_3, 0), bytes(24))
    libc.call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Until the exec, this process has the host's environment. The sandbox must not look into it.
    libc.call("prctl", PR_SET_DUMPABLE, 0, 0, 0, 0)
    code = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    libc.call("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, header, 0, 0)


def _exit_status(pid: int) -> int:
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status if status >= 0 else 128 - status
