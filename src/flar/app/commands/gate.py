"""`flar gate`: tests and builds on an agent's work, with nothing that outlasts a rollback."""

from flar.app.cli import Request
from flar.app.launcher import Launch, Launcher
from flar.app.opening import Opener
from flar.domain.errors import NoSandboxError
from flar.domain.ports import Profiles, Sandbox, Terminal
from flar.domain.workspace import Host


class Gate:
    def __init__(
        self,
        host: Host,
        opener: Opener,
        profiles: Profiles,
        launcher: Launcher,
        sandbox: Sandbox,
        terminal: Terminal,
    ) -> None:
        self._host, self._opener, self._profiles = host, opener, profiles
        self._launcher, self._sandbox, self._terminal = launcher, sandbox, terminal

    def __call__(self, request: Request) -> int:
        opened, dry_run = self._opener.open(request, is_gate=True), "dry_run" in request.switches
        if self._host.environ.get("FLAR_SANDBOX_GATES") == "0":
            self._terminal.say("FLAR_SANDBOX_GATES=0: this gate runs WITHOUT a sandbox.")
            return 0 if dry_run else self._sandbox.run_bare(request.arguments, opened.workspace)
        logins = {
            name
            for profile in self._profiles.all.values()
            for name in (*profile.login.variables, *profile.fallback_login.variables)
        }
        env = tuple(
            entry
            for entry in opened.policy.env
            if entry in request.settings.env or entry.partition("=")[0] not in logins
        )
        opened = opened._replace(policy=opened.policy._replace(env=env))
        try:
            return self._launcher(Launch(opened, request.arguments, is_gate=True, dry_run=dry_run))
        except NoSandboxError as error:
            raise NoSandboxError(
                f"{error} The gate did not run. Either install a working bubblewrap or, in a "
                "disposable container only, set FLAR_SANDBOX_GATES=0."
            ) from None
