"""The host's own files in a plan: the system, tools, and what the user adds or hides."""

from collections.abc import Mapping, Sequence
from functools import partial

from flar.adapters.git.client import Gits
from flar.adapters.git.identity import git_identity
from flar.adapters.host.certificates import certificates
from flar.adapters.host.direnv import direnv_notice
from flar.adapters.host.requested import own_code, requested
from flar.adapters.host.search_path import search_path
from flar.adapters.host.system import show_system
from flar.adapters.host.toolchains import ToolchainFinder
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT
from flar.adapters.state import writable as writable_folders
from flar.domain.mounts import Layout, fresh, same
from flar.domain.paths import from_home
from flar.domain.plan import PlanFragment, Step, network_environ
from flar.domain.policy import Settings
from flar.domain.ports import Profiles
from flar.domain.run import Run
from flar.domain.toolchains import Toolchains
from flar.domain.workspace import Host, Workspace


class HostMounts:
    def __init__(self, host: Host, profiles: Profiles, gits: Gits, toolchains: Toolchains) -> None:
        self._known = toolchains
        self._host, self._profiles, self._gits = host, profiles, gits

    def private_folders(self) -> Mapping[str, str]:
        private = self._profiles.private
        return {path: owner for path, owner in private.items() if _is_reachable_folder(path)}

    def plan(self, run: Run, others: Sequence[PlanFragment]) -> list[PlanFragment]:
        """`others` are the fragments made so far: PATH keeps only what is visible inside."""
        host, workspace, policy = self._host, run.workspace, run.policy
        view = View(host, workspace, self._profiles.private)
        files = show_system(view, host)
        tools = ToolchainFinder(self._known, view, host, workspace)
        tools.show()
        fragments = [self._ca_certificates(view, workspace, policy, others)]
        ignores = [pattern for each in others for pattern in each.git_ignores]
        fragments.append(git_identity(self._gits.of(workspace), view, host, workspace, ignores))
        view.lead_to(host.environ.get("HOME", host.home), "leads to home")
        view.lead_to(workspace.spelled, "leads to the project")
        restrictions = requested(view, host, self._profiles.private, workspace, policy)
        restrictions += own_code(workspace, policy)
        if policy.devices:
            from flar.adapters.host.devices import pass_devices

            fragments.append(pass_devices(view, host, policy.devices))
        layout = Layout(
            (*(mount for fragment in others for mount in fragment.mounts), *view.mounts)
        )
        layout.add(fresh("tmpfs", host.home, ""))
        layout.add(same("rw", workspace.root, ""))
        variables = search_path(view, layout, host, self._known.variables)
        fragments.append(tools.fragment(layout))
        mounts = tuple(view.mounts)
        own = PlanFragment(
            mounts, tuple(restrictions), variables=tuple(variables), files=tuple(files)
        )
        fragments.append(direnv_notice(host, run, (own, *fragments, *others)))
        return [own._replace(steps=self._remember_writable(run)), *fragments]

    def _remember_writable(self, run: Run) -> tuple[Step, ...]:
        folders = writable_folders.writable_roots(run.workspace, run.policy)
        new = [each for each in folders if not writable_folders.is_remembered(self._host, each)]
        remember = partial(writable_folders.remember, self._host, new)
        return (Step("note which folders are writable inside", remember),) if new else ()

    def prefetch(self, workspace: Workspace) -> None:
        self._gits.of(workspace).prefetch()

    def _ca_certificates(
        self, view: View, workspace: Workspace, policy: Settings, others: Sequence[PlanFragment]
    ) -> PlanFragment:
        environ = network_environ(self._host, others)
        if bundle := dict(self._gits.of(workspace).user_config.entries).get("http.sslcainfo"):
            environ.setdefault("GIT_SSL_CAINFO", from_home(bundle, self._host.home))
        names = [name for fragment in others for name in fragment.authority_variables]
        own = max((fragment.ca_certificate for fragment in others), default=b"")
        writable = writable_folders.writable_roots(workspace, policy)
        return certificates(view, self._host, environ, names, own, writable)


def _is_reachable_folder(path: str) -> bool:
    try:
        return ROOT.kind(path) == "dir"
    except PermissionError:
        return False  # Another user's folder is in the way, for the sandbox too.
