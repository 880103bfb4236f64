"""Refs, their logs, and the stash."""

import os
import re
import time
from typing import NamedTuple

from flar.adapters.git.sync.checks import Claim, judge
from flar.adapters.git.sync.context import Context
from flar.adapters.git.sync.refstore import INVALID, FileRefs, RefStore, Update
from flar.domain import gitrefs
from flar.domain.gitrefs import MAX_LOG, STASH, log_lines, log_path, split_area


def host_refs(context: Context) -> RefStore:
    if context.is_reftable:
        from flar.adapters.git.sync.reftable import ReftableRefs

        return ReftableRefs(context.host, context.scratch)
    return FileRefs(context.host)


def rescue(context: Context, store: RefStore, what: str, id: str) -> str:
    """Gives a commit a name on the host that the sandbox cannot remove. Empty if that failed."""
    name = re.sub(r"[^\w-]+", "-", what.removeprefix("refs/heads/"))[:80].strip("-")
    ref = f"{gitrefs.RESCUED}/{time.strftime('%Y-%m-%d')}/{name or 'ref'}-{id[:8]}"
    if store.values([ref])[ref] != id:
        outcome = store.update([Update(ref, None, id)])
        if outcome.busy or outcome.blocked:
            return ""
    # The sandbox gets it with the next pass.
    context.changes.postpone(ref)
    return ref


class _State(NamedTuple):
    value: str | None
    log: bytes | None


