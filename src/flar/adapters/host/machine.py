"""The host's own files as parts of a plan: the system, tools, and what the user adds or hides."""

import os
import sys
from collections.abc import Mapping, Sequence

import flar
from flar.adapters.host.certificates import certificates
from flar.adapters.host.git import Gits
from flar.adapters.host.identity import git_identity
from flar.adapters.host.search_path import search_path
from flar.adapters.host.system import show_system
from flar.adapters.host.toolchains import ToolchainFinder, load_toolchains
from flar.adapters.host.view import View
from flar.adapters.rotation.authority import authority_of
from flar.adapters.safefs import ROOT, trace
from flar.adapters.validation import Validator
from flar.domain.errors import UsageError
from flar.domain.mounts import Kind, Layout, Mount, fresh, same
from flar.domain.paths import from_home, within, within_any
from flar.domain.plan import Part, network_environ, private_folder
from flar.domain.policy import Settings
from flar.domain.ports import Profiles
from flar.domain.workspace import Host, Workspace, check_writable


class HostMachine:
    def __init__(self, host: Host, profiles: Profiles, gits: Gits, validator: Validator) -> None:
        self._known = load_toolchains(host, validator)
        self._host, self._profiles, self._gits = host, profiles, gits

    def private_folders(self) -> Mapping[str, str]:
        private = self._profiles.private
        return {path: owner for path, owner in private.items() if ROOT.kind(path) == "dir"}

    def parts(self, workspace: Workspace, policy: Settings, others: Sequence[Part]) -> list[Part]:
        """`others` are the parts made so far: PATH keeps only what some part makes visible."""
        host = self._host
        view = View(host, workspace, self._profiles.private)
        files = show_system(view, host)
        tools = ToolchainFinder(self._known, view, host, workspace)
        tools.show()
        parts = [self._authorities(view, workspace, others)]
        parts.append(git_identity(self._gits.of(workspace), view, host, workspace))
        view.lead_to(host.environ.get("HOME", host.home), "leads to home")
        view.lead_to(workspace.spelled, "leads to the project")
        restrictions = self._requested(view, workspace, policy) + self._own_code(workspace, policy)
        view.mounts[:0] = (mount for part in others for mount in part.mounts)
        borrowed = sum(len(part.mounts) for part in others)
        layout = Layout(view.mounts)
        layout.add(fresh("tmpfs", host.home, ""))
        layout.add(same("rw", workspace.root, ""))
        variables = search_path(view, layout, host, self._known.variables)
        parts.append(tools.part(layout))
        mounts = tuple(view.mounts[borrowed:])
        own = Part(mounts, tuple(restrictions), variables=tuple(variables), files=tuple(files))
        return [own, *parts]

    def think_ahead(self, workspace: Workspace) -> None:
        self._gits.of(workspace).think_ahead()

    def caches(self, folder: str, offline: bool) -> Part:
        """An `offline` run can only read them, so that it leaves nothing behind.

        A link costs far less than a mount. `~/.cache` is one all the same: others lie in it.
        """
        home, why = self._host.home, "cache, kept for this project"
        source, dest = f"{folder}/packages", f"{private_folder(home)}/caches"
        names = {each.path: each.path.strip(".").replace("/", "-") for each in self._known.caches}
        mounts = [Mount("ro" if offline else "rw", dest, source, why)]
        if offline:
            usable = (each.path for each in self._known.caches if each.offline)
            names = {
                path: names[path] for path in usable if ROOT.entries(f"{source}/{names[path]}")
            }
        else:
            mounts.append(Mount("rw", f"{home}/.cache", f"{folder}/.cache", why))
        mounts += [Mount("link", f"{home}/{path}", f"{dest}/{n}", why) for path, n in names.items()]
        folders = () if offline else tuple((source, name) for name in names.values())
        return Part(caches=tuple(mounts) if names else (), folders=folders)

    def _authorities(self, view: View, workspace: Workspace, others: Sequence[Part]) -> Part:
        environ = network_environ(self._host, others)
        if bundle := dict(self._gits.of(workspace).user_config.entries).get("http.sslcainfo"):
            environ.setdefault("GIT_SSL_CAINFO", from_home(bundle, self._host.home))
        names = [name for part in others for name in part.authority_variables]
        own = b"".join(authority_of(part.renewal.certificate) for part in others if part.renewal)
        return certificates(view, self._host, workspace, environ, names, own)

    def _requested(self, view: View, workspace: Workspace, policy: Settings) -> list[Mount]:
        """Adds `ro` and `rw` paths to the view, and returns what restricts the project."""
        host, restrictions = self._host, []
        wishes: tuple[tuple[Kind, tuple[str, ...]], ...] = (("ro", policy.ro), ("rw", policy.rw))
        for kind, paths in wishes:
            for path in paths:
                real = self._resolved(path, workspace, policy)
                if not os.path.exists(real):
                    continue
                if within(real, workspace.root):
                    if kind == "ro" and path not in policy.rw:
                        restrictions.append(same("ro", real, "--ro"))
                    continue
                if kind == "rw":
                    check_writable(real, host.home, self._profiles.private, "Drop it from --rw.")
                elif within(host.home, real) or within(real, host.state_dir):
                    raise UsageError(
                        f"--ro {path} would show other projects' history. Name a narrower folder."
                    )
                view.lead_to(path, f"--{kind}")
                view.mounts.append(same(kind, real, f"--{kind}"))
        for path in policy.hide:
            real = trace(path)[1]
            if real == workspace.root or within(workspace.start, real):
                raise UsageError(f"cannot hide {path}: the run starts there. Hide a part of it.")
            if found := ROOT.kind(real):
                restrictions.append(fresh("empty" if found == "dir" else "blank", real, "--hide"))
        return restrictions

    def _resolved(self, path: str, workspace: Workspace, policy: Settings) -> str:
        links, real = trace(path)
        for writable in (
            workspace.root,
            *(trace(other)[1] for other in policy.rw if other != path),
        ):
            if Workspace.at(writable).chooses(links, real):
                raise UsageError(
                    f"{path} leads to {real} by a link that the sandbox could have written. "
                    "If you mean it, name the real path."
                )
        return real

    def _own_code(self, workspace: Workspace, policy: Settings) -> list[Mount]:
        """If flar is installed in the project, the next launch would run what is written there."""
        writable = [workspace.root, *(trace(path)[1] for path in policy.rw)]
        package = os.path.dirname(flar.__file__)
        places = {trace(path)[1] for path in (sys.prefix, sys.base_prefix, package, *sys.path)}
        return [
            same("ro", place, "flar's own code")
            for place in sorted(places)
            if within_any(place, writable) and place not in writable and os.path.exists(place)
        ]
