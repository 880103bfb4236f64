"""Plans an agent's login, settings and extensions for one run."""

import os
import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from flar.adapters.credentials.ca import CertificateAuthority
from flar.adapters.credentials.keyring.reader import KeyringReader
from flar.adapters.home import extensions, own_sandbox, providers
from flar.adapters.home.copies import LoginFile, PrivateCopy, relink_all
from flar.adapters.home.kept import KeptFiles
from flar.adapters.home.logins import Logins
from flar.adapters.home.masks import Masks
from flar.adapters.home.omissions import Omissions
from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.state.store import FolderStores
from flar.adapters.state.unlocking import unlock
from flar.domain import environment
from flar.domain.access import access_of
from flar.domain.agent import Profile
from flar.domain.mounts import Mount, fresh
from flar.domain.paths import absolute
from flar.domain.plan import PlanFragment, PrivateFile, Step, private_folder
from flar.domain.policy import DEFAULTS, Settings
from flar.domain.ports import Profiles
from flar.domain.run import Run
from flar.domain.workspace import Host, Workspace

if TYPE_CHECKING:
    from flar.domain.agent_ports import LoginSource


class AgentHome(NamedTuple):
    """The files of one run, as they were planned."""

    profile: Profile
    files: AgentFiles
    logins: list[LoginFile]
    masks: Masks

    @property
    def copies(self) -> tuple[PrivateCopy, ...]:
        return (*self.files.settings, *self.logins)

    @property
    def is_login_made_inside(self) -> bool:
        """By the user, or by a command that prints the key."""
        return bool(self._key_commands) or not self.masks.masking.providers

    @property
    def _key_commands(self) -> list[str]:
        return [each for each in self.profile.key_commands if any(self.files.values(each))]

    @property
    def saves_secrets_in_home(self) -> bool:
        """Of those that a guarded run has as placeholders. The host can log in at any time."""
        labels = {place.label for place in self.masks.masking.places}
        copies = (each for each in self.copies if each in self.logins or each.name in labels)
        is_masked = bool(self.profile.credentials or self.profile.login.rotation)
        return is_masked and any(each.is_saved_in_home(self.profile) for each in copies)

    def real_secrets(self) -> list[str]:
        names = self.masks.real_secrets()
        for file, _, path in (each.partition(":") for each in self._key_commands):
            names.append(f"what {path} in {file.lstrip('*')} prints")
        own, home = self.profile.login.servers.file, self.files.kept.store.home
        if own and ROOT.kind(home) == "dir":
            with ROOT.sub(home) as tree:
                names += [f"the file {n}" for n in tree.glob(own) if tree.kind(n) == "file"]
        return names

    def real_keys(self) -> set[str]:
        """Of a login that was kept from inside, any word of its files may be the key."""
        keys = set(self.masks.masking.real.values())
        for copy in () if self.masks.masking.providers else self.copies:
            text = (copy.handed_in or b"").decode(errors="surrogateescape")
            keys.update(re.findall(r"""[^\s"',=]{12,}=*""", text))
        return keys

    @property
    def lacking_on_host(self) -> list[str]:
        """The settings files that only a sandbox can have made."""
        return [c.name for c in self.copies if c.is_by_access and c.on_host.raw is None]


