"""A plan as bubblewrap options. Only options that version 0.6.1 has are used."""

from collections.abc import Callable

from flar.domain.plan import Plan

_SIMPLE = {"tmpfs": "--tmpfs", "empty": "--tmpfs", "proc": "--proc", "dev": "--dev"}
_WITH_SOURCE = {"ro": "--ro-bind", "rw": "--bind", "link": "--symlink"}


def options(
    plan: Plan, made: set[str], new_session: bool, empty_fd: Callable[[], int]
) -> list[str]:
    """`made` holds the links that flar has already put into a store."""
    words = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"]
    words += ["--unshare-cgroup-try", "--cap-drop", "ALL", "--die-with-parent"]
    words += [] if plan.network == "host" else ["--unshare-net"]
    words += ["--new-session"] if new_session else []
    words += ["--uid", "65534", "--gid", "65534"] if plan.as_nobody else []
    for mount in plan.mounts:
        if mount.kind in _SIMPLE:
            words += [_SIMPLE[mount.kind], mount.dest]
        elif mount.kind == "blank":
            words += ["--ro-bind-data", str(empty_fd()), mount.dest]
        elif mount.dest not in made:
            words += [_WITH_SOURCE[mount.kind], mount.source, mount.dest]
    for dest in (*(mount.dest for mount in plan.mounts if mount.kind == "empty"), "/"):
        words += ["--remount-ro", dest]
    for variable in plan.variables:
        words += ["--setenv", variable.name, variable.value]
    return [*words, "--chdir", plan.cwd]
