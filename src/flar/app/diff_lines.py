"""`flar diff` for people. Names and contents are untrusted, so every line is made printable."""

from collections.abc import Iterable, Iterator

from flar.app.reports import CommitReport, FileReport, FolderReport, RepositoryReport
from flar.app.terminal import printable
from flar.domain import summaries

Line = tuple[str, str]
"""A style, and text."""

_STYLES = {"title": "1", "+": "32", "-": "31", "@": "36", "note": "33"}
_MAX_LISTED = 20
_QUOTED = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t"}


def rendered(lines: Iterable[Line], with_colour: bool) -> Iterator[str]:
    for style, text in lines:
        body = text.removesuffix("\r")
        if not body.isprintable():
            body = "\t".join(map(printable, body.split("\t")))
        if with_colour and style in _STYLES:
            body = f"\x1b[{_STYLES[style]}m{body}\x1b[m"
        # A patch of a CRLF file still applies. Before a line feed, a return overwrites nothing.
        yield body + "\r" * text.endswith("\r")


def patch(files: Iterable[FileReport]) -> Iterator[Line]:
    for each in files:
        old, new = _quoted(f"a/{each.path}"), _quoted(f"b/{each.path}")
        if each.private:
            yield "note", f"Kept from the host, since git would not show it: {_quoted(each.path)}"
        if each.kind in ("folder", "special") and not each.patch:
            modes = f" ({each.old_mode} -> {each.new_mode})" if each.status == "modified" else ""
            kind = "folder" if each.kind == "folder" else "special file"
            yield "title", f"{each.status.capitalize()} {kind} {_quoted(each.path)}{modes}"
            continue
        yield "title", f"diff --git {old} {new}"
        if each.status != "modified":
            word = "new" if each.status == "added" else "deleted"
            yield "title", f"{word} file mode {each.new_mode or each.old_mode}"
        elif each.old_mode != each.new_mode:
            yield from (
                ("title", f"old mode {each.old_mode}"),
                ("title", f"new mode {each.new_mode}"),
            )
        if each.not_shown:
            yield "note", f"Not shown ({each.not_shown}): {_sizes(each)}"
        elif each.patch:
            tab = "\t" * (" " in each.path)
            yield "title", f"--- {old + tab if each.old_mode else '/dev/null'}"
            yield "title", f"+++ {new + tab if each.new_mode else '/dev/null'}"
            yield from ((line[0], line) for line in each.patch.split("\n")[:-1])


def stat(files: Iterable[FileReport]) -> Iterator[Line]:
    number = added = removed = 0
    for each in files:
        detail = f"+{each.added} -{each.removed}" if each.added or each.removed else ""
        notes = [f"{each.not_shown}, {_sizes(each)}" if each.not_shown else detail]
        if each.status == "modified" and each.old_mode != each.new_mode:
            notes.append(f"mode {each.old_mode} -> {each.new_mode}")
        notes += [each.kind if each.kind != "file" else "", "private" if each.private else ""]
        style = {"added": "+", "deleted": "-"}.get(each.status, "")
        text = f"{each.status:8} {_quoted(each.path)}  {', '.join(filter(None, notes))}"
        yield style, text.rstrip()
        number, added, removed = number + 1, added + each.added, removed + each.removed
    if number:
        yield "", f"{summaries.count(number, 'entry', 'entries')}, +{added:,} -{removed:,}"


def folders(reports: Iterable[FolderReport], is_brief: bool) -> Iterator[Line]:
    for each in reports:
        counts = {"added": each.added, "modified": each.modified, "deleted": each.deleted}
        detail = ", ".join(f"{n:,} {word}" for word, n in counts.items() if n) or "only folders"
        kind = "Rebuildable folder" if each.kind == "rebuildable" else "Git directory"
        yield "title", f"{kind} {_quoted(each.path)}: {detail}"
        programs = [("note", f"  program or start-up file: {_quoted(p)}") for p in each.programs]
        yield from _listed(programs, is_brief)


def repositories(reports: Iterable[RepositoryReport], is_brief: bool) -> Iterator[Line]:
    for each in reports:
        yield "title", "Git" if each.path == "." else f"Git in {_quoted(each.path)}"
        if each.old_head != each.new_head:
            yield "", f"  HEAD: {_head(each.old_head)} -> {_head(each.new_head)}"
        for ref in each.refs:
            old, new = (ref.old or "")[:12], (ref.new or "")[:12]
            move = (
                f"{old} -> {new}"
                if old and new
                else f"new, at {new}"
                if new
                else f"deleted, was {old}"
            )
            yield "", f"  {summaries.label(ref.name)}: {move}"
            yield from _listed([*_commits("+", ref.added), *_commits("-", ref.removed)], is_brief)
        if each.stashed or each.unstashed:
            yield "", "  stash:"
            yield from (*_commits("+", each.stashed), *_commits("-", each.unstashed))
        if each.index_changed:
            yield "", "  the index has changed"
        if each.operation_changed:
            yield "", "  a merge, rebase or the like was begun, continued or ended"


def _commits(mark: str, commits: Iterable[CommitReport]) -> list[Line]:
    return [(mark, f"    {mark} {each.id[:12]} {each.subject}") for each in commits]


def _listed(lines: list[Line], is_brief: bool) -> Iterator[Line]:
    yield from lines[:_MAX_LISTED] if is_brief else lines
    if is_brief and len(lines) > _MAX_LISTED:
        yield "", f"  ... and {len(lines) - _MAX_LISTED:,} more, which `flar diff` lists"


def _head(head: str) -> str:
    return summaries.label(head) if head.startswith("refs/") else f"detached at {head[:12]}"


def _sizes(each: FileReport) -> str:
    return " -> ".join(summaries.size(n) for n in (each.old_size, each.new_size) if n is not None)


def _quoted(path: str) -> str:
    """As git quotes a name, so that one cannot pass for a line of the patch."""
    if path.isprintable() and '"' not in path and "\\" not in path:
        return path

    def escaped(character: str) -> str:
        if character in _QUOTED or character.isprintable():
            return _QUOTED.get(character, character)
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))

    return f'"{"".join(map(escaped, path))}"'
