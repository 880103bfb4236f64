"""`flar doctor`: is this machine fit, and do the five guarantees hold on it?"""

from collections.abc import Iterator

from flar.app import reports, tables
from flar.app.cli import Request
from flar.app.reports import Check, DoctorReport, Guarantee
from flar.domain.agent_ports import LoginFinder
from flar.domain.errors import FlarError, SandboxError
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.ports import Configs, Installs, Profiles, Sandboxes, SelfTest, Workspaces
from flar.domain.workspace import Host, Workspace

GUARANTEES = {
    "files": "only the project is writable, and home is hidden",
    "secrets": "only the agent's own login gets in",
    "history": "nothing of another project is readable",
    "network": "local services cannot be reached",
    "afterwards": "nothing written inside runs on the host",
}
_NOWHERE = Workspace.at("/nonexistent")


class Doctor:
    def __init__(
        self,
        host: Host,
        workspaces: Workspaces,
        configs: Configs,
        profiles: Profiles,
        installs: Installs,
        homes: LoginFinder,
        sandbox: Sandboxes,
        decoys: SelfTest,
    ) -> None:
        self._host, self._workspaces, self._configs, self._profiles = (
            host,
            workspaces,
            configs,
            profiles,
        )
        self._installs, self._homes, self._sandbox, self._decoys = installs, homes, sandbox, decoys

    def __call__(self, request: Request) -> int:
        here = self._workspaces.open(None)
        workspace = _NOWHERE if within(self._host.home, here.root) else here
        user, config = self._config(workspace)
        checks, breaches = [], None
        try:
            checks.append(
                Check(name="bubblewrap", status="ok", detail=self._sandbox.check(workspace))
            )
            breaches = self._decoys.breaches(user, workspace)
            checks.append(Check(name="user namespaces", status="ok", detail="a sandbox starts"))
        except SandboxError as error:
            name = "user namespaces" if checks else "bubblewrap"
            checks.append(Check(name=name, status="failed", detail=str(error)))
        checks += [config, *self._agents(workspace)]
        guarantees = [
            Guarantee(
                name=name,
                status="untested"
                if breaches is None
                else "broken"
                if breaches.get(name)
                else "held",
                detail="; ".join((breaches or {}).get(name, ())) or promise,
            )
            for name, promise in GUARANTEES.items()
        ]
        is_fit = all(check.status != "failed" for check in checks)
        ok = is_fit and all(guarantee.status == "held" for guarantee in guarantees)
        report = DoctorReport(ok=ok, checks=checks, guarantees=guarantees)
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.doctor(report)
        return 0 if ok else 1

    def _config(self, workspace: Workspace) -> tuple[Settings, Check]:
        host, user = self._host, Settings()
        try:
            user = self._configs.user(host.cwd)
            project = self._configs.project(workspace)
            for name in filter(None, (user.agent, project.agent)):
                self._profiles.named(name)
        except FlarError as error:
            return user, Check(name="config", status="failed", detail=str(error))
        return user, Check(name="config", status="ok", detail="valid")

    def _agents(self, workspace: Workspace) -> Iterator[Check]:
        try:
            profiles = self._profiles.all.values()
        except FlarError as error:
            yield Check(name="agents", status="failed", detail=str(error))
            return
        for profile in profiles:
            name, program = profile.name, self._installs.find(profile, workspace)
            if program is None:
                yield Check(name=name, status="note", detail=f"not installed ({profile.install})")
                continue
            try:
                found = self._homes.login(profile, workspace)
            except FlarError as error:
                yield Check(name=name, status="failed", detail=str(error))
                continue
            login = f"login from {found.source}." if found.source else "no login found."
            detail = " ".join((f"{program}; {login}", *found.notices))
            yield Check(name=name, status="ok" if found.source else "note", detail=detail)
