"""The command line. Parsed by hand: flar's flags end where the agent's begin, and Go's spellings
(`-network host`, `-ask=false`) work.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from flar import __version__
from flar.app.flags import COMMANDS, EVERYWHERE, FLAGS
from flar.domain import publishing
from flar.domain.errors import UsageError
from flar.domain.policy import Settings

VERSION = f"flar {__version__}"
_KEYS = {word.lstrip("-"): key for key, flag in FLAGS.items() for word in flag.spellings}
# No agent has these. Handed to it by a slip, they would leave the sandbox other than was meant.
_NEVER_THE_AGENTS = (
    *("ask", "network", "hide", "ro", "rw", "history", "login", "userns"),
    *("allow_ports", "allow_hosts", "publish", "grants", "secrets", "devices"),
)


class Request(NamedTuple):
    command: str
    settings: Settings = Settings()
    path: str | None = None
    arguments: tuple[str, ...] = ()
    switches: frozenset[str] = frozenset()
    run: str | None = None
    flags: tuple[str, ...] = ()
    """flar's own flags before the path, as they were typed."""
    moved_from: str = ""


Command = Callable[[Request], int]


def parse(line: list[str]) -> Request:
    is_named = bool(line) and line[0] in COMMANDS
    command, rest = (line[0], line[1:]) if is_named else ("run", list(line))
    values: dict[str, Any] = {}
    while _take_flag(command, rest, values):
        pass
    flags = tuple(line[is_named : len(line) - len(rest)])
    arguments: list[str] = []
    if command in ("undo", "export", "shell") and "--" in rest:
        rest, arguments = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
        if not arguments:
            raise UsageError(f"flar {command} needs something after --. See flar --help.")
    if command not in ("run", "exec", "gate"):
        rest = _only_a_path(command, rest, values)
    for wish in ("help", "version"):
        if values.get(wish):
            return Request(wish)
    if "completion" in values:
        return Request("completion", arguments=(values["completion"],))
    if command == "run":
        path, arguments = _agent_line(rest, flags)
    elif command in ("exec", "gate"):
        path, arguments = _command_line(command, rest)
    else:
        path = next(iter(rest), None)
    settings = Settings(**{key: value for key, value in values.items() if key in Settings._fields})
    run, moved_from = values.pop("run", None), values.pop("moved_from", "")
    switches = frozenset(key for key in values if key not in Settings._fields and values[key])
    return Request(command, settings, path, tuple(arguments), switches, run, flags, moved_from)


def _key(word: str) -> str:
    name = word.partition("=")[0].removeprefix("-").removeprefix("-")
    return _KEYS.get(name, "") if word.startswith("-") else ""


def _take_flag(command: str, rest: list[str], values: dict[str, Any]) -> bool:
    key = _key(rest[0]) if rest else ""
    if key not in (*COMMANDS[command].flags, *EVERYWHERE):
        return False
    flag, has_value, value = rest.pop(0).partition("=")
    if not FLAGS[key].value:
        if has_value and value.lower() not in ("true", "t", "1", "false", "f", "0"):
            raise UsageError(f"{flag} takes no value but true or false.")
        values[key] = value.lower() not in ("false", "f", "0")
        return True
    if not has_value and rest and rest[0] != "--":
        value = rest.pop(0)
    if not value:
        raise UsageError(f"{flag} needs a value. See flar --help.")
    if key == "publish":
        values[key] = (*values.get(key, ()), publishing.normal(value))
    elif FLAGS[key].value == "PORT":
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise UsageError(f"{flag}: {value!r} is not a port. Use a number from 1 to 65535.")
        values[key] = (*values.get(key, ()), int(value))
    elif key == "moved_from":
        values[key] = value
    else:
        values[key] = (*values.get(key, ()), value) if FLAGS[key].is_list else value.lower()
    return True


def _agent_line(rest: list[str], flags: tuple[str, ...]) -> tuple[str | None, list[str]]:
    path = None
    if rest and not rest[0].startswith("-"):
        if os.path.isdir(os.path.expanduser(rest[0])):
            path, rest = rest[0], rest[1:]
        elif rest[0].startswith(("/", "./", "../", "~")):
            raise UsageError(
                f"{rest[0]} is not a folder. If it is meant for the agent, put -- before it."
            )
    # After a word of the agent's own, such as a subcommand, --dry-run may well be the agent's.
    leading = list(rest)
    while _key(next(iter(leading), "")) not in ("", "dry_run"):
        del leading[: 1 + bool(FLAGS[_key(leading[0])].value and "=" not in leading[0])]
    for word in rest[: rest.index("--")] if "--" in rest else rest:
        if _key(word) in _NEVER_THE_AGENTS or [word] == ["--dry-run"] == leading[:1]:
            raise UsageError(
                f"{word} must come before the path and the agent's arguments, as in "
                f"`{_corrected(flags, path, rest)}`. "
                "If it is meant for the agent, put -- before them."
            )
    return path, rest[1:] if rest[:1] == ["--"] else rest


def _corrected(flags: tuple[str, ...], path: str | None, rest: list[str]) -> str:
    """The line with flar's own flags in front."""
    import shlex

    own, rest = list(flags), list(rest)
    theirs: list[str] = []
    while rest and rest[0] != "--":
        key = _key(word := rest.pop(0))
        # Before any word of the agent's, every flag that flar has is flar's.
        if key in _NEVER_THE_AGENTS or (key in (*COMMANDS["run"].flags, "verbose") and not theirs):
            has_value = FLAGS[key].value and "=" not in word and rest
            own += [word, rest.pop(0)] if has_value else [word]
        else:
            theirs.append(word)
    return shlex.join(["flar", *own, *filter(None, [path]), *theirs, *rest])


def _command_line(command: str, rest: list[str]) -> tuple[str | None, list[str]]:
    path = None
    if rest and not rest[0].startswith("-") and "--" in rest:
        if rest[1] == "--" or os.path.isdir(rest[0]):
            path, rest = rest[0], rest[1:]
    if rest[:1] == ["--"]:
        rest = rest[1:]
    elif rest and (path or rest[0].startswith("-")):
        raise UsageError(f"flar {command} does not take {rest[0]} here. See flar --help.")
    if not rest:
        raise UsageError(f"flar {command} needs a command, as in: flar {command} -- make test")
    return path, rest


def _only_a_path(command: str, rest: list[str], values: dict[str, Any]) -> list[str]:
    """The path, if there is one. Flags may follow it."""
    is_marked = rest[:1] == ["--"]
    rest = rest[is_marked:]
    is_path = rest and command != "doctor" and (is_marked or not rest[0].startswith("-"))
    path = [rest.pop(0)] if is_path else []
    while _take_flag(command, rest, values):
        pass
    if rest:
        raise UsageError(f"flar {command} does not take {rest[0]}. See flar --help.")
    return path
