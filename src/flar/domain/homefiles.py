"""What of an agent's settings and login crosses the boundary, in either direction."""

from copy import deepcopy
from typing import Any

from flar.domain import documents
from flar.domain.agent import HomeFile
from flar.domain.documents import Document
from flar.domain.paths import absolute, within
from flar.domain.workspace import Workspace

_MAX_TOKEN_LENGTH = 16 * 1024
_EARLIEST_REFRESH_SECONDS = 3600


def scoped(document: Document, file: HomeFile, workspace: Workspace, home: str) -> Document:
    """`document` without what belongs to other projects. Parts of it are reused and changed.

    Agents key folder trust by the git root, so of a folder above the project that answer stays.
    """
    document = documents.pick(document, file.only) if file.only else document
    documents.drop(document, file.drop)

    def is_ours(path: str) -> bool:
        path = absolute(path, workspace.start, "/~")
        return any(within(path, name) for name in (*workspace.names, home))

    def is_above(path: str) -> bool:
        return path == workspace.repository or any(within(n, path) for n in workspace.names)

    def stays(item: Any) -> bool:
        path = item.get("projectPath", ".") if isinstance(item, dict) else item
        return isinstance(path, str) and (is_ours(path) or (path == item and is_above(path)))

    for path in file.by_project:
        answers = [a.removeprefix(f"{path}.*.") for a in file.answers if a.startswith(f"{path}.*.")]
        for table, key in list(documents.slots(document, path)):
            if isinstance(table[key], list):
                table[key] = [item for item in table[key] if stays(item)]
            elif isinstance(table[key], dict):
                table[key] = {
                    folder: entry if is_ours(folder) else documents.pick(entry, answers)
                    for folder, entry in table[key].items()
                    if is_ours(folder) or (is_above(folder) and isinstance(entry, dict))
                }
    return document


def answered(inside: Document, original: Document, file: HomeFile) -> Document:
    """The answers given inside that the host's file does not hold."""
    return documents.beyond(documents.pick(inside, file.answers), original)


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
