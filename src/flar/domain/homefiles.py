"""What of an agent's settings and login crosses the boundary, in either direction."""

import re
from copy import deepcopy
from typing import Any

from flar.domain import documents
from flar.domain.agent import HomeFile, Listed
from flar.domain.documents import Document
from flar.domain.paths import absolute, within, within_any
from flar.domain.workspace import Workspace

_MAX_TOKEN_LENGTH = 16 * 1024
_EARLIEST_REFRESH_SECONDS = 3600
_RUNNER = (
    r"(?:(?:\S*/)?(?:env|(?:ba|z)?sh|python3?|node|bun|deno|ruby|perl|uv|run|cat)\s+|-\S+\s+)*"
)
_SCRIPT = rf"""\s*{_RUNNER}(?:(["'])(~?/.+?)\1|(~?/[^\s;|&<>]+))"""


def scoped(
    document: Document, file: HomeFile, workspace: Workspace, own_folders: tuple[str, ...]
) -> Document:
    """`document` without what belongs to other projects. Parts of it are reused and changed.

    Agents key folder trust by the git root, so of a folder above the project that answer stays.
    """
    document = documents.pick(document, file.only) if file.only else document
    documents.drop(document, file.drop)

    def is_ours(path: str) -> bool:
        path = absolute(path, workspace.start, "/~")
        return path == workspace.repository or within_any(path, (*workspace.names, *own_folders))

    def is_above(path: str) -> bool:
        return any(within(name, path) for name in workspace.names)

    def stays(item: Any) -> bool:
        path = item.get("projectPath", item.get("path", ".")) if isinstance(item, dict) else item
        return isinstance(path, str) and (is_ours(path) or (path == item and is_above(path)))

    for path in file.by_project:
        answers = [a.removeprefix(f"{path}.*.") for a in file.answers if a.startswith(f"{path}.*.")]
        for table, key in list(documents.slots(document, path)):
            if isinstance(table[key], list):
                table[key] = [item for item in table[key] if stays(item)]
                if not table[key] and path.endswith("*"):
                    del table[key]
            elif isinstance(table[key], dict):
                table[key] = {
                    folder: entry if is_ours(folder) else documents.pick(entry, answers)
                    for folder, entry in table[key].items()
                    if is_ours(folder) or (is_above(folder) and isinstance(entry, dict))
                }
    return document


def keep_listed(document: Document, listed: Listed, lists: list[Any]) -> None:
    """Names come qualified, as `plugin@marketplace` or `server|hash`, so they match by parts."""
    names = {
        part
        for entries in lists
        if isinstance(entries, dict | list)
        for entry in entries
        for part in str(entry).split("@")
    }
    table = document.get(listed.table) if listed.table else document
    for key in list(table) if isinstance(table, dict) else ():
        is_always = any(documents.matches(key, pattern) for pattern in listed.always)
        if key.partition("|")[0] not in names and not is_always:
            del table[key]  # type: ignore[union-attr]


def script_of(command: str) -> str | None:
    """The file that a command line runs. Its arguments may be logs of every project."""
    found = re.match(_SCRIPT, re.sub(r'"\$HOME"|\$HOME\b|\$\{HOME\}', "~", command))
    return found and (found[2] or found[3])


def rotated(inside: Document, original: Document, file: HomeFile, now: float) -> Document | None:
    """The host's login with the tokens that a refresh inside renewed; None if it was no refresh.

    Only values that the host's login already has are taken, so the sandbox can add no setting.
    """
    if documents.pick(inside, file.account) != documents.pick(original, file.account):
        return None
    for expiry in documents.select(original, file.expires):
        if isinstance(expiry, int) and expiry / 1000 > now + _EARLIEST_REFRESH_SECONDS:
            return None
    updated = deepcopy(original)
    for path in file.rotates:
        for table, key in documents.slots(updated, path):
            new = next(iter(documents.select(inside, path)), None)
            if not table[key]:
                continue
            if not new or type(new) is not type(table[key]) or not _is_token(new):
                return None
            table[key] = new
    return updated if updated != original else None


def _is_token(value: Any) -> bool:
    text = str(value)
    return len(text) <= _MAX_TOKEN_LENGTH and text.isascii() and text.isprintable()
