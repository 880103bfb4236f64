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

    host = Host(os.path.realpath(home), "", "", cwd, os.geteuid(), environ)
    return host._replace(
        config_dir=os.path.realpath(f"{host.base_folder('XDG_CONFIG_HOME')}/flar"),
        state_dir=os.path.realpath(f"{host.base_folder('XDG_STATE_HOME')}/flar"),
    )
