"""One refresh, in a process and session of its own.

Between the server's answer and the save, the only copy of the login is in memory. The sandbox
can stop or kill flar, and so can the user, but neither reaches this process.
"""

import pickle
import sys
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

import h11
import trio

from flar.adapters.credentials.locks import holding
from flar.adapters.credentials.logins import HostLogin
from flar.adapters.network.dialling import Dialler, RefusedError
from flar.adapters.network.http_headers import Headers, authority, target_of_url
from flar.adapters.network.peer import Peer
from flar.adapters.parsing import formats
from flar.domain import documents, refresh
from flar.domain.agent import RefreshRules
from flar.domain.connections import ConnectionLog
from flar.domain.documents import Document
from flar.domain.egress import is_localhost
from flar.domain.errors import KeyringError
from flar.domain.plan import Routes
from flar.domain.refresh import RefreshPlan
from flar.domain.workspace import Host

MAX_BODY = 256 * 1024
_ACCEPTS = [(b"Accept", b"application/json"), (b"Accept-Encoding", b"identity")]
_GZIP_START = b"\x1f\x8b"
_LOCK_SECONDS = 20
_RACE_SECONDS = 5
# The kernel ends a lease after 45 seconds, and Claude breaks a lock after 60.
_ANSWER_SECONDS = 40


class Job(NamedTuple):
    host: Host
    routes: Routes
    plan: RefreshPlan
    headers: Headers
    fields: Document


class Outcome(NamedTuple):
    """A success holds the real tokens. An error holds only codes."""

    status: int
    answer: Document
    problem: str = ""


def main() -> None:
    outcome = perform(pickle.load(sys.stdin.buffer))
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(pickle.dumps(outcome))


def perform(job: Job) -> Outcome:
    login, rules = HostLogin(job.plan, job.host), job.plan.rules
    try:
        locks = [login.own_lock, *refresh.filled(rules.locks, job.plan, job.host.home)]
        with holding(locks, _LOCK_SECONDS), login.keeping_readers_waiting():
            outcome = _under_lock(job, login)
        is_race_possible = rules.asks_unlocked and outcome.status in (400, 401)
        return (is_race_possible and _await_hosts_refresh(job.plan, login)) or outcome
    except OSError as error:
        problem = str(error.strerror)
    except (KeyringError, RefusedError) as error:
        problem = str(error)
    except ValueError:
        problem = "the host's login is damaged"
    return Outcome(503, {"error": "temporarily_unavailable"}, problem)


def _under_lock(job: Job, login: HostLogin) -> Outcome:
    plan, rules = job.plan, job.plan.rules
    before = login.read()
    if not (real := refresh.token(before, rules, rules.field)):
        return Outcome(400, {"error": "invalid_grant"}, "the host is logged out")
    if refresh.is_renewed(before, plan, time.time()):
        return Outcome(200, refresh.as_answer(before, rules, time.time()))
    login.check_room()
    host, status, answer = trio.run(_ask, job, {**before, **plan.beside})
    if status != 200 or not documents.strings(answer, "access_token"):
        status, problem = status if status >= 400 else 502, f"{host} answered {status}"
        return Outcome(status, refresh.error_codes(answer, real), problem)

    def change(current: Document) -> Document:
        # A new login on the host takes no refresh lock, and is the newer wish.
        is_same = refresh.token(current, rules, rules.field) == real
        return refresh.renewed(current, answer, rules, time.time()) if is_same else current

    return Outcome(200, refresh.as_answer(login.update(change), rules, time.time()))


def _await_hosts_refresh(plan: RefreshPlan, login: HostLogin) -> Outcome | None:
    """The host's agent may have spent the token a moment ago, and be about to save the next."""
    deadline = time.monotonic() + _RACE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        with suppress(BlockingIOError):
            if refresh.is_renewed(now := login.read(), plan, time.time()):
                return Outcome(200, refresh.as_answer(now, plan.rules, time.time()))
    return None


