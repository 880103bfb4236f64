"""`flar run` and `flar exec`."""

from flar.app.cli import Request
from flar.app.launcher import Launch, Launcher
from flar.app.opening import Opened, Opener
from flar.domain.agent import command_line
from flar.domain.errors import AgentMissingError
from flar.domain.ports import Installs, Sandbox, Terminal


class Run:
    def __init__(
        self,
        opener: Opener,
        installs: Installs,
        launcher: Launcher,
        sandbox: Sandbox,
        terminal: Terminal,
    ) -> None:
        self._sandbox, self._terminal = sandbox, terminal
        self._opener, self._installs, self._launcher = opener, installs, launcher

    def __call__(self, request: Request) -> int:
        dry_run = "dry_run" in request.switches
        opened = self._opener.open(request, may_ask=not dry_run)
        opened = self._without_busy_ports(opened, request)
        if request.command == "exec":
            # Only -m brings a login in: an agent named in a config file does not.
            profile = self._opener.agent(opened) if request.settings.agent else None
            return self._launcher(Launch(opened, request.arguments, profile, dry_run=dry_run))
        profile = self._opener.agent(opened)
        program = self._installs.find(profile, opened.workspace)
        if program is None:
            raise AgentMissingError(
                f"{profile.command} is not on PATH, outside the project. "
                f"Install it ({profile.install or 'see its manual'}), or choose another with -m."
            )
        arguments = command_line(profile, request.arguments, bool(opened.policy.ask))
        return self._launcher(Launch(opened, (program, *arguments), profile, dry_run=dry_run))

    def _without_busy_ports(self, opened: Opened, request: Request) -> Opened:
        """A config file serves every run, and only one can have a port. With a flag, it fails."""
        ports = []
        for port in opened.policy.publish if opened.policy.network != "host" else ():
            if port in request.settings.publish or self._sandbox.can_publish(port):
                ports.append(port)
            else:
                self._terminal.say(f"port {port} is taken on the host, so it is not published.")
        return opened._replace(policy=opened.policy._replace(publish=tuple(ports)))
