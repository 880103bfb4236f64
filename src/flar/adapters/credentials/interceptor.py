"""Answers for the hosts that a credential belongs to, and puts the real values in."""

import socket
from functools import lru_cache, partial
from ssl import SSLContext

import h11
import trio
from trio.socket import SocketType

from flar.adapters.credentials.answers import ScrubbedAnswer, TokenAnswer
from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.refresh import MAX_BODY
from flar.adapters.credentials.refresher import Refresher
from flar.adapters.network import tls
from flar.adapters.network.connecting import is_own
from flar.adapters.network.dialling import Dialler
from flar.adapters.network.http_forwarder import AnswerError, HttpForwarder
from flar.adapters.network.http_headers import Target, authority, direct_target, forwarded
from flar.adapters.network.interception import Onward
from flar.adapters.network.peer import Peer
from flar.adapters.network.relay import Relay
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain import outcomes, swapping
from flar.domain.account import OwnAccount
from flar.domain.connections import ConnectionLog
from flar.domain.credentials import LOGIN, UNCHECKED, Credential, Destination
from flar.domain.egress import is_localhost
from flar.domain.outcomes import Outcomes
from flar.domain.scrubbing import Scrubber, spellings
from flar.domain.swapping import Request, Swap, SwapRefusedError
from flar.domain.vault import Vault