async def _ask(job: Job, login: Document) -> tuple[str, int, Document]:
    """The token host, and its answer."""
    rules, routes = job.plan.rules, job.routes
    result: tuple[str, int, Document] | Exception = TimeoutError(0, "the server does not answer")
    if rules.issuer:
        # This request is flar's own, to a server that the host's login names.
        routes = routes._replace(egress=routes.egress._replace(public=True))
    async with trio.open_nursery() as tasks:
        tasks.cancel_scope.deadline = trio.current_time() + _ANSWER_SECONDS
        dialler = Dialler(lambda: routes, ConnectionLog(time.time), tasks)
        try:
            url = f"https://{authority(rules.host, rules.port)}{rules.path}"
            fields, headers = job.fields, job.headers
            if rules.issuer:
                metadata = await _discover(dialler, login, rules)
                url = metadata["token_endpoint"]
                fields, headers = refresh.own_request(login, job.plan, metadata)
            kind, body = refresh.encoded(refresh.completed(fields, login, rules), rules)
            headers = [*headers, (b"Content-Type", kind), (b"Content-Length", b"%d" % len(body))]
            result = await _request(dialler, "POST", url, headers, body)
        except (OSError, RefusedError) as error:
            result = error
        tasks.cancel_scope.cancel()
    if isinstance(result, Exception):
        raise result
    return result


async def _discover(dialler: Dialler, login: Document, rules: RefreshRules) -> Document:
    if rules.is_issuer_the_endpoint:
        return refresh.stored_metadata(login, rules)
    issuers = (text for path in rules.issuer for text in documents.strings(login, path))
    issuer, named = next(issuers, ""), {}
    is_resource = issuer in documents.strings(login, rules.sends.get("resource", ""))
    for url in refresh.resource_urls(issuer) if is_resource else ():
        _, status, metadata = await _request(dialler, "GET", url, [], b"")
        servers = metadata.get("authorization_servers")
        if status == 200 and servers and isinstance(servers, list):
            issuer, named = str(servers[0]), metadata
            break
    origin = "/".join(issuer.split("/")[:3])
    for url in dict.fromkeys((*refresh.metadata_urls(issuer), *refresh.metadata_urls(origin))):
        _, status, metadata = await _request(dialler, "GET", url, [], b"")
        if status == 200 and documents.strings(metadata, "token_endpoint"):
            return {**metadata, "resource": named.get("resource")}
    raise ConnectionError(0, "its authorisation server names no token endpoint")


async def _request(
    dialler: Dialler, method: str, url: str, headers: Headers, body: bytes
) -> tuple[str, int, Document]:
    """Follows no redirect."""
    try:
        name, port, host, path, is_tls = target_of_url(url)
    except ValueError:
        raise ConnectionError(0, "its token endpoint is no URL") from None
    # On the host's network, a program inside could listen on a local port.
    if not (is_tls or (is_localhost(name) and not dialler.routes().egress.unfiltered)):
        raise ConnectionError(0, f"{name} would get the token without TLS")
    connection = (await dialler.dial(name, port, is_tunnel=True)).socket
    server = Peer(await dialler.secured(connection, name) if is_tls else connection, h11.CLIENT)
    headers = [(b"Host", host.removesuffix(b":443")), *headers, *_ACCEPTS]
    try:
        request = h11.Request(method=method, target=path, headers=headers)
        await server.send(request, h11.Data(data=body), h11.EndOfMessage())
        head, raw = await server.final_answer(), await server.read_body(MAX_BODY)
        # Whatever was asked for: to drop this answer would lose the login.
        if raw.startswith(_GZIP_START):
            raw = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(raw, MAX_BODY)
    except (h11.ProtocolError, zlib.error):
        raise ConnectionError(0, f"{name} sent no valid answer") from None
    if (b"cf-mitigated", b"challenge") in head.headers:
        raise ConnectionError(0, f"{name} answered with a bot challenge, which --login copy avoids")
    return name, head.status_code, formats.parse_untrusted(raw, "json") or {}
