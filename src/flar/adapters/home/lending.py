"""Lends an agent its login, settings and extensions for one run."""

from collections.abc import Callable
from contextlib import suppress

from flar.adapters.history.store import FolderStores
from flar.adapters.home import extensions, providers
from flar.adapters.home.logins import Logins
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View
from flar.adapters.safefs import ROOT, Tree
from flar.domain import environment
from flar.domain.agent import Profile
from flar.domain.errors import FlarError
from flar.domain.mounts import fresh
from flar.domain.plan import Part, private_folder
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
    ) -> "HomeLoan":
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
        files.force({} if policy.ask else profile.bypass.settings)
        extensions.show_extensions(view, profile, files)
        scratch = [
            fresh("tmpfs", f"{home}/{each}", "for this run only") for each in profile.scratch
        ]
        notices = providers.hints(profile, files, policy)
        if logins.problem and not logins.found:
            notices.append(f"{logins.problem}, so {name} will ask you to log in.")
        part = Part(
            mounts=(*view.mounts, *scratch),
            variables=(*logins.variables, *self._variables(profile, policy)),
            files=(
                *(file for copy in files.settings for file in copy.lend("settings")),
                *(file for copy in logins.copies for file in copy.lend("login")),
            ),
            secrets=logins.secrets,
            hosts=(*profile.hosts, *(place for place, _ in providers.endpoints(profile, files))),
            notices=tuple(notices),
        )
        return HomeLoan(part, profile, files, logins)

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


class HomeLoan:
    def __init__(self, part: Part, profile: Profile, files: AgentFiles, logins: Logins) -> None:
        self.part, self.login = part, logins.found
        self.losses: list[str] = []
        self._profile, self._place = profile, files.place
        self._settings, self._logins = files.settings, logins.copies
        self._all = (*self._settings, *self._logins)
        self._sandbox_home: Tree | None = None

    def prepare(self) -> None:
        store = self._place.store
        store.write_names("lent", {copy.name for copy in self._all if copy.original is not None})
        for copy in self._all:
            copy.relink()
        with ROOT.sub(store.home) as home:
            extensions.drop_stale_mount_points(home, self._profile, self._place.home)

    def attach(self, home_fd: int) -> None:
        self._sandbox_home = Tree(home_fd, pry=True)

    def sync(self) -> None:
        if self._sandbox_home is None:
            return
        for copy in self._all:
            # A host file in mid-write, or a full disk: the next round tries again.
            with suppress(OSError, FlarError):
                if copy in self._logins:
                    copy.sync_login(self._sandbox_home)
                copy.mirror(self._sandbox_home)

    def settle(self) -> None:
        if (sandbox_home := self._sandbox_home) is None:
            return
        with self._place.store.changing():
            try:
                self.sync()
                for copy in self._settings:
                    copy.settle_settings(sandbox_home)
                self.losses = [
                    f"{self._profile.name} changed {copy.name} inside. The host has its own, so "
                    "the change ended with this run; if you logged in, do that on the host."
                    for copy in self._logins
                    if copy.has_unsaved_change(sandbox_home)
                ]
            finally:
                for copy in self._all:
                    copy.relink()