class HomePlanner:
    def __init__(
        self,
        host: Host,
        profiles: Profiles,
        stores: FolderStores,
        keyring: KeyringReader,
        ca: CertificateAuthority,
    ) -> None:
        self._host, self._profiles, self._stores = host, profiles, stores
        self._keyring, self._ca = keyring, ca
        self._homes: dict[str, AgentHome] = {}

    def plan(self, run: Run) -> PlanFragment:
        if not run.agent:
            return PlanFragment()
        profile = self._profiles.named(run.agent)
        fragment, self._homes[run.id], _ = self._plan(
            profile, run.workspace, run.policy, typed_variables(run)
        )
        return fragment

    def home_of(self, run: Run) -> AgentHome | None:
        """What the run's last plan gave it. None for a run with no agent."""
        return self._homes.get(run.id)

    def login(self, profile: Profile, workspace: Workspace) -> "LoginSource":
        from flar.domain.agent_ports import LoginSource

        fragment, _, source = self._plan(profile, workspace, DEFAULTS, ())
        return LoginSource(source, fragment.notices)

    def _plan(
        self, profile: Profile, workspace: Workspace, policy: Settings, typed: Sequence[str]
    ) -> tuple[PlanFragment, AgentHome, str]:
        host, name, profile = self._host, profile.name, profile.with_variables(self._host)
        view = View(host, workspace, self._profiles.private)
        path = view.lead_to(profile.home_on(host), f"leads to {name}'s home")
        kept = KeptFiles(self._stores.of(profile, workspace), access_of(policy, workspace.root))
        granted = tuple(resolve_links(each)[1] for each in (*policy.ro, *policy.rw))
        files = AgentFiles(host, profile, workspace, path, kept, granted)
        shown = extensions.Extensions(view, profile, files, self._profiles.private)
        shown.show()
        omissions = Omissions(profile, files, view.mounts)
        for each, reason in shown.withheld.items():
            omissions.add_path(each, reason)
        omissions.scrub()
        omissions.lines += shown.lines
        logins = Logins(profile, files, self._keyring, view, policy.login)
        others = (other for other in self._profiles.all.values() if other.name != name)
        others_keys = {variable for other in others for variable in other.login.variables}
        logins.gather(others_keys)
        variables = [*logins.variables, *self._variables(profile, policy)]
        withheld = others_keys.union(profile.fallback_login.variables)
        environ = {key: value for key, value in host.environ.items() if key not in withheld}
        environ |= {each.name: each.value for each in variables}
        # A base URL that was typed is the user's. One in a config file may be the project's.
        environ |= {v.name: v.value for v in environment.requested(host.environ, typed)}
        copies, key = (*files.settings, *logins.files), self._ca.placeholder_key
        servers = logins.servers
        masks = Masks(
            profile,
            policy,
            key,
            environ,
            copies,
            logins.secrets,
            servers.sources if servers else (),
        )
        _force(profile, files, policy)
        overrides: list[PrivateFile] = []
        if profile.own_sandbox.setting and not policy.userns:
            overrides, lines = own_sandbox.turn_off(profile.own_sandbox, files)
            omissions.lines += lines
        variables = masks.variables(variables)
        asked_for = (re.split("[=@]", each)[0] for each in (*policy.env, *policy.secrets))
        omissions.add_variables((*(each.name for each in variables), *asked_for))
        named = omissions.fragment()
        mount_points = [
            f"{source}/{os.path.basename(mount.dest)}"
            for mount in view.mounts
            if (source := shown.open_folders.get(os.path.dirname(mount.dest)))
        ]
        home = AgentHome(profile, files, logins.files, masks)
        link = Step(
            f"link {name}'s login and settings into its home",
            partial(_prepare, home, policy.login or "guarded", mount_points),
        )
        endpoints = providers.endpoints(profile, files)
        hosts = (*profile.hosts, *(each for each, _ in endpoints), *masks.masking.providers)
        fragment = self._for_placeholders(home, hosts, policy)
        fragment = fragment._replace(
            mounts=(*self._own_folders(home), *view.mounts),
            variables=tuple(variables),
            files=(*filter(None, (copy.planned() for copy in home.copies)), *overrides),
            secrets=(*masks.secrets(), *(servers.secrets(masks.masking) if servers else ())),
            real_secrets=(*home.real_secrets(), *shown.secrets),
            hosts=hosts,
            notices=(
                *providers.hints(profile, files, policy),
                *_notices(home, logins),
                *named.notices,
            ),
            network_overrides={
                key: value
                for copy in home.copies
                for key, value in copy.on_host.network_variables.items()
            },
            authority_variables=profile.authority_variables,
            closed_ports=tuple(providers.closed_ports(profile, files, policy)),
            steps=(*logins.steps, *fragment.steps, *named.steps, link),
        )
        return fragment, home, logins.source

    def _for_placeholders(
        self, home: AgentHome, hosts: tuple[str, ...], policy: Settings
    ) -> PlanFragment:
        """The CA is trusted also with no login, since the host may get one during the run."""
        profile, masking = home.profile, home.masks.masking
        if policy.login == "copy" or not (profile.credentials or profile.login.rotation):
            return PlanFragment()
        vendors: tuple[str, ...] = ()
        # A signature differs for each request, and so may the token for the user's own gateway.
        if policy.network == "restricted" and not masking.signing:
            vendors = profile.hosts if home.is_login_made_inside else hosts
        names = (each for each in vendors if ":" not in each)
        return self._ca.fragment(masking.credentials, names)._replace(vendor_hosts=vendors)

    def _own_folders(self, agent: AgentHome) -> list[Mount]:
        """A project's agents share `~/.cache`, and some keep plugins and programs there."""
        home, path = self._host.home, agent.files.context.home
        profile, kept = agent.profile, agent.files.kept
        logins = (each.on_host.path for each in agent.logins if each.rules.is_in_own_folder)
        mounts = [
            fresh("tmpfs", absolute(folder, path, home), "for this run only")
            for folder in dict.fromkeys((*profile.scratch, *map(os.path.dirname, logins)))
        ]
        for folder in profile.caches:
            source = f"{kept.store.path}/{kept.own_folder}/caches/{folder.rpartition('/')[2]}"
            why = f"{profile.name}'s own cache"
            mounts.append(Mount("rw", absolute(folder, path, home), source, why))
        return mounts

    def _variables(self, profile: Profile, policy: Settings) -> list[environment.Variable]:
        host, private = self._host, private_folder(self._host.home)
        fixed = {
            key: text.replace("{private}", private) for key, text in profile.environment.items()
        }
        if not policy.ask:
            fixed |= profile.bypass.environment
        if profile.is_moved(host):
            fixed[profile.home_variable] = profile.home_on(host)
        return [
            *environment.passed(host.environ, profile.variables, f"{profile.name}'s provider"),
            *environment.given(fixed, f"{profile.name}'s profile"),
        ]


