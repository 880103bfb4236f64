"""The package caches that a project keeps."""

from collections.abc import Sequence

from flar.adapters.linux.safefs import ROOT
from flar.domain.mounts import Mount
from flar.domain.plan import PlanFragment, private_folder
from flar.domain.toolchains import Cache


def caches(known: Sequence[Cache], home: str, folder: str, offline: bool) -> PlanFragment:
    """An `offline` run can only read them, so that it leaves nothing behind.

    A link costs far less than a mount. `~/.cache` is one all the same: others lie in it.
    """
    why = "cache, kept for this project"
    source, dest = f"{folder}/packages", f"{private_folder(home)}/caches"
    names = {each.path: each.path.strip(".").replace("/", "-") for each in known}
    mounts = [Mount("ro" if offline else "rw", dest, source, why)]
    if offline:
        usable = (each.path for each in known if each.offline)
        names = {path: names[path] for path in usable if ROOT.entries(f"{source}/{names[path]}")}
    else:
        mounts.append(Mount("rw", f"{home}/.cache", f"{folder}/.cache", why))
    mounts += [Mount("link", f"{home}/{path}", f"{dest}/{n}", why) for path, n in names.items()]
    folders = () if offline else tuple((source, name) for name in names.values())
    return PlanFragment(caches=tuple(mounts) if names else (), folders=folders)
