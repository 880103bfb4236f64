"""Loads agent profiles from the package and the user's config folder, never from a project."""

import os
from functools import cached_property

from flar.adapters.agents.folders import moved_folder
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import resolve_links
from flar.adapters.parsing import formats
from flar.adapters.parsing.validation import Validator
from flar.adapters.state.store import PROJECTS
from flar.domain.agent import Profile
from flar.domain.errors import UsageError
from flar.domain.paths import absolute
from flar.domain.workspace import CACHE, Host

_PACKAGE = os.path.dirname(__file__)
# These are folders of flar's own, beside the agents' stores.
_RESERVED = (PROJECTS, CACHE)


class TomlProfiles:
    def __init__(self, host: Host, validator: Validator) -> None:
        self._host, self._validator = host, validator

    @cached_property
    def all(self) -> dict[str, Profile]:
        """In the order of detection. A user's profile replaces the package's of the same name."""
        profiles = {}
        for folder in (_PACKAGE, f"{self._host.config_dir}/agents"):
            for file in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
                if file.endswith(".toml"):
                    name = file.removesuffix(".toml").lower()
                    profiles[name] = self._load(name, f"{folder}/{file}", folder == _PACKAGE)
        return dict(sorted(profiles.items(), key=lambda item: item[1].order))

    def named(self, name: str) -> Profile:
        if name not in self.all:
            raise UsageError(f"there is no agent {name!r}. Choose from: {', '.join(self.all)}.")
        return self.all[name]

    @cached_property
    def private(self) -> dict[str, str]:
        """Real paths of flar's and the agents' config and state, with whose they are."""
        host = self._host
        spelled = {
            host.config_dir: "flar's config",
            f"{host.config_dir}/config.json": "flar's config",
            f"{host.config_dir}/agents": "flar's config",
            host.state_dir: "flar's state",
        }
        for profile in self.all.values():
            home = profile.home_on(host)
            paths = [home, profile.home]
            for other in profile.other_homes:
                paths.append(host.environ.get(other[1:], home) if other[0] == "$" else other)
            paths += (moved_folder(each, home, host) for each in profile.history.database_homes)
            for file in (*profile.login.files, *profile.settings):
                # Of these, only a link leads out of the agent's home.
                path = profile.locate(file._replace(path=file.path.lstrip("*")), host, home)
                others = expand(file.path, home, host.home) if "*" in file.path else []
                paths += filter(os.path.islink, (path, *others))
            for path in paths:
                spelled[absolute(path or home, home, host.home)] = f"{profile.name}'s own files"
        private: dict[str, str] = {}
        for path, owner in spelled.items():
            links, real = resolve_links(path)
            # Whoever can change a link on the way chooses what flar takes for that config.
            private |= {link: owner for link, _ in links} | {real: owner}
        return private

    def _load(self, name: str, path: str, packaged: bool) -> Profile:
        try:
            if name in _RESERVED or name.startswith("."):
                raise ValueError("an agent cannot have this name")
            with open(path, "rb") as file:
                raw = self._host.with_base_folders(file.read())
            profile = self._validator.load(
                Profile, raw, lambda raw: formats.parse(raw, "toml"), trusted=packaged
            )
            if not packaged:
                profile.check()
        except (OSError, ValueError) as error:
            raise UsageError(f"{path}: {error}. Fix or remove this profile.") from None
        return profile._replace(name=name)
