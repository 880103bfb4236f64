"""Shows the files that the user's instructions, settings and scripts refer to."""

import os
import re
from collections import deque
from functools import cache

from flar.adapters.host.programs import candidates
from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.adapters.state.writable import was_ever_writable
from flar.domain import homefiles, references
from flar.domain.paths import absolute, parents, within, within_any
from flar.domain.references import Kind, Reference
from flar.domain.workspace import Host, Workspace

MAX_FILES = 300
_MAX_TEXT = 256 * 1024
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/etc", "/dev", "/proc", "/sys", "/nix")


class References:
    """Nothing is followed from the project. From a folder that a sandbox could ever write, a
    reference counts only if it stays in that folder.
    """

    def __init__(
        self,
        view: View,
        host: Host,
        workspace: Workspace,
        folders: dict[str, str],
        private: tuple[str, ...],
        granted: tuple[str, ...],
    ) -> None:
        """`folders` are those that a script can name by a variable. `private` are the agents'."""
        self._view, self._host, self._workspace = view, host, workspace
        self._folders = {"~": host.home, "HOME": host.home, **folders}
        self._private, self._granted = private, granted
        self._seen: set[str] = set()
        self._pending: deque[tuple[str, str, Kind, bool]] = deque()
        self._was_writable = cache(lambda folder: was_ever_writable(host, [folder]))
        self.withheld: dict[str, str] = {}
        """Paths that are needed and stay out, each with the reason."""
        self.secrets: list[str] = []
        """Files that come in with a key: for the agent's login, or as part of an extension."""

    def add(self, path: str, kind: Kind, source: str = "", is_login: bool = False) -> None:
        """`source` is the real path of the file that refers to it. By default the settings do."""
        if not os.path.isfile(path):
            return
        links, real = resolve_links(path)
        if within_any(real, _SYSTEM):
            self._view.lead_to(path, "leads to a program")
        elif within(real, self._workspace.root) or within_any(real, self._granted):
            self._view.show(path, "named in the agent's settings")
        elif not self._is_users_choice([source, *dict(links)], real):
            self.withheld[real] = "is named by a file that a sandbox could have written"
        elif len(self._seen) >= MAX_FILES:
            self.withheld.setdefault(os.path.dirname(real), f"has more than {MAX_FILES} such files")
        else:
            self._pending.append((path, real, kind, is_login))

    def add_command(self, line: str, source: str = "", is_login: bool = False) -> None:
        if script := homefiles.script_of(line):
            self.add(absolute(script, "/", self._host.home), "code", source, is_login)
        for name in re.findall(r"(?:^|[;&|])\s*([\w.-]+)(?![^\s;&|])", line):
            for path, steps in candidates(name, self._host, self._workspace):
                # Programs elsewhere on PATH come in with their toolchains.
                if os.path.dirname(path) in (
                    f"{self._host.home}/{f}" for f in ("bin", ".local/bin")
                ):
                    if not within(steps[-1], f"{self._host.home}/.local/share"):
                        self.add(path, "code", source, is_login)
                break
        for reference in references.in_script(line, "", self._folders):
            self._add_reference(reference, source, "")

    def add_setting(self, value: object, is_login: bool) -> None:
        """A hook or a server, as the agent's settings have it."""
        self.add_command(references.command_line(value), is_login=is_login)

    def add_commands_in(self, raw: bytes, source: str) -> None:
        """Those of a JSON file that comes in whole."""
        if references.holds_secret(raw.decode(errors="replace")):
            self.secrets.append(f"the file {source}")
        for line in references.commands_in(formats.parse_untrusted(raw, "json")):
            self.add_command(line, source)

    def follow(self) -> None:
        while self._pending:
            path, real, kind, is_login = self._pending.popleft()
            if len(self._seen) >= MAX_FILES and real not in self._seen:
                self.add(path, kind)
                continue
            raw = self._start(real, _MAX_TEXT)
            text = "" if b"\0" in raw else raw.decode("utf-8-sig", errors="replace")
            if references.is_named_as_secret(real) or references.holds_secret(text):
                if not (is_login or self._is_shown(real)):
                    self.withheld[real] = "seems to hold a secret"
                    continue
                self.secrets.append(f"the file {real}")
            if self._view.show(path, "named in the agent's settings") and real not in self._seen:
                self._seen.add(real)
                self._scan(path, real, kind, text)

    def _scan(self, path: str, real: str, kind: Kind, text: str) -> None:
        for folder in dict.fromkeys(map(os.path.dirname, (path, real))):
            if kind == "instructions":
                for each in references.imports(text, folder, self._host.home):
                    self.add(each, kind, real)
            elif kind == "code":
                for reference in references.in_script(text, folder, self._folders):
                    self._add_reference(reference, real, os.path.dirname(real))
        if real.endswith(("js", ".ts")):
            self._show_packages(real)

    def _add_reference(self, reference: Reference, source: str, folder: str) -> None:
        """Data comes in only from the script's own folder: other files may tell of any project."""
        for pattern in reference.candidates:
            is_listable = "*" not in os.path.dirname(pattern) and "*" in pattern
            for path in expand(pattern, "", self._host.home) if is_listable else [pattern]:
                if not os.path.isfile(path):
                    continue
                self._show_environment(os.path.dirname(os.path.dirname(path)), source)
                if within_any(real := resolve_links(path)[1], _SYSTEM):
                    continue
                kind = references.kind_of(real, self._start(real, 4))
                is_own = folder not in ("", self._host.home, *self._private) and within(
                    real, folder
                )
                if kind == "code" or reference.is_run:
                    self.add(path, "code", source)
                elif kind == "data" and is_own:
                    self.add(path, kind, source)
                elif kind == "data" and not within_any(real, self._private):
                    if not references.is_named_as_secret(real) and "/.claude.json" not in real:
                        self.withheld[real] = "is used by a hook or server"

    def _show_environment(self, folder: str, source: str) -> None:
        if os.path.isfile(f"{folder}/pyvenv.cfg"):
            links, real = resolve_links(folder)
            if self._is_users_choice([source, *dict(links)], real):
                self._view.show(folder, "packages of the agent's scripts")

    def _show_packages(self, script: str) -> None:
        for folder in parents(script):
            if within(self._host.home, folder):
                return
            if os.path.isfile(f"{folder}/package.json"):
                self.add(f"{folder}/package.json", "data", script)
                if ROOT.kind(f"{folder}/node_modules") == "dir":
                    self._view.show(f"{folder}/node_modules", "packages of the agent's scripts")
                return

    def _is_users_choice(self, choosers: list[str], real: str) -> bool:
        for chooser in filter(None, choosers):
            writable = [folder for folder in parents(chooser) if self._was_writable(folder)]
            if within(chooser, self._workspace.root) or (
                writable and not within(real, writable[0])
            ):
                return False
        return True

    def _is_shown(self, real: str) -> bool:
        return any(mount.shows_host and within(real, mount.dest) for mount in self._view.mounts)

    def _start(self, real: str, size: int) -> bytes:
        return ROOT.peek(real, size) if os.access(real, os.R_OK) else b""
