"""flar's own lines. They go to stderr: stdout belongs to the agent."""

import os
import sys


def printable(text: str) -> str:
    """Text from a project or a transcript, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class StandardTerminal:
    def say(self, message: str) -> bool:
        line = f"flar: {printable(message)}\n".encode(sys.stderr.encoding, "backslashreplace")
        try:
            with open(2, "wb", closefd=False) as stderr:
                stderr.write(line)
        except OSError:
            return False
        return True

    def is_watched(self) -> bool:
        return os.isatty(2)

    def can_ask(self) -> bool:
        return os.isatty(0) and os.isatty(2)

    def confirm(self, question: str) -> bool:
        import termios

        # What was typed, or echoed by the terminal, before the question is no answer to it.
        termios.tcflush(0, termios.TCIFLUSH)
        print(f"flar: {printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        return os.read(0, 1024).strip().lower() in (b"y", b"yes")
