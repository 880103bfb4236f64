"""Finds an agent's program, and all that it needs in order to start."""

import os
import re

from flar.adapters.agents.unpacking import Unpacker
from flar.adapters.host.programs import candidates
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT
from flar.domain.agent import Profile
from flar.domain.paths import parents
from flar.domain.plan import PlanFragment
from flar.domain.ports import Profiles
from flar.domain.run import Run
from flar.domain.workspace import Host, Workspace

_MAX_WRAPPERS = 4
_SHELLS = ("sh", "bash", "dash", "zsh")
_PATH_IN_SCRIPT = r"""(?<![\w/.}$-])(~|\$\{?\w+\}?|\$\(dirname[^)]*\))?"?(/[^\s"'`;|&<>()$]+)"""
_LINE_THAT_STARTS = r"(?m)^(?!\s*#)(?:.*\bexec\s.*|.*\$@.*|\s*\w+=.*)"
# What a wrapper sources is usually a file of keys.
_SOURCED = r"(?<!\S)(\.|source|-[efrs])\s+\S+"
_COMMAND_IN_SCRIPT = r"\bexec\s+([\w.-]+)\s"
# An interpreter finds its libraries relative to itself, so its whole prefix is needed.
_PREFIX_MARKERS = ("include/node", "pyvenv.cfg", "conda-meta")


class HostInstalls:
    def __init__(self, host: Host, profiles: Profiles) -> None:
        self._host, self._profiles = host, profiles
        self._unpacker = Unpacker(host)

    def find(self, profile: Profile, workspace: Workspace) -> str | None:
        return self._on_path(profile.command, workspace)

    def is_configured(self, profile: Profile) -> bool:
        host = self._host
        home = profile.home_on(host)
        # A home that holds only transcripts may have been made by flar.
        ours = [profile.history.sharing.folder.partition("/")[0]]
        return (
            (os.path.isdir(home) and os.listdir(home) != ours)
            or any(os.path.exists(profile.locate(file, host, home)) for file in profile.settings)
            or any(host.environ.get(name) for name in profile.login.variables)
        )

    def plan(self, run: Run) -> PlanFragment:
        profile, workspace = self._profiles.all.get(run.agent), run.workspace
        program = self.find(profile, workspace) if profile else None
        if profile is None or program is None:
            return PlanFragment()
        view = View(self._host, workspace, self._profiles.private)
        self._show(program, view, profile, workspace, _MAX_WRAPPERS)
        unpacked = self._unpacker.plan(profile, workspace)
        return unpacked._replace(mounts=(*view.mounts, *unpacked.mounts))

    def _on_path(self, name: str, workspace: Workspace) -> str | None:
        return next((path for path, _ in candidates(name, self._host, workspace)), None)

    def _show(
        self, path: str, view: View, profile: Profile, workspace: Workspace, depth_left: int
    ) -> None:
        why = f"{profile.name}'s installation"
        real = view.show(path, why)
        if real is None:
            return
        if tree := self._tree(real, profile):
            view.show(tree, why)
        if depth_left:
            for needed in self._needs(path, real, workspace):
                self._show(needed, view, profile, workspace, depth_left - 1)

    def _tree(self, real: str, profile: Profile) -> str | None:
        top, found, _ = real.partition("/node_modules/")
        if found:
            return f"{top}/node_modules"
        markers = (*_PREFIX_MARKERS, profile.package_marker)
        for folder in list(parents(real))[:2]:
            is_shared = folder == f"{self._host.home}/.local"
            if not is_shared and any(m and os.path.exists(f"{folder}/{m}") for m in markers):
                return folder
        return None

    def _needs(self, path: str, real: str, workspace: Workspace) -> list[str]:
        """A script's interpreter and, for a shell wrapper, the programs that it starts."""
        if not os.access(real, os.R_OK):
            return []
        with ROOT.open(real) as file:
            if file.read(2) != b"#!":
                return []
            shebang, _, script = os.fsdecode(file.read(32 * 1024)).partition("\n")
        words = [word for word in shebang.split() if not word.startswith("-") and "=" not in word]
        names = words[1:2] if words and os.path.basename(words[0]) == "env" else words[:1]
        if names and os.path.basename(names[0]) in _SHELLS:
            script = re.sub(_SOURCED, "", "\n".join(re.findall(_LINE_THAT_STARTS, script)))
            names += re.findall(_COMMAND_IN_SCRIPT, script)
            for start, rest in re.findall(_PATH_IN_SCRIPT, script):
                here = os.path.dirname(path if "basedir" in start else real)
                base = self._host.home if start.strip("${}") in ("~", "HOME") else start and here
                if _is_program(base + rest):
                    names.append(base + rest)
        found = (name if "/" in name else self._on_path(name, workspace) for name in names)
        return [program for program in dict.fromkeys(found) if program]


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and (
        os.access(path, os.X_OK) or path.endswith((".js", ".mjs", ".cjs"))
    )
