"""Reads the environment once, into a `Host`."""

import os

from flar.domain.errors import UsageError
from flar.domain.workspace import Host


def current_host() -> Host:
    environ = dict(os.environ)
    home = environ.get("HOME") or os.path.expanduser("~")
    if not os.path.isabs(home) or os.path.realpath(home) == "/":
        raise UsageError(f"HOME is {home!r}. Set it to the absolute path of your home folder.")
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise UsageError("the current folder no longer exists. Change to one that does.") from None

    def flar_dir(variable: str, default: str) -> str:
        base = environ.get(variable, "")
        return os.path.realpath(f"{base if os.path.isabs(base) else f'{home}/{default}'}/flar")

    return Host(
        home=os.path.realpath(home),
        config_dir=flar_dir("XDG_CONFIG_HOME", ".config"),
        state_dir=flar_dir("XDG_STATE_HOME", ".local/state"),
        cwd=cwd,
        uid=os.geteuid(),
        environ=environ,
    )
