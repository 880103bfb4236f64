"""PATH and its like, less what is not visible: that could name other projects."""

import os
from collections.abc import Iterable

from flar.adapters.host.view import View
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.environment import Variable
from flar.domain.mounts import Layout
from flar.domain.toolchains import tools_folder
from flar.domain.workspace import Host

_PERSONAL_BIN = (".local/bin", "bin")
_FALLBACK_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def linked_programs(host: Host, on_path: list[str]) -> list[str]:
    """Where the links in the user's own folders of programs lead."""
    folders = (folder for folder in _personal(host) if folder in on_path)
    entries = (
        (f"{folder}/{name}", kind) for folder in folders for name, kind in ROOT.entries(folder)
    )
    return [resolve_links(path)[1] for path, kind in entries if kind == "link"]


def search_path(view: View, layout: Layout, host: Host, more: Iterable[str]) -> list[Variable]:
    """`more` are further variables that name one path each."""

    def is_visible(path: str) -> bool:
        if not path.startswith("/") or not layout.shows(resolve_links(path)[1]):
            return False
        view.lead_to(path, "on PATH")
        return True

    personal, folders = _personal(host), []
    for folder in dict.fromkeys(host.environ.get("PATH", "").split(":")):
        if is_visible(folder):
            folders.append(folder)
        elif folder.startswith("/") and (real := resolve_links(folder)[1]) not in (host.home, "/"):
            if real in personal:
                _show_programs(view, layout, real)
            mounts = (*layout, *view.mounts)
            if real == f"{host.home}/.local/bin" or any(
                mount.dest.rpartition("/")[0] == real for mount in mounts
            ):
                view.lead_to(folder, "on PATH")
                folders.append(folder)
    folders += (*_FALLBACK_PATH, f"{tools_folder(host.home)}/bin")
    variables = [Variable("PATH", ":".join(dict.fromkeys(folders)), "tools")]
    for name in more:
        if is_visible(value := host.environ.get(name, "")):
            variables.append(Variable(name, value, "tools"))
    if known := list(filter(is_visible, host.environ.get("TERMINFO_DIRS", "").split(":"))):
        variables.append(Variable("TERMINFO_DIRS", ":".join(known), "terminal"))
    return variables


def _personal(host: Host) -> list[str]:
    return [resolve_links(f"{host.home}/{folder}")[1] for folder in _PERSONAL_BIN]


def _show_programs(view: View, layout: Layout, folder: str) -> None:
    """Binaries, and links to what is visible anyway. Personal scripts often hold keys."""
    for name, kind in ROOT.entries(folder):
        path = f"{folder}/{name}"
        if kind == "link" and layout.shows(resolve_links(path)[1]):
            view.lead_to(path, "on PATH")
        elif kind == "file" and os.access(path, os.R_OK | os.X_OK):
            if ROOT.peek(path, 4) == b"\x7fELF":
                view.show(path, "on PATH")
