"""`flar doctor`: is this machine fit, and do the six guarantees hold on it?"""

from collections.abc import Callable, Mapping, Sequence

from flar.app import reports, tables
from flar.app.checks import Checks
from flar.app.cli import Request
from flar.app.reports import Check, DoctorReport, Guarantee
from flar.domain.errors import FlarError, SandboxError
from flar.domain.paths import within
from flar.domain.policy import Settings
from flar.domain.ports import Configs, Profiles, Sandboxes, SelfTest, Workspaces
from flar.domain.workspace import Host, Workspace

GUARANTEES = {
    "files": "only the project is writable, and home is hidden",
    "secrets": "no login or key gets in",
    "history": "nothing of another project is readable",
    "network": "local services cannot be reached",
    "afterwards": "nothing written inside runs on the host",
    "undo": "what a run did to the project can be taken back",
}
_NOWHERE = Workspace.at("/nonexistent")


class Doctor:
    def __init__(
        self,
        host: Host,
        workspaces: Workspaces,
        configs: Configs,
        profiles: Profiles,
        sandboxes: Callable[[], Sandboxes],
        self_test: SelfTest,
        kernel_lacks: Callable[[str], str],
        checks: Checks,
    ) -> None:
        self._host, self._workspaces, self._configs = host, workspaces, configs
        self._profiles, self._sandboxes = profiles, sandboxes
        self._self_test, self._kernel_lacks, self._checks = self_test, kernel_lacks, checks

    def __call__(self, request: Request) -> int:
        here = self._workspaces.open(None)
        is_project = not within(self._host.home, here.root)
        workspace = here if is_project else _NOWHERE
        user, config = self._config(workspace)
        checks, breaches = [], None
        try:
            checks.append(Check("bubblewrap", "ok", bwrap := self._sandboxes().check(workspace)))
            breaches = self._self_test.breaches(user, workspace)
            checks.append(Check("user namespaces", "ok", "a sandbox starts"))
            if missing := self._kernel_lacks(bwrap):
                checks.append(Check("kernel", "note", missing))
        except SandboxError as error:
            checks.append(
                Check("user namespaces" if checks else "bubblewrap", "failed", str(error))
            )
        checks.append(config)
        if breaches is not None and config.status == "ok":
            checks += self._checks.launch(workspace, is_project)
        checks += self._checks.agents(workspace)
        guarantees = [_guarantee(name, breaches) for name in GUARANTEES]
        is_fit = all(check.status != "failed" for check in checks)
        ok = is_fit and all(guarantee.status == "held" for guarantee in guarantees)
        report = DoctorReport(ok, checks, guarantees)
        if "json" in request.switches:
            print(reports.as_json(report))
        else:
            tables.doctor(report)
        return 0 if ok else 1

    def _config(self, workspace: Workspace) -> tuple[Settings, Check]:
        user = Settings()
        try:
            user = self._configs.user(workspace.root)
            project = self._configs.project(workspace)
            for name in filter(None, (user.agent, project.agent)):
                self._profiles.named(name)
        except FlarError as error:
            return user, Check("config", "failed", str(error))
        return user, Check("config", "ok", "valid")


def _guarantee(name: str, breaches: Mapping[str, Sequence[str]] | None) -> Guarantee:
    if breaches is None:
        return Guarantee(name, "untested", GUARANTEES[name])
    if found := breaches.get(name):
        return Guarantee(name, "broken", "; ".join(found))
    return Guarantee(name, "held", GUARANTEES[name])
