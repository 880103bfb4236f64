"""`flar export`: copy a session that was made inside to the host."""

import shlex
import time

from flar.app.cli import Request
from flar.app.resolver import PolicyResolver
from flar.domain import resume
from flar.domain.agent import Profile
from flar.domain.agent_ports import Exports
from flar.domain.errors import FlarError, UsageError
from flar.domain.history import Session
from flar.domain.ports import Terminal
from flar.domain.workspace import Workspace

_MAX_CHOICES = 5


class Export:
    def __init__(self, resolver: PolicyResolver, exports: Exports, terminal: Terminal) -> None:
        self._resolver, self._exports, self._terminal = resolver, exports, terminal

    def __call__(self, request: Request) -> int:
        resolved = self._resolver.resolve(request)
        profile, workspace = self._resolver.agent(resolved), resolved.workspace
        if len(request.arguments) > 1:
            raise UsageError("flar export takes one session. Run it once for each.")
        if not (profile.history.finders or profile.history.companions):
            raise FlarError(
                f"{profile.name} keeps all sessions in one database, and flar changes no file "
                f"that the host has. Use its own export command: flar -m {profile.name} -- export. "
                "Its import runs the project's plugins with no sandbox, and adds to the host's "
                "session of the same id."
            )
        if request.arguments:
            session, is_on_host = self._named(profile, workspace, request.arguments[0])
        else:
            session, is_on_host = self._newest(profile, workspace), False
        if is_on_host:
            self._terminal.say(f"the host has all of session {session.id} already.")
            return 0
        if "yes" not in request.switches and not self._confirmed(profile, session):
            return 1
        id = self._exports.export(profile, workspace, session).id
        if id != session.id:
            self._terminal.say(f"the host keeps its own version of session {session.id}.")
        line = shlex.join([profile.command, *resume.arguments(profile, id)])
        how_to = f" To resume it with no sandbox: {line}" if profile.history.resume else ""
        self._terminal.say(f"exported as session {id}.{how_to}")
        return 0

    def _newest(self, profile: Profile, workspace: Workspace) -> Session:
        for session, is_on_host in self._exports.candidates(profile, workspace, ""):
            if not is_on_host:
                return session
        raise FlarError(
            f"{workspace.root} has no {profile.name} session that the host lacks. "
            "For another agent's, add -m."
        )

    def _named(self, profile: Profile, workspace: Workspace, wanted: str) -> tuple[Session, bool]:
        found = list(self._exports.candidates(profile, workspace, wanted))
        found = [each for each in found if each[0].id == wanted] or found
        ids = sorted({session.id for session, _ in found})
        if not ids:
            raise UsageError(
                f"{workspace.root} has no {profile.name} session {wanted}. "
                "Check the id and -m, or name none to take the newest."
            )
        if len(ids) > 1:
            raise UsageError(
                f"{wanted} could mean {len(ids)} sessions, such as "
                f"{', '.join(ids[:_MAX_CHOICES])}. Give more of the id."
            )
        return min(found, key=lambda each: each[1])

    def _confirmed(self, profile: Profile, session: Session) -> bool:
        risk = (
            f"Anything in the sandbox could have written it. Resumed on the host, it can make "
            f"{profile.name} run commands with no sandbox, before you press a key."
        )
        if not self._terminal.can_ask():
            raise UsageError(
                f"there is no terminal to ask on. To export session {session.id}, add --yes. {risk}"
            )
        # The sandbox can set any time on a file.
        seconds = max(0, min(session.modified, time.time()))
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
        self._terminal.say(f"{profile.name} session {session.id}, {when}: {session.title}")
        self._terminal.say(risk)
        return self._terminal.confirm("Copy it to the host?")
