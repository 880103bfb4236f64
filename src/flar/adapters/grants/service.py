"""The grants `fetch`, `push` and `sign`, as a planner and a service of a run.

A run without them pays for three small files. All else is imported when it is first needed.
"""

import os
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from flar.adapters.grants import inside
from flar.adapters.linux.safefs import ROOT
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.connections import ConnectionLog
from flar.domain.plan import PlanFragment, Step
from flar.domain.run import Report, Run
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from flar.adapters.grants.project import Project
    from flar.adapters.grants.requests import Requests
    from flar.adapters.sandbox.loop import Loop

# Not localhost, whose ports are the sandbox's to use and `--publish auto` opens to the host.
_LFS_ADDRESS = "127.0.0.2"
_UNSIGNED = inside.Additions(overrides=[("commit.gpgsign", "false"), ("tag.gpgsign", "false")])
_DESCRIPTIONS = {
    "fetch": "let git fetch from the host's remotes",
    "push": "let git fetch from the host's remotes, and push branches to them",
    "sign": "let git sign commits and tags with your key",
}


class GitGrants:
    def __init__(
        self,
        host: Host,
        connections: ConnectionLog,
        store_of: Callable[[Workspace], str],
        gitdirs_of: Callable[[Run], Sequence[str]],
    ) -> None:
        """`gitdirs_of` gives the host's git directories in a run's project, its own first."""
        self._host, self._connections = host, connections
        self._store_of, self._gitdirs_of = store_of, gitdirs_of
        self._project: Project | None = None
        self._requests: Requests | None = None
        self._loop: Loop | None = None
        self._lfs_listener: socket.socket | None = None
        self._lfs_url = ""

    def plan(self, run: Run) -> PlanFragment:
        granted = _granted(run)
        if run.policy.network == "none":
            granted = [grant for grant in granted if grant == "sign"]
        read = partial(self._read_project, run)
        steps = (Step(f"{_DESCRIPTIONS[each]} (--grant {each})", read, "start") for each in granted)
        return PlanFragment(steps=tuple(steps), notices=tuple(_notices(run)))

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        self._fifo = open(inside.install(sandbox.root, self._host.home), "rb", 0)  # noqa: SIM115
        sandbox.listeners.append(self._fifo)
        self._configure()

    def widen(self, sandbox: LiveSandbox) -> list[str]:
        """The host's config is read anew, so this also takes in a remote that the user added."""
        self._sandbox, self._project = sandbox, None
        self._configure()
        return _notices(sandbox.run)

    async def serve(self, loop: "Loop") -> None:
        from flar.adapters.grants.callers import listen

        self._loop = loop
        self._serve_lfs()
        sandbox = self._sandbox
        await listen(self._fifo.fileno(), sandbox.root, lambda *asked: self._answers().take(*asked))

    def close(self, report: Report) -> None:
        self._fifo.close()
        if self._lfs_listener:
            self._lfs_listener.close()
        ROOT.remove(f"{self._sandbox.run.folder}/grants")

    def _read_project(self, run: Run) -> None:
        if self._project is None:
            from flar.adapters.grants.project import Project

            store = self._store_of(run.workspace)
            self._project = Project(self._host, run, store, self._gitdirs_of(run))

    def _current_project(self) -> "Project":
        self._read_project(self._sandbox.run)
        assert self._project
        return self._project

    def _configure(self) -> None:
        sandbox, additions = self._sandbox, _UNSIGNED
        if _granted(sandbox.run):
            from flar.adapters.grants import settings
            from flar.domain.grants import reaches_remotes

            project, policy = self._current_project(), sandbox.run.policy
            if "sign" in policy.grants:
                additions = settings.for_signing(project, self._host.home)
            if reaches_remotes(policy):
                self._listen_for_lfs()
                additions = settings.with_remotes(additions, project, self._lfs_url)
        inside.configure(sandbox.root, self._host.home, additions)

    def _listen_for_lfs(self) -> None:
        if self._lfs_listener:
            return
        self._lfs_listener = listener = self._sandbox.new_socket(socket.AF_INET)
        listener.bind((_LFS_ADDRESS, 0))
        listener.listen()
        self._sandbox.listeners.append(listener)
        # On the host's network, other users can reach the port.
        self._lfs_url = f"http://{_LFS_ADDRESS}:{listener.getsockname()[1]}/{os.urandom(16).hex()}"
        self._serve_lfs()

    def _serve_lfs(self) -> None:
        if (loop := self._loop) and self._lfs_listener:
            loop.listen(self._lfs_listener, lambda fd: self._answers().accept_lfs(loop, fd))

    def _answers(self) -> "Requests":
        if self._requests is None:
            from flar.adapters.grants.access import Access
            from flar.adapters.grants.requests import Requests

            access = Access(self._current_project, lambda: self._sandbox.run, self._connections)
            self._requests = Requests(access, lambda: self._lfs_url)
        return self._requests


def _granted(run: Run) -> list[str]:
    return [grant for grant in _DESCRIPTIONS if grant in run.policy.grants]


def _notices(run: Run) -> list[str]:
    if run.policy.network == "none" and {"fetch", "push"} & set(run.policy.grants):
        return ["with -network none, git reaches no remote. With -network restricted it would."]
    return []
