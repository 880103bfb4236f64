"""A gate's `node_modules`: git ignores them, so a rollback would not undo a change there."""

from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.mounts import Mount, fresh, same
from flar.domain.workspace import Workspace

_DEPTH = 3
_TOOL_CACHES = (".cache", ".vite", ".vite-temp")


def package_folders(folder: str, depth: int = _DEPTH) -> list[str]:
    found = []
    for name, kind in ROOT.entries(folder):
        if name == "node_modules":
            found.append(f"{folder}/{name}")
        elif kind == "dir" and depth > 1 and not name.startswith((".", "node_modules")):
            found += package_folders(f"{folder}/{name}", depth - 1)
    return found


def linked(folder: str, workspace: Workspace) -> list[Mount]:
    """A worktree often links to its main checkout's packages."""
    theirs = workspace.repository + folder.removeprefix(workspace.root)
    is_linked = (
        theirs != folder and resolve_links(folder)[1] == theirs and ROOT.kind(theirs) == "dir"
    )
    return [same("ro", theirs, "installed packages")] if is_linked else []


def frozen(folder: str) -> list[Mount]:
    real = resolve_links(folder)[1]
    if ROOT.kind(real) != "dir":
        return []
    caches = [path for name in _TOOL_CACHES if ROOT.kind(path := f"{real}/{name}") == "dir"]
    scratch = [fresh("tmpfs", path, "for this run only") for path in caches]
    return [same("ro", real, "installed packages"), *scratch]