class RefSync:
    def __init__(self, context: Context, host: RefStore, private: FileRefs) -> None:
        self._context, self._journal = context, context.journal
        self._host_store, self._private_store = host, private
        self._host: dict[str, _State] = {}
        self._private: dict[str, _State] = {}
        self._inward: dict[str, Update] = {}
        self._fallen_back: set[str] = set()

    def run(self) -> None:
        stamp = self._private_store.packed_stamp()
        is_repacked = stamp != self._journal["packed"].get("stamp")
        was_stashing = self._is_stashing()
        pending = self._read(is_repacked)
        while True:
            refs = self._take_batch(pending)
            waiting = []
            if STASH in refs and (was_stashing or self._is_stashing()):
                waiting.append(STASH)
                refs.remove(STASH)
                is_locked = self._context.host.is_locked(STASH) and self._has_stashed()
                self._context.changes.postpone(STASH, locked=f"{STASH}.lock" if is_locked else "")
            offers = {ref: offer for ref in refs if (offer := self._compare(ref))}
            if is_repacked:
                self._note_packed([*refs, *waiting])
            if is_repacked and not pending:
                self._journal.set("packed", "stamp", stamp)
            if offers:
                self._publish(offers)
            self._bring_in()
            if not pending:
                return
            for ref in refs:
                del self._host[ref], self._private[ref]
            self._inward.clear()

    def _take_batch(self, pending: list[str]) -> list[str]:
        """Takes refs from the end and reads their logs, as many as may be in memory at once."""
        context, areas = self._context, self._context.areas
        refs, logged, size = [], [], 0
        while pending and size < MAX_LOG:
            refs.append(ref := pending.pop())
            # A gate needs few, and each is a file to copy.
            is_wanted = context.mirror.is_lasting or ref in (STASH, "HEAD")
            if is_wanted and (split_area(ref)[0] in areas or gitrefs.is_shared(ref)):
                logged.append(ref)
                log = self._private_store.logs([ref])[ref]
                self._private[ref] = self._private[ref]._replace(log=log)
                on_host = context.host.tree.stat(log_path(ref))
                size += len(log or b"") + (on_host.st_size if on_host else 0)
        for ref, log in self._host_store.logs(logged).items():
            self._host[ref] = self._host[ref]._replace(log=log)
        return sorted(refs)

    def _read(self, is_repacked: bool) -> list[str]:
        context, changes, journal = self._context, self._context.changes, self._journal
        refs = self._host_store.candidates(changes.host, journal["refs.host"])
        refs |= self._private_store.candidates(changes.private, journal["refs.private"])
        if is_repacked:
            refs |= self._private_store.packed_unlike(journal["refs.private"])
        areas, linked = context.areas, journal["worktrees"]

        def is_carried(ref: str) -> bool:
            area, name = split_area(ref)
            is_head = name == "HEAD" and (not area or area in linked)
            return (area in areas or is_head or gitrefs.is_shared(ref)) and "\0" not in ref

        names = sorted(ref for ref in refs if is_carried(ref) and not context.is_withheld(ref))
        for store, states in ((self._private_store, self._private), (self._host_store, self._host)):
            states.update({ref: _State(value, None) for ref, value in store.values(names).items()})
        packed = self._private_store.packed_stamp()
        if journal["packed"].get("stamp") == packed:
            # git never lets a ref fall back to its packed value: its file was removed by hand.
            for ref in self._private_store.from_packed:
                is_moved = self._private[ref].value not in (None, journal["refs.private"].get(ref))
                if is_moved and ref not in journal["sending"]:
                    self._fallen_back.add(ref)
                    journal.set("refs.damaged", ref, True)
        # The stash's log is read first, since it must match the value.
        return sorted(names, key=lambda ref: ref == STASH)

    def _note_packed(self, refs: list[str]) -> None:
        """A packed value that is still to go out must not pass for a fallback in a later pass."""
        journal = self._journal
        for ref in refs:
            value = self._private[ref].value
            is_new = value not in (None, INVALID, journal["refs.private"].get(ref))
            if is_new and ref not in journal["sending"]:
                self._note_sending(ref)

    def _note_sending(self, ref: str) -> None:
        """Always the sandbox's value: once the host has it, `_base` takes it that both had it."""
        self._journal.set("sending", ref, ["host", self._private[ref].value])

    def _is_stashing(self) -> bool:
        return self._context.host.is_locked(STASH) or self._context.private.is_locked(STASH)

    def _has_stashed(self) -> bool:
        """Whether the sandbox's stash has changed since both sides last agreed."""
        journal, (value, log) = self._journal, self._private[STASH]
        entries = list(map(os.fsdecode, log_lines(log or b""))) if value else []
        agreed = journal["refs.private"].get(STASH), list(journal["stash"].get("entries", ()))
        return (value, entries) != agreed

    def _base(self, ref: str) -> tuple[str | None, str | None]:
        sent = self._journal["sending"].get(ref)
        # flar was killed, or failed, between a write and its record of it.
        if sent and sent[1] == (self._host if sent[0] == "host" else self._private)[ref].value:
            return sent[1], sent[1]
        return self._journal["refs.host"].get(ref), self._journal["refs.private"].get(ref)

    def _compare(self, ref: str) -> Update | None:
        """What the host should get. What the sandbox should get is noted."""
        context, host, private = self._context, self._host[ref], self._private[ref]
        if host.value == INVALID:
            return None
        area = split_area(ref)[0]
        is_own = context.conditions.publishes and (area in context.areas or gitrefs.is_shared(ref))
        if private.value == INVALID and not context.conditions.is_idle:
            if self._journal["refs.damaged"].get(ref) is None:
                # A program that is not git may be writing it in place.
                self._journal.set("refs.damaged", ref, False)
                context.changes.postpone(ref)
                return None
        was_damaged = self._journal["refs.damaged"].get(ref)
        # git may have moved it on before it could be repaired. That counts as a conflict.
        is_moved_on = (
            ref not in self._fallen_back
            and private.value not in (None, host.value)
            and gitrefs.may_publish(ref, private.value)
        )
        is_damaged = private.value == INVALID or (was_damaged and not is_moved_on)
        is_flars = ref.startswith("refs/flar/") and host.value
        if is_damaged or is_flars or not is_own:
            self._take(ref, host)
            return None
        if ref == STASH:
            return self._compare_stash(host, private)
        if was_damaged:
            return Update(ref, host.value, private.value)
        base = self._base(ref)
        # The note that it may rest on is about to be replaced.
        self._journal.set("refs.host", ref, base[0])
        self._journal.set("refs.private", ref, base[1])
        entries = []
        if private.value and gitrefs.may_publish(ref, "0" * 40):
            mark = None if ref in self._journal["sending"] else self._journal["logs"].get(ref)
            entries = gitrefs.new_entries(private.log or b"", host.log or b"", mark)
        action = gitrefs.action(ref, base, host.value, private.value, bool(entries))
        if action in ("offer", "offer the log"):
            log = (host.log or b"") + b"".join(entries) if entries else None
            value = private.value if action == "offer" else host.value
            return Update(ref, host.value, value, host.log, log)
        if action == "keep private":
            self._journal.set("lacking", ref, True)
        if action == "take":
            self._take(ref, host)
        else:
            self._agree(ref, host.value, private)
        return None

    def _compare_stash(self, host: _State, private: _State) -> Update | None:
        base = [os.fsencode(line) for line in self._journal["stash"].get("entries", ())]
        theirs, ours = (
            log_lines(side.log or b"") if side.value else [] for side in (host, private)
        )
        is_damaged = private.value and not ours
        merged = theirs if is_damaged else gitrefs.merge_stash(base, theirs, ours)
        if [line.split()[1] for line in merged] == [line.split()[1] for line in theirs]:
            self._take(STASH, host)
            return None
        top = merged[-1].split()[1].decode() if merged else None
        return Update(STASH, host.value, top, host.log, b"".join(merged) or None)

    def _publish(self, offers: dict[str, Update]) -> None:
        context, journal = self._context, self._journal
        verdicts = judge(context, self._claims(offers))
        updates, conflicts = [], []
        for ref, offer in offers.items():
            if verdicts[ref] == "held":
                context.changes.postpone(ref)
                continue
            if verdicts[ref] == "broken":
                context.tell(f"{ref} was set to something that git rejects, and was put back.")
                self._take(ref, self._host[ref])
                continue
            if not (has_room := self._has_room_for_log(offer)) and ref == STASH:
                conflicts.append(offer)
                continue
            if not has_room or verdicts.get(log_path(ref)) == "broken":
                offer = offer._replace(new_log=None)
            is_moved = ref != STASH and offer.new != offer.old
            if is_moved and (self._base(ref)[0] != offer.old or journal["refs.damaged"].get(ref)):
                conflicts.append(offer)
            else:
                updates.append(offer)
                self._note_sending(ref)
        if any(not each.new or each.ref == STASH for each in updates):
            context.before_deleting()
        context.require_intact()
        journal.save()
        outcome = self._host_store.update(updates)
        for each in updates:
            if each.ref in outcome.busy:
                context.changes.postpone(each.ref, locked=outcome.busy[each.ref])
            elif each.ref in outcome.blocked:
                conflicts.append(each)
            else:
                self._note_sent(each)
        for each in conflicts:
            self._lose(each)

    def _has_room_for_log(self, offer: Update) -> bool:
        """A log of the host's that could not be read must not be replaced."""
        if offer.new_log is None:
            return True
        is_unread = offer.old_log is None and self._context.host.tree.kind(log_path(offer.ref))
        return len(offer.new_log) <= MAX_LOG and is_unread != "file"

    def _claims(self, offers: dict[str, Update]) -> dict[str, Claim]:
        claims, known = {}, self._journal["refs.host"]

        def resolved(value: str | None) -> str:
            target = (value or "")[5:] if (value or "").startswith("ref: ") else ""
            if target in offers:
                value = offers[target].new
            elif target:
                value = known.get(target)
            return value if value and not value.startswith("ref: ") else ""

        head = known.get("HEAD", "")
        head = known.get(head[5:], "") if head.startswith("ref: ") else head
        for ref, offer in offers.items():
            had = set(log_lines(offer.old_log or b"")) if ref == STASH else set()
            tail = (offer.new_log or b"")[0 if ref == STASH else len(offer.old_log or b"") :]
            logged = gitrefs.ids_in([line for line in log_lines(tail) if line not in had])
            ids = {resolved(offer.new)} - {""} if offer.new != offer.old else set()
            if ref == STASH:
                ids |= logged
            else:
                claims[log_path(ref)] = Claim(frozenset(logged - ids), may_be_checked_out=False)
            old = offer.old if offer.old and not offer.old.startswith("ref: ") else head
            claims[ref] = Claim(frozenset(ids), gitrefs.is_checked_out_by_name(ref), old)
        return claims

    def _note_sent(self, update: Update) -> None:
        """The host may have more than the sandbox sent: its own log entries, or stashes."""
        ref = update.ref
        self._agree(
            ref, update.new if ref == STASH else self._private[ref].value, self._private[ref]
        )
        if update.new != self._private[ref].value:
            self._journal.set("refs.host", ref, self._journal["refs.private"].get(ref))
            log = update.old_log if update.new_log is None else update.new_log
            self._take(ref, _State(update.new, log))
        else:
            self._context.changes.host.add(ref)

    def _lose(self, offer: Update) -> None:
        ref, context = offer.ref, self._context
        if offer.new and gitrefs.is_worth_rescuing(ref, offer.new):
            if not (name := rescue(context, self._host_store, ref, offer.new)):
                context.changes.postpone(ref, locked=gitrefs.RESCUED)
                return
            context.tell(
                f"{ref} changed both in the sandbox and on the host. The host's stays, and the "
                f"sandbox's is kept as {name}."
            )
        elif split_area(ref)[1] not in gitrefs.ROOT_REFS - {"HEAD"}:
            context.tell(f"{ref} changed both in the sandbox and on the host. The host's stays.")
        self._take(ref, self._host[ref])

    def _take(self, ref: str, host: _State) -> None:
        private = self._private[ref]
        log = None if host.log is None else gitrefs.log_for_sandbox(host.log)
        log = None if log == private.log else log
        if host.value == private.value and (log is None or not host.value):
            self._agree(ref, host.value, private)
        elif host.value or split_area(ref)[1] != "HEAD":
            self._inward[ref] = Update(ref, private.value, host.value, private.log, log)

    def _bring_in(self) -> None:
        context, store, updates = self._context, self._private_store, list(self._inward.values())
        if context.conditions.is_idle:
            outcome = store.update_idle(updates)
        elif updates:
            for each in updates:
                self._journal.set("sending", each.ref, ["private", each.new])
            self._journal.save()
            outcome = store.update(updates)
        for each in updates:
            if each.ref in outcome.busy or each.ref in outcome.blocked:
                self._journal.set("sending", each.ref, None)
                context.changes.postpone(each.ref)
            else:
                log = each.old_log if each.new_log is None else each.new_log
                self._agree(each.ref, each.new, _State(each.new, log if each.new else None))

    def _agree(self, ref: str, host: str | None, private: _State) -> None:
        journal, log = self._journal, private.log
        journal.set("refs.host", ref, host)
        journal.set("refs.private", ref, private.value)
        journal.set("logs", ref, gitrefs.mark_of(log or b""))
        for table in ("sending", "refs.damaged", *(["lacking"] if host == private.value else [])):
            journal.set(table, ref, None)
        if ref == STASH:
            entries = log_lines(log or b"") if private.value else []
            journal.set("stash", "entries", list(map(os.fsdecode, entries)) or None)
