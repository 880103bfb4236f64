"""The refs of a host that keeps them in reftables. The private directory always has files.

git reads and changes a copy of the tables. The result goes in under the lock on `tables.list`.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from flar.adapters.git.gitdir import BusyError, GitDir
from flar.adapters.git.scratch import RejectedError, Scratch, lines
from flar.adapters.git.sync.refstore import Outcome, Update
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitrefs import STASH, log_lines, ref_of, split_area

_LIST = "reftable/tables.list"
_LOGGED = ("HEAD", STASH, "refs/heads/", "refs/remotes/")
_MAX_REPLAYED = 20
_MAX_FIELD = 2048
_ENTRY = r"(?s)\S+ (\S+) (.*?) ?<(.*?)> (\d+ \S+)\t?(.*)\n"


class ReftableRefs:
    """For one pass."""

    def __init__(self, gitdir: GitDir, scratch: Scratch) -> None:
        self._gitdir, self._scratch = gitdir, scratch
        self._stacks: dict[str, _Stack] = {}

    def candidates(self, paths: set[str], base: Mapping[str, str | None]) -> set[str]:
        refs = {ref for path in paths if (ref := ref_of(path))}
        for area in {area for area, name in map(split_area, paths) if name == _LIST}:
            now = {area + name: value for name, value in self._stack(area).values.items()}
            known = (ref for ref in base if split_area(ref)[0] == area)
            refs.update(ref for ref in {*now, *known} if now.get(ref) != base.get(ref))
            refs.update((STASH, f"{area}HEAD"))
        return {ref for ref in refs if ref_of(ref)}

    def values(self, refs: Iterable[str]) -> dict[str, str | None]:
        names = {ref: split_area(ref) for ref in refs}
        return {ref: self._stack(area).values.get(name) for ref, (area, name) in names.items()}

    def logs(self, refs: Iterable[str]) -> dict[str, bytes | None]:
        found: dict[str, bytes | None] = dict.fromkeys(refs)
        # A linked worktree's HEAD leads to a branch in other tables, so git lists no log for it.
        names = [ref for ref, value in self.values(found).items() if value]
        if names := [ref for ref in names if ref.startswith(_LOGGED)]:
            found |= self._stack("").logs(names)
        return found

    def update(self, updates: list[Update]) -> Outcome:
        outcome, by_area = Outcome({}, set()), defaultdict(list)
        for each in updates:
            area, name = split_area(each.ref)
            by_area[area].append(each._replace(ref=name))
        for area, group in by_area.items():
            try:
                # A refused ref may be half changed in the copy, so the rest go into a new one.
                while refused := self._try(area, group):
                    outcome.blocked.update(area + ref for ref in refused)
                    group[:] = [each for each in group if each.ref not in refused]
            except BusyError as error:
                outcome.busy.update({area + each.ref: str(error) for each in group})
        return outcome

    def _try(self, area: str, updates: list[Update]) -> list[str]:
        """Makes all the updates, or none and returns the refs that git refused."""
        stack = self._stack(area)
        del self._stacks[area]
        if any(stack.values.get(each.ref) != each.old for each in updates):
            raise BusyError(area + _LIST)
        if not (refused := stack.change(updates)):
            stack.install()
        return refused

    def _stack(self, area: str) -> "_Stack":
        if area not in self._stacks:
            self._stacks[area] = _Stack(self._gitdir, area, self._scratch)
        return self._stacks[area]


class _Stack:
    def __init__(self, gitdir: GitDir, area: str, scratch: Scratch) -> None:
        self._gitdir, self._area, self._scratch = gitdir, area, scratch
        self._copy = scratch.repository(reftable=True)
        self._list = self._copy_tables()
        self.values: dict[str, str] = {}
        try:
            fields = "--format=%(refname) %(objectname) %(symref)"
            listing = self._git("for-each-ref", "--include-root-refs", fields)
        except RejectedError as error:
            raise OSError(0, f"git cannot read the reftable, which needs 2.45: {error}") from None
        for line in os.fsdecode(listing).split("\n")[:-1]:
            name, id, target = line.split(" ")
            self.values[name] = f"ref: {target}" if target else id
        # git does not list a HEAD whose branch is missing, and fails here if there is no HEAD.
        if "HEAD" not in self.values:
            with suppress(RejectedError):
                target = os.fsdecode(self._git("symbolic-ref", "HEAD").strip())
                self.values["HEAD"] = f"ref: {target}"

    def _copy_tables(self) -> bytes | None:
        while True:
            listed = self._gitdir.read(self._area + _LIST)
            ROOT.write(f"{self._copy}/{_LIST}", listed or b"")
            try:
                for name in _names(listed):
                    self._gitdir.tree.copy(self._area + name, ROOT, f"{self._copy}/{name}")
                return listed
            except FileNotFoundError:
                # git has merged tables meanwhile, if the list has changed.
                if self._gitdir.read(self._area + _LIST) == listed:
                    raise
                ROOT.remove(f"{self._copy}/reftable")

    def _git(self, *arguments: str, stdin: bytes = b"", **env: str) -> bytes:
        return self._scratch.git(*arguments, stdin=stdin, env={"GIT_DIR": self._copy, **env})

    def logs(self, names: list[str]) -> dict[str, bytes]:
        options = ("-g", "--date=raw", "--format=%H %gD %gn <%ge>%x09%gs", "--ignore-missing")
        listing = self._git("log", *options, "--stdin", stdin=lines(names))
        logs: dict[bytes, list[bytes]] = defaultdict(list)
        previous: dict[bytes, bytes] = {}
        for id, name, time, who, message in reversed(
            re.findall(rb"(?m)^(\w+) (\S+)@\{(\d+ \S+)\} (.*?>)\t(.*)$", listing)
        ):
            old = previous.get(name, b"0" * len(id))
            logs[name].append(b"%s %s %s %s\t%s\n" % (old, id, who, time, message))
            previous[name] = id
        return {os.fsdecode(name): b"".join(entries) for name, entries in logs.items()}

    def change(self, updates: list[Update]) -> list[str]:
        """Returns the refs that git refused."""
        gone = [each for each in updates if not each.new or each.ref == STASH]
        self._transaction([f"delete {each.ref}" for each in gone])
        moved = [each for each in updates if each.new and (each.new != each.old or each in gone)]
        if len(moved) > _MAX_REPLAYED:
            plain = [e for e in moved if e.ref != STASH and not str(e.new).startswith("ref: ")]
            # If git refuses one, they are tried one by one below.
            with suppress(RejectedError):
                self._transaction([f"update {each.ref} {each.new}" for each in plain])
                moved = list(set(moved) - set(plain))
        moved.sort(key=lambda each: each.ref == "HEAD")
        return [each.ref for each in moved if not _succeeds(partial(self._replay, each))]

    def _transaction(self, commands: list[str]) -> None:
        if commands:
            self._git("update-ref", "--no-deref", "--stdin", stdin=lines(commands))

    def _replay(self, update: Update) -> None:
        """git can write a log entry only by moving the ref, which nobody sees in the copy."""
        assert update.new
        log = update.new_log or b""
        if update.ref == STASH:
            entries = log_lines(log)
        else:
            entries = log_lines(log.removeprefix(update.old_log or b""))[-_MAX_REPLAYED:]
        matches = (re.match(_ENTRY, os.fsdecode(each)) for each in entries)
        steps = [[field[:_MAX_FIELD] for field in each.groups()] for each in matches if each]
        if update.new.startswith("ref: "):
            switches = [step[4] for step in steps if step[4].startswith("checkout: ")]
            reason = ("-m", switches[-1]) if switches else ()
            self._git("symbolic-ref", *reason, update.ref, update.new[5:])
            return
        move, reached = ("update-ref", "--no-deref", update.ref), ""
        for id, name, email, date, message in steps:
            who = {"NAME": name or "flar", "EMAIL": email, "DATE": f"@{date}"}
            env = {f"GIT_COMMITTER_{key}": value for key, value in who.items()}
            entry = partial(self._git, *move, "--create-reflog", "-m", message or "flar", id)
            # git may refuse the name or the date, and a stash must not be lost for that.
            if id.strip("0") and (_succeeds(partial(entry, stdin=b"", **env)) or _succeeds(entry)):
                reached = id
        if reached != update.new:
            self._git(*move, update.new)

    def install(self) -> None:
        listed, gitdir = ROOT.read(f"{self._copy}/{_LIST}", 1 << 20), self._gitdir
        before, after = set(_names(self._list)), set(_names(listed))
        obsolete = before - after
        with gitdir.lock(self._area + _LIST, listed) as commit:
            # `git pack-refs` takes a table's lock under the list's, and holds it while it merges.
            if locked := [name for name in obsolete if gitdir.is_locked(self._area + name)]:
                raise BusyError(f"{self._area}{locked[0]}.lock")
            if gitdir.read(self._area + _LIST) != self._list:
                raise BusyError(self._area + _LIST)
            for name in after - before:
                gitdir.write(self._area + name, ROOT.read(f"{self._copy}/{name}", 1 << 30))
            commit()
        for name in obsolete:
            gitdir.tree.unlink(self._area + name)


def _names(listed: bytes | None) -> list[str]:
    return [f"reftable/{name}" for name in os.fsdecode(listed or b"").split()]


def _succeeds(action: Callable[[], object]) -> bool:
    try:
        action()
    except RejectedError:
        return False
    return True
