"""What `pip install --user` has put on the host, without the paths of other projects."""

import os
import re
from collections.abc import Iterator

from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.environment import passed
from flar.domain.mounts import fresh
from flar.domain.paths import within
from flar.domain.plan import Overlay, PlanFragment, PrivateFile
from flar.domain.workspace import Host, Workspace

_WHY = "pip install --user"
_MAX_SCRIPT = 1 << 20
_RECORD_START = 8192
"""pip sorts a package's list of files, so its scripts come first."""


def user_packages(view: View, host: Host, workspace: Workspace) -> PlanFragment:
    """A run can install more there, which lasts for that run."""
    base = host.environ.get("PYTHONUSERBASE") or f"{host.home}/.local"
    found = expand("lib/python3*/site-packages", base, host.home) if base.startswith("/") else []
    shown = (view.show(path, _WHY) for path in found)
    sites = [site for site in shown if site and not within(site, workspace.root)]
    if not sites:
        return PlanFragment()
    revealing = (path for site in sites for path in _naming_sources(site, workspace.root))
    return PlanFragment(
        covers=tuple(fresh("blank", path, "may name another project") for path in revealing),
        overlays=tuple(map(Overlay, sites)),
        files=tuple(_scripts(view, resolve_links(f"{base}/bin")[1], sites)),
        variables=tuple(passed(host.environ, ["PYTHONUSERBASE"], _WHY)),
    )


def _naming_sources(site: str, project: str) -> Iterator[str]:
    """The files that say from which folder or URL a package came, unless that is the project."""
    own = re.compile(rb"%s(?![^/'\"\n])" % re.escape(os.fsencode(project)))
    for name, kind in ROOT.entries(site):
        path = f"{site}/{name}"
        if kind == "dir" and name.endswith(".dist-info"):
            path += "/direct_url.json"
            if os.path.isfile(path) and not own.search(ROOT.peek(path, _MAX_SCRIPT)):
                yield path
        elif kind == "dir" and name == "__pycache__":
            yield from ROOT.glob("__editable__*", path)
        elif kind == "file" and name.startswith("__editable__") and name.endswith(".py"):
            if not own.search(ROOT.peek(path, _MAX_SCRIPT)):
                yield path
        elif kind == "file" and name.endswith((".pth", ".egg-link")):
            lines = ROOT.peek(path, _MAX_SCRIPT).splitlines()
            if any(line.startswith((b"/", b"../")) and not own.match(line) for line in lines):
                yield path


def _scripts(view: View, folder: str, sites: list[str]) -> Iterator[PrivateFile]:
    """Only those that a package lists: the user's own scripts beside them often hold keys."""
    names = {name for name, kind in ROOT.entries(folder) if kind == "file"}
    for site in sites if names else ():
        infos = [name for name, _ in ROOT.entries(site) if name.endswith(".dist-info")]
        for start in ROOT.starts([f"{site}/{name}/RECORD" for name in infos], _RECORD_START):
            listed = re.findall(r"(?m)^\.\./\.\./\.\./bin/([^/,\n]+),", os.fsdecode(start))
            for path in (f"{folder}/{name}" for name in names.intersection(listed)):
                if os.path.getsize(path) > _MAX_SCRIPT:
                    view.show(path, _WHY)
                elif content := view.read(path, _MAX_SCRIPT):
                    yield PrivateFile(path, content, _WHY, 0o755)
