"""Takes other projects' paths out of permission rules, sandbox settings and MCP servers.

An entry goes only if it names a path that is not there inside. So no rule becomes looser.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from flar.domain import documents
from flar.domain.documents import Document
from flar.domain.paths import within, within_any

_ENDS = " \t\n\"'`()[]{}*?:;,|&<>\\$"
_PATH = rf"(?<![\w./*~-])(?:~|\$HOME|\$\{{HOME\}})?/[^{re.escape(_ENDS)}]+"
_SYSTEM = (
    *("/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/nix", "/opt", "/proc", "/run"),
    *("/sbin", "/snap", "/sys", "/usr"),
)
_FOLDER_KEYS = ("cwd", "dir")


class Visibility(NamedTuple):
    home: str
    visible: tuple[str, ...]
    """The project, and all else of the user's that is there inside."""
    real: Callable[[str], str]
    is_folder: Callable[[str], bool]

    def foreign_in(self, text: str) -> list[str]:
        """The paths in `text` that could be another project's."""
        foreign = []
        for found in re.finditer(_PATH, text) if "/" in text else ():
            path = re.sub(r"^(~|\$\{?HOME\}?)", lambda _: self.home, found[0])
            is_cut = text.startswith(tuple("*?[{\\$"), found.end())
            path = "/" + path.lstrip("/")
            if self._is_foreign(path if is_cut else path.rstrip("/.") or "/", is_cut):
                foreign.append(path.rstrip("/"))
        return foreign

    def _is_foreign(self, path: str, is_cut: bool) -> bool:
        """`is_cut` if a wildcard follows. A path may also have been cut at a space."""
        if within(path, self.home):
            if path.startswith(f"{self.home}/."):
                return False
        elif within_any(path, _SYSTEM) or not self.is_folder("/".join(path.split("/")[:3])):
            return False
        for spelling in (path, self.real(path)):
            if within_any(spelling, self.visible):
                return False
            for each in (self.home, *self.visible):
                if each.startswith(spelling) and (
                    is_cut or each[len(spelling) :][:1] in f"{_ENDS}/"
                ):
                    return False
        return True


def scrub_rules(document: Document, paths: Iterable[str], visibility: Visibility) -> bool:
    """Changes the document, and says whether anything went."""
    has_changed = False
    for path in paths:
        for table, key in documents.slots(document, path):
            scrubbed = _scrubbed(table[key], visibility)
            has_changed |= scrubbed != table[key]
            table[key] = scrubbed
    return has_changed


def _scrubbed(node: Any, visibility: Visibility) -> Any:
    def stays(item: Any) -> bool:
        return not (isinstance(item, str) and visibility.foreign_in(item))

    if isinstance(node, dict):
        return {k: _scrubbed(v, visibility) for k, v in node.items() if stays(k) and stays(v)}
    if isinstance(node, list):
        # A table in a list is one rule.
        return [each for each in node if stays(each) and _scrubbed(each, visibility) == each]
    return node


def scrub_server(server: Document, visibility: Visibility) -> tuple[list[str], bool]:
    """The paths that an MCP server lacks inside, and whether it can run without them.

    It can if they are folders in a plain list, or variables. These are removed from `server`.
    """
    missing, can_run = [], True
    for key, value in server.items():
        if key in ("command", "args") and isinstance(value, list):
            kept: list[Any] = []
            for before, word in zip(["", *value], value, strict=False):
                if not (foreign := visibility.foreign_in(str(word))):
                    kept.append(word)
                    continue
                missing += foreign
                is_option = str(word).startswith("-") or str(before).startswith("-")
                can_run &= not is_option and all(map(visibility.is_folder, foreign))
            server[key] = kept
        elif key in ("env", "environment") and isinstance(value, dict):
            missing += [
                path for text in value.values() for path in visibility.foreign_in(str(text))
            ]
            server[key] = _scrubbed(value, visibility)
        elif key in ("command", *_FOLDER_KEYS) and (foreign := visibility.foreign_in(str(value))):
            missing += foreign
            can_run = False
    return missing, can_run
