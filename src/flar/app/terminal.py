"""flar's own lines. They go to stderr: stdout belongs to the agent."""

import os
import sys
from contextlib import suppress


def printable(text: str) -> str:
    """Text from a project or a transcript, with nothing in it that a terminal would act on."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class StandardTerminal:
    def say(self, message: str) -> None:
        with suppress(OSError):
            print(f"flar: {printable(message)}", file=sys.stderr, flush=True)

    def can_ask(self) -> bool:
        return os.isatty(0) and os.isatty(2)

    def confirm(self, question: str) -> bool:
        import termios

        # What was typed, or echoed by the terminal, before the question is no answer to it.
        termios.tcflush(0, termios.TCIFLUSH)
        print(f"flar: {printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
        return os.read(0, 1024).strip().lower() in (b"y", b"yes")
