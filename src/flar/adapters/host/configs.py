"""The config files: the user's, what the user has saved for a project, and the project's own."""

import json
import os
import re
from typing import Any

from flar.adapters.linux.safefs import ROOT, TooLargeError, resolve_links
from flar.adapters.parsing.validation import Validator
from flar.domain.documents import Document
from flar.domain.errors import UsageError
from flar.domain.hiding import is_pattern
from flar.domain.paths import within
from flar.domain.policy import CHOICES, Settings
from flar.domain.workspace import Host, Workspace

MAX_CONFIG = 256 * 1024
_WORDS = ("agent", *CHOICES)
_PORTS = ("allow_ports", "publish")


class JsonConfigs:
    def __init__(self, host: Host, validator: Validator) -> None:
        self._host, self._validator = host, validator

    def user(self, base: str) -> Settings:
        """For the project at `base`, where relative paths start."""
        path = f"{self._host.base_folder('XDG_CONFIG_HOME')}/flar/config.json"
        common = self._read(path, resolve_links(path)[1]).checked(path, base, self._host.home)
        return common.overridden_by(self.saved(Workspace.at(base)))

    def path(self, workspace: Workspace) -> str:
        return f"{self._host.config_dir}/projects/{workspace.key}.json"

    def saved(self, workspace: Workspace) -> Settings:
        path = self.path(workspace)
        real = self._outside(path, workspace)
        return self._read(path, real).checked(path, workspace.root, self._host.home)

    def save(self, workspace: Workspace, settings: Settings) -> None:
        text = json.dumps(settings.explicit, indent=2) + "\n"
        ROOT.write(self._outside(self.path(workspace), workspace), text.encode())

    def _outside(self, path: str, workspace: Workspace) -> str:
        links, real = resolve_links(path)
        if links and any(within(step, workspace.root) for step in (real, *dict(links))):
            raise UsageError(f"{path} leads into the project, by a link. Replace that link.")
        return real

    def project(self, workspace: Workspace) -> Settings:
        path = f"{workspace.root}/.flar.json"
        real = resolve_links(path)[1]
        if not within(real, workspace.root):
            raise UsageError(f"{path} is a link out of the project. Replace it with a file.")
        settings = self._read(path, real).checked(path, workspace.root, self._host.home)
        # What is hidden is the link's target. Taking the link away must not bring that back.
        rules = [each if is_pattern(each) else resolve_links(each)[1] for each in settings.hide]
        # The same for what is read-only, if the link and its target are both in the project.
        ro = tuple(_target_within(each, workspace.root) for each in settings.ro)
        # `/config/key` also reads as an absolute path. That needs no trust if it cannot be one.
        return settings._replace(
            ro=ro,
            hide=tuple(
                rule
                for rule in rules
                if workspace.root + rule not in settings.hide or ROOT.kind(rule.split("/")[1])
            ),
        )

    def _read(self, path: str, real: str) -> Settings:
        try:
            return self._validator.check(Settings, ROOT.read(real, MAX_CONFIG), _parse)
        except (FileNotFoundError, NotADirectoryError):
            if not (dangling := _dangling(path)):
                return Settings()
            problem = f"the link {dangling} leads nowhere"
        except TooLargeError:
            problem = f"it is larger than {MAX_CONFIG // 1024} KiB"
        except OSError as error:
            problem = str(error.strerror)
        except json.JSONDecodeError as error:
            problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
            problem += " (JSON has no comments, code fences or trailing commas)"
        except RecursionError:
            problem = "it is nested too deeply"
        except ValueError as error:
            problem = str(error)
            if problem.startswith("unknown key"):
                problem += f". The keys are: {', '.join(Settings._fields)}"
        raise UsageError(f"{path}: {problem}. Fix or remove the file.")


def _dangling(path: str) -> str | None:
    """A link on the way whose target is gone, as when a folder of dotfiles is not mounted."""
    links = (link for link, _ in resolve_links(path)[0])
    return next((link for link in links if not os.path.exists(link)), None)


def _target_within(path: str, root: str) -> str:
    real = resolve_links(path)[1]
    return real if within(path, root) and within(real, root) else path


def _parse(raw: bytes) -> Document:
    is_blank = not raw.removeprefix(b"\xef\xbb\xbf").strip()
    document = {} if is_blank else json.loads(raw, object_pairs_hook=_folded)
    if not isinstance(document, dict):
        raise ValueError("it must hold one JSON object")
    return {key: value for key, value in document.items() if value is not None}


def _folded(pairs: list[tuple[str, Any]]) -> Document:
    table: Document = {}
    for key, value in pairs:
        key = key.strip().lower()
        if key in table:
            raise ValueError(f"the key {key!r} is given twice")
        if key in _WORDS and isinstance(value, str):
            # An empty `agent` is Go flar's way to ask for detection.
            value = value.strip().lower() or (None if key == "agent" else "")
        elif key in _PORTS and isinstance(value, list):
            value = [_port(each) for each in value]
        table[key] = value
    return table


def _port(value: Any) -> Any:
    """`"8080"` and `8080.0` can mean only one thing."""
    found = re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", str(value))
    if found:
        return int(found[1])
    return value.strip().lower() if isinstance(value, str) else value
