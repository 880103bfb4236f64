"""Has an agent unpack itself once, for all projects, where no sandbox can change the result."""

import os
import time
from contextlib import suppress
from functools import partial

from flar.adapters.host.programs import for_the_host, trusted_path
from flar.adapters.host.view import expand
from flar.adapters.linux.safefs import ROOT
from flar.domain.agent import Profile
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment, Step
from flar.domain.workspace import Host, Workspace

_TIMEOUT_SECONDS = 60
# A run that is still live may be using an older version.
_KEEP_SECONDS = 7 * 24 * 3600


class Unpacker:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._tried: set[str] = set()

    def plan(self, profile: Profile, workspace: Workspace) -> PlanFragment:
        """Nothing if the host's own copy, which is among the profile's packages, is current."""
        host = self._host
        program = for_the_host(profile.command, host, workspace) if profile.unpacks else None
        if program is None:
            return PlanFragment()
        installed = os.stat(program)
        for path in expand(profile.unpacks, "", host.home):
            if os.stat(path).st_mtime >= installed.st_mtime:
                return PlanFragment()
        version = f"{installed.st_ino}-{installed.st_mtime_ns}"
        home = f"{host.cache_dir}/unpacked/{profile.name}/{version}"
        if os.path.isdir(home):
            why = f"{profile.name}, unpacked"
            mounts = tuple(
                Mount("ro", host.home + path.removeprefix(home), path, why)
                for path in expand(profile.unpacks, "", home)
            )
            mark = Step(f"mark this version of {profile.name} as in use", partial(os.utime, home))
            return PlanFragment(mounts=mounts, steps=(mark,))
        if home in self._tried:
            return PlanFragment()

        def unpack() -> None:
            import subprocess

            self._tried.add(home)
            # If the agent fails here, it unpacks itself into the project's cache instead.
            with suppress(subprocess.CalledProcessError, subprocess.TimeoutExpired):
                _unpack(program, profile, home, host, workspace)

        return PlanFragment(steps=(Step(f"unpack {profile.name}", unpack, "plan"),))


def _unpack(program: str, profile: Profile, home: str, host: Host, workspace: Workspace) -> None:
    """By `--version`, with no network, no login and no project."""
    import subprocess

    if not (bwrap := for_the_host("bwrap", host, workspace)):
        return
    versions = os.path.dirname(home)
    for name, _ in ROOT.entries(versions):
        status = ROOT.stat(f"{versions}/{name}")
        if status and time.time() - status.st_mtime > _KEEP_SECONDS:
            ROOT.remove(f"{versions}/{name}")
    ROOT.make_folder(draft := f"{home}.{os.getpid()}")
    line = [bwrap, "--unshare-all", "--die-with-parent"]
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
    except OSError:
        # Another run may have unpacked the same version first.
        if not os.path.isdir(home):
            raise
    finally:
        ROOT.remove(draft)
