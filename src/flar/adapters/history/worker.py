"""A child that does the database work of a seeding.

It loads SQLAlchemy on another core while the files are surveyed, and takes that memory with it.
"""

import errno
import gc
import os
import pickle
import signal
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from flar.domain.agent import Database
from flar.domain.history import Source


class DatabaseWorker:
    def __init__(self, preload: Callable[[], object]) -> None:
        """`preload` imports the database code."""
        self._preload, self._pid = preload, 0

    def fork_rows(
        self,
        source: Source,
        name: str,
        dest: str,
        rules: Database,
        ids: Collection[str],
        folders: Collection[str],
    ) -> None:
        self._call("fork_rows", source, name, dest, rules, ids, folders)

    def snapshot(self, home: str, name: str, dest: str) -> None:
        self._call("snapshot", home, name, dest)

    def start(self) -> None:
        if self._pid:
            return
        (calls_in, calls_out), (answers_in, answers_out) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(calls_out)
                gc.disable()
                self._preload()
                _serve(calls_in, answers_out)
            finally:
                os._exit(0)
        os.close(calls_in)
        os.close(answers_out)
        self._calls, self._answers = open(calls_out, "wb"), open(answers_in, "rb")  # noqa: SIM115

    def _call(self, function: str, *arguments: Any) -> None:
        """A function of `sqlite`. What it raises is raised here."""
        self.start()
        try:
            pickle.dump((function, arguments), self._calls)
            self._calls.flush()
            error = pickle.load(self._answers)
        except (EOFError, BrokenPipeError):
            raise OSError(errno.ECHILD, "the work on its databases ended early") from None
        if error:
            raise error

    def close(self) -> None:
        if not self._pid:
            return
        os.kill(self._pid, signal.SIGKILL)
        # Closing flushes, and the child is gone.
        with suppress(BrokenPipeError):
            self._calls.close()
        self._answers.close()
        os.waitpid(self._pid, 0)
        self._pid = 0


def _serve(calls_in: int, answers_out: int) -> None:
    from flar.adapters.history import sqlite

    with open(calls_in, "rb") as calls, open(answers_out, "wb", 0) as answers:
        while True:
            function, arguments = pickle.load(calls)
            try:
                getattr(sqlite, function)(*arguments)
                pickle.dump(None, answers)
            except (OSError, ValueError) as error:
                pickle.dump(error, answers)
