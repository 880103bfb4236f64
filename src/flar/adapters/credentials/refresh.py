"""One refresh, in a process and session of its own.

Between the server's answer and the save, the only copy of the login is in memory. The sandbox
can stop or kill flar, and so can the user, but neither reaches this process.
"""

import pickle
import sys
import time
from contextlib import suppress
from typing import NamedTuple

import h11
import trio

from flar.adapters.credentials.locks import holding
from flar.adapters.credentials.logins import HostLogin
from flar.adapters.network.dialling import Dialler, RefusedError
from flar.adapters.network.http_headers import Headers, authority
from flar.adapters.network.peer import Peer
from flar.adapters.parsing import formats
from flar.domain import documents, refresh
from flar.domain.connections import ConnectionLog
from flar.domain.documents import Document
from flar.domain.errors import KeyringError
from flar.domain.plan import Routes
from flar.domain.refresh import RefreshPlan
from flar.domain.workspace import Host

MAX_BODY = 256 * 1024
_LOCK_SECONDS = 20
_RACE_SECONDS = 5
# The kernel ends a lease after 45 seconds, and Claude breaks a lock after 60.
_ANSWER_SECONDS = 40


class Job(NamedTuple):
    host: Host
    routes: Routes
    renewal: RefreshPlan
    headers: Headers
    fields: Document


class Outcome(NamedTuple):
    """Fit for the sandbox."""

    status: int
    answer: Document
    problem: str = ""


def main() -> None:
    outcome = perform(pickle.load(sys.stdin.buffer))
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(pickle.dumps(outcome))


def perform(job: Job) -> Outcome:
    login, rules = HostLogin(job.renewal, job.host), job.renewal.rules
    try:
        with holding(rules.locks, login.folder, _LOCK_SECONDS), login.keeping_readers_waiting():
            outcome = _under_lock(job, login)
        is_race_possible = rules.asks_unlocked and outcome.status in (400, 401)
        return (is_race_possible and _await_hosts_refresh(job.renewal, login)) or outcome
    except OSError as error:
        problem = str(error.strerror)
    except (KeyringError, RefusedError) as error:
        problem = str(error)
    except ValueError:
        problem = "the host's login is damaged"
    return Outcome(503, {"error": "temporarily_unavailable"}, problem)


def _under_lock(job: Job, login: HostLogin) -> Outcome:
    renewal, rules = job.renewal, job.renewal.rules
    before = login.read()
    if not (real := refresh.token(before, rules, rules.field)):
        return Outcome(400, {"error": "invalid_grant"}, "the host is logged out")
    if standing := refresh.standing_answer(before, renewal, time.time()):
        return Outcome(200, standing)
    login.check_room()
    status, body = trio.run(
        _post, job, *refresh.encoded(refresh.completed(job.fields, before, rules), rules)
    )
    answer = formats.parse_untrusted(body, "json") or {}
    if status != 200 or not documents.strings(answer, "access_token"):
        status, problem = status if status >= 400 else 502, f"{rules.host} answered {status}"
        return Outcome(status, refresh.error_codes(answer, real), problem)

    def change(current: Document) -> Document:
        # A new login on the host takes no refresh lock, and is the newer wish.
        is_same = refresh.token(current, rules, rules.field) == real
        return refresh.renewed(current, answer, rules, time.time()) if is_same else current

    login.update(change)
    return Outcome(200, refresh.cleaned(answer, renewal, real))


def _await_hosts_refresh(renewal: RefreshPlan, login: HostLogin) -> Outcome | None:
    """The host's agent may have spent the token a moment ago, and be about to save the next."""
    deadline = time.monotonic() + _RACE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(BlockingIOError):
            if standing := refresh.standing_answer(login.read(), renewal, time.time()):
                return Outcome(200, standing)
    return None


async def _post(job: Job, kind: bytes, body: bytes) -> tuple[int, bytes]:
    rules = job.renewal.rules
    headers = [
        (b"Host", authority(rules.host, rules.port).removesuffix(":443").encode()),
        *job.headers,
        (b"Accept", b"application/json"),
        (b"Content-Type", kind),
        (b"Content-Length", b"%d" % len(body)),
    ]
    request = h11.Request(method="POST", target=rules.path, headers=headers)
    result: tuple[int, bytes] | Exception = TimeoutError(0, f"{rules.host} does not answer")
    async with trio.open_nursery() as tasks:
        tasks.cancel_scope.deadline = trio.current_time() + _ANSWER_SECONDS
        dialler = Dialler(lambda: job.routes, ConnectionLog(time.time), tasks)
        try:
            outbound = await dialler.dial(rules.host, rules.port, is_tunnel=True)
            server = Peer(await dialler.secured(outbound.socket, rules.host), h11.CLIENT)
            await server.send(request, h11.Data(data=body), h11.EndOfMessage())
            result = (await server.final_answer()).status_code, await server.read_body(MAX_BODY)
        except (OSError, RefusedError) as error:
            result = error
        except h11.ProtocolError:
            result = ConnectionError(0, f"{rules.host} sent no valid answer")
        tasks.cancel_scope.cancel()
    if isinstance(result, Exception):
        raise result
    return result
