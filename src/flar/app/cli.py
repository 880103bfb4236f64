"""The command line. Parsed by hand: flar's flags end where the agent's begin, and Go's spellings
(`-network host`, `-ask=false`) work.
"""

import os
from typing import Any, NamedTuple

from flar import __version__
from flar.domain.errors import UsageError
from flar.domain.policy import Settings

VERSION = f"flar {__version__}"
HELP = """\
Run a coding agent in a sandbox that sees one project.

  flar [FLAGS] [PATH] [AGENT ARGS...]   run the agent (also: flar run)
  flar exec [FLAGS] [PATH] -- CMD...    any command; with -m, what that agent sees
  flar gate [FLAGS] [PATH] -- CMD...    tests and builds: no network, .git read-only
  flar seed [-m A] [--dry-run] [--refresh] [--json] [PATH]
  flar status [--all] [--json] [PATH]
  flar forget [-m A] [--yes] [PATH]     delete flar's stores for a project
  flar trust [--yes] [--revoke] [PATH]  approve the project's .flar.json
  flar doctor [--json]                  check this machine and the five guarantees

Flags:
  -m, --agent NAME     claude, codex, agy, copilot or reasonix
  -ask                 keep the agent's approval prompts
  -network MODE        isolated (default), restricted, none or host
  -allow-port PORT     a port on the host's loopback
  --allow-host HOST    name, *.name, address or CIDR, with an optional :PORT
  --ro, --rw PATH      add a path; --rw also lifts a guard in the project
  --hide PATH          hide a path in the project
  --env NAME[=VALUE]   pass a variable
  --history MODE       shared (default) or fork, for Claude and Reasonix
  --userns             allow nested user namespaces
  --repo               from a subfolder, open the whole git repository
  --dry-run            print what would be mounted, passed and reachable
  -v                   log to stderr
  -h, --version

`--` ends flar's part of the line."""

_KEYS = {"m": "agent", "allow-port": "allow_ports", "allow-host": "allow_hosts"}
_KEYS |= {"v": "verbose", "h": "help", "dry-run": "dry_run"}
_LISTS = ("allow_ports", "allow_hosts", "ro", "rw", "hide", "env")
_WORDS = ("agent", "network", "history")
_SWITCHES = ("ask", "userns", "repo", "dry_run", "verbose", "help", "version")
_EVERYWHERE = ("verbose", "help", "version")
_RUN_FLAGS = (*_LISTS, *_WORDS, *_SWITCHES)
_FLAGS = {
    "run": _RUN_FLAGS,
    "exec": _RUN_FLAGS,
    "gate": ("ro", "rw", "hide", "env", "userns", "repo", "dry_run"),
    "seed": ("agent", "history", "repo", "dry_run", "refresh", "json"),
    "status": ("agent", "repo", "all", "json"),
    "forget": ("agent", "repo", "yes"),
    "trust": ("agent", "repo", "yes", "revoke"),
    "doctor": ("json",),
}
# Handed to the agent by a slip, each of these would leave the sandbox wider than was meant.
_NEVER_THE_AGENTS = ("ask", "network", "hide", "ro")


class Request(NamedTuple):
    command: str
    settings: Settings = Settings()
    path: str | None = None
    arguments: tuple[str, ...] = ()
    switches: frozenset[str] = frozenset()


def parse(line: list[str]) -> Request:
    is_named = bool(line) and line[0] in _FLAGS
    command, rest = (line[0], line[1:]) if is_named else ("run", list(line))
    values: dict[str, Any] = {}
    while _take_flag(command, rest, values):
        pass
    for wish in ("help", "version"):
        if values.get(wish):
            return Request(wish)
    if command == "run":
        path, arguments = _agent_line(rest)
    elif command in ("exec", "gate"):
        path, arguments = _command_line(command, rest)
    else:
        path, arguments = _only_a_path(command, rest, values), []
    settings = Settings(**{key: value for key, value in values.items() if key in Settings._fields})
    switches = frozenset(key for key in values if key not in Settings._fields and values[key])
    return Request(command, settings, path, tuple(arguments), switches)


def _key(word: str) -> str:
    name = word.partition("=")[0].removeprefix("-").removeprefix("-")
    # `--verbose` is the agent's: flar has only `-v`.
    is_flag = word.startswith("-") and "_" not in name and name != "verbose"
    return _KEYS.get(name, name) if is_flag else ""


def _take_flag(command: str, rest: list[str], values: dict[str, Any]) -> bool:
    key = _key(rest[0]) if rest else ""
    if key not in (*_FLAGS[command], *_EVERYWHERE):
        return False
    flag, has_value, value = rest.pop(0).partition("=")
    if key not in (*_LISTS, *_WORDS):
        if has_value and value.lower() not in ("true", "t", "1", "false", "f", "0"):
            raise UsageError(f"{flag} takes no value but true or false.")
        values[key] = value.lower() not in ("false", "f", "0")
        return True
    if not has_value and rest and rest[0] != "--":
        value = rest.pop(0)
    if not value:
        raise UsageError(f"{flag} needs a value. See flar --help.")
    if key == "allow_ports":
        if not (value.isascii() and value.isdigit() and len(value) < 10):
            raise UsageError(f"{flag}: {value!r} is not a port. Use a number from 1 to 65535.")
        values[key] = (*values.get(key, ()), int(value))
    else:
        values[key] = (*values.get(key, ()), value) if key in _LISTS else value.lower()
    return True


def _agent_line(rest: list[str]) -> tuple[str | None, list[str]]:
    path = None
    if rest and not rest[0].startswith("-"):
        if os.path.isdir(os.path.expanduser(rest[0])):
            path, rest = rest[0], rest[1:]
        elif rest[0].startswith(("/", "./", "../", "~")):
            raise UsageError(
                f"{rest[0]} is not a folder. If it is meant for the agent, put -- before it."
            )
    for word in rest[: rest.index("--")] if "--" in rest else rest:
        if _key(word) in _NEVER_THE_AGENTS or (word == "--dry-run" and word == rest[0]):
            raise UsageError(
                f"{word} must come before the path and the agent's arguments. "
                "If it is meant for the agent, put -- before them."
            )
    return path, rest[1:] if rest[:1] == ["--"] else rest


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


def _only_a_path(command: str, rest: list[str], values: dict[str, Any]) -> str | None:
    path = None
    if rest and command != "doctor" and (rest[0] == "--" or not rest[0].startswith("-")):
        path = rest.pop(0)
        path = rest.pop(0) if path == "--" and rest else path
    while _take_flag(command, rest, values):
        pass
    if rest:
        raise UsageError(f"flar {command} does not take {rest[0]}. See flar --help.")
    return path