_TLS_RECORD = b"\x16"
_FIRST_BYTE_SECONDS = 300
_MAX_CONTEXTS = 64
_LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class SwappingInterceptor:
    def __init__(
        self,
        sandbox: LiveSandbox,
        dialler: Dialler,
        relay: Relay,
        connections: ConnectionLog,
        vault: Vault,
        ca: CertificateAuthority,
        refresher: Refresher,
        seen: Outcomes,
    ) -> None:
        self._sandbox, self._dialler, self._relay = sandbox, dialler, relay
        self._connections, self._vault, self._refresher = connections, vault, refresher
        self._outcomes = seen
        self._account = OwnAccount(vault, (each.value for each in sandbox.plan.variables))
        self._context = lru_cache(_MAX_CONTEXTS)(lambda h: tls.answering(ca.key_and_certificate(h)))
        self._spellings = lru_cache(_MAX_CONTEXTS)(spellings)
        self._sent_as_basic: set[str] = set()

    @property
    def trust(self) -> SSLContext:
        return tls.verifying(self._sandbox.plan.routes.authorities)

    def serves(self, name: str, port: int) -> bool:
        return bool(self._targets(name, port)) or self._is_vendors(name, port)

    async def serve(self, client: SocketType, name: str, port: int, early: bytes = b"") -> None:
        first = early
        with trio.move_on_after(_FIRST_BYTE_SECONDS):
            first = early or await client.recv(1, socket.MSG_PEEK)
        session = None
        if first.startswith(_TLS_RECORD):
            host = next((t.host for t in self._targets(name, port) if name in _LOOPBACK), name)
            session = tls.Session(client, self._context(host), None, early)
            try:
                await session.shake_hands()
            except tls.HandshakeError:
                self._outcomes.shook_hands(name, self._way_around(name, port), False)
                raise
            self._outcomes.shook_hands(name, "", True)
        if first:
            server = _AsServer(client, self._dialler, self._relay, self, session)
            await server.run_for(name, port, b"" if session else early)

    async def onward(self, request: h11.Request, target: Target, client: Peer) -> Onward | None:
        target = self._bound(target)
        name, port, _, path, is_tls = target
        method, body = request.method.decode(), None
        asked = Request(name, port, is_tls, method, path.decode(), forwarded(request, b"host"))
        if is_tls and method == "POST" and self._vault.refresh_tokens(name, port, asked.target):
            if (body := await self._refresher.answer(request, asked, client)) is None:
                return None
        swap = self._swap(asked)
        if await self._refresher.renew_expired(swap.used):
            swap = self._swap(asked)
        if swap.used and not is_tls and await self._may_reach_the_sandbox(name, port):
            for credential in swap.used:
                self._outcomes.withheld(name, credential)
            swap = Swap(asked.headers, [], [])
        for credential in swap.used:
            if swap.encoded:
                self._sent_as_basic.add(credential.name)
            if credential.flag != LOGIN:
                reason = f"{credential.flag}: {method[:10]} with {credential.name}"
                self._connections.note(name, port, "allowed", reason)
        values = set(swap.encoded)
        for key, value in self._vault.values_for(name, port):
            values |= self._spellings(value, key in self._sent_as_basic)
        scrubber, observe = Scrubber(values), partial(self._observe, asked, swap.used)
        answer = ScrubbedAnswer(scrubber, observe)
        if is_tls and self._account.is_for_tokens(asked):
            body = await client.read_body(MAX_BODY) if body is None else body
            if self._account.may_get_tokens(asked, body):
                answer = TokenAnswer(scrubber, observe, self._account.got_tokens)
        return Onward(target, swapping.for_a_readable_answer(method, swap.headers), body, answer)

    async def _may_reach_the_sandbox(self, name: str, port: int) -> bool:
        """Asked for each request, since a name's addresses and this machine's both change."""
        plan, look_up = self._sandbox.plan, self._dialler.addresses_if_known
        if plan.network != "host":
            return False
        gateway = plan.routes.upstream.gateway(name, port, is_tunnel=False)
        proxy = await look_up(gateway.host) if gateway else None
        return swapping.may_reach_the_sandbox(await look_up(name), proxy, is_own)

    def _targets(self, name: str, port: int) -> list[Destination]:
        return self._vault.targets("localhost" if name in _LOOPBACK else name, port)

    def _is_vendors(self, name: str, port: int) -> bool:
        return any(rule.covers_name(name, port) for rule in self._sandbox.plan.vendor_hosts)

    def _way_around(self, name: str, port: int) -> str:
        """For a host or a program that does not take flar's TLS."""
        flag = self._vault.flag_of(name, port)
        return UNCHECKED if flag == LOGIN and self._is_vendors(name, port) else flag

    def _bound(self, target: Target) -> Target:
        """On loopback, flar dials the address and names the host that the user's URL has."""
        name, port = target.name, target.port
        if name in _LOOPBACK:
            hosts = [each.host for each in self._targets(name, port)]
            name = name if name in hosts else next((h for h in hosts if h in _LOOPBACK), name)
        host = authority(name, port).removesuffix(":443" if target.is_tls else ":80")
        return target._replace(name=name, authority=host.encode())

    def _swap(self, request: Request) -> Swap:
        name, port = request.name, request.port
        try:
            if self._is_vendors(name, port):
                request = request._replace(headers=self._account.checked(request))
            return swapping.swapped(self._vault, request)
        except SwapRefusedError as error:
            # The log's own hint would be `flar allow`, which cannot change a login.
            remedy = error.flag and f". To allow it, start flar with {error.flag}"
            self._connections.note(name, port, "blocked", error.reason + remedy)
            if not error.is_expected:
                self._outcomes.refused(name, error.reason + remedy)
            what = f"{request.method[:10]} {request.target.partition('?')[0][:100]}"
            raise AnswerError(403, f"flar refused {what}: {error.reason}{remedy}") from None

    async def _observe(
        self, request: Request, used: list[Credential], status: int, headers: dict[bytes, bytes]
    ) -> None:
        name = request.name
        if self._is_vendors(name, request.port):
            self._account.answered(status, headers)
        if status == 403 and headers.get(b"cf-mitigated") == b"challenge":
            flag = self._way_around(name, request.port)
            self._outcomes.challenged(name, flag)
            raise AnswerError(403, f"flar says: {outcomes.challenged(name, flag)}")
        if status == 401 and await self._refresher.renew_refused(used):
            location = f"Location: /{request.target.lstrip('/')}"
            raise AnswerError(307, "flar has renewed the token, so ask again", location)
        for credential in used:
            self._outcomes.answered(name, credential, status)


class _AsServer(HttpForwarder):
    """A connection on which the client takes flar for the server."""

    async def run_for(self, name: str, port: int, early: bytes) -> None:
        self._name, self._port = name, port
        if early:
            self._client.http.receive_data(early)
        await self.run()

    async def _serve(self, request: h11.Request) -> None:
        name, port = self._name, self._port
        try:
            target = direct_target(request, is_tls=self._client.tls is not None)
        except ValueError:
            raise AnswerError(400, "flar takes only a path and a Host header here") from None
        is_local = target.name in _LOOPBACK or is_localhost(target.name)
        is_same = target.name == name or (name in _LOOPBACK and is_local)
        if not is_same or target.port != port:
            raise AnswerError(421, f"flar refused another Host on a connection to {name}:{port}")
        await self._forward(request, target)
