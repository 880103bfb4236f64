"""Compilers and interpreters that are installed in home, read-only and without their tokens."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from flar.adapters.host.search_path import linked_programs
from flar.adapters.host.user_packages import user_packages
from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, RefusedFileError, resolve_links
from flar.adapters.parsing import formats
from flar.adapters.parsing.validation import Validator
from flar.domain import environment, homefiles
from flar.domain.environment import Variable
from flar.domain.mounts import Layout, Mount, fresh
from flar.domain.paths import absolute, parents, within, within_any
from flar.domain.plan import PlanFragment, PrivateFile, wrapper_folder
from flar.domain.toolchains import Manager, Toolchains, tools_folder
from flar.domain.workspace import Host, Workspace

_VIRTUALENVS = (".venv", "venv", "env")
_INTERPRETER = ("bin", "lib", "include", "ssl")
_MAX_SETTINGS = 1 << 20
# Corepack would put its links beside itself, and has no variable for another place.
_COREPACK = """#!/bin/sh
case "$1 $*" in *--install-directory*) ;; enable\\ *|disable\\ *)
    set -- "$@" --install-directory "$HOME/{tools}/bin"
esac
exec {corepack} "$@"
"""


def load_toolchains(host: Host, validator: Validator) -> Toolchains:
    with open(f"{os.path.dirname(__file__)}/toolchains.toml", "rb") as file:
        raw = host.with_base_folders(file.read())
    return validator.load(Toolchains, raw, lambda raw: formats.parse(raw, "toml"), trusted=True)


def home_of(manager: Manager, host: Host) -> str | None:
    for spelled in (f"${manager.variable}", *manager.homes):
        path = host.environ.get(spelled[1:], "") if spelled[0] == "$" else spelled
        if path.startswith(("/", "~")):
            path = absolute(path.partition(":")[0], "/", host.home)
            if os.path.exists(path):
                return path
    return None


class ToolchainFinder:
    """What is shown lies where the host says. The project can only choose among known things."""

    def __init__(self, known: Toolchains, view: View, host: Host, workspace: Workspace) -> None:
        self._known, self._view, self._host, self._workspace = known, view, host, workspace
        folders = (each for each in host.environ.get("PATH", "").split(":") if each.startswith("/"))
        traced = {folder: resolve_links(folder) for folder in folders}
        self._bins = [real for links, real in traced.values() if not workspace.chooses(links, real)]
        self._on_path = [*self._bins, *linked_programs(host, self._bins)]
        links, active = resolve_links(host.environ.get("VIRTUAL_ENV") or "/")
        self._on_path += [] if workspace.chooses(links, active) else [active]
        self._pythons = {
            name: python
            for name in _VIRTUALENVS
            if (python := _base_python(f"{workspace.root}/{name}"))
        }
        self._by_project = [resolve_links(python)[1] for python in self._pythons.values()]
        self._wanted: dict[str, str] = {}
        self._covers: list[Mount] = []
        self._token_files: list[str] = []
        self._variables = environment.passed(host.environ, known.choices, "tools")
        self._files: list[PrivateFile] = []
        self._user_packages = PlanFragment()

    def show(self) -> None:
        for name, manager in self._known.managers.items():
            if home := home_of(manager, self._host):
                self._show_manager(name, manager, home)
        for prefix in dict.fromkeys(map(os.path.dirname, self._bins)):
            if self._is_unpacked_toolchain(prefix):
                self._view.show(prefix, "a toolchain on PATH")
            self._token_files += [f"{prefix}/{name}" for name in self._known.token_files]
        self._user_packages = user_packages(self._view, self._host, self._workspace)

    def fragment(self, layout: Layout) -> PlanFragment:
        """Call when all that will be visible is in `layout`."""
        notices = [
            f"{file} names an environment that may be another project's. "
            f"If it is this one's, activate it first, or add --ro {path}."
            for path, file in self._wanted.items()
            if not layout.shows(path)
        ]
        for name, python in self._pythons.items():
            links, real = resolve_links(python)
            if layout.shows(real):
                self._view.mounts += [
                    Mount("link", link, text, "leads to the virtualenv's Python")
                    for link, text in links
                    if os.path.dirname(link) in self._bins
                ]
            elif os.path.exists(real):
                notices.append(
                    f"{name} was made with {python}, which is in no toolchain that flar knows. "
                    "If you trust that, add its installation with --ro."
                )
        covers = list(self._covers)
        for links, real in (
            resolve_links(path) for path in self._token_files if os.path.isfile(path)
        ):
            if not (within(real, self._workspace.root) or self._workspace.chooses(links, real)):
                covers.append(fresh("blank", real, "may hold a token"))
        pip = self._user_packages
        return pip._replace(
            covers=(*covers, *pip.covers),
            variables=(*self._variables, *pip.variables),
            files=(*self._files, *pip.files, *self._corepack(layout)),
            notices=tuple(notices),
        )

    def _corepack(self, layout: Layout) -> list[PrivateFile]:
        for path in (f"{folder}/corepack" for folder in self._bins):
            if os.path.exists(path) and layout.shows(resolve_links(path)[1]):
                quoted = "'" + path.replace("'", "'\\''") + "'"
                script = _COREPACK.format(corepack=quoted, tools=tools_folder("")[1:])
                wrapper = f"{wrapper_folder(self._host.home)}/corepack"
                return [PrivateFile(wrapper, os.fsencode(script), "corepack enable", 0o755)]
        return []

    def _show_manager(self, name: str, manager: Manager, home: str) -> None:
        view, why = self._view, f"toolchain: {name}"

        def paths(patterns: tuple[str, ...]) -> Iterator[str]:
            return (path for each in patterns for path in expand(each, home, self._host.home))

        shown = [view.show(path.removesuffix("/."), why) for path in paths(manager.show)]
        own_folders, asked_for = list(filter(None, shown)), self._asked_for(manager)
        for path in paths((*manager.interpreters, *manager.environments)):
            real = resolve_links(path)[1]
            if within_any(real, own_folders):
                view.mounts.append(fresh("empty", os.path.dirname(real), "others' environments"))
            if any(within(chooser, real) for chooser in self._on_path):
                shown.append(view.show(path, why))
                self._token_files += [f"{real}/{each}" for each in self._known.token_files]
            elif os.path.basename(real) in asked_for:
                self._wanted[real] = manager.choice_file
            elif manager.interpreters and any(within(python, real) for python in self._by_project):
                # It may be another project's, so only what an interpreter needs is shown.
                shown += [view.show(f"{path}/{part}", why) for part in _INTERPRETER]
                packages = expand("lib/python*/site-packages", real, self._host.home)
                self._covers += [fresh("empty", resolve_links(each)[1], why) for each in packages]
        if not any(shown):
            return
        self._token_files += paths(manager.token_files)
        values = {k: v.format(project=self._workspace.root) for k, v in manager.environment.items()}
        values |= {manager.variable: home} if manager.variable else {}
        self._variables += [Variable(key, value, why) for key, value in values.items()]
        self._copy_settings(manager, home, why)

    def _asked_for(self, manager: Manager) -> list[str]:
        if not manager.choice_file:
            return []
        choice = _project_file(f"{self._workspace.root}/{manager.choice_file}", 4096)
        return [name.rpartition("/")[2] for name in os.fsdecode(choice or b"").split()]

    def _copy_settings(self, manager: Manager, home: str, why: str) -> None:
        for file in manager.settings:
            path = absolute(file.path, home, self._host.home)
            raw = self._view.read(path, _MAX_SETTINGS)
            # The tool itself says best what is wrong with a file, and does so on the host too.
            with suppress(ValueError):
                if raw is not None:
                    document = formats.parse(raw, file.format)
                    document = homefiles.scoped(
                        document, file, self._workspace, (), self._host.home
                    )
                    inside = absolute(file.moved or path, home, self._host.home)
                    self._files.append(
                        PrivateFile(inside, formats.dump(document, file.format), why)
                    )

    def _is_unpacked_toolchain(self, prefix: str) -> bool:
        """Not in a repository: there it would be part of another project."""
        home = self._host.home
        if not within(prefix, home) or prefix in (home, f"{home}/.local"):
            return False
        if Layout(self._view.mounts).shows(f"{prefix}/bin") or within(prefix, self._workspace.root):
            return False
        found = (path for marker in self._known.markers for path in expand(marker, prefix, home))
        above = (each for each in (prefix, *parents(prefix)) if each != home and within(each, home))
        is_in_project = any(os.path.exists(f"{folder}/.git") for folder in above)
        return any(map(os.path.exists, found)) and not is_in_project


def _project_file(path: str, limit: int) -> bytes | None:
    """A file that can only ask for more to be shown, so one that flar refuses asks for nothing."""
    try:
        return ROOT.read_or_none(path, limit)
    except (RefusedFileError, PermissionError):
        return None


def _base_python(virtualenv: str) -> str | None:
    """As the virtualenv spells it. A sandbox may have written that."""
    settings = _project_file(f"{virtualenv}/pyvenv.cfg", 64 * 1024)
    if settings is None:
        return None
    for name in ("python", "python3"):
        links = resolve_links(f"{virtualenv}/bin/{name}")[0]
        outward = (text for link, text in links if text[0] == "/" and "/bin/python" in link)
        if python := next(outward, None):
            return python
    found = re.search(rb"(?m)^home\s*=\s*(/[^\0\r\n]*)", settings)
    return found and f"{os.fsdecode(found[1]).strip()}/python3"