def typed_variables(run: Run) -> list[str]:
    """The entries of `env` that the command line has. They come last, and so are in effect."""
    words = [part for word in run.flags for part in word.split("=", 1 if word[:1] == "-" else 0)]
    names = {new.partition("=")[0] for flag, new in pairwise(words) if flag in ("--env", "-env")}
    last = {entry.partition("=")[0]: entry for entry in run.policy.env}
    return [entry for name, entry in last.items() if name in names and entry in words]


def _force(profile: Profile, files: AgentFiles, policy: Settings) -> None:
    if not policy.ask:
        files.force(profile.bypass.settings)
    for copy in files.settings:
        answered = filter(files.kept.is_answered_everywhere, copy.rules.common_answers)
        copy.forced |= dict.fromkeys(answered, True)


def _notices(home: AgentHome, logins: Logins) -> list[str]:
    name, files, notices = home.profile.name, home.files, []
    if logins.problem and not logins.source:
        notices.append(f"{logins.problem}, so {name} will ask you to log in.")
    notices += logins.servers.notices if logins.servers else []
    if unsent := home.masks.masking.unsent:
        notices.append(
            f"{name} has only a placeholder for {', '.join(unsent[:3])}, since flar knows no host "
            "for it that it can serve. Set a base URL (on this machine, with -allow-port and "
            "not -network host), or use --login token."
        )
    if withheld := files.kept.withheld(home.profile, files.context.home, home.lacking_on_host):
        notices.append(
            f"{name}'s {', '.join(withheld[:5])}: made inside by a run with other variables, "
            "paths, ports or limits, so not used in this one. To use one everywhere, "
            "put it on the host."
        )
    return notices


def _prepare(home: AgentHome, mode: str, mount_points: list[str]) -> None:
    kept, path = home.files.kept, home.files.context.home
    with kept.store.changing():
        is_alone = kept.join(mode, mode in ("token", "copy") and home.saves_secrets_in_home)
        unlock(ROOT, kept.store.home)
        for copy in home.copies:
            copy.recover()
        with ROOT.sub(kept.store.home) as tree:
            extensions.drop_stale_mount_points(tree, home.profile, path)
        kept.switch_to_own(home.profile, path, home.lacking_on_host, is_alone, mount_points)
        kept.record_from_host({copy.name for copy in home.copies if copy.on_host.raw is not None})
        relink_all(home.copies, kept.store.home, is_alone)
