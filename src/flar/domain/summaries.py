"""The sentences that flar says about snapshots, changes and the review."""

from bisect import insort
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from flar.domain.manifest import MAX_DEPTH, MAX_FILE, Entry
from flar.domain.workspace import Workspace

if TYPE_CHECKING:
    from flar.domain.changes import ChangeSet, RepositoryChange

_NAMED = 8


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(number: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if number < 1024:
            return f"{number:.0f} {unit}"
        number /= 1024
    return f"{number:.1f} GiB"


def names(paths: Iterable[str], limit: int = _NAMED) -> str:
    """Those nearest the top come first."""
    first: list[tuple[int, str]] = []
    rest = 0
    for path in paths:
        insort(first, (path.count("/"), path))
        rest += len(first) > limit
        del first[limit:]
    return ", ".join(path for _, path in first) + (f" and {rest:,} more" if rest else "")


def label(name: str) -> str:
    """A ref as people call it."""
    for prefix, word in (("refs/heads/", "branch "), ("refs/tags/", "tag "), ("refs/remotes/", "")):
        if name.startswith(prefix):
            return word + name.removeprefix(prefix)
    return name


def at_exit(changes: "ChangeSet", workspace: Workspace) -> str:
    flags = " --repo" if workspace.root != workspace.start else ""
    flags += f" --run {changes.id}" if changes.overlapped else ""
    commands = f"`flar diff{flags}` shows that, and `flar undo{flags}` takes it back."
    return f"changed {_changed(changes)}. {commands}"


def _changed(changes: "ChangeSet") -> str:
    """What changed, as a phrase."""
    statuses, folders, units = Counter[str](), 0, set()
    for change in changes.files:
        if change.area != "work" and (unit := changes.unit_of(change.path)):
            units.add(unit)
        elif change.is_folder:
            folders += 1
        else:
            statuses[change.status] += 1
    parts = []
    if total := statuses.total():
        detail = ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))
        parts.append(f"{count(total, 'file')} ({detail})")
    elif folders:
        parts.append(count(folders, "folder"))
    if units:
        parts.append(names({"__pycache__" if u.endswith("/__pycache__") else u for u in units}, 3))
    if git := [part for each in changes.repositories for part in _in_git(each)]:
        parts.append(f"git's {names(dict.fromkeys(git), 3)}")
    if changes.private:
        parts.append("private settings")
    return "; ".join(parts) or "nothing"


def _in_git(change: "RepositoryChange") -> list[str]:
    pairs = {"HEAD": change.head, "stash": change.stash, "index": change.staged}
    own = [name for name, (old, new) in pairs.items() if old != new]
    refs = list(map(label, change.refs))
    return refs + own or ["unfinished merge or rebase"]


def how_to_rebuild(folder: str) -> str:
    """Empty for a folder that mends itself."""
    name = folder.rpartition("/")[2]
    if name == "node_modules":
        return "reinstall it, as with `npm ci`"
    if name == "site-packages" or "env" in name:
        return "delete the environment and install it again"
    return "" if name == "__pycache__" else "delete it and build or install again"


def not_covered(gaps: Sequence[tuple[str, Entry | None]]) -> list[str]:
    """`gaps` has the files without a copy, and the folders that could not be read."""
    linked = [path for path, entry in gaps if entry and entry.is_linked]
    bare = [path for path, entry in gaps if not (entry and entry.is_linked)]
    why = f"over {size(MAX_FILE)}, or too much for the snapshot or the disk"
    lines = []
    if linked:
        lines.append(
            f"the snapshot has no copy of {names(linked)} ({why}). "
            "`flar undo` can take back a deletion or replacement there, but not a write in place."
        )
    if bare:
        lines.append(f"`flar undo` does not cover {names(bare)} (unreadable, {why}).")
    return lines


def sockets_covered(paths: Iterable[str]) -> str:
    return (
        f"closed inside: {names(paths)}, since a program outside the sandbox listens there. "
        "--rw PATH opens such a socket."
    )


def unchecked(folders: Sequence[str]) -> str:
    shortened = [path if len(path) < 80 else f"{path[:77]}..." for path in folders]
    return (
        f"could not review {names(shortened)}: unreadable, or more than {MAX_DEPTH} folders deep. "
        "Run no git, agent or editor in there."
    )


def withheld(paths: Sequence[str]) -> list[str]:
    text = "was written by a run that held less than this one, so it does not apply."
    return [f"the private version of {names(paths)} {text}"] if paths else []


def outdated(path: str, private: str) -> str:
    return f"you have changed {path}, so its private version no longer applies. That is {private}"


def made_private(paths: Sequence[str], folder: str, root: str) -> str:
    return (
        f"git would not show the change to {names(paths)}, so it applies inside only. "
        f"To have it on the host too: {_copy(paths, folder, root)}"
    )


def set_aside(paths: Sequence[str], folder: str, root: str) -> str:
    return (
        f"set aside the change to {names(paths)}, which git would not show. "
        f"If it is yours, restore it: {_copy(paths, folder, root)}"
    )


def _copy(paths: Sequence[str], folder: str, root: str) -> str:
    import shlex

    if len(paths) == 1:
        return shlex.join(("cp", f"{folder}/{paths[0]}", f"{root}/{paths[0]}"))
    if len(paths) > _NAMED:
        return shlex.join(("cp", "-R", f"{folder}/.", root))
    return f"(cd {shlex.quote(folder)} && {shlex.join(('cp', '--parents', '--', *paths, root))})"


def reviewed(links: Sequence[str], renamed: Sequence[str], named: Sequence[str]) -> list[str]:
    lines = [
        f"set aside a link that an agent or editor would follow unasked: {each}" for each in links
    ]
    if renamed:
        lines.append(f"set aside, by renaming, what git would not show: {names(renamed)}")
    if named:
        lines.append(f"changed, and obeyed by agents, editors or shells: {names(named, 20)}")
    return lines
