"""The sandbox's first process, a fixed shell script, and flar's end of the channel to it.

The script holds the command back until flar has checked the sandbox. It then starts the command
as its child and, on a terminal, as a job: the kernel drops Ctrl-Z for a process group that has no
parent in its session. See docs/adr/0003-start-barrier.md.
"""

import socket
import struct
from collections.abc import Mapping
from contextlib import suppress

CHANNEL, STDERR = 3, 4
TERMINAL = "/dev/pts/$flar_answer"
"""flar's first answer is the number of a terminal that it has made in the sandbox's devpts."""

# When memory runs out, the kernel picks the largest process inside before any outside.
_KILLED_FIRST = "echo 1000 >/proc/self/oom_score_adj"
# Tells flar, and waits. If flar dies instead of answering, nothing goes on.
_ASK_FLAR = f"echo >&{CHANNEL} && read -r flar_answer <&{CHANNEL} || exit 125"
_RUN_COMMAND = f"""exec 2>/dev/null
({_ASK_FLAR}; exec "$@" 2>&{STDERR} {CHANNEL}>&- {STDERR}>&-); flar_status=$?
while kill -0 %%; do {_ASK_FLAR}; fg >/dev/null; flar_status=$?; done
exit $flar_status"""


def command_line(
    command: tuple[str, ...], reopened: Mapping[int, str], has_terminal: bool
) -> list[str]:
    """`reopened` gives, for standard streams, the device inside that they are to be."""
    opens = "".join(f" {STDERR if fd == 2 else fd}<>{path}" for fd, path in reopened.items())
    # Without job control the command shares the shell's process group, and may send it SIGINT.
    script = f"trap : INT; {_RUN_COMMAND}"
    if has_terminal:
        # The session's leader opens the terminal, which makes that its controlling terminal.
        script = f"exec /bin/sh -m -c '{_RUN_COMMAND}' flar \"$@\" 2<>{TERMINAL}"
    script = f"{_KILLED_FIRST}; {_ASK_FLAR}; exec{opens}; {script}"
    return ["/bin/sh", "-c", script, "flar", *command]


class InitChannel:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.theirs = theirs.detach()

    def receive(self) -> int | None:
        """The id, on the host, of the process that waits for an answer. None if init has ended."""
        with suppress(ConnectionResetError):
            message, ancillary, _, _ = self.socket.recvmsg(1, socket.CMSG_SPACE(12))
            if message:
                pid: int = struct.unpack("iII", ancillary[0][2])[0]
                return pid
        return None

    def answer(self, number: int = 0) -> None:
        # If init has ended, or does not read, there is nobody to tell.
        with suppress(ConnectionError, BlockingIOError):
            self.socket.send(b"%d\n" % number, socket.MSG_DONTWAIT)
