"""A run's credentials, as a service. What needs trio is imported when the serving starts."""

from typing import TYPE_CHECKING

from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.tools import GRANTS, ToolGrants
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.connections import ConnectionLog
from flar.domain.errors import FlarError
from flar.domain.plan import with_credentials
from flar.domain.run import Finding, Report
from flar.domain.vault import Vault, hosts_of
from flar.domain.workspace import Host

if TYPE_CHECKING:
    from flar.adapters.network.dialling import Dialler
    from flar.adapters.network.interception import Interceptor
    from flar.adapters.sandbox.loop import Loop
    from flar.domain.outcomes import Outcomes


class CredentialService:
    def __init__(
        self,
        host: Host,
        vault: Vault,
        ca: CertificateAuthority,
        connections: ConnectionLog,
        grants: ToolGrants,
    ) -> None:
        self._host, self._vault, self._ca, self._connections = host, vault, ca, connections
        self._grants = grants
        self._outcomes: Outcomes | None = None
        self._interceptor: Interceptor | None = None

    def open(self, sandbox: LiveSandbox) -> None:
        self._sandbox, self._granted = sandbox, sandbox.run.policy.grants
        self._vault.add(sandbox.plan.credentials)

    async def serve(self, loop: "Loop") -> None:
        """Loading the system's authorities takes 30 ms, which the first request is spared."""
        from flar.adapters.network import tls

        plan = self._sandbox.plan
        if any(each.is_tls for each in hosts_of(plan.credentials)):
            tls.verifying(plan.routes.authorities)

    def interceptor(self, sandbox: LiveSandbox, dialler: "Dialler", loop: "Loop") -> "Interceptor":
        from flar.adapters.credentials.interceptor import SwappingInterceptor
        from flar.adapters.credentials.refresher import Refresher
        from flar.domain.outcomes import Outcomes

        if self._interceptor is None:
            self._outcomes = Outcomes()
            refresher = Refresher(self._host, sandbox, self._vault, self._ca)
            self._interceptor = SwappingInterceptor(
                *(sandbox, dialler, loop.relay, self._connections),
                *(self._vault, self._ca, refresher, self._outcomes),
            )
        return self._interceptor

    def widen(self, sandbox: LiveSandbox) -> list[str]:
        """Puts a new grant's files in place. The CA has been trusted since the launch."""
        plan, grants = sandbox.plan, sandbox.run.policy.grants
        if not (new := [each for each in GRANTS if each in grants and each not in self._granted]):
            return []
        added = self._grants.granted(sandbox.run, new)
        if not (added.mirrors or added.credentials):
            raise FlarError(" ".join(added.notices))
        own = added.ca_certificate
        is_trusted = own and any(file.content.endswith(own) for file in plan.files)
        if added.credentials and not (is_trusted and plan.proxy_port is not None):
            raise FlarError(f"this run cannot take --grant {new[0]}. Start it again with that.")
        for step in added.steps:
            step.apply()
        for file in added.files:
            sandbox.root.clear(file.path, "file")
            sandbox.root.write(file.path, file.content, file.mode)
        self._vault.add(added.credentials)
        sandbox.plan, self._granted = with_credentials(plan, added), grants
        used = (f"the run can now use {each.name}." for each in added.credentials)
        return [*added.notices, *used]

    def close(self, report: Report) -> None:
        for text in self._outcomes.problems() if self._outcomes else ():
            report(Finding(text))
