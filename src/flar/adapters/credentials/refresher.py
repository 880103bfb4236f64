"""Has the host's logins refreshed for a sandbox, and keeps the new tokens from it."""

import json
import os
import pickle
import subprocess
import sys
import time
from collections import deque

import h11
import trio

import flar
from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.refresh import MAX_BODY, Job, Outcome
from flar.adapters.network.http_headers import Headers
from flar.adapters.network.peer import Peer
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain import masking, refresh
from flar.domain.credentials import Credential
from flar.domain.documents import Document
from flar.domain.refresh import RefreshPlan
from flar.domain.run import Finding
from flar.domain.swapping import Request
from flar.domain.vault import Vault
from flar.domain.workspace import Host

MAX_PER_MINUTE = 10
_FAILED = "{} could not be refreshed: {}. Run the agent once on the host, or log in there again."
_REFRESH_PROGRAM = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from flar.adapters.credentials.refresh import main; main()"
)


class Refresher:
    def __init__(
        self, host: Host, sandbox: LiveSandbox, vault: Vault, ca: CertificateAuthority
    ) -> None:
        self._host, self._sandbox, self._vault, self._ca = host, sandbox, vault, ca
        self._turn, self._renewing = trio.Lock(), trio.Lock()
        self._times: deque[float] = deque(maxlen=MAX_PER_MINUTE)
        self._renewed: dict[str, float] = {}

    async def answer(self, request: h11.Request, asked: Request, client: Peer) -> bytes | None:
        """Answers an agent's own refresh. For any other request, returns its body."""
        body = await client.read_body(MAX_BODY)
        for credential in self._vault.refresh_tokens(asked.name, asked.port, asked.target):
            plan = credential.refresh
            if plan and (fields := refresh.vetted(body, plan.rules, credential.placeholder)):
                break
        else:
            return body
        known = [name.lower().encode() for name in plan.rules.headers]
        headers = [item for item in request.headers.raw_items() if item[0].lower() in known]
        status, answer, _ = await self._refresh("the login", plan, headers, fields)
        if status == 200:
            answer = self._take(credential, answer)
        body = json.dumps(answer).encode()
        headers = [(b"Content-Type", b"application/json"), (b"Content-Length", b"%d" % len(body))]
        head = h11.Response(status_code=status, headers=headers)
        await client.send(head, h11.Data(data=body), h11.EndOfMessage())
        return None

    async def renew_expired(self, used: list[Credential]) -> bool:
        """For tokens that flar renews by itself. Whether there may be a new one."""
        expired = [c for c in used if c.refresh and refresh.is_expired(c.refresh, time.time())]
        for credential in expired:
            await self._renew(credential)
        return bool(expired)

    async def renew_refused(self, used: list[Credential]) -> bool:
        """The same, after a 401. Whether there is a new one."""
        return any([await self._renew(each) for each in used if each.refresh])

    async def _renew(self, credential: Credential) -> bool:
        """Once a minute at most, since a server that refuses a new token would refuse the next."""
        name = credential.name
        async with self._renewing:
            is_current = self._vault.named(name).value == credential.value
            if is_current and trio.current_time() > self._renewed.get(name, float("-inf")) + 60:
                assert credential.refresh
                self._renewed[name] = trio.current_time()
                status, answer, _ = await self._refresh(name, credential.refresh, [], {})
                if status == 200:
                    self._take(credential, answer)
        return self._vault.named(name).value != credential.value

    def _take(self, credential: Credential, answer: Document) -> Document:
        key = self._ca.placeholder_key
        new, masked = masking.after_refresh(credential, answer, self._vault, key, time.time())
        self._vault.add(new)
        if credential.refresh and credential.refresh.gives_access_token:
            self._vault.real_keys.add(answer["access_token"])
        return masked

    async def _refresh(
        self, what: str, plan: RefreshPlan, headers: Headers, fields: Document
    ) -> Outcome:
        if len(self._times) == MAX_PER_MINUTE and trio.current_time() < self._times[0] + 60:
            return Outcome(429, {"error": "slow_down"})
        self._times.append(trio.current_time())
        job = Job(self._host, self._sandbox.plan.routes, plan, headers, fields)
        line = [sys.executable, "-E", "-P", "-c", _REFRESH_PROGRAM, os.path.dirname(*flar.__path__)]
        async with self._turn:
            with trio.CancelScope(shield=True):
                done = await trio.run_process(
                    line,
                    stdin=pickle.dumps(job),
                    capture_stdout=True,
                    stderr=subprocess.DEVNULL,
                    check=False,
                    cwd="/",
                    start_new_session=True,
                )
                outcome = _outcome(done.returncode, done.stdout)
                if outcome.problem:
                    self._sandbox.report(Finding(_FAILED.format(what, outcome.problem)))
        return outcome


def _outcome(status: int, output: bytes) -> Outcome:
    """What the process printed on failing is not shown, since it may quote a token."""
    if status == 0 and output:
        outcome: Outcome = pickle.loads(output)
        return outcome
    how = f"signal {-status}" if status < 0 else f"status {status}"
    problem = f"flar's refresh process ended with {how}, perhaps before it saved the new token"
    return Outcome(503, {"error": "temporarily_unavailable"}, problem)
