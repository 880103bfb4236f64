"""Turns a run's changes into the reports of `flar diff`."""

import stat
from collections import Counter, defaultdict
from collections.abc import Iterator

from flar.app.reports import CommitReport, FileReport, FolderReport, RefReport, RepositoryReport
from flar.domain import patches, review
from flar.domain.changes import Change, ChangeSet, RepositoryChange, private_path
from flar.domain.manifest import Entry
from flar.domain.run import Run
from flar.domain.snapshot_ports import ChangeLog

MAX_TEXT = 8 << 20
MAX_REFS_WITH_COMMITS = 50


class Differences:
    def __init__(self, log: ChangeLog, run: Run, changed: ChangeSet) -> None:
        self._log, self._run, self._changed = log, run, changed

    def files(self, with_patch: bool) -> Iterator[FileReport]:
        """One at a time, so that only one file's content is in memory."""
        changed = self._changed
        parents = {change.path.rpartition("/")[0] for change in changed.files}
        for change in changed.files:
            if change.area != "work" and changed.unit_of(change.path):
                continue
            # A folder that came or went with its files needs no line of its own.
            if not (change.is_folder and change.status != "modified" and change.path in parents):
                yield self._file(change, with_patch, is_private=False)
        bases = {c.path: c.after for c in changed.private if c.path.split("/")[1:2] == ["bases"]}
        for change in changed.private:
            path = private_path(change.path)
            if path and not change.is_folder and change.path not in bases:
                before = change.before or bases.get(change.path.replace("/files/", "/bases/", 1))
                if before and change.after:
                    before = before._replace(mode=change.after.mode)
                yield self._file(Change(path, before, change.after), with_patch, is_private=True)

    def folders(self) -> list[FolderReport]:
        changed = self._changed
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        programs: dict[str, list[str]] = defaultdict(list)
        for change in changed.files:
            if change.area != "work" and (unit := changed.unit_of(change.path)):
                counts[unit][change.status] += not change.is_folder
                is_built = changed.units[unit] == "rebuildable"
                if is_built and change.after and review.is_program(change.path, change.after):
                    programs[unit].append(change.path)
        return [
            FolderReport(
                path=unit,
                kind="rebuildable" if changed.units[unit] == "rebuildable" else "repository",
                added=count["added"],
                modified=count["modified"],
                deleted=count["deleted"],
                programs=sorted(
                    programs[unit], key=lambda path: (not review.is_start_up(path), path)
                ),
            )
            for unit, count in sorted(counts.items())
        ]

    def repositories(self) -> list[RepositoryReport]:
        return [self._repository(each) for each in self._changed.repositories]

    def _repository(self, change: RepositoryChange) -> RepositoryReport:
        def commits(old: str, new: str) -> list[CommitReport]:
            return [CommitReport(*each) for each in self._log.commits(self._run, change, old, new)]

        pairs = dict(change.refs)
        if change.tip[0] != change.tip[1] and not change.head[1].startswith("refs/"):
            pairs = {"HEAD": change.tip} | pairs
        refs = [
            RefReport(name, old or None, new or None, [], []) for name, (old, new) in pairs.items()
        ]
        local = [ref for ref in refs if ref.name.startswith(("HEAD", "refs/heads/"))]
        for ref in local[:MAX_REFS_WITH_COMMITS]:
            old, new = pairs[ref.name]
            ref.added, ref.removed = commits(old, new), commits(new or change.tip[1], old)
        had, has = (dict(each) for each in change.stash)
        return RepositoryReport(
            path=change.path or ".",
            old_head=change.head[0],
            new_head=change.head[1],
            refs=refs,
            stashed=[CommitReport(*each) for each in has.items() if each[0] not in had],
            unstashed=[CommitReport(*each) for each in had.items() if each[0] not in has],
            index_changed=change.staged[0] != change.staged[1],
            operation_changed=bool(change.files),
        )

    def _file(self, change: Change, with_patch: bool, is_private: bool) -> FileReport:
        before, after = change.before, change.after
        report = FileReport(
            path=change.path,
            status=change.status,
            kind=change.sides[-1].kind,
            old_mode=before and _mode(before),
            new_mode=after and _mode(after),
            old_size=before and before.size,
            new_size=after and after.size,
            private=is_private,
        )
        sides = [side for side in change.sides if side.has_content]
        if not all(side.is_copied for side in sides):
            report.not_shown = "no copy"
        elif any(side.size > MAX_TEXT for side in sides):
            report.not_shown = "too large"
        elif sides:
            old, new = (self._content(side) for side in (before, after))
            if _is_binary(old) or _is_binary(new):
                report.not_shown = "binary"
            else:
                _add_patch(report, old, new, with_patch)
        return report

    def _content(self, entry: Entry | None) -> bytes:
        return self._log.read(self._run, entry) if entry and entry.has_content else b""


def _mode(entry: Entry) -> str:
    return f"{stat.S_IFLNK if entry.kind == 'link' else entry.mode:06o}"


def _is_binary(content: bytes) -> bool:
    """git takes one NUL for binary. A shell still runs such a file, so that would hide a change."""
    start = content[:8000]
    odd = start.decode(errors="replace").count("\ufffd") + start.count(b"\0")
    return b"\0" in start and odd * 20 > len(start)


def _add_patch(report: FileReport, old: bytes, new: bytes, with_patch: bool) -> None:
    lines = []
    for hunk in patches.hunks(patches.split(old), patches.split(new)):
        marks = Counter(mark for mark, _ in hunk.lines)
        report.added += marks["+"]
        report.removed += marks["-"]
        if with_patch:
            lines.append(f"@@ -{_span(hunk.old)} +{_span(hunk.new)} @@\n")
            for mark, line in hunk.lines:
                end = "" if line.endswith(b"\n") else "\n\\ No newline at end of file\n"
                lines.append(mark + line.decode(errors="surrogateescape") + end)
    report.patch = "".join(lines) if with_patch else None


def _span(lines: range) -> str:
    return str(lines.start + 1) if len(lines) == 1 else f"{lines.start + bool(lines)},{len(lines)}"
