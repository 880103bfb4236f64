"""What of an agent's settings and login crosses the boundary, in either direction."""

import re
from collections.abc import Callable
from typing import Any

from flar.domain import documents, upstream
from flar.domain.agent import HomeFile, Listed
from flar.domain.documents import Document
from flar.domain.paths import absolute, from_home, parents
from flar.domain.workspace import Workspace

LOGIN_FILE, SETTINGS_FILE = "login", "settings"
"""Why a plan has such a file."""
_NETWORK = (*upstream.VARIABLES, "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
_ASSIGNMENT = r"(?m)^\ufeff?[ \t]*(?:export[ \t]+)?(%s)[ \t]*=[ \t]*(\S*).*\n?"
_VALUE = (
    r"(?m)^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*"
    r"""(?:"([^"]*)"|'([^']*)'|(\S+(?:[ \t]+[^\s#]\S*)*))?"""
)
_RUNNER = (
    r"(?:(?:\S*/)?(?:env|(?:ba|z)?sh|python3?|node|bun|deno|ruby|perl|uv|run|cat)\s+|-\S+\s+)*"
)
_SCRIPT = rf"""\s*{_RUNNER}(?:(["'])(~?/.+?)\1|(~?/[^\s;|&<>]+))"""


def scoped(
    document: Document,
    file: HomeFile,
    workspace: Workspace,
    own_folders: tuple[str, ...],
    home: str,
) -> Document:
    """`document` without what belongs to other projects. Parts of it are reused and changed.

    Agents key folder trust by the git root, so of a folder above the project that answer stays.
    """
    documents.drop(document, file.drop)

    ours = tuple(f"{folder}/" for folder in (*workspace.names, *own_folders))
    above = {folder for name in workspace.names for folder in (name, *parents(name))}

    def is_plain(path: str) -> bool:
        """As nearly all are, of which a file can have thousands."""
        return path[:1] == "/" and not (
            path[-1] == "/" or "//" in path or "/." in path or "*" in path
        )

    def is_ours(path: str) -> bool:
        path = path if is_plain(path) else absolute(path, workspace.start, home)
        return path == workspace.repository or f"{path}/".startswith(ours)

    def is_above(path: str) -> bool:
        """A rule for `~/**/.env` counts as one for `~`."""
        if is_plain(path):
            return path in above
        folder = from_home(path, home).partition("/*")[0]
        return path.startswith(("/", "~")) and (folder.rstrip("/") or "/") in above

    def stays(item: Any) -> bool:
        path = item.get("projectPath", item.get("path", ".")) if isinstance(item, dict) else item
        return isinstance(path, str) and (is_ours(path) or (path == item and is_above(path)))

    if "." in file.by_project:
        return {folder: v for folder, v in document.items() if is_ours(folder) or is_above(folder)}
    for path in file.by_project:
        answers = [a.removeprefix(f"{path}.*.") for a in file.answers if a.startswith(f"{path}.*.")]
        for table, key in list(documents.slots(document, path)):
            if isinstance(table[key], list):
                table[key] = [item for item in table[key] if stays(item)]
                if not table[key] and path.endswith("*"):
                    del table[key]
            elif isinstance(table[key], dict):
                table[key] = {
                    folder: entry
                    if is_ours(folder) or not isinstance(entry, dict)
                    else documents.pick(entry, answers)
                    for folder, entry in table[key].items()
                    if is_ours(folder) or is_above(folder)
                }
    if file.listed.named:
        _keep_named(document, file.listed)
    return documents.pick(document, file.only) if file.only else document


def _keep_named(document: Document, listed: Listed) -> None:
    name = re.sub(r"\{(.+?)\}", lambda m: "".join(documents.strings(document, m[1])), listed.named)
    if isinstance(table := document.get(listed.table), dict):
        document[listed.table] = {k: v for k, v in table.items() if f"{k}:".startswith(f"{name}:")}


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


def keep_same_servers(
    document: Document, listed: Listed, lists: list[Any], filled: Callable[[str], str]
) -> None:
    """Another project can give the same name to another server. `filled` expands variables.

    A server that the host's settings only name, such as a plugin's, has no URL to compare.
    """
    tables = [each for each in lists if isinstance(each, dict)]
    only_named = [name for each in lists if isinstance(each, list) for name in each]
    logins = document.get(listed.table) if listed.table else document
    if not isinstance(logins, dict):
        return
    for key, login in list(logins.items()):
        name = key.partition("|")[0]
        if name in only_named or any(documents.matches(key, each) for each in listed.always):
            continue
        servers = (table.get(name) for table in tables)
        urls = (
            u for s in servers for each in listed.setting_urls for u in documents.strings(s, each)
        )
        if set(map(filled, urls)).isdisjoint(documents.strings(login, listed.url)):
            del logins[key]


def script_of(command: str) -> str | None:
    """The file that a command line runs. Its arguments may be logs of every project."""
    found = re.match(_SCRIPT, re.sub(r'"\$HOME"|\$HOME\b|\$\{HOME\}', "~", command))
    return found and (found[2] or found[3])


def take_network_variables(document: Document, table: str) -> dict[str, str]:
    """Removes them from the document."""
    slots = [slot for name in _NETWORK for slot in documents.slots(document, f"{table}.{name}")]
    return {name: str(variables.pop(name)) for variables, name in slots}


def assignments(raw: bytes) -> dict[str, tuple[str, str]]:
    """For each variable of a `.env` file, its value and the text that sets it."""
    text = raw.decode(errors="surrogateescape").removeprefix("\ufeff")
    return {m[1]: (m[2] or m[3] or m[4] or "", m[0].strip()) for m in re.finditer(_VALUE, text)}


def split_network_lines(raw: bytes) -> tuple[bytes, dict[str, str]]:
    """A `.env` file without them, and their values."""
    line = _ASSIGNMENT % "|".join(_NETWORK)
    text = raw.decode(errors="surrogateescape")
    values = {found[1]: found[2].strip("\"'") for found in re.finditer(line, text)}
    return re.sub(line, "", text).encode(errors="surrogateescape"), values
