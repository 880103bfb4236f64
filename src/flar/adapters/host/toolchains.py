"""Compilers and interpreters that are installed in home, read-only and without their tokens."""

import os

from flar.adapters.host.view import View
from flar.adapters.safefs import ROOT, trace
from flar.domain.environment import Variable
from flar.domain.mounts import Layout
from flar.domain.workspace import Host

_FOLDERS = """
    .nvm/versions .local/share/fnm .volta .bun/bin .deno/bin .pyenv .local/share/uv/python
    .local/share/uv/tools .local/share/pipx/venvs .local/pipx/venvs .rustup .cargo/bin go/bin
    .asdf .tool-versions .local/share/mise/installs .local/share/mise/shims .rbenv
    .sdkman/candidates .terminfo .npm-global/bin .npm-global/lib/node_modules
    miniconda3/bin miniconda3/lib miniforge3/bin miniforge3/lib anaconda3/bin anaconda3/lib
"""
_PERSONAL_BIN = (".local/bin", "bin")
_PATH_VARIABLES = ("SHELL", "JAVA_HOME", "GOROOT", "PYENV_ROOT", "VIRTUAL_ENV", "TERMINFO")
_FALLBACK_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


def show_toolchains(view: View, host: Host) -> None:
    for folder in _FOLDERS.split():
        view.show(f"{host.home}/{folder}", "toolchain")


def search_path(view: View, layout: Layout, host: Host) -> list[Variable]:
    """PATH and its like, less what is not visible: that could name other projects."""

    def is_visible(path: str) -> bool:
        if not path.startswith("/") or not layout.shows(trace(path)[1]):
            return False
        view.lead_to(path, "on PATH")
        return True

    personal = [trace(f"{host.home}/{folder}")[1] for folder in _PERSONAL_BIN]
    folders = []
    for folder in dict.fromkeys(host.environ.get("PATH", "").split(":")):
        real = trace(folder)[1]
        if folder.startswith("/") and real in personal and not layout.shows(real):
            _show_programs(view, layout, real)
        holds_something = any(os.path.dirname(m.dest) == real for m in view.mounts)
        if is_visible(folder):
            folders.append(folder)
        elif folder.startswith("/") and holds_something and real not in (host.home, "/"):
            view.lead_to(folder, "on PATH")
            folders.append(folder)
    variables = [Variable("PATH", ":".join(dict.fromkeys((*folders, *_FALLBACK_PATH))), "tools")]
    for name in _PATH_VARIABLES:
        if is_visible(value := host.environ.get(name, "")):
            variables.append(Variable(name, value, "tools"))
    return variables


def _show_programs(view: View, layout: Layout, folder: str) -> None:
    """Binaries, and links to what is visible anyway. Personal scripts often hold keys."""
    for name, kind in ROOT.entries(folder):
        path = f"{folder}/{name}"
        if kind == "link" and layout.shows(trace(path)[1]):
            view.lead_to(path, "on PATH")
        elif kind == "file" and os.access(path, os.R_OK | os.X_OK):
            if ROOT.peek(path, 4) == b"\x7fELF":
                view.show(path, "on PATH")
