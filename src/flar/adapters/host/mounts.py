"""The host's own files as parts of a plan: the system, tools, and what the user adds or hides."""

from collections.abc import Mapping, Sequence

from flar.adapters.credentials.ca import ca_certificate_of
from flar.adapters.git.client import Gits
from flar.adapters.git.identity import git_identity
from flar.adapters.host.caches import caches
from flar.adapters.host.certificates import certificates
from flar.adapters.host.requested import own_code, requested
from flar.adapters.host.search_path import search_path
from flar.adapters.host.system import show_system
from flar.adapters.host.toolchains import ToolchainFinder, load_toolchains
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.parsing.validation import Validator
from flar.domain.mounts import Layout, fresh, same
from flar.domain.paths import from_home
from flar.domain.plan import PlanFragment, network_environ
from flar.domain.policy import Settings
from flar.domain.ports import Profiles
from flar.domain.workspace import Host, Workspace


class HostMounts:
    def __init__(self, host: Host, profiles: Profiles, gits: Gits, validator: Validator) -> None:
        self._known = load_toolchains(host, validator)
        self._host, self._profiles, self._gits = host, profiles, gits

    def private_folders(self) -> Mapping[str, str]:
        private = self._profiles.private
        return {path: owner for path, owner in private.items() if ROOT.kind(path) == "dir"}

    def parts(
        self, workspace: Workspace, policy: Settings, others: Sequence[PlanFragment]
    ) -> list[PlanFragment]:
        """`others` are the parts made so far: PATH keeps only what some part makes visible."""
        host = self._host
        view = View(host, workspace, self._profiles.private)
        files = show_system(view, host)
        tools = ToolchainFinder(self._known, view, host, workspace)
        tools.show()
        parts = [self._authorities(view, workspace, policy, others)]
        parts.append(git_identity(self._gits.of(workspace), view, host, workspace))
        view.lead_to(host.environ.get("HOME", host.home), "leads to home")
        view.lead_to(workspace.spelled, "leads to the project")
        restrictions = requested(view, host, self._profiles.private, workspace, policy)
        restrictions += own_code(workspace, policy)
        layout = Layout((*(mount for part in others for mount in part.mounts), *view.mounts))
        layout.add(fresh("tmpfs", host.home, ""))
        layout.add(same("rw", workspace.root, ""))
        variables = search_path(view, layout, host, self._known.variables)
        parts.append(tools.part(layout))
        mounts = tuple(view.mounts)
        own = PlanFragment(
            mounts, tuple(restrictions), variables=tuple(variables), files=tuple(files)
        )
        return [own, *parts]

    def prefetch(self, workspace: Workspace) -> None:
        self._gits.of(workspace).prefetch()

    def caches(self, folder: str, offline: bool) -> PlanFragment:
        return caches(self._known.caches, self._host.home, folder, offline)

    def _authorities(
        self, view: View, workspace: Workspace, policy: Settings, others: Sequence[PlanFragment]
    ) -> PlanFragment:
        environ = network_environ(self._host, others)
        if bundle := dict(self._gits.of(workspace).user_config.entries).get("http.sslcainfo"):
            environ.setdefault("GIT_SSL_CAINFO", from_home(bundle, self._host.home))
        names = [name for part in others for name in part.authority_variables]
        own = b"".join(
            ca_certificate_of(part.renewal.certificate) for part in others if part.renewal
        )
        writable = [workspace.root, *(resolve_links(path)[1] for path in policy.rw)]
        return certificates(view, self._host, environ, names, own, writable)
