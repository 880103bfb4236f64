"""Answers for the token host inside the sandbox. All but a refresh passes on unchanged."""

import json
import os
import pickle
import subprocess
import sys
from collections import deque

import h11
import trio
from trio.socket import SocketType

import flar
from flar.adapters.credentials.refresh import MAX_BODY, Job, Outcome
from flar.adapters.network import tls
from flar.adapters.network.dialling import Dialler, Outbound
from flar.adapters.network.http_forwarder import HttpForwarder
from flar.adapters.network.http_headers import forwarded
from flar.adapters.network.relay import Relay
from flar.domain import refresh
from flar.domain.documents import Document
from flar.domain.plan import Routes
from flar.domain.refresh import RefreshPlan
from flar.domain.run import Finding, Report
from flar.domain.workspace import Host

MAX_PER_MINUTE = 10
_FAILED = (
    "the login could not be refreshed: {}. Run the agent once on the host, or log in there again."
)
_REFRESH_PROGRAM = (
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
        report: Report,
    ) -> None:
        self.renewal, self.destination = renewal, (renewal.rules.host, renewal.rules.port)
        self._host, self._routes, self._report = host, routes, report
        self._dialler, self._relay, self._tasks = dialler, relay, tasks
        self._context = tls.answering(renewal.certificate)
        self._turn = trio.Lock()
        self._times: deque[float] = deque(maxlen=MAX_PER_MINUTE)

    async def serve(self, client: SocketType, outbound: Outbound) -> None:
        own = trio.socket.socket(fileno=client.detach())
        with await tls.unwrapped(own, self._context, None, self._tasks) as plain:
            await _TokenHost(plain, self._dialler, self._relay, self, outbound).run()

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
                    [
                        sys.executable,
                        "-E",
                        "-P",
                        "-c",
                        _REFRESH_PROGRAM,
                        os.path.dirname(*flar.__path__),
                    ],
                    stdin=pickle.dumps(job),
                    capture_stdout=True,
                    stderr=subprocess.DEVNULL,
                    cwd="/",
                    start_new_session=True,
                )
                outcome: Outcome = pickle.loads(done.stdout)
                if outcome.problem:
                    self._report(Finding(_FAILED.format(outcome.problem)))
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
        interceptor: RefreshInterceptor,
        outbound: Outbound,
    ) -> None:
        super().__init__(client, dialler, relay)
        self._interceptor = interceptor
        self._unused: Outbound | None = outbound

    async def _serve(self, request: h11.Request) -> None:
        interceptor, client, body = self._interceptor, self._client, None
        if (request.method, request.target.decode("latin-1")) == (
            b"POST",
            interceptor.renewal.rules.path,
        ):
            body = await client.read_body(MAX_BODY)
            if fields := refresh.vetted(body, interceptor.renewal):
                status, answer, _ = await interceptor.refresh(request, fields)
                body = json.dumps(answer).encode()
                headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
                head = h11.Response(status_code=status, headers=headers)
                await client.send(head, h11.Data(data=body), h11.EndOfMessage())
                return
        server, outbound = await self._connect(*interceptor.destination)
        onward = h11.Request(
            method=request.method, target=request.target, headers=forwarded(request)
        )
        await self._pass_on(onward, server, outbound, body)

    async def _new_connection(self, name: str, port: int) -> Outbound:
        outbound, self._unused = self._unused, None
        if outbound is None or outbound.socket.is_readable():
            outbound = await self._dialler.dial(name, port, is_tunnel=True)
        # Its first owner closes the socket, which the TLS layer may outlive.
        own = trio.socket.socket(fileno=outbound.socket.detach())
        return outbound._replace(socket=await self._dialler.secured(own, name))
