"""The records of linked worktrees.

A worktree in the sandbox's writable folders crosses both ways. Of any other, the sandbox gets only
which branch it has checked out, so that git keeps off that branch.
"""

import os
import re

from flar.adapters.git.checkouts import pointer_target
from flar.adapters.git.gitdir import UNREADABLE, GitDir
from flar.adapters.git.sync.checks import Claim, judge
from flar.adapters.git.sync.context import Context
from flar.adapters.git.sync.refs import host_refs, rescue
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.domain.gitrefs import OBJECT_ID, UNBORN, split_area
from flar.domain.paths import within_any

_RECORD = ("", "gitdir", "HEAD", "locked")


def sync_worktrees(context: Context) -> None:
    names = map(split_area, context.changes.all)
    areas = {area for area, name in names if area and name in _RECORD}
    writable = list(context.conditions.writable)
    if context.has_new("worktrees", writable) or context.conditions.is_final:
        areas |= context.journal["worktrees"].keys()
        areas |= {f"worktrees/{name}/" for name, _ in context.private.tree.entries("worktrees")}
    for area in sorted(areas):
        _sync(context, area)
    context.journal.set("made for", "worktrees", writable or None)


def _sync(context: Context, area: str) -> None:
    known = context.journal["worktrees"].get(area)
    host, private = _top(context, context.host, area), _top(context, context.private, area)
    if host is None:
        if known is not None and not context.host.tree.kind(area + "HEAD"):
            _discard(context, area)
            context.journal.set("worktrees", area, None)
        elif known is None and private and context.conditions.publishes:
            _offer(context, area, private)
        return
    wanted = host if within_any(host, context.conditions.writable) else ""
    if wanted != known:
        _bring_in(context, area, wanted)
    elif private is None and known and _is_removed(context, area, known):
        context.before_deleting()
        context.host.tree.remove(area.rstrip("/"))
        context.host.remove_empty_folders("worktrees", 0)
        _discard(context, area)
        context.journal.set("worktrees", area, None)
    elif private is None:
        _bring_in(context, area, wanted)
    elif known and private != known and context.conditions.publishes:
        if _points_back(context, area, private) and not ROOT.kind(f"{known}/.git"):
            context.host.write(area + "gitdir", os.fsencode(f"{private}/.git\n"))
            context.journal.set("worktrees", area, private)


def _top(context: Context, gitdir: GitDir, area: str) -> str | None:
    """None if there is no record, or git is still writing it."""
    try:
        pointer = gitdir.read(area + "gitdir", 1 << 14)
        is_begun = gitdir.read(area + "locked", 1 << 14) == b"initializing\n"
    except UNREADABLE:
        return None
    if not pointer or b"\0" in pointer or not gitdir.tree.kind(area + "HEAD"):
        return None
    if is_begun and area not in context.journal["worktrees"] and not context.conditions.is_idle:
        return None
    path = os.path.join(context.repository.gitdir, area, os.fsdecode(pointer.rstrip(b"\r\n")))
    top = os.path.dirname(os.path.normpath(path))
    return context.journal["worktrees"].get(area) if top == "/" else _real(context, top)


def _real(context: Context, top: str) -> str:
    """Links on the way count only where no sandbox can have made them."""
    links, real = resolve_links(top)
    return top if any(within_any(link, context.conditions.writable) for link, _ in links) else real


def _points_back(context: Context, area: str, top: str) -> bool:
    if not within_any(top, context.conditions.writable) or "/.git/" in f"{top}/":
        return False
    target = pointer_target(f"{top}/.git", b"gitdir: ") or ""
    return os.path.normpath(target) + "/" == f"{context.repository.gitdir}/{area}"


def _is_removed(context: Context, area: str, top: str) -> bool:
    """git removes the folder first. A record with submodules holds objects, so it stays."""
    is_kept = any(context.host.tree.kind(area + name) for name in ("locked", "modules"))
    is_gone = not context.private.tree.kind(area + "gitdir") and not ROOT.kind(f"{top}/.git")
    return context.conditions.publishes and is_gone and not is_kept


def _bring_in(context: Context, area: str, top: str) -> None:
    if area not in context.journal["worktrees"]:
        _rescue_head(context, area)
    _discard(context, area)
    private = context.private
    private.tree.clear(area.rstrip("/"), "dir")
    private.write(area + "commondir", b"../..\n")
    private.write(area + "gitdir", os.fsencode(f"{top or '/outside-the-sandbox'}/.git\n"))
    if not top or context.host.tree.kind(area + "locked"):
        private.write(area + "locked", b"" if top else b"outside the sandbox\n")
    context.journal.set("worktrees", area, top)
    context.changes.host.update(context.host.below(area.rstrip("/")))


def _discard(context: Context, area: str) -> None:
    """Submodules stay: they may be mount points, or hold commits."""
    tree = context.private.tree
    for name, _ in tree.entries(area):
        if name != "modules":
            tree.remove(area + name)
    context.private.remove_empty_folders(area.rstrip("/"), 1)
    context.journal.forget(area, keep=("own settings", "worktrees"))
    context.private.rescan([area.rstrip("/")])


def _offer(context: Context, area: str, top: str) -> None:
    host, name = context.host, area.split("/")[1]
    if not _points_back(context, area, top) or not re.fullmatch(r"[^\0- ~^:?*\[\\]+", name):
        # One in the sandbox's own /tmp ends with the sandbox.
        if context.conditions.is_final:
            _rescue_head(context, area)
            _discard(context, area)
        return
    # The user's `git worktree add` has got as far as the folder.
    if host.tree.kind(area.rstrip("/")) and not context.journal["sending"].get(area):
        return
    context.require_intact()
    context.journal.set("sending", area, True)
    context.journal.save()
    host.write(area + "commondir", b"../..\n")
    host.write(area + "gitdir", os.fsencode(f"{top}/.git\n"))
    if context.is_reftable:
        host.write(area + "reftable/tables.list", b"")
        host.write(area + "refs/heads", b"this repository uses the reftable format\n")
        host.write(area + "HEAD", b"ref: refs/heads/.invalid\n")
    else:
        context.journal.set("refs.host", area + "HEAD", UNBORN)
    context.journal.set("worktrees", area, top)
    context.journal.set("sending", area, None)
    context.journal.save()
    if not context.is_reftable:
        host.write(area + "HEAD", f"{UNBORN}\n".encode())
    context.changes.private.update(context.private.below(area.rstrip("/")))


def _rescue_head(context: Context, area: str) -> None:
    """Commits made on a detached HEAD have no other name."""
    try:
        head = (context.private.read(area + "HEAD", 4096) or b"").decode("latin-1").strip()
    except UNREADABLE:
        return
    is_named = head in context.journal["refs.host"].values()
    if not re.fullmatch(OBJECT_ID, head) or is_named or not context.conditions.publishes:
        return
    try:
        has_commits = b"\tcommit" in (context.private.read(area + "logs/HEAD") or b"")
    except UNREADABLE:
        return
    claim = Claim(frozenset([head]), are_commits=True, may_be_checked_out=False)
    if has_commits and judge(context, {area: claim})[area] == "whole":
        if ref := rescue(context, host_refs(context), area, head):
            context.tell(f"a worktree of the sandbox's is gone. Its last commit is kept as {ref}.")
