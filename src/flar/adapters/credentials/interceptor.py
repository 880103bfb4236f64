"""Answers for the token host inside the sandbox. All but a refresh passes on unchanged."""

import json
import os
import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable

import h11
import trio
from trio.socket import SocketType

import flar
from flar.adapters.credentials.refresh import MAX_BODY, Job, Outcome
from flar.adapters.network import tls
from flar.adapters.network.dialling import Connection, Dialler
from flar.adapters.network.http_forwarder import HttpForwarder
from flar.adapters.network.http_headers import forwarded
from flar.adapters.network.relay import Relay
from flar.domain import refresh
from flar.domain.documents import Document
from flar.domain.plan import Routes
from flar.domain.refresh import RefreshPlan
from flar.domain.workspace import Host

MAX_PER_MINUTE = 10
_EXCHANGE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from flar.adapters.credentials.refresh import main; main()"
)


class RefreshInterceptor:
    def __init__(
        self,
        host: Host,
        routes: Routes,
        renewal: RefreshPlan,
        dialler: Dialler,
        relay: Relay,
        tasks: trio.Nursery,
        report: Callable[[str], None],
    ) -> None:
        """`report` is told why a refresh failed, or nothing if it worked."""
        self.renewal, self.destination = renewal, (renewal.rules.host, renewal.rules.port)
        self._host, self._routes, self._report = host, routes, report
        self._dialler, self._relay, self._tasks = dialler, relay, tasks
        self._context = tls.answering(renewal.certificate)
        self._turn = trio.Lock()
        self._times: deque[float] = deque(maxlen=MAX_PER_MINUTE)

    async def serve(self, client: SocketType, line: Connection) -> None:
        own = trio.socket.socket(fileno=client.detach())
        with await tls.unwrapped(own, self._context, None, self._tasks) as plain:
            await _TokenHost(plain, self._dialler, self._relay, self, line).run()

    async def refresh(self, request: h11.Request, fields: Document) -> Outcome:
        known = [name.lower().encode() for name in self.renewal.rules.headers]
        headers = [item for item in request.headers.raw_items() if item[0].lower() in known]
        # As of now: a request that waits behind another is then answered from that one's result.
        job = Job(self._host, self._routes, self.renewal, headers, fields)
        if len(self._times) == MAX_PER_MINUTE and trio.current_time() < self._times[0] + 60:
            return Outcome(429, {"error": "slow_down"})
        self._times.append(trio.current_time())
        async with self._turn:
            with trio.CancelScope(shield=True):
                done = await trio.run_process(
                    [sys.executable, "-E", "-P", "-c", _EXCHANGE, os.path.dirname(*flar.__path__)],
                    stdin=pickle.dumps(job),
                    capture_stdout=True,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
                outcome: Outcome = pickle.loads(done.stdout)
                self._report(outcome.problem)
        if outcome.status == 200:
            self.renewal = self.renewal._replace(
                access_token=outcome.answer.get("access_token", "")
            )
        return outcome


class _TokenHost(HttpForwarder):
    def __init__(
        self,
        client: SocketType,
        dialler: Dialler,
        relay: Relay,
        broker: RefreshInterceptor,
        line: Connection,
    ) -> None:
        super().__init__(client, dialler, relay)
        self._broker = broker
        self._unused: Connection | None = line

    async def _serve(self, request: h11.Request) -> None:
        broker, client, body = self._broker, self._client, None
        if (request.method, request.target.decode("latin-1")) == (
            b"POST",
            broker.renewal.rules.path,
        ):
            body = await client.read_body(MAX_BODY)
            if fields := refresh.vetted(body, broker.renewal):
                status, answer, _ = await broker.refresh(request, fields)
                body = json.dumps(answer).encode()
                headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
                head = h11.Response(status_code=status, headers=headers)
                await client.send(head, h11.Data(data=body), h11.EndOfMessage())
                return
        server, line = await self._connect(*broker.destination)
        onward = h11.Request(
            method=request.method, target=request.target, headers=forwarded(request)
        )
        await self._pass_on(onward, server, line, body)

    async def _new_line(self, name: str, port: int) -> Connection:
        line, self._unused = self._unused, None
        if line is None or line.socket.is_readable():
            line = await self._dialler.dial(name, port, is_tunnel=True)
        # Its first owner closes the socket, which the TLS layer may outlive.
        own = trio.socket.socket(fileno=line.socket.detach())
        return line._replace(socket=await self._dialler.secured(own, name))
