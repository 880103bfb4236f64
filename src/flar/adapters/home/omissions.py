"""Takes other projects out of an agent's settings, and names once what it lacks inside."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from flar.adapters.home.settings import AgentFiles
from flar.domain import documents
from flar.domain.agent import Profile
from flar.domain.mounts import Layout, Mount
from flar.domain.paths import absolute, within, within_any
from flar.domain.plan import PlanFragment, Step

if TYPE_CHECKING:
    from flar.domain.rules import Visibility

_NAMED = "named"


class Omissions:
    def __init__(self, profile: Profile, files: AgentFiles, mounts: Sequence[Mount]) -> None:
        self._profile, self._files, self._layout = profile, files, Layout(mounts)
        context = files.context
        self._host, workspace = context.host, context.workspace
        self._own = (*workspace.names, *context.granted)
        on_path = (
            each for each in self._host.environ.get("PATH", "").split(":") if each[:1] == "/"
        )
        shown = (mount.dest for mount in mounts if mount.kind != "link")
        self._visible = (*self._own, workspace.repository, context.home, *shown, *on_path)
        self.lines: list[str] = []

    @cached_property
    def _visibility(self) -> "Visibility":
        from flar.domain.rules import Visibility

        return Visibility(self._host.home, self._visible, os.path.realpath, os.path.isdir)

    def scrub(self) -> None:
        profile, files, home = self._profile, self._files, self._host.home
        for folder in (
            each for setting in profile.folder_settings for each in files.strings(setting)
        ):
            path = absolute(folder, files.context.workspace.start, home)
            if not within(home, path):
                self.add_path(path, "is a further folder in its settings", "--rw")
        for each in files.untrusted:
            self.add_path(each, "is in a folder that a sandbox could write")
        for copy in files.settings:
            document, paths = copy.on_host.document, copy.rules.rules
            if any(documents.select(document, path) for path in paths):
                from flar.domain.rules import scrub_rules

                copy.is_scrubbed |= scrub_rules(document, paths, self._visibility)
        for setting in profile.server_settings:
            for copy, path in files.named(setting):
                document = copy.on_host.document
                for keys in reversed(list(documents.keys_of(document, path))):
                    if not isinstance(server := documents.at(document, keys), dict):
                        continue
                    from flar.domain.rules import scrub_server

                    missing, can_run = scrub_server(server, self._visibility)
                    reason = f"is for the server {server.get('name', keys[-1])}"
                    reason += "" if can_run else ", which is off without it"
                    for each in missing:
                        self._name(each, reason, "--ro")
                        copy.is_scrubbed = True
                    if not can_run:
                        del documents.at(document, keys[:-1])[keys[-1]]

    def add_path(self, path: str, reason: str, flag: str = "--ro") -> None:
        real = os.path.realpath(path)
        if os.path.exists(real) and not (within_any(real, self._own) or self._layout.shows(real)):
            self._name(path, reason, flag)

    def _name(self, path: str, reason: str, flag: str) -> None:
        import shlex

        self.lines.append(f"{path} stays out. It {reason}. To add it: {flag} {shlex.quote(path)}")

    def add_variables(self, passed: Iterable[str]) -> None:
        """Those that the host has, and that the agent's servers or the agent itself would get."""
        profile, files = self._profile, self._files
        wanted = {name for each in profile.server_variables for name in files.strings(each)}
        wanted.update(each[1:] for each in profile.withheld if each.startswith("$"))
        servers = [server for each in profile.server_settings for server in files.values(each)]
        if servers and profile.variable_reference:
            text = json.dumps(servers, default=str).replace('"', " ")
            wanted.update(re.findall(profile.variable_reference, text))
        missing = wanted.difference(passed, ("HOME", "PATH", "PWD", "USER"))
        if missing := set(filter(self._host.environ.get, missing)):
            from flar.domain.summaries import names

            self.lines.append(
                f"the variable {names(missing, 20)} stays out. Pass it with --env NAME or, for a "
                "key that goes to one host, --secret NAME@HOST."
            )
        for each in profile.withheld:
            if not each.startswith("$"):
                self.add_path(absolute(each, files.context.home, self._host.home), "holds a login")

    def fragment(self) -> PlanFragment:
        """The store remembers digests, since the lines name other projects."""
        if not self.lines:
            return PlanFragment()
        store = self._files.kept.store
        lines = {hashlib.sha256(os.fsencode(line)).hexdigest()[:16]: line for line in self.lines}
        known = store.names(_NAMED)
        new = [
            f"for {self._profile.name}, {line}" for key, line in lines.items() if key not in known
        ]
        note = Step("note what was named", partial(store.write_names, _NAMED, {*known, *lines}))
        return PlanFragment(notices=tuple(new), steps=(note,) if new else ())
