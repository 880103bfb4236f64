"""Reads and restores a repository's refs, HEAD, index and stash."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from flar.adapters.git.checkouts import Checkout
from flar.adapters.linux.safefs import ROOT
from flar.adapters.snapshots import git_files
from flar.adapters.snapshots.contents import Contents, MissingContentError
from flar.adapters.snapshots.plain_git import GitFailedError, PlainGit
from flar.domain.changes import Changes, RepositoryChange, Stash, compare
from flar.domain.errors import FlarError
from flar.domain.manifest import Manifest, join
from flar.domain.paths import within
from flar.domain.undo import GitState

OpenGit = Callable[[Checkout, bool], AbstractContextManager[PlainGit]]
"""The second argument is `is_copy` of `PlainGits.open`."""

_STASH = "refs/stash"
_MAX_INDEX = 1 << 30


def changes(
    open_git: OpenGit,
    contents: Contents,
    root: str,
    checkouts: Sequence[Checkout],
    before: Manifest,
    after: Manifest,
) -> Iterator[RepositoryChange | tuple[str, FlarError]]:
    """Within `contents.writing()`. Git runs only for a repository whose files have changed."""
    tops = {path for each in checkouts for path in (each.gitdir, each.common)}
    old, new = before.parts(tops), after.parts(tops)
    differing = {top: list(compare(old[top], new[top])) for top in tops}
    seen = set()
    for checkout in checkouts:
        path = checkout.top[len(root) + 1 :]
        if checkout.gitdir != checkout.common and not new[checkout.gitdir].folders:
            continue  # The worktree has been removed.
        has_refs = checkout.common not in seen
        seen.add(checkout.common)
        own = differing[checkout.gitdir]
        if not (own or (has_refs and differing[checkout.common])):
            continue
        with_index = any(git_files.is_index(change.path) for change in own)
        try:
            (was, old_index), (now, new_index) = (
                _from_snapshot(open_git, contents, checkout, parts, with_index)
                for parts in (old, new)
            )
        except (GitFailedError, MissingContentError) as error:
            yield path, error
            continue
        names = sorted(was.refs.keys() | now.refs.keys()) if has_refs else []
        pairs = {name: (was.refs.get(name, ""), now.refs.get(name, "")) for name in names}
        change = RepositoryChange(
            path=path,
            gitdir=checkout.gitdir,
            common=checkout.common,
            head=(was.head, now.head),
            tip=(was.tip, now.tip),
            refs={name: pair for name, pair in pairs.items() if pair[0] != pair[1]},
            stash=(was.stash, now.stash) if has_refs else ((), ()),
            staged=(was.staged, now.staged),
            index_files=(old_index, new_index) if was.staged != now.staged else (b"", b""),
            files=Changes(c for c in own if c.path.partition("/")[0] in git_files.OPERATION),
        )
        if not change.is_empty:
            yield change


def checkout_of(change: RepositoryChange, root: str) -> Checkout:
    return Checkout(join(root, change.path).rstrip("/"), change.gitdir, change.common)


def read(git: PlainGit, with_index: bool = True) -> GitState:
    refs, head, tip = {}, "", ""
    for line in git("for-each-ref", "--format=%(objectname) %(refname) %(symref) %(HEAD)").split(
        "\n"
    )[:-1]:
        commit, name, target, mark = line.split(" ", 3)
        if mark == "*" and not target:
            head, tip = name, commit
        if not target and not name.startswith("refs/flar/"):
            refs[name] = commit
    if not head:
        tip = git("rev-parse", "--quiet", "--verify", "HEAD", allow=1).strip()
        head = git("symbolic-ref", "--quiet", "HEAD", allow=1).strip() or tip
    stash = _stash(git) if refs.pop(_STASH, "") else ()
    staged = git("ls-files", "-z", "--stage") if with_index else ""
    return GitState(head, tip, refs, stash, hashlib.sha256(os.fsencode(staged)).hexdigest())


def branches_in_use(change: RepositoryChange, git: PlainGit, root: str) -> set[str]:
    """Those that a worktree outside the project has checked out. Their commits are its own."""
    gitdirs = [
        f"{change.common}/worktrees/{n}" for n, _ in ROOT.entries(f"{change.common}/worktrees")
    ]
    branches = set()
    for gitdir in (change.common, *gitdirs):
        top = os.fsdecode(ROOT.read_or_none(f"{gitdir}/gitdir", 1 << 16) or b"") or gitdir
        if gitdir != change.gitdir and not within(
            os.path.normpath(os.path.join(gitdir, top)), root
        ):
            name = "main-worktree" if gitdir == change.common else gitdir[len(change.common) + 1 :]
            found = git("rev-parse", "--symbolic-full-name", f"{name}/HEAD", "--", allow=128)
            branches.update(found.split())
    return branches


def missing(git: PlainGit, ids: Sequence[str]) -> set[str]:
    """Those that `git gc` has deleted."""
    found = git("cat-file", "--batch-check", stdin="".join(f"{each}\n" for each in ids if each))
    return {line.split()[0] for line in found.splitlines() if line.endswith(" missing")}


def staged_objects(git: PlainGit) -> set[str]:
    """Without the commits of submodules."""
    entries = re.finditer(r"(\d+) (\w+) [^\0]*\0", git("ls-files", "-z", "--stage"))
    return {each[2] for each in entries if each[1] != "160000"}


def store_index(git: PlainGit, contents: Contents) -> bytes:
    """Of a copy. A split index is joined, since git deletes the shared part later."""
    if any(name.startswith("sharedindex.") for name, _ in ROOT.entries(git.gitdir)):
        git("update-index", "--no-split-index")
    index = ROOT.read_or_none(f"{git.gitdir}/index", _MAX_INDEX)
    return contents.add(index) if index else b""


def apply(git: PlainGit, contents: Contents, steps: RepositoryChange) -> None:
    """Each ref moves only if it is still where it was when the steps were planned."""
    message = ("-m", "flar undo")
    # A branch `a` must go before `a/b` can come back.
    deletions = [f"delete {name} {old}\n" for name, (old, new) in steps.refs.items() if not new]
    updates = [
        f"update {name} {new} {old or '0' * len(new)}\n"
        for name, (old, new) in steps.refs.items()
        if new
    ]
    for commands in filter(None, (deletions, updates)):
        git("update-ref", *message, "--no-deref", "--stdin", stdin="".join(commands))
    if (head := steps.head[1]) != steps.head[0]:
        how = ("symbolic-ref",) if head.startswith("refs/") else ("update-ref", "--no-deref")
        git(*how, *message, "HEAD", head)
    if steps.stash[0] != steps.stash[1]:
        _write_stash(git, steps.stash[1])
    if steps.staged[0] != steps.staged[1]:
        _write_index(
            steps.gitdir, contents.read(steps.index_files[1]) if steps.index_files[1] else None
        )


def _stash(git: PlainGit) -> Stash:
    lines = git("log", "-z", "--walk-reflogs", "--format=%H %gs", _STASH, "--").split("\0")[:-1]
    return tuple((line.partition(" ")[0], line.partition(" ")[2]) for line in lines)


def _write_stash(git: PlainGit, wanted: Stash) -> None:
    """The new entries go on top before the old ones go, so that a kill loses none."""
    for commit, message in reversed(wanted):
        git("update-ref", "--create-reflog", "-m", message or "stash", _STASH, commit)
    if not wanted:
        git("update-ref", "-d", _STASH)
    elif old := range(len(_stash(git)) - 1, len(wanted) - 1, -1):
        git("reflog", "delete", "--rewrite", *(f"{_STASH}@{{{number}}}" for number in old))


def _write_index(gitdir: str, content: bytes | None) -> None:
    """The lock is a link to the finished file, so that a kill cannot leave it half written."""
    draft = f"{gitdir}/index.flar-undo"
    left, lock = ROOT.stat(draft), ROOT.stat(f"{gitdir}/index.lock")
    if left and lock and os.path.samestat(left, lock):
        ROOT.unlink(f"{gitdir}/index.lock")
    ROOT.write(draft, content or b"", 0o666)
    try:
        with ROOT.sub(gitdir) as folder:
            os.link("index.flar-undo", "index.lock", src_dir_fd=folder.fd, dst_dir_fd=folder.fd)
            if content:
                folder.move("index.lock", folder, "index")
            else:
                folder.unlink("index")
                folder.unlink("index.lock")
    except FileExistsError:
        raise GitFailedError(f"{gitdir}/index.lock exists, so another git is at work") from None
    finally:
        ROOT.unlink(draft)


def _from_snapshot(
    open_git: OpenGit,
    contents: Contents,
    checkout: Checkout,
    parts: dict[str, Manifest],
    with_index: bool,
) -> tuple[GitState, bytes]:
    with open_git(checkout, True) as git:
        _lay_out(git, contents, checkout, parts, with_index)
        return read(git, with_index), store_index(git, contents) if with_index else b""


def _lay_out(
    git: PlainGit,
    contents: Contents,
    checkout: Checkout,
    parts: dict[str, Manifest],
    with_index: bool,
) -> None:
    """A snapshot's git files in the scratch directory, as git expects them."""
    places = {checkout.common: git.scratch}
    if checkout.gitdir != checkout.common:
        git.gitdir = places[checkout.gitdir] = f"{git.scratch}/worktrees/own"
        ROOT.write(f"{git.gitdir}/commondir", b"../..\n")
    for top, dest in places.items():
        wants_index = with_index and top == checkout.gitdir
        for folder, listed in parts[top].folders.items():
            for name, entry in listed.entries():
                path = join(folder, name)
                if entry.is_folder or (git_files.is_index(path) and not wants_index):
                    continue
                if not entry.is_copied:
                    raise GitFailedError(f"the snapshot has no copy of {top}/{path}")
                if entry.kind == "file":
                    ROOT.write(f"{dest}/{path}", contents.read(entry.digest))
