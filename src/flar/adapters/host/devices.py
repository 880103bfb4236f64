"""The device nodes that `--device` passes, with what their drivers' libraries read."""

import os
import stat

from flar.adapters.host.view import View, expand
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain import devices, environment
from flar.domain.errors import UsageError
from flar.domain.mounts import same
from flar.domain.plan import PlanFragment
from flar.domain.workspace import Host

_MAX_DEPTH = 3


def pass_devices(view: View, host: Host, wanted: tuple[str, ...]) -> PlanFragment:
    fragment = PlanFragment()
    paths = [each for each in wanted if each != devices.GPU]
    files = list(devices.SYSTEM_FILES)
    if devices.GPU in wanted:
        found = [path for each in devices.GPU_NODES for path in expand(each, "", "")]
        paths += filter(os.path.exists, found)
        files += devices.GPU_FILES
        variables = environment.passed(host.environ, devices.GPU_VARIABLES, "--device gpu")
        fragment = PlanFragment(variables=tuple(variables))
        if not any(map(os.path.exists, found)):
            notice = "this machine has no GPU to pass. Check that its driver is loaded."
            fragment = PlanFragment(notices=(notice,))
    # A config file serves many machines, and a device can be unplugged.
    nodes = [node for path in paths if os.path.exists(path) for node in _nodes(view, path)]
    view.mounts += [same("device", node, "--device") for node in nodes]
    for path in (path for each in files if nodes for path in expand(each, "", "")):
        view.show(path, "--device")
    return fragment


def _nodes(view: View, path: str) -> list[str]:
    """Of a folder, only the nodes that it holds now: a sandbox could write in the folder."""
    real = resolve_links(path)[1]
    if reason := devices.refusal(real):
        raise UsageError(f"--device {path}: {reason}")
    view.lead_to(path, "--device")
    below = [each for each, _ in ROOT.walk(real, _MAX_DEPTH)] if os.path.isdir(real) else [real]
    if nodes := list(filter(_is_node, below)):
        return nodes
    raise UsageError(f"--device {path}: that is no device node, nor a folder of them.")


def _is_node(path: str) -> bool:
    status = ROOT.stat(path)
    return bool(status and (stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode)))
