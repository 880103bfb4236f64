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
        (asked, ask), (told, tell) = os.pipe(), os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                os.close(ask)
                gc.disable()
                self._preload()
                _serve(asked, tell)
            finally:
                os._exit(0)
        os.close(asked)
        os.close(tell)
        self._ask, self._told = open(ask, "wb"), open(told, "rb")  # noqa: SIM115

    def _call(self, function: str, *arguments: Any) -> None:
        """A function of `sqlite`. What it raises is raised here."""
        self.start()
        try:
            pickle.dump((function, arguments), self._ask)
            self._ask.flush()
            error = pickle.load(self._told)
        except (EOFError, BrokenPipeError):
            raise OSError(errno.ECHILD, "the work on its databases ended early") from None
        if error:
            raise error

    def close(self) -> None:
        if not self._pid:
            return
        os.kill(self._pid, signal.SIGKILL)
        with suppress(BrokenPipeError):
            self._ask.close()
        self._told.close()
        os.waitpid(self._pid, 0)
        self._pid = 0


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
