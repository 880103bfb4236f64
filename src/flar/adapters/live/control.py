"""The channel by which `flar allow` widens a live run.

A request is a file in the run's folder, and a connection only says that there is one. So a run
that is suspended takes it up when it resumes, and only who can write flar's state can ask.
"""

import json
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import ROOT
from flar.adapters.live import sockets
from flar.adapters.parsing.validation import load_record, plain
from flar.adapters.sandbox.live import LiveSandbox
from flar.adapters.state.record import record_widening
from flar.domain import widening
from flar.domain.errors import FlarError, describe
from flar.domain.policy import Settings
from flar.domain.run import Finding, Report, Run
from flar.domain.widening import Widening

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

MAX_REQUEST = 1 << 20
_REQUESTS = "requests"
_ANSWER_SECONDS = 30


class Widenable(Protocol):
    def widen(self, sandbox: LiveSandbox) -> list[str]:
        """Follows the sandbox's new plan, or raises and changes nothing. Returns what to say."""


def parse_request(raw: bytes) -> Widening:
    """Raises FlarError for anything but a valid one."""
    try:
        request = load_record(Widening, raw)
    except (ValueError, RecursionError) as error:
        raise FlarError(f"the request is not valid ({error}). Use the run's own flar.") from None
    return request._replace(settings=widening.checked(request.settings, "/", "/"))


class ControlService:
    def __init__(self, services: Sequence[Widenable]) -> None:
        self._services = services

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox = sandbox
        self._listener = sockets.listen(sandbox.run, sockets.CONTROL)
        sandbox.listeners.append(self._listener)

    async def serve(self, loop: "Loop") -> None:
        loop.relay.listen(self._listener, self._take_requests)

    def close(self, report: Report) -> None:
        self._listener.close()

    def _take_requests(self, fd: int) -> None:
        """Closing the connection says that each request has its answer."""
        folder = f"{self._sandbox.run.folder}/{_REQUESTS}"
        with socket.socket(fileno=fd):
            for path in list(ROOT.glob("*.request", folder)):
                try:
                    answer = {"lines": self._widen(parse_request(ROOT.read(path, MAX_REQUEST)))}
                except (FlarError, OSError) as error:
                    answer = {"error": [describe(error)]}
                    self._sandbox.report(Finding(f"`flar allow` failed: {describe(error)}"))
                ROOT.unlink(path)
                with suppress(OSError):  # On a full disk the client says that it has no answer.
                    ROOT.write(path.removesuffix("request") + "answer", json.dumps(answer).encode())

    def _widen(self, request: Widening) -> list[str]:
        """No service can take a change back. So grants go alone, before any port is opened."""
        grants = Settings(grants=request.settings.grants)
        if not grants.explicit or grants == request.settings:
            return self._apply(request)
        lines = self._apply(Widening(grants))
        try:
            return list(dict.fromkeys(lines + self._apply(request)))
        except (FlarError, OSError) as error:
            raise FlarError(f"{describe(error)} Only --grant was allowed.") from None

    def _apply(self, request: Widening) -> list[str]:
        sandbox = self._sandbox
        run, plan = sandbox.run, sandbox.plan
        sandbox.run = run._replace(policy=run.policy.overridden_by(request.settings))
        try:
            sandbox.plan = widening.widened(plan, sandbox.run.policy, request.mounts)
            lines = [line for service in self._services for line in service.widen(sandbox)]
        except (FlarError, OSError):
            sandbox.run, sandbox.plan = run, plan
            raise
        record_widening(run, request.settings)
        return lines


def send(run: Run, request: Widening) -> list[str] | None:
    """What the run says to it. None if it is suspended, and will take it up when it resumes."""
    path = f"{run.folder}/{_REQUESTS}/{time.time_ns()}-{os.getpid()}"
    ROOT.write(f"{path}.request", json.dumps(plain(request)).encode())
    try:
        connection = sockets.connect(run, sockets.CONTROL)
    except (FlarError, OSError):
        ROOT.unlink(f"{path}.request")  # The next connection would have it applied.
        raise
    with connection:
        supervisor, deadline = (
            sockets.peer_pid(connection.fileno()),
            time.monotonic() + _ANSWER_SECONDS,
        )
        while not readable([connection.fileno()], 0.05) and time.monotonic() < deadline:
            if _is_stopped(supervisor):
                return None
    raw = ROOT.read_or_none(f"{path}.answer", MAX_REQUEST)
    if raw is None:
        raise FlarError(f"run {run.id} has not answered. `flar ps --json` shows what it may do.")
    ROOT.unlink(f"{path}.answer")
    answer: dict[str, list[str]] = json.loads(raw)
    if "error" in answer:
        raise FlarError(*answer["error"])
    return answer["lines"]


def _is_stopped(pid: int) -> bool:
    # The name comes first, in brackets, and may itself hold brackets and spaces.
    with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/stat", "rb") as status:
        return status.read().rpartition(b")")[2].split()[0] == b"T"
    return False
