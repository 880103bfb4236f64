"""Project files that programs on the host run without being asked."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

# Editors, shells and hook managers. Each agent's profile adds its own files.
WATCHED = (
    *(".vscode", ".zed", ".devcontainer", ".idea/workspace.xml", ".idea/watcherTasks.xml"),
    *(".exrc", ".nvimrc", ".nvim.lua", ".vimrc", ".lazy.lua", ".dir-locals.el"),
    *(".envrc", "mise.toml", ".mise.toml", "mise.local.toml", ".mise.local.toml"),
    *(".husky", ".githooks", ".pre-commit-config.yaml", "lefthook.yml", "lefthook-local.yml"),
    *(".lefthook.yml", ".lefthook-local.yml", ".cursor/mcp.json", ".cursor/hooks.json"),
    *(".claude/hooks", ".codex", ".github/hooks", ".flar.json"),
)
# Keys under which agents' settings hold a command, its arguments or its environment.
_COMMAND_KEYS = (
    "command",
    "cmd",
    "args",
    "env",
    "bash",
    "powershell",
    "exec",
    "notify",
    "plugin",
    "npm",
)
_COMMAND_SUFFIXES = ("helper", "command", "refresh", "export", "plugins", "marketplaces")


class Finding(NamedTuple):
    """Something written during a run that the user should know of."""

    path: str
    problem: str
    aside: str = ""
    """Where it is now, if it was set aside."""


def commands(node: Any) -> Iterator[str]:
    """Each command-bearing value of a settings document, in a form that can be compared."""
    if isinstance(node, list):
        for item in node:
            yield from commands(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            name = key.lower()
            if value and (name in _COMMAND_KEYS or name.endswith(_COMMAND_SUFFIXES)):
                yield json.dumps([name, value], sort_keys=True, default=str)
            else:
                yield from commands(value)
