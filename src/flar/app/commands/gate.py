"""`flar gate`: tests and builds on an agent's work, which leave only changes to the work tree."""

from collections.abc import Callable, Sequence

from flar.app.cli import Request
from flar.app.launcher import Launcher
from flar.app.resolver import PolicyResolver
from flar.domain import trust
from flar.domain.errors import NoSandboxError
from flar.domain.ports import Profiles, Terminal
from flar.domain.workspace import Host, Workspace


class Gate:
    def __init__(
        self,
        host: Host,
        resolver: PolicyResolver,
        profiles: Profiles,
        launcher: Launcher,
        run_unsandboxed: Callable[[Host, Sequence[str], Workspace], int],
        terminal: Terminal,
    ) -> None:
        self._host, self._resolver, self._profiles = host, resolver, profiles
        self._launcher, self._run_unsandboxed, self._terminal = launcher, run_unsandboxed, terminal

    def __call__(self, request: Request) -> int:
        resolved = self._resolver.resolve(request)
        if self._host.environ.get("FLAR_SANDBOX_GATES") == "0":
            self._terminal.say("FLAR_SANDBOX_GATES=0: this gate runs WITHOUT a sandbox.")
            if "dry_run" in request.switches:
                return 0
            return self._run_unsandboxed(self._host, request.arguments, resolved.workspace)
        logins = {
            name
            for profile in self._profiles.all.values()
            for name in (*profile.login.variables, *profile.fallback_login.variables)
        }
        resolved = resolved._replace(
            policy=trust.for_a_gate(resolved.policy, request.settings, logins)
        )
        try:
            return self._launcher.launch(request, resolved, "gate", request.arguments)
        except NoSandboxError as error:
            raise NoSandboxError(
                f"{error} The gate did not run. Either install a working bubblewrap or, in a "
                "disposable container only, set FLAR_SANDBOX_GATES=0."
            ) from None
