"""Turns off an agent's own sandbox, whose commands would all fail without user namespaces."""

import os
from contextlib import suppress

from flar.adapters.home.settings import AgentFiles
from flar.adapters.linux.safefs import ROOT, RefusedFileError
from flar.adapters.parsing import formats
from flar.domain import documents
from flar.domain.agent import OwnSandbox
from flar.domain.documents import Document
from flar.domain.plan import PrivateFile

_MAX_SETTINGS = 1 << 20


def turn_off(rules: OwnSandbox, files: AgentFiles) -> tuple[list[PrivateFile], list[str]]:
    """The files that this takes, and what to tell the user."""
    path, is_on = rules.setting.partition(":")[2], any(files.values(rules.setting))
    if is_on:
        files.force({rules.setting: False})
    said = ["its own sandbox is off, since it cannot start in flar's without --userns."]
    start = files.context.workspace.start
    if not any(_is_set(f"{start}/{name}", path) for name in rules.project_files):
        return [], said if is_on else []
    if os.path.exists(os.path.dirname(rules.policy_file)):
        return [], ["the project turns its own sandbox on, which needs --userns."]
    policy: Document = {}
    documents.assign(policy, path, False)
    return [PrivateFile(rules.policy_file, formats.dump(policy, "json"), "settings")], said


def _is_set(file: str, path: str) -> bool:
    # A link, or a file that is locked or huge: the agent then reports the failure itself.
    with suppress(RefusedFileError, PermissionError):
        document = formats.parse_untrusted(ROOT.read_or_none(file, _MAX_SETTINGS), "json")
        return any(documents.select(document, path))
    return False
