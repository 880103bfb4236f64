"""The watcher's process: a pass over a repository whenever either side has changed."""

import os
import resource
import select
import time
from functools import partial

from flar.adapters.git.client import Git
from flar.adapters.git.locating import Locator
from flar.adapters.git.mirror import Mirror, Touched, mirrors_of
from flar.adapters.git.store import GitStore
from flar.adapters.linux.inotify import IN_ATTRIB, IN_Q_OVERFLOW, SAVED, Inotify
from flar.domain.gitlayout import Conditions, GitLayout
from flar.domain.run import Finding, Report

# One git command writes several files. A pass waits for a pause, but not for long.
# In a series of commands it waits longer, or it would take a whole core from them.
_PAUSE_SECONDS, _PAUSE_IN_SERIES_SECONDS, _MAX_WAIT_SECONDS = 0.008, 0.025, 0.06
_FIRST_RETRY, _LAST_RETRY = 0.005, 2.0
_POLL_SECONDS = 0.05
_IN_IGNORED = 0x8000


def keep_in_step(store: GitStore, git: Git, layout: GitLayout, ended: int, report: Report) -> None:
    """Until the descriptor `ended` is readable."""
    # Each repository takes two descriptors.
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    loop, locator = _Loop(store, ended, report), Locator(git, layout.writable)
    for name, repository in mirrors_of([layout]).items():
        # The finisher answers for one that cannot be found.
        if host := locator.open(name, repository):
            loop.add(Mirror(name, host, store.folder_for(name), git, repository))
    loop.run()


class _Task:
    def __init__(self, mirror: Mirror) -> None:
        self.mirror = mirror
        self.touched: Touched | None = None
        """None if everything is to be looked at."""
        self.pause = _FIRST_RETRY
        self.latest = 0.0
        """When the next pass starts even if changes keep coming."""
        self.last_pass = 0.0
        """When it ended."""
        self.is_polled = False


class _Loop:
    def __init__(self, store: GitStore, ended: int, report: Report) -> None:
        self._store, self._ended, self._report = store, ended, report
        self._inotify = Inotify()
        self._tasks: list[_Task] = []
        self._folders: dict[int, tuple[_Task, int, str]] = {}
        self._due: dict[_Task, float] = {}
        self._problems: set[str] = set()
        self._poll = select.poll()
        for fd in (ended, self._inotify.fd):
            self._poll.register(fd, select.POLLIN)

    def add(self, mirror: Mirror) -> None:
        task = _Task(mirror)
        for side, gitdir in enumerate((mirror.host, mirror.private)):
            gitdir.on_folder = partial(self._watch, task, side)
        # The first look at a thousand repositories must not hold up one that has a change.
        self._due[task] = time.monotonic() + len(self._tasks) * 0.002
        self._tasks.append(task)

    def run(self) -> None:
        while True:
            task = min(self._due, key=self._due.__getitem__, default=None)
            wait = max(0.0, self._due[task] - time.monotonic()) * 1000 if task else None
            ready = [fd for fd, _ in self._poll.poll(wait)]
            if self._ended in ready:
                break
            self._take_events()
            if task and self._due[task] <= time.monotonic():
                self._sync(task)
        # The finisher may not find one that the user has moved.
        for task in self._tasks:
            if task.mirror.host.path != task.mirror.path:
                task.touched = None
                self._sync(task)

    def _watch(self, task: _Task, side: int, folder: str, fd: int) -> None:
        if (number := self._inotify.add(fd, SAVED | IN_ATTRIB)) < 0:
            task.is_polled = True
        else:
            self._folders[number] = (task, side, f"{folder}/" if folder else "")

    def _take_events(self) -> None:
        for number, mask, name in self._inotify.events():
            if mask & IN_Q_OVERFLOW:
                for task in self._tasks:
                    task.touched = None
                    self._schedule(task, 0)
            elif name and number in self._folders and not name.startswith("flar-draft-"):
                task, side, folder = self._folders[number]
                if not name.endswith(".lock"):
                    if task.touched:
                        task.touched[side].add(folder + name)
                    task.pause = _FIRST_RETRY
                    now = time.monotonic()
                    task.latest = task.latest or now + _MAX_WAIT_SECONDS
                    is_series = side and now < task.last_pass + _MAX_WAIT_SECONDS
                    pause = _PAUSE_IN_SERIES_SECONDS if is_series else _PAUSE_SECONDS
                    self._due[task] = min(now + pause, task.latest)
                elif task.mirror.is_pending:
                    self._schedule(task, task.pause)
            elif mask & _IN_IGNORED:
                self._folders.pop(number, None)

    def _schedule(self, task: _Task, seconds: float) -> None:
        due = time.monotonic() + seconds
        self._due[task] = min(due, self._due.get(task, due))

    def _sync(self, task: _Task) -> None:
        mirror, began = task.mirror, time.monotonic()
        touched, task.touched = task.touched, (set(), set())
        self._due.pop(task, None)
        task.latest = 0.0
        task.pause = min(2 * task.pause, _LAST_RETRY)
        if mirror.is_gone:
            return
        try:
            with self._store.locked():
                if live := self._store.live():
                    mirror.sync(Conditions.of(live, self._store.ended()), touched)
        except OSError as error:
            # A full disk must not end the run. The finisher delivers what is left, or says why not.
            task.touched = None
            self._schedule(task, task.pause)
            problem = os.strerror(error.errno) if error.errno else str(error.strerror)
            if task.pause == _LAST_RETRY and problem not in self._problems:
                self._problems.add(problem)
                self._report(
                    Finding(f"for a while, {mirror.path} was not kept in step: {problem}.")
                )
        task.last_pass = time.monotonic()
        if task.is_polled:
            # The user's inotify watches have run out. At most a tenth of the time goes on this.
            task.touched = None
            busy = (task.last_pass - began) * 10 * len(self._tasks)
            self._schedule(task, max(_POLL_SECONDS, busy))
