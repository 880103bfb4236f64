"""What the user's instructions and scripts refer to, and which of those files may come in."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

Kind = Literal["instructions", "code", "data"]
_CODE = (".sh", ".bash", ".zsh", ".fish", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq")
_DATA = (".json", ".yaml", ".yml", ".toml", ".txt", ".md", ".conf", ".ini", ".cfg")
_COMMAND_KEYS = ("command", "bash", "args")
_IMPORT = r"(?<!\S)@((?:\\ |[^\s#])+)"
_CODE_SPANS = r"(?ms)^ *```.*?^ *```|`[^`\n]+`"
_PATH = (
    r"(?P<start>~|\$\{\w+(?:[:%][^\n/]{0,40}(?:/[^\s}]{0,200})?)?\}|\$\w+|\)|(?<![\w./])\.\.?|(?<![\w.:/*]))"
    r"""["']?(?P<rest>/(?:\\ |[\w.*@+/-])+)"""
)
_SOURCED = r"""(?:^|[\s;&|(])(?:source|\.)[ \t]+["']?(?:\$\(.*)?$"""
_QUOTED = r"""(["'])((?:~|\$\{?HOME\}?)?/[^\n"']* [^\n"']*|[\w-]+(?:/[\w.-]+)*\.\w+)\1"""
_PYTHON_IMPORT = r"(?m)^[ \t]*(?:from[ \t]+\.*([\w.]*)[ \t]+)?import[ \t]+([\w., ]+)"
_LOG = r"(?i).*\.log([.-].*)?|\.?logs?"
_RECORDS = (
    r"(?i).*\.(jsonl|ndjson|csv|out|db|sqlite3?)([.-].*)?|.*[-_]logs?(\.(txt|json|md))?|logs?\.(txt|json)"
    r"|\.?(state|cache|sessions?|history|transcripts?|tmp|backups?)(\.(txt|json))?|\.git"
)
_SECRET_FILE = (
    r"(?i).*/(\.(aws|ssh|gnupg|kube|azure|docker|password-store)/.*|\.config/(gh|gcloud)/.*|\.?secrets?/.*"
    r"|[^/]*\.env(\.local)?|\.(netrc|npmrc|pypirc|envrc|profile|zshenv|bash_profile|(ba|z)shrc)"
    r"|([^/]*[-_.])?(secrets?|credentials?|tokens?|keys?|auth)(\.(json|txt|ya?ml|toml|pem))?)"
)
_SECRET_TEXT = (
    r"\b(sk-|gh[pousr]_|github_pat_|glpat-|xox[abp]-|AKIA)(?=[\w-]{0,99}\d)(?![\w-]{0,99}EXAMPLE)[\w-]{16}"
    r"|PRIVATE KEY-----\s+[\w+/]{20}|hooks\.slack\.com/services/\w+/\w+/\w{16}"
    r"|://[\w.-]{0,99}:(?!pass)[\w.%+-]{8,200}@"
    r"""|(?i:(key|token|secret|passw(or)?d|bearer)["']?[ \t]*[=: ][ \t]*["']?)"""
    r"(?=[\w+/=:-]{0,99}\d)[A-Za-z0-9][\w+/=:-]{15}"
)


class Reference(NamedTuple):
    candidates: tuple[str, ...]
    """Absolute paths, which may hold `*`. Those that exist count."""
    is_run: bool = False
    """Whether it is run or sourced, whatever its name."""


def imports(text: str, folder: str, home: str) -> Iterator[str]:
    """The files that instructions name with `@`."""
    for path in re.findall(_IMPORT, re.sub(_CODE_SPANS, "", text)) if "@" in text else ():
        path = path.replace("\\ ", " ")
        path = posixpath.join(folder, home + path[1:] if path.startswith("~/") else path)
        yield from dict.fromkeys((path, path.rstrip(".,;:)")))


def in_script(text: str, folder: str, folders: Mapping[str, str]) -> Iterator[Reference]:
    """`folders` has the values of `~`, `HOME` and the agent's own variable.

    Any other variable is taken for one of the folders that scripts work out: their own, the one
    above it, or the agent's. `folder` is empty for a command, which runs in the project.
    """
    nearby = (folder, posixpath.dirname(folder), *folders.values()) if folder else ()
    for line in text.splitlines():
        if len(line) > 2000 or line.lstrip().startswith(("# ", "// ")):
            continue
        for found in re.finditer(_PATH, line) if "/" in line else ():
            start, rest = found["start"], found["rest"].replace("\\ ", " ")
            name = re.sub(r"^\$\{?(\w+).*", r"\1", start)
            if not start or name in folders:
                bases: tuple[str, ...] = (folders.get(name, ""),)
            elif start.startswith("."):
                bases = (f"{folder}/{start}",) if folder else ()
            else:
                bases = tuple(each for each in nearby if each != folders["~"])
            endings = ("", ".js", ".ts", "/index.js") if start.startswith(".") else ("",)
            paths = tuple(base + rest + ending for base in bases for ending in endings)
            yield Reference(paths, bool(re.search(_SOURCED, line[: found.start()])))
        for _, path in re.findall(_QUOTED, line):
            if "/" in path[:8] and path[0] in "~$/":
                yield Reference((re.sub(r"^[^/]+", lambda _: folders["~"], path),))
            elif folder:
                yield Reference((f"{folder}/{path}",))
    for package, names in re.findall(_PYTHON_IMPORT, text) if folder and "import" in text else ():
        modules = [package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names))]
        stems = (module.strip(".").replace(".", "/") for module in modules if module)
        bases = (folder, f"{folder}/lib", f"{posixpath.dirname(folder)}/lib")
        suffixes = (".py", "/__init__.py")
        yield Reference(tuple(f"{b}/{s}{e}" for s in stems for b in bases for e in suffixes))


def command_line(value: Any) -> str:
    """Of a command, a list of words, or a table with `command` and `args`."""
    if isinstance(value, dict):
        parts = [value.get(key) for key in _COMMAND_KEYS]
        return " ".join(filter(None, map(command_line, parts)))
    if isinstance(value, list):
        words = (word for word in value if isinstance(word, str))
        return " ".join(f'"{word}"' if " " in word else word for word in words)
    return value if isinstance(value, str) else ""


def commands_in(node: Any) -> Iterator[str]:
    """Those at any depth of a file of hooks or servers."""
    if isinstance(node, dict):
        yield from filter(None, [command_line(node)])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from commands_in(child)


def kind_of(path: str, start: bytes) -> Kind | None:
    """`start` is the file's first bytes. None for what may well be a record of all projects."""
    if path.endswith(_CODE) or start.startswith((b"#!", b"\x7fELF")):
        return "code"
    *_, folder, name = path.split("/")
    is_record = is_log(name, among_scripts=True) or is_log(folder, among_scripts=True)
    return "data" if path.endswith(_DATA) and not is_record else None


def is_log(name: str, among_scripts: bool) -> bool:
    """Hooks keep more kinds of record than skills, where such a file is usually an example."""
    if name.endswith(_CODE):
        return False
    if "log" in name.lower() and re.fullmatch(_LOG, name):
        return True
    return among_scripts and bool(re.fullmatch(_RECORDS, name))


def is_named_as_secret(path: str) -> bool:
    return bool(re.fullmatch(_SECRET_FILE, path))


def holds_secret(text: str) -> bool:
    """Stricter than for settings, since a hook that looks for secrets is full of such words."""
    return bool(re.search(_SECRET_TEXT, text))
