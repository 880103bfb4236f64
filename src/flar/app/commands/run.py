"""`flar run` and `flar exec`."""

import os
import shlex
from collections.abc import Callable

from flar.app.cli import Request
from flar.app.launcher import Launcher
from flar.app.resolver import PolicyResolver, ResolvedRun
from flar.domain import publishing
from flar.domain.agent import Profile, added_folders, command_line
from flar.domain.errors import AgentMissingError
from flar.domain.paths import within_any
from flar.domain.ports import Installs, Terminal, Workspaces


class RunCommand:
    def __init__(
        self,
        resolver: PolicyResolver,
        workspaces: Workspaces,
        installs: Installs,
        launcher: Launcher,
        is_port_free: Callable[[int], bool],
        terminal: Terminal,
    ) -> None:
        self._resolver, self._installs, self._launcher = resolver, installs, launcher
        self._workspaces, self._is_port_free, self._terminal = workspaces, is_port_free, terminal

    def __call__(self, request: Request) -> int:
        resolved = self._resolver.resolve(request, may_ask="dry_run" not in request.switches)
        resolved = self._without_busy_ports(resolved, request)
        if request.command == "exec":
            # Only -m brings a login in: an agent named in a config file does not.
            profile = self._resolver.agent(resolved) if request.settings.agent else None
            return self._launcher.launch(request, resolved, "exec", request.arguments, profile)
        profile = self._resolver.agent(resolved)
        program = self._installs.find(profile, resolved.workspace)
        if program is None:
            raise AgentMissingError.of(profile.command, profile.install)
        self._name_added_folders(profile, request, resolved)
        arguments = command_line(profile, request.arguments, bool(resolved.policy.ask))
        return self._launcher.launch(request, resolved, "run", (program, *arguments), profile)

    def _name_added_folders(
        self, profile: Profile, request: Request, resolved: ResolvedRun
    ) -> None:
        """Only flar's own flags open a folder."""
        workspace, policy, real = resolved.workspace, resolved.policy, self._workspaces.real_folder
        for folder in added_folders(profile, request.arguments):
            path = real(os.path.join(workspace.start, folder))
            there = filter(None, map(real, (workspace.root, *policy.ro, *policy.rw)))
            if path and not within_any(path, there):
                flag = f"--rw {shlex.quote(path)}"
                self._terminal.say(f"{folder} is not in the sandbox. To add it: {flag}, or --ro.")

    def _without_busy_ports(self, resolved: ResolvedRun, request: Request) -> ResolvedRun:
        """A config file serves every run, and only one can have a port. With a flag, it fails."""
        if resolved.policy.network == "host":
            return resolved
        named = publishing.expand(request.settings.publish)
        busy = [
            each
            for each in publishing.checked(resolved.policy.publish, allowed=())
            if each not in named and not self._is_port_free(each.host)
        ]
        for each in busy:
            self._terminal.say(f"port {each.host} is taken on the host, so it is not published.")
        publish = publishing.without(resolved.policy.publish, busy)
        return resolved._replace(policy=resolved.policy._replace(publish=publish))
