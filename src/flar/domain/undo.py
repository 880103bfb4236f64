"""What an undo does, decided from what a run changed and what is there now."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from flar.domain.changes import TOP, Change, Changes, ChangeSet, RepositoryChange, Stash
from flar.domain.manifest import NO_CONTENT, Entry

Reason = Literal["changed since", "no copy", "in use"]
"""Why something is left alone. `in use` is a branch that another worktree has checked out."""


class Files(Protocol):
    """A tree as it is now."""

    def look(self, path: str, with_digest: bool) -> Entry | None: ...
    def count(self, folder: str) -> int: ...
    def can_restore(self, entry: Entry) -> bool: ...
    def can_link(self) -> bool:
        """Whether a file without a copy can be kept by a hard link."""


class GitState(NamedTuple):
    head: str
    tip: str
    refs: dict[str, str]
    stash: Stash
    staged: str


class UndoPlan(NamedTuple):
    steps: ChangeSet
    """From what is there now to what was there before. This is also the undo's own record."""
    left: list[tuple[str, Reason]]
    reinstall: list[str]


def is_chosen(path: str, paths: Collection[str]) -> bool:
    return bool(path) and any(each in paths for each in (path, *_folders_above(path), TOP))


def merged(earlier: ChangeSet | None, steps: ChangeSet) -> ChangeSet:
    """One record for an undo that was cut short and for its repetition."""
    if earlier is None:
        return steps

    def both(first: Changes, second: Changes) -> Changes:
        by_path = {change.path: change for each in (second, first) for change in each}
        return Changes(by_path[path] for path in sorted(by_path, key=lambda p: p.rpartition("/")))

    repositories = {each.gitdir: each for each in (*steps.repositories, *earlier.repositories)}
    return steps._replace(
        files=both(earlier.files, steps.files),
        repositories=tuple(repositories.values()),
        private=both(earlier.private, steps.private),
    )


def select(changes: Changes, paths: Collection[str]) -> Changes:
    """The changes at or below `paths`, and those that took away the folders above them."""
    above = {folder for path in paths for folder in _folders_above(path)}
    return Changes(
        change
        for change in changes
        if is_chosen(change.path, paths)
        or (
            change.path in above
            and change.before
            and change.before.is_folder
            and not (change.after and change.after.is_folder)
        )
    )


def plan_files(changed: ChangeSet, now: Files, interrupted: Collection[str] = ()) -> UndoPlan:
    """`interrupted` has the paths that an undo was working on when it was cut short."""
    moved = moves(changed.files)
    steps, left, reinstall = Changes(), list[tuple[str, Reason]](), set[str]()
    emptied, removed_units = Counter[str](), set[str]()
    for change in reversed(changed.files):
        path, target = change.path, _target(change)
        if change.area == "rebuildable" and change.before and not target:
            reinstall.add(changed.unit_of(path))
        current = now.look(path, any(side.is_copied for side in change.sides))
        if current and change.after:
            current = current._replace(area=change.after.area)
        is_moved = path in moved or path in moved.values()
        verdict = _verdict(change, target, current, path in interrupted, is_moved, now)
        goes = current and current.is_folder and not (target and target.is_folder)
        if verdict == "undo" and goes and not is_moved and now.count(path) > emptied[path]:
            verdict = "changed since"
        if verdict == "undo":
            steps.append(Change(path, _as_recorded(current, change), target))
            emptied[path.rpartition("/")[0]] += target is None
            removed_units.update({path} & changed.units.keys())
        elif verdict != "done":
            left.append((path, verdict))
    whole = {top for top, area in changed.units.items() if area == "new git"} - removed_units
    steps = Changes(reversed(steps))
    # A repository goes whole or not at all.
    kept = steps.where(lambda step: changed.unit_of(step.path) not in whole) if whole else steps
    kept = _with_their_folders(kept, now, left)
    reasons = {changed.unit_of(path) or path: reason for path, reason in left}
    return UndoPlan(changed._replace(files=kept), _deepest(reasons), sorted(reinstall - {""}))


def moves(changes: Iterable[Change]) -> dict[str, str]:
    """Folders without a copy that moved with their parent: from the old path to the new one."""
    old: dict[int, str] = {}
    new: dict[int, str] = {}
    for path, before, after in changes:
        for side, paths in ((before, old), (after, new)):
            if side and side.area in ("host git", "unread"):
                paths[side.inode] = path
    return {path: new[inode] for inode, path in old.items() if new.get(inode, path) != path}


def _target(change: Change) -> Entry | None:
    """In a rebuildable folder nothing comes back, and what the run wrote goes."""
    is_mode_change = change.is_folder and change.after
    return change.before if change.area != "rebuildable" or is_mode_change else None


def _as_recorded(current: Entry | None, change: Change) -> Entry | None:
    """What is there now, with what an undo of the undo will restore it from."""
    if current is None or change.after is None or not current.has_content:
        return current
    if change.after.is_copied or change.area == "rebuildable":
        return current._replace(digest=change.after.digest)
    return current.as_linked()


