"""The package caches that a project keeps, and the tools that its runs install."""

import os
from functools import partial

from flar.adapters.host.toolchains import home_of
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.store import FolderStores
from flar.domain import environment
from flar.domain.mounts import Mount
from flar.domain.plan import Overlay, PlanFragment, PrivateFile, Step
from flar.domain.run import Finding, Report, Run
from flar.domain.summaries import names
from flar.domain.toolchains import TOOLS, Cache, Toolchains, caches_folder, tools_folder
from flar.domain.workspace import Host

_WHY = "cache, kept for this project"
_FOR_A_GATE = "cache; writes are thrown away"
_WHY_TOOLS = "tools are installed for this project"
_SHADOWED = "shadowed-tools"


class CachePlanner:
    def __init__(self, host: Host, toolchains: Toolchains, stores: FolderStores) -> None:
        self._host, self._known, self._stores = host, toolchains, stores

    def plan(self, run: Run) -> PlanFragment:
        """A link costs far less than a mount, so a cache is mounted only if others lie in it."""
        home, folder = self._host.home, self._stores.of(None, run.workspace).caches
        source, dest, caches = f"{folder}/packages", caches_folder(home), self._known.caches
        sources = {dest: source, f"{home}/.cache": f"{folder}/.cache"}
        settings = self._installer_settings()
        if run.kind == "gate" and any(ROOT.kind(path) != "dir" for path in sources.values()):
            return settings
        links = [Mount("link", f"{home}/{c.path}", f"{dest}/{c.name}", _WHY) for c in caches]
        links += [
            Mount("link", f"{home}/{path}", f"{tools_folder(home)}/bin", _WHY_TOOLS)
            for path in self._known.installers.links
        ]
        steps = []
        for cache in caches:
            if place := self._on_host(cache):
                sources[place] = f"{source}/{cache.name}"
                if stale := _stale_mount_points(sources[place], place):
                    steps.append(Step(f"tidy {place}", partial(_remove, stale)))
        links = [link for link in links if link.dest not in sources]
        folders = (*(cache.name for cache in caches), f"{TOOLS}/bin", f"{TOOLS}/lib")
        fragment = settings._replace(
            folders=tuple((source, name) for name in folders), steps=tuple(steps)
        )
        if run.kind != "gate":
            mounts = [Mount("rw", place, path, _WHY) for place, path in sources.items()]
            return fragment._replace(caches=(*mounts, *links))
        written = {
            dest: tuple(f"{dest}/{cache.name}" for cache in caches if not cache.offline),
            f"{home}/.cache": (f"{home}/.cache",),
        }
        mounts = [Mount("ro", place, path, _FOR_A_GATE) for place, path in sources.items()]
        overlays = tuple(Overlay(place, written.get(place, ())) for place in sources)
        return fragment._replace(caches=(*mounts, *links), overlays=overlays)

    def finish(self, run: Run, report: Report) -> None:
        """Names, once, a tool that was installed inside and that one of the host's comes before."""
        store = self._stores.of(None, run.workspace)
        try:
            found = {name for name, _ in ROOT.entries(f"{store.caches}/packages/{TOOLS}/bin")}
        except PermissionError:
            return  # The run has locked the folder, so nothing in it is on PATH.
        if not found:
            return
        on_path = [p for p in self._host.environ.get("PATH", "").split(":") if p.startswith("/")]
        known = store.names(_SHADOWED)
        if new := {n for n in found - known if any(os.path.exists(f"{p}/{n}") for p in on_path)}:
            text = f"the host has {names(new)} too, and the host's tools come first on PATH."
            report(Finding(f"{text} Those installed inside are in {tools_folder('~')}/bin."))
            store.write_names(_SHADOWED, known | new)

    def _on_host(self, cache: Cache) -> str | None:
        """The host's folder whose entries are shown among the cache's own."""
        place = cache.manager and home_of(self._known.managers[cache.manager], self._host)
        return resolve_links(place)[1] if place else None

    def _installer_settings(self) -> PlanFragment:
        home, installers = self._host.home, self._known.installers

        def filled(text: str) -> str:
            return text.format(home=home, tools=tools_folder(home))

        values = {name: filled(value) for name, value in installers.environment.items()}
        return PlanFragment(
            variables=tuple(environment.given(values, _WHY_TOOLS)),
            files=tuple(
                PrivateFile(f"{home}/{path}", os.fsencode(filled(text)), _WHY_TOOLS)
                for path, text in installers.files.items()
            ),
        )


def _stale_mount_points(cache: str, on_host: str) -> list[str]:
    """Where the host's entries were once shown. The tool would take them for installed."""
    try:
        own = (name for name, kind in ROOT.entries(cache) if kind == "dir" and name[0] != ".")
        gone = (f"{cache}/{name}" for name in own if not os.path.exists(f"{on_host}/{name}"))
        return [path for path in gone if not ROOT.entries(path)]
    except PermissionError:
        return []  # A run has locked the folder, so the tool cannot look into it either.


def _remove(paths: list[str]) -> None:
    for path in paths:
        ROOT.remove(path)
