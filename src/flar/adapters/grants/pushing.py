"""The grant `push`: flar receives the push, checks it, and makes it anew with the host's git.

Nothing that the sandbox sent reaches the remote but objects. Each ref is pushed on condition that
it still is where it was when flar checked the change.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import trio

from flar.adapters.grants.branches import OwnBranches
from flar.adapters.grants.fetching import list_refs, unborn_head
from flar.adapters.grants.hostgit import HostGit
from flar.adapters.grants.pipes import FLUSH, MAX_PAYLOAD, Pipes, ProtocolError, packet, text_of
from flar.adapters.grants.programs import HostError
from flar.domain import pushing
from flar.domain.connections import Verdict
from flar.domain.pushing import MAX_UPDATES, Change, RemoteRefs, Update

MAX_PACK = 2 << 30
_MAX_SHALLOW = 100_000
# No push options: with one, GitLab merges a branch into the default branch.
_CAPABILITIES = "report-status delete-refs side-band-64k quiet atomic ofs-delta no-thin"
_DATA, _MESSAGE = b"\1", b"\2"

Note = Callable[[Verdict, str], object]


class Push:
    def __init__(self, git: HostGit, client: Pipes, own: OwnBranches, note: Note) -> None:
        self._git, self._client, self._own, self._note = git, client, own, note
        self._updates: list[Update] = []
        self._wishes: list[str] = []
        self._problems: dict[str, str] = {}
        """By ref, why it was not pushed."""

    async def run(self) -> None:
        self._git.borrow_objects()
        remote = await list_refs(self._git)
        if "HEAD" not in remote.ids and (head := await unborn_head(self._git)):
            remote = remote._replace(symbolic={**remote.symbolic, "HEAD": head})
        await self._advertise(remote)
        await self._read_commands()
        if not self._updates:
            return
        if any(update.new for update in self._updates):
            await self._receive_pack()
        self._refuse(pushing.ref_refusals(self._updates, remote))
        changes = await self._changes(remote)
        for update, change in changes.items():
            if refusal := pushing.change_refusal(update, change, self._own.tips(update.ref)):
                self._refuse({update.ref: refusal})
        if self._problems and "atomic" in self._wishes:
            self._refuse(
                {each.ref: "another ref of this atomic push was refused" for each in self._left}
            )
        if self._left:
            await self._push({update: changes[update] for update in self._left})
        await self._report()

    @property
    def _left(self) -> list[Update]:
        return [update for update in self._updates if update.ref not in self._problems]

    def _refuse(self, refusals: dict[str, str]) -> None:
        for ref, refusal in refusals.items():
            self._problems[ref] = f"flar: {refusal}"
            self._note("blocked", f"push to {ref}: {refusal}")

    async def _advertise(self, remote: RemoteRefs) -> None:
        lines = [f"{id} {ref}" for ref, id in remote.ids.items() if ref.startswith("refs/")]
        zero = "0" * (64 if self._git.object_format == "sha256" else 40)
        first, *others = lines or [f"{zero} capabilities^{{}}"]
        first += f"\0{_CAPABILITIES} object-format={self._git.object_format}"
        await self._client.send(b"".join(packet(f"{line}\n") for line in (first, *others)) + FLUSH)

    async def _read_commands(self) -> None:
        shallow: list[str] = []
        while await self._client.peek(1) and (raw := await self._client.packet()) != FLUSH:
            line, _, wishes = text_of(raw).partition("\0")
            self._wishes = wishes.split() or self._wishes
            if line.startswith("shallow ") and pushing.is_id(line[8:]):
                shallow.append(line[8:])
            else:
                try:
                    self._updates.append(pushing.parse_update(line))
                except ValueError as error:
                    raise ProtocolError(error) from None
            if len(self._updates) > MAX_UPDATES or len(shallow) > _MAX_SHALLOW:
                raise HostError(f"one push can change {MAX_UPDATES} refs. Push fewer at a time.")
        self._git.add_shallow(shallow)

    async def _receive_pack(self) -> None:
        """git computes each object's id itself, so the sandbox cannot forge a history."""

        async def feed() -> None:
            with suppress(trio.BrokenResourceError):  # git has refused the pack, and says why.
                await self._client.copy_to(indexer.pipes)
            await indexer.pipes.send_eof()

        async with self._git.start(
            "index-pack", "--stdin", f"--max-input-size={MAX_PACK}"
        ) as indexer:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(feed)
                await indexer.pipes.peek(1)
                tasks.cancel_scope.cancel()
            result = await indexer.finish()
        if result.status:
            raise HostError(
                f"git on the host refused the objects.\n{self._git.scrubbed(result.errors)}"
            )

    async def _changes(self, remote: RemoteRefs) -> dict[Update, Change]:
        moving = [update for update in self._left if update.new]
        if moving:
            await self._complete_history(moving, remote)
        kinds = await self._kinds(update.new for update in moving)
        self._refuse(
            {
                each.ref: "a branch must point to a commit"
                for each in moving
                if kinds.get(each.new) != "commit"
            }
        )
        changes = {}
        for update in self._left:
            is_descendant = False
            if update.old and update.new:
                found = await self._git.attempt(
                    "merge-base", "--is-ancestor", update.old, update.new
                )
                is_descendant = found.status == 0
            changes[update] = pushing.change_of(update, is_descendant)
        return changes

    async def _complete_history(self, updates: list[Update], remote: RemoteRefs) -> None:
        """git sent nothing that the remote has. The host lacks that if it was just fetched."""
        present = await self._kinds(remote.ids.values())
        pushed = {update.ref for update in updates}
        missing = {ref for ref, id in remote.ids.items() if id not in present}
        branches = {ref for ref in missing if ref.startswith(("refs/heads/", "refs/tags/"))}
        tips = [update.new for update in updates]
        for refs in (missing & pushed, branches - pushed, missing - branches - {"HEAD"}):
            listing = _lines([*tips, *(f"^{id}" for id in present)])
            if not (
                await self._git.attempt("rev-list", "--quiet", "--stdin", stdin=listing)
            ).status:
                return
            if refs:
                specs = _lines(f"+{ref}:refs/fetched/{ref}" for ref in sorted(refs))
                await self._git.run("fetch", "-q", "--no-tags", "--stdin", "origin", stdin=specs)

    async def _kinds(self, ids: Iterable[str]) -> dict[str, str]:
        """Of the objects that are there."""
        check = "--batch-check=%(objectname) %(objecttype)"
        listing = await self._git.run("cat-file", check, stdin=_lines(set(ids)))
        return dict(line.split() for line in listing.splitlines() if not line.endswith(" missing"))

    async def _push(self, changes: dict[Update, Change]) -> None:
        before = {each.ref: self._own.tips(each.ref) for each in changes}
        own = [each for each in changes if pushing.is_own(each, before[each.ref])]
        for ref, old, new in own:
            self._own.set(ref, (old, new))
        result = await self._git.attempt(
            *("push", "--porcelain", "--no-verify", "--no-signed", "--recurse-submodules=no"),
            *(["--atomic"] if "atomic" in self._wishes else []),
            *(f"--force-with-lease={ref}:{old}" for ref, old, _ in changes),
            *("origin", *(f"{new}:{ref}" for ref, _, new in changes)),
        )
        rows = re.findall(r"(?m)^(.)\t[^\t:]*:([^\t]+)\t(.*)$", os.fsdecode(result.output))
        outcomes = {ref: (flag, summary) for flag, ref, summary in rows}
        for update, change in changes.items():
            flag, summary = outcomes.get(update.ref, ("?", "git failed on the host"))
            if update in own and flag != "?":
                # "=" says that someone else has just put the branch there.
                self._own.set(update.ref, before[update.ref] if flag in "!=" else [update.new])
            if flag in "!?":
                reason = re.sub(r"\A\[.*?\] \((.*)\)\Z", r"\1", summary)
                self._problems[update.ref] = self._git.scrubbed(reason)
            self._note("failed" if flag in "!?" else "allowed", f"push: {change} {update.ref}")
        # git inside puts `remote:` in front again.
        errors = self._git.scrubbed(result.errors)
        messages = re.sub(r"(?m)^remote: ?| +$|^error: failed to push.*\n", "", errors)
        if "side-band-64k" in self._wishes:
            await self._send(_MESSAGE, os.fsencode(messages))

    async def _report(self) -> None:
        lines = ["unpack ok"]
        for ref, _, _ in self._updates:
            lines.append(
                f"ng {ref} {self._problems[ref]}" if ref in self._problems else f"ok {ref}"
            )
        report = b"".join(packet(f"{line}\n") for line in lines) + FLUSH
        if "side-band-64k" in self._wishes:
            await self._send(_DATA, report)
        await self._client.send(FLUSH if "side-band-64k" in self._wishes else report)

    async def _send(self, band: bytes, data: bytes) -> None:
        for start in range(0, len(data), MAX_PAYLOAD):
            await self._client.send(packet(band + data[start : start + MAX_PAYLOAD]))


def _lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))
