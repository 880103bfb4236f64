"""Has an agent unpack itself once, for all projects, where no sandbox can change the result."""

import os
import subprocess
import time
from contextlib import suppress

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import ROOT
from flar.domain.agent import Profile
from flar.domain.mounts import Mount
from flar.domain.workspace import Host, Workspace

_TIMEOUT_SECONDS = 60
# A run that is still live may be using an older version.
_KEEP_SECONDS = 7 * 24 * 3600


def unpacked(profile: Profile, host: Host, workspace: Workspace, live: bool) -> list[Mount]:
    """Nothing if the host's own copy, which is among the profile's packages, is current."""
    program = for_the_host(profile.command, host, workspace) if profile.unpacks else None
    if program is None:
        return []
    installed = os.stat(program)
    for path in expand(profile.unpacks, "", host.home):
        if os.stat(path).st_mtime >= installed.st_mtime:
            return []
    versions = f"{host.cache_dir}/unpacked/{profile.name}"
    home = f"{versions}/{installed.st_ino}-{installed.st_mtime_ns}"
    if live and not os.path.isdir(home):
        # If this fails, the agent unpacks into the project's cache instead.
        with suppress(OSError, subprocess.SubprocessError):
            _unpack(program, profile, home, host, workspace)
    with suppress(OSError):
        if live:
            os.utime(home)
    why = f"{profile.name}, unpacked"
    paths = expand(profile.unpacks, "", home)
    return [Mount("ro", host.home + path.removeprefix(home), path, why) for path in paths]


def _unpack(program: str, profile: Profile, home: str, host: Host, workspace: Workspace) -> None:
    """By `--version`, with no network, no login and no project."""
    versions = os.path.dirname(home)
    for name, _ in ROOT.entries(versions):
        if time.time() - os.stat(f"{versions}/{name}").st_mtime > _KEEP_SECONDS:
            ROOT.remove(f"{versions}/{name}")
    ROOT.make_folder(draft := f"{home}.{os.getpid()}")
    line = [for_the_host("bwrap", host, workspace) or "bwrap", "--unshare-all", "--die-with-parent"]
    line += ["--new-session", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev"]
    line += ["--proc", "/proc", "--tmpfs", workspace.root, "--bind", draft, draft, "--chdir", "/"]
    env = {**profile.environment, "HOME": draft, "TMPDIR": draft}
    try:
        subprocess.run(
            [*line, program, "--version"],
            env={**env, "PATH": trusted_path(host, workspace)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
        os.rename(draft, home)
    finally:
        ROOT.remove(draft)
