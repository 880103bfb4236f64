"""The state of an unfinished operation, and the patterns of a sparse checkout."""

import hashlib

from flar.adapters.git.gitdir import UNREADABLE, GitDir
from flar.adapters.git.sync.checks import Claim, judge
from flar.adapters.git.sync.context import Context
from flar.domain import gitstate
from flar.domain.gitindex import patterns_with_masks, patterns_without_masks
from flar.domain.gitrefs import direction, log_for_sandbox, split_area
from flar.domain.gitstate import FOLDERS, SPARSE

Files = dict[str, bytes]
_MAX_GROUP = 256 << 20


def sync_operations(context: Context, is_early: bool) -> None:
    """The patterns come before the index that they explain, and the rest after it."""
    areas = context.areas
    names = map(split_area, context.changes.all)
    due = {(area, group) for area, name in names if (group := gitstate.group_of(name))}
    for area, top in areas.items() if is_early else ():
        if context.has_new(area + SPARSE, sorted(context.masks(top))):
            due.add((area, SPARSE))
    for area, group in sorted(due):
        if area in areas and (group == SPARSE) == is_early:
            if not context.is_withheld(area + group):
                _sync(context, area, group)


def _sync(context: Context, area: str, group: str) -> None:
    journal, key = context.journal, area + group
    masks = sorted(context.masks(context.areas[area])) if group == SPARSE else []
    private, host = _read(context.private, area, group), _read(context.host, area, group)
    base = journal["operations"].get(key, ["", ""])
    way = direction((base[0], base[1]), _digest(host), _digest(private))
    # A group that flar was killed in the middle of writing is written again.
    way = journal["sending"].get(key) or way
    is_remasked = context.has_new(key, masks)
    if way == "conflict" and private and group not in ("FETCH_HEAD", SPARSE):
        context.tell(
            f"both the sandbox and the host went on with an unfinished operation ({group}). "
            "The host's state stays."
        )
    if way == "outward" and context.conditions.publishes:
        wanted = _for_the_host(context, key, private, host)
        if wanted is None:
            context.changes.postpone(area + (gitstate.loose_files(group) or (group,))[0])
            return
        if wanted != host:
            if host and not wanted:
                context.before_deleting()
            context.require_intact()
            host = _write(context, context.host, area, group, host, wanted)
    if way in ("inward", "conflict") or is_remasked:
        wanted = {SPARSE: patterns_with_masks(host.get(SPARSE), masks)} if masks else host
        if group == "FETCH_HEAD":
            wanted = {name: log_for_sandbox(content) for name, content in host.items()}
        private = _write(context, context.private, area, group, private, wanted)
    digests = [_digest(host), _digest(private)]
    journal.set("operations", key, digests if any(digests) else None)
    journal.set("made for", key, masks or None)
    journal.set("sending", key, None)


def _for_the_host(context: Context, key: str, private: Files, host: Files) -> Files | None:
    """None while it must wait."""
    if SPARSE in private:
        private = {SPARSE: patterns_without_masks(private[SPARSE])}
    wanted = gitstate.for_the_host(private, host)
    commits = gitstate.commits_in(wanted) - gitstate.commits_in(host)
    verdict = judge(context, {key: Claim(frozenset(commits))})[key]
    todo = "rebase-merge/git-rebase-todo"
    lacks_commands = wanted.get(todo, b"").count(b"\n") < private.get(todo, b"").count(b"\n")
    context.journal.set("lacking", f"the exec lines in {key}", lacks_commands or None)
    return None if verdict == "held" else wanted if verdict == "whole" else host


def _read(gitdir: GitDir, area: str, group: str) -> Files:
    names = list(gitstate.loose_files(group))
    if group in FOLDERS:
        names = [f"{group}/{name}" for name, _ in gitdir.tree.entries(area + group)]
    files, room = {}, _MAX_GROUP
    for name in names:
        try:
            content = gitdir.read(area + name, room)
        except UNREADABLE:
            continue
        if content is not None and not name.endswith(".lock"):
            files[name] = content
            room -= len(content)
    return files


def _write(context: Context, to: GitDir, area: str, group: str, old: Files, new: Files) -> Files:
    way = "outward" if to is context.host else "inward"
    context.journal.set("sending", area + group, way)
    context.journal.save()
    for name, content in new.items():
        if old.get(name) != content:
            if to is context.private:
                to.tree.clear(area + name, "file")
            to.write(area + name, content)
    if group in FOLDERS and not new:
        to.tree.remove(area + group)
    for name in old.keys() - new.keys():
        if to.tree.kind(area + name) == "file":
            to.tree.unlink(area + name)
    return new


def _digest(files: Files) -> str:
    digests = [(name, hashlib.sha256(files[name]).digest()) for name in sorted(files)]
    return hashlib.sha256(repr(digests).encode()).hexdigest()[:32] if files else ""
