"""Where gh, npm, pip, uv and Cargo keep their settings on the host. Every launch looks there."""

import os
from collections.abc import Callable
from typing import NamedTuple

from flar.domain.workspace import Host

Read = Callable[[str, int], bytes | None]
MAX_FILE = 1 << 20
GITHUB = "github.com"


class Tool(NamedTuple):
    files: tuple[str, ...]
    """A later one wins."""
    words: tuple[bytes, ...]
    """A file with none of them names no mirror."""
    variables: tuple[str, ...]
    """How the names of those that set a mirror start."""
    programs: tuple[str, ...]
    downloads: str
    """The subcommands that download, as a shell's pattern."""


def tools(host: Host) -> dict[str, Tool]:
    home, config, environ = host.home, host.base_folder("XDG_CONFIG_HOME"), host.environ
    npmrc = environ.get("npm_config_userconfig") or environ.get("NPM_CONFIG_USERCONFIG")
    pip = (f"{home}/.pip/pip.conf", f"{config}/pip/pip.conf", environ.get("PIP_CONFIG_FILE", ""))
    cargo = environ.get("CARGO_HOME") or f"{home}/.cargo"
    cargo_files = ("config.toml", "config", "credentials.toml", "credentials")
    return {
        "npm": Tool(
            (npmrc or f"{home}/.npmrc",),
            (b"registry", b"_auth", b"_password"),
            ("npm_config_registry", "NPM_CONFIG_REGISTRY"),
            ("npm", "pnpm"),
            "install|i|ci|add|update|view|info",
        ),
        "pip": Tool(
            tuple(filter(None, pip)),
            (b"index",),
            ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"),
            ("pip", "pip3"),
            "install|download|wheel|index",
        ),
        "uv": Tool(
            (environ.get("UV_CONFIG_FILE") or f"{config}/uv/uv.toml",),
            (b"index",),
            ("UV_INDEX", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL"),
            ("uv",),
            "add|sync|lock|pip",
        ),
        "cargo": Tool(
            tuple(f"{cargo}/{name}" for name in cargo_files),
            (b"registries", b"replace-with"),
            ("CARGO_REGISTRIES_",),
            ("cargo",),
            "add|fetch|update|vendor|generate-lockfile",
        ),
    }


def is_set_up(tool: Tool, host: Host, read: Read) -> bool:
    """Every launch asks this, so nothing is parsed."""
    texts = (read(path, MAX_FILE) or b"" for path in tool.files if os.path.isfile(path))
    is_in_a_file = any(word in text for text in texts for word in tool.words)
    return is_in_a_file or any(name.startswith(tool.variables) for name in host.environ)


def hosts_file(host: Host) -> str:
    folder = host.environ.get("GH_CONFIG_DIR") or f"{host.base_folder('XDG_CONFIG_HOME')}/gh"
    return f"{folder}/hosts.yml"


def may_have_login(host: Host) -> bool:
    is_set = any(map(host.environ.get, (*token_variables(GITHUB), *token_variables(""))))
    return is_set or os.path.isfile(hosts_file(host))


def is_hosted(name: str) -> bool:
    """Whether GitHub itself runs it, with the API on a host of its own."""
    return name == GITHUB or name.endswith(".ghe.com")


def token_variables(name: str) -> tuple[str, str]:
    if is_hosted(name):
        return "GH_TOKEN", "GITHUB_TOKEN"
    return "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"
