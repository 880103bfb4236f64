"""A plan as bubblewrap options. Only options that version 0.6.1 has are used."""

from collections.abc import Callable

from flar.domain.mounts import Layout, Mount
from flar.domain.plan import Plan

_SIMPLE = {"tmpfs": "--tmpfs", "empty": "--tmpfs", "proc": "--proc", "dev": "--dev"}
_WITH_SOURCE = {"ro": "--ro-bind", "rw": "--bind", "link": "--symlink", "device": "--dev-bind"}


def options(plan: Plan, made: set[str], hand_over: Callable[[str], int | None]) -> list[str]:
    """`made` holds the links that flar has already put into a store. `hand_over` gives bubblewrap
    a descriptor of a small regular file, and None for anything else.
    """
    words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    words += ["--unshare-cgroup-try", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    words += [] if plan.network == "host" else ["--unshare-net"]
    words += ["--uid", "65534", "--gid", "65534"] if plan.as_nobody else []
    layout = Layout(plan.mounts)
    for mount in plan.mounts:
        if mount.kind in _SIMPLE:
            words += [_SIMPLE[mount.kind], mount.dest]
        elif mount.kind == "blank":
            words += ["--ro-bind-data", str(hand_over("")), mount.dest]
        elif _is_system_file(mount, layout) and (fd := hand_over(mount.source)):
            # Each mount costs bubblewrap a pass over all mounts. A copy costs next to nothing.
            words += ["--perms", "0644", "--file", str(fd), mount.dest]
        elif mount.dest not in made:
            words += [_WITH_SOURCE[mount.kind], mount.source, mount.dest]
    for dest in (*(mount.dest for mount in plan.mounts if mount.kind == "empty"), "/"):
        words += ["--remount-ro", dest]
    for variable in plan.variables:
        words += ["--setenv", variable.name, variable.value]
    return [*words, "--chdir", plan.cwd]


def _is_system_file(mount: Mount, layout: Layout) -> bool:
    return mount.kind == "ro" and mount.dest.startswith("/etc/") and not layout.above(mount.dest)
