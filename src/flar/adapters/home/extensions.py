"""Skills, plugins, commands and hooks: the host's own, mounted read-only."""

import os

from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, Tree, resolve_links
from flar.domain import homefiles
from flar.domain.agent import Profile
from flar.domain.paths import absolute

_LINK_DEPTH = 3


def show_extensions(view: View, profile: Profile, files: AgentFiles) -> None:
    agent_home, home, why = (
        files.context.home,
        files.context.host.home,
        f"{profile.name}'s extensions",
    )
    copied = {f"{agent_home}/{copy.name}" for copy in files.settings}
    for pattern in (*profile.extensions, *profile.packages):
        for path in expand(pattern, agent_home, home):
            real = view.show(path, why) if path not in copied else None
            if real and pattern in profile.extensions:
                _show_link_targets(view, real)
    named = [path for setting in profile.path_settings for path in files.strings(setting)]
    for path in (*named, *files.referred_files()):
        view.show(absolute(path, agent_home, home), f"named in {profile.name}'s settings")
    commands = [line for setting in profile.command_settings for line in files.strings(setting)]
    servers = (server for setting in profile.server_settings for server in files.values(setting))
    for command in (*commands, *map(homefiles.server_command, servers)):
        script = homefiles.script_of(command)
        if script and os.path.isfile(path := absolute(script, "/", home)):
            view.show(path, f"run by {profile.name}'s settings")


def _show_link_targets(view: View, folder: str) -> None:
    """A link directly in the folder is the user's. One further down may have come with a
    downloaded skill, so it counts only if it mirrors its own path, as dotfile managers' links do.
    """
    for path, kind in ROOT.walk(folder, _LINK_DEPTH):
        if kind == "link":
            tail = path.removeprefix(os.path.dirname(folder))
            if os.path.dirname(path) == folder or resolve_links(path)[1].endswith(tail):
                view.show(path, "linked from an extension")


def drop_stale_mount_points(store_home: Tree, profile: Profile, agent_home: str) -> None:
    """An empty `hooks.json`, left where the host's was mounted, would be a parse error."""
    copies = {file.path for file in profile.settings}
    for pattern in profile.extensions:
        if pattern.startswith(("~", "/")):
            continue
        for name in list(store_home.glob(pattern)):
            status, kind = store_home.stat(name), store_home.kind(name)
            is_stale = kind == "link" or (kind == "file" and status and not status.st_size)
            if is_stale and name not in copies and not os.path.exists(f"{agent_home}/{name}"):
                store_home.unlink(name)
