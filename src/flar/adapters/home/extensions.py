"""Instructions, skills, plugins, commands and hooks: the host's own, mounted read-only."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from flar.adapters.home.settings import AgentFiles
from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, Tree, resolve_links
from flar.adapters.parsing import formats
from flar.domain.agent import Profile
from flar.domain.mounts import Mount, fresh
from flar.domain.paths import absolute, parents, within, within_any

if TYPE_CHECKING:
    from flar.adapters.home.references import References

_DEPTH = 4
_LINK_DEPTH = 3
MAX_ENTRIES = 64
"""Each is a mount, of about 0.5 ms. A folder with more is one mount, and takes nothing new."""


class Extensions:
    def __init__(
        self, view: View, profile: Profile, files: AgentFiles, private: Iterable[str]
    ) -> None:
        self._view, self._profile, self._files = view, profile, files
        self._context, self._private = files.context, tuple(private)
        self._why = f"{profile.name}'s extensions"
        self._found: References | None = None
        self.withheld: dict[str, str] = {}
        """Paths that are needed and stay out, each with the reason."""
        self.secrets: list[str] = []
        """Files that come in with a key."""
        self.lines: list[str] = []
        self.open_folders: dict[str, str] = {}
        """For each folder that takes new entries inside, where the store has those."""

    def show(self) -> None:
        profile, files = self._profile, self._files
        copied = {f"{self._context.home}/{copy.name}" for copy in files.settings}
        for path in self._expand(profile.packages):
            self._view.show(path, self._why)
        for pattern in profile.extensions:
            for path in self._expand([pattern]):
                if path not in copied:
                    self._show(path, pattern)
        self._show_instructions()
        for path in (path for each in profile.path_settings for path in files.strings(each)):
            self._show_named(path.removeprefix("file://"))
        for path in files.referred_files():
            self._references.add(path, "data", is_login=True)
        for setting in (*profile.command_settings, *profile.server_settings, *profile.key_commands):
            for value in filter(None, files.values(setting)):
                self._references.add_setting(value, is_login=setting in profile.key_commands)
        for path in self._expand(profile.command_files):
            if raw := self._view.read(path, formats.MAX_DOCUMENT):
                self._references.add_commands_in(raw, resolve_links(path)[1])
        if self._found:
            self._found.follow()
            self.withheld |= self._found.withheld
            self.secrets = self._found.secrets

    @property
    def _references(self) -> "References":
        if self._found is None:
            from flar.adapters.home.references import References

            context = self._context
            folders = {self._profile.home_variable or "~agent": context.home}
            self._found = References(
                self._view, context.host, context.workspace, folders, self._private, context.granted
            )
        return self._found

    def _expand(self, patterns: Iterable[str]) -> list[str]:
        home, user = self._context.home, self._context.host.home
        return [path for pattern in patterns for path in expand(pattern, home, user)]

    def _show_instructions(self) -> None:
        profile = self._profile
        paths = self._expand(profile.instructions)
        for folder in parents(self._context.workspace.root):
            for pattern in profile.instructions_above:
                paths += expand(pattern, folder.rstrip("/"), self._context.host.home)
        for path in filter(os.path.exists, paths):
            if not os.path.isdir(path):
                self._references.add(path, "instructions")
                continue
            real = resolve_links(path)[1]
            for below, _ in ROOT.walk(real, _DEPTH):
                if below.endswith(".md"):
                    self._references.add(path + below.removeprefix(real), "instructions")

    def _show_named(self, name: str) -> None:
        home, user = self._context.home, self._context.host.home
        for path in expand(absolute(name, home, user), home, user):
            if os.path.isdir(path):
                self._view.show(path, f"named in {self._profile.name}'s settings")
            else:
                from flar.domain.references import kind_of

                self._references.add(path, kind_of(path, b"") or "data")

    def _show(self, path: str, pattern: str, is_linked: bool = False) -> None:
        """`is_linked` for a link in the folder that `pattern` names."""
        mounts, is_open = self._view.mounts, not is_linked and pattern in self._profile.open_folders
        count = len(mounts)
        real = self._view.show(path, self._why)
        if real is None and is_open and pattern[0] in "~/" and not os.path.lexists(path):
            real = self._view.lead_to(path, self._why)
            if not within_any(real, (self._context.workspace.root, *self._context.granted)):
                self._open(real, pattern)
            return
        if real is None or within(real, self._context.workspace.root) or not os.path.isdir(real):
            return
        has_scripts = pattern in self._profile.script_folders
        entries = list(ROOT.walk(real, _DEPTH))
        for each in () if is_linked else _users_links(real, entries):
            self._show(each, pattern, is_linked=True)
        if within_any(real, self._context.granted) or within(real, "/etc"):
            return
        left_out = {each for each, _ in entries if self._stays_out(each, real, has_scripts)}
        if not (is_linked or has_scripts):
            # At the top, `logs` is the name of a skill.
            left_out.discard(f"{real}/logs")
        # A log that a hook starts later must not appear either, so its folder is never one mount.
        split = {folder for each in left_out for folder in parents(each)}
        is_small = len(ROOT.entries(real)) <= MAX_ENTRIES
        if is_open and not (is_small or left_out):
            self.lines.append(
                f"nothing can be added inside to {path}, which has more than {MAX_ENTRIES} "
                "entries. Add it on the host, or to the project."
            )
        if not (left_out or (is_small and (is_open or has_scripts))):
            return
        del mounts[count]
        if is_open:
            self._open(real, pattern)
        else:
            mounts.append(fresh("tmpfs", real, f"{self._why}, without logs"))
        self._show_entries(real, left_out, split)

    def _stays_out(self, path: str, top: str, has_scripts: bool) -> bool:
        from flar.domain.references import is_log

        if "/node_modules/" in path[len(top) :] or "/.git/" in path[len(top) :]:
            return False
        name = os.path.basename(path)
        if name.endswith((".env", ".env.local")) and path not in self._context.granted:
            self.withheld[path] = "seems to hold a secret"
            return True
        return is_log(name, has_scripts)

    def _show_entries(self, folder: str, left_out: set[str], split: set[str]) -> None:
        mounts = self._view.mounts
        for name, kind in ROOT.entries(folder):
            path = f"{folder}/{name}"
            if path in left_out:
                if kind == "dir":
                    mounts.append(fresh("tmpfs", path, "logs of this run only"))
            elif kind == "link":
                mounts.append(Mount("link", path, ROOT.link_text(path), self._why))
            elif path in split:
                mounts.append(fresh("tmpfs", path, f"{self._why}, without logs"))
                self._show_entries(path, left_out, split)
            elif kind in ("file", "dir"):
                mounts.append(Mount("ro", path, path, self._why))

    def _open(self, real: str, pattern: str) -> None:
        self.open_folders[real] = source = self._files.kept.open_folder(pattern)
        self._view.mounts.append(Mount("rw", real, source, "extensions added inside"))


def _users_links(folder: str, entries: list[tuple[str, str]]) -> Iterator[str]:
    """A link directly in the folder is the user's. One further down may have come with a
    downloaded skill, so it counts only if it mirrors its own path, as dotfile managers' links do.
    """
    for path, kind in entries:
        tail = path.removeprefix(os.path.dirname(folder))
        if kind == "link" and tail.count("/") <= _LINK_DEPTH + 1:
            from flar.domain.references import is_log

            is_users = os.path.dirname(path) == folder or resolve_links(path)[1].endswith(tail)
            if is_users and not is_log(os.path.basename(path), False):
                yield path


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
