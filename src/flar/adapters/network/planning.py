"""What a sandbox with a network of its own reads in order to look a name up."""

import os
import re

from flar.adapters.linux.safefs import ROOT, NotRegularError, resolve_links
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment, PrivateFile
from flar.domain.run import Run
from flar.domain.workspace import CACHE, Host

NAMESERVER = "127.0.0.153"
# Not in home, where a program that tidies up would take the network with it.
FOLDER = "/.flar"
_WHY = "name lookups"
_MAX_FILE = 256 << 20


def fallback_note(host: Host) -> str:
    """This file exists if the kernel could not redirect connections at the last launch."""
    return f"{host.state_dir}/{CACHE}/no-redirect"


class NetworkPlanner:
    def __init__(self, host: Host) -> None:
        self._host = host

    def plan(self, run: Run) -> PlanFragment:
        if run.policy.network not in ("isolated", "restricted"):
            return PlanFragment()
        # Other sources of names are services of the host's, which stay outside.
        others = re.sub(rb"(?m)^[ \t]*hosts[ \t]*:.*", b"", _read("/etc/nsswitch.conf"))
        contents = {
            "resolv.conf": f"nameserver {NAMESERVER}\noptions edns0\n".encode(),
            "nsswitch.conf": others + b"\nhosts: files dns\n",
            "hosts": _hosts(),
        }
        return PlanFragment(
            mounts=tuple(Mount("link", f"/etc/{n}", f"{FOLDER}/{n}", _WHY) for n in contents),
            files=tuple(PrivateFile(f"{FOLDER}/{n}", data, _WHY) for n, data in contents.items()),
            needs_proxy=os.path.exists(fallback_note(self._host)),
        )


def _hosts() -> bytes:
    """Only the names of loopback. flar must see other lookups, to know what a connection is for.

    The machine's own name is the sandbox's too, and programs expect to be able to listen on it.
    """
    lines = re.findall(rb"\n[ \t]*((?:127\.[0-9.]+|::1)[ \t][^\n#]*)", b"\n" + _read("/etc/hosts"))
    named = {name for line in lines for name in line.split()}
    own = dict.fromkeys((b"localhost", os.fsencode(os.uname().nodename)))
    lines += [b"127.0.0.1 " + name for name in own if name not in named]
    return b"\n".join(lines) + b"\n"


def _read(path: str) -> bytes:
    try:
        return ROOT.read_or_none(resolve_links(path)[1], _MAX_FILE) or b""
    except (NotRegularError, PermissionError):
        return b""  # The host's own programs get nothing from it either.