def _verdict(
    change: Change,
    target: Entry | None,
    current: Entry | None,
    was_interrupted: bool,
    is_moved: bool,
    now: Files,
) -> Literal["undo", "done"] | Reason:
    after = change.after
    if target and after and target.is_linked and target.inode == after.inode:
        # It was written in place, and the hard link with it.
        return "no copy"
    is_replaced = bool(target and current and is_moved and target.inode != current.inode)
    is_rewritten = bool(target and after and target.has_content and target.digest == NO_CONTENT)
    if _matches(current, target) and not is_replaced and not is_rewritten:
        return "done"
    if change.area == "rebuildable" and after is None:
        return "done"
    is_half_done = was_interrupted and (current is None or current.is_folder)
    if not (_matches(current, after) or is_half_done):
        return "changed since"
    if is_moved or (target and current and target.is_folder and current.is_folder):
        return "undo"
    if target and (target.area in ("host git", "unread") or not now.can_restore(target)):
        return "no copy"
    if current and after and after.area in ("host git", "unread"):
        return "no copy"
    # Otherwise the undo could not be undone.
    if current and after and after.has_content and change.area != "rebuildable":
        return (
            "undo" if (now.can_restore(after) if after.is_copied else now.can_link()) else "no copy"
        )
    return "undo"


def _matches(current: Entry | None, entry: Entry | None) -> bool:
    """No sandbox is running, and making a hard link changes the ctime, so that is left out."""
    if current is None or entry is None:
        return current is entry
    if current.mode != entry.mode or not entry.has_content:
        return current.mode == entry.mode
    return current.digest == entry.digest if entry.is_copied else current[:4] == entry[:4]


def _with_their_folders(steps: Changes, now: Files, left: list[tuple[str, Reason]]) -> Changes:
    """Nothing is restored into a folder that has been deleted or replaced since."""
    is_folder = {"": True}

    def is_possible(step: Change) -> bool:
        parent = step.path.rpartition("/")[0]
        if step.after is None:
            return True
        if parent not in is_folder:
            is_folder[parent] = bool((found := now.look(parent, False)) and found.is_folder)
        if not is_folder[parent]:
            left.append((step.path, "changed since"))
        elif step.after.is_folder:
            is_folder[step.path] = True
        return is_folder[parent]

    return steps.where(is_possible)


def _deepest(reasons: dict[str, Reason]) -> list[tuple[str, Reason]]:
    """A folder that stays for the sake of what is in it needs no line of its own."""
    above = {folder for path in reasons for folder in _folders_above(path)}
    return sorted(item for item in reasons.items() if item[0] not in above)


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def plan_repository(
    change: RepositoryChange, now: GitState, in_use: Collection[str], missing: Collection[str]
) -> tuple[RepositoryChange, list[tuple[str, Reason]]]:
    """The steps, whose `files` are still to be planned, and what is left alone.

    If the user has since committed or switched, then HEAD, its branch and the index all stay.
    `missing` has the commits that `git gc` has deleted since.
    """
    left: list[tuple[str, Reason]] = []
    has_moved_on = now.head not in change.head or now.tip not in (
        *change.tip,
        *change.refs.get(now.head, ()),
    )
    has_moved_on = has_moved_on or change.tip[0] in missing or change.head[0] in in_use
    refs = {}
    for name, (old, new) in sorted(change.refs.items()):
        current = now.refs.get(name, "")
        if current == old:
            continue
        if name in in_use:
            left.append((name, "in use"))
        elif old in missing:
            left.append((name, "no copy"))
        elif current != new or (has_moved_on and name == now.head):
            left.append((name, "changed since"))
        else:
            refs[name] = (current, old)

    def step(name: str, current: str, pair: tuple[str, str]) -> tuple[str, str]:
        if pair[0] in (pair[1], current):
            return current, current
        if has_moved_on or current != pair[1]:
            left.append((name, "changed since"))
            return current, current
        return current, pair[0]

    stash = _restored(now.stash, *change.stash)
    left += (
        (f"the stash {message!r}", "no copy") for commit, message in stash if commit in missing
    )
    steps = change._replace(
        head=step("HEAD", now.head, change.head),
        tip=(now.tip, now.tip if has_moved_on else change.tip[0]),
        refs=refs,
        stash=(now.stash, tuple(entry for entry in stash if entry[0] not in missing)),
        staged=step("the index", now.staged, change.staged),
        files=Changes() if has_moved_on else change.files,
    )
    return steps, left


def _restored(now: Stash, before: Stash, after: Sequence[tuple[str, str]]) -> Stash:
    """Entries made since stay on top, and those dropped since stay dropped."""
    had, left, has = ({commit for commit, _ in each} for each in (before, after, now))
    if had == left:
        return now
    newer = [entry for entry in now if entry[0] not in had | left]
    older = [entry for entry in before if entry[0] in has or entry[0] not in left]
    return tuple(dict([*newer, *older]).items())
