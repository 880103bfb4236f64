"""Lends an agent its login, settings and extensions for one run."""

from collections.abc import Callable

from flar.adapters.home import extensions, providers
from flar.adapters.home.loan import HomeLoan
from flar.adapters.home.logins import Logins
from flar.adapters.home.renewal import hold_back
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View
from flar.adapters.state.store import FolderStores
from flar.domain import environment
from flar.domain.agent import Profile
from flar.domain.mounts import fresh
from flar.domain.paths import absolute
from flar.domain.plan import PlanFragment, private_folder
from flar.domain.policy import Settings
from flar.domain.ports import Keyring, Profiles
from flar.domain.workspace import Host, Workspace


class AgentHomes:
    def __init__(
        self, host: Host, profiles: Profiles, stores: FolderStores, keyring: Callable[[], Keyring]
    ) -> None:
        self._host, self._profiles, self._stores, self._keyring = host, profiles, stores, keyring

    def lend(
        self, profile: Profile, workspace: Workspace, policy: Settings, live: bool
    ) -> HomeLoan:
        """Unless `live`, nothing is written and no keyring prompt is shown."""
        host, name = self._host, profile.name
        view = View(host, workspace, self._profiles.private)
        home = view.lead_to(profile.home_on(host), f"leads to {name}'s home")
        files = AgentFiles(
            host, profile, workspace, self._stores.of(profile, workspace), home, live
        )
        logins = Logins(profile, files, self._keyring, may_prompt=live)
        others = (other for other in self._profiles.all.values() if other.name != name)
        logins.gather({variable for other in others for variable in other.login.variables})
        renewal = None
        if profile.login.rotation and policy.login != "copy":
            renewal = hold_back(logins, profile.login.rotation, host, live)
        files.force({} if policy.ask else profile.bypass.settings)
        extensions.show_extensions(view, profile, files)
        scratch = [
            fresh("tmpfs", absolute(each, home, host.home), "for this run only")
            for each in profile.scratch
        ]
        notices = providers.hints(profile, files, policy)
        if logins.problem and not logins.found:
            notices.append(f"{logins.problem}, so {name} will ask you to log in.")
        part = PlanFragment(
            mounts=(*view.mounts, *scratch),
            variables=(*logins.variables, *self._variables(profile, policy)),
            files=(
                *(file for copy in files.settings for file in copy.lend("settings")),
                *(file for copy in logins.copies for file in copy.lend("login")),
            ),
            secrets=logins.secrets,
            hosts=(*profile.hosts, *(place for place, _ in providers.endpoints(profile, files))),
            notices=tuple(notices),
            network_overrides={
                k: v for c in (*files.settings, *logins.copies) for k, v in c.environ.items()
            },
            authority_variables=profile.authority_variables,
            renewal=renewal,
        )
        return HomeLoan(
            part, profile, files, logins, providers.closed_ports(profile, files, policy)
        )

    def _variables(self, profile: Profile, policy: Settings) -> list[environment.Variable]:
        host, private = self._host, private_folder(self._host.home)
        fixed = {
            key: text.replace("{private}", private) for key, text in profile.environment.items()
        }
        fixed |= {} if policy.ask else profile.bypass.environment
        if profile.is_moved(host):
            fixed[profile.home_variable] = profile.home_on(host)
        return [
            *environment.passed(host.environ, profile.variables, f"{profile.name}'s provider"),
            *environment.given(fixed, f"{profile.name}'s profile"),
        ]
