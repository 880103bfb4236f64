"""A child that does the database work of a seeding.

It loads SQLAlchemy on another core while the files are surveyed, and takes that memory with it.
"""

import errno
import gc
import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any


class DatabaseWorker:
    def __init__(self, preload: Callable[[], object]) -> None:
        (asked, ask), (told, tell) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(ask)
                gc.disable()
                preload()
                _serve(asked, tell)
            finally:
                os._exit(0)
        os.close(asked)
        os.close(tell)
        self._ask, self._told = open(ask, "wb"), open(told, "rb")  # noqa: SIM115

    def call(self, function: str, *arguments: Any) -> None:
        """A function of `sqlite`. What it raises is raised here."""
        try:
            pickle.dump((function, arguments), self._ask)
            self._ask.flush()
            error = pickle.load(self._told)
        except (EOFError, BrokenPipeError):
            raise OSError(errno.ECHILD, "the work on its databases ended early") from None
        if error:
            raise error

    def close(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self._ask.close()
        self._told.close()
        os.waitpid(self._pid, 0)


def _serve(asked: int, tell: int) -> None:
    from flar.adapters.history import sqlite

    with open(asked, "rb") as calls, open(tell, "wb", 0) as answers:
        while True:
            function, arguments = pickle.load(calls)
            try:
                getattr(sqlite, function)(*arguments)
                pickle.dump(None, answers)
            except (OSError, ValueError) as error:
                pickle.dump(error, answers)
