"""Which project files a program on the host obeys unasked, and what becomes of a changed one."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from flar.domain.documents import matches
from flar.domain.manifest import MAX_DEPTH, Area, Entry, Manifest, in_dependencies, join
from flar.domain.paths import within

Role = Literal["settings", "instructions", "script", "mentioned", "named"]
"""`script` is named by settings, and `mentioned` by instructions. `named` files are run only once
their program has asked, or that program rewrites them all day, so flar only names them."""
Visibility = Literal["shown", "ignored", "no repository"]
Origin = Literal["old", "submodule", "new"]
"""Of a checkout. `new` is one that did not exist at launch."""
Action = Literal["name", "make private", "set aside"]
Resolve = Callable[[str], tuple[list[tuple[str, str]], str]]
"""From an absolute path to the links on its way and its end."""

# Each agent's profile adds its own. A folder stands for all that is in it.
EDITORS: Mapping[str, Role] = {
    **dict.fromkeys(
        (
            *(".vscode/settings.json", ".vscode/tasks.json", ".vscode/mcp.json"),
            *(".zed/settings.json", ".zed/tasks.json", ".idea/watcherTasks.xml"),
            *(".idea/startup.xml", ".cursor/mcp.json", ".cursor/hooks.json", ".exrc", ".vimrc"),
            *(".hg/hgrc", ".jj/repo/config.toml"),
        ),
        "settings",
    ),
    **dict.fromkeys((".cursorrules", ".cursor/rules"), "instructions"),
    **dict.fromkeys(
        (
            *(".vscode/launch.json", ".devcontainer", ".idea/workspace.xml", ".flar.json"),
            *(".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".envrc", "mise.toml"),
            *(".mise.toml", "mise.local.toml", ".mise.local.toml", ".husky", ".githooks"),
            *(".pre-commit-config.yaml", "lefthook.yml", "lefthook-local.yml", ".lefthook.yml"),
            ".lefthook-local.yml",
        ),
        "named",
    ),
}
_INSTRUCTION_FOLDERS = ("agents", "commands", "instructions", "output-styles", "rules", "skills")
_COMMAND_KEYS = ("cmd", "args", "bash", "powershell", "exec", "notify", "plugin")
_COMMAND_SUFFIXES = ("helper", "command", "refresh", "export")
_INTERPRETER = r"\.|source|(ba|z|da)?sh|node|bun|deno|tsx|python[\d.]*|ruby|perl|php|run"
_SCRIPT = (".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".php")
_DOCUMENT = (".md", ".json", ".toml")
_PROJECT_VARIABLE = r"\$\(git rev-parse[^)]{0,100}\)|\$\{[^}]{0,100}\}(?=/)|\$\w+(?=/)"
_NOT_OBEYED = r"\.(flar-aside-[0-9a-f]{8}|log|jsonl)$"
_START_UP = r"/\.?bin/[^/]+$|\.pth$|/((site|user)customize\.py|pyvenv\.cfg)$"


class Place(NamedTuple):
    """Paths are from the top of the project."""

    name: str
    """As a program opens it."""
    base: str
    """The folder in which that program is started."""
    role: Role
    links: tuple[str, ...]
    real: str | None
    """None if the way there leaves the project."""
    is_unreviewed: bool = False
    """Whether its last link ends where a later change would not be reviewed."""

    @property
    def involved(self) -> tuple[str, ...]:
        return (*self.links, self.real) if self.real else self.links


class Places:
    """Finds places in a listing, at any depth and through links."""

    def __init__(self, root: str, listing: Manifest, resolve: Resolve) -> None:
        self._root, self._listing, self._resolve = root, listing, resolve

    def matching(self, patterns: Mapping[str, Role]) -> Iterator[Place]:
        by_start: dict[str, list[tuple[list[str], Role]]] = {}
        for pattern, role in patterns.items():
            start, *rest = pattern.split("/")
            by_start.setdefault(start, []).append((rest, role))
        wild = [start for start in by_start if "*" in start]
        for base, folder in self._listing.folders.items():
            names = folder.listing()
            starts = [(name, name) for name in by_start.keys() & names]
            starts += [(name, start) for start in wild for name in names if matches(name, start)]
            if starts and folder.area != "new git" and not in_dependencies(base):
                for name, start in sorted(starts):
                    for rest, role in by_start[start]:
                        yield from self._below(self.at(base, name, role), rest, set())

    def at(self, base: str, name: str, role: Role) -> Place:
        path = join(base, name)
        return self._follow(Place(path, base, role, (), path))

    def _follow(self, place: Place) -> Place:
        path = place.real or ""
        entry = self._listing.entry(path)
        if entry and entry.kind != "link":
            return place
        links, real = self._resolve(f"{self._root}/{path}")
        inside = [relative(link, self._root) for link, _ in links]
        end = None if None in inside else relative(real, self._root)
        place = place._replace(links=(*place.links, *filter(None, inside)), real=end)
        if links and end and place.role == "settings":
            is_git = self._area(end) == "new git" or ".git" in end.split("/")
            is_unreviewed = is_git or self._is_unlisted(end) or in_dependencies(end)
            return place._replace(is_unreviewed=is_unreviewed)
        return place

    def _below(self, place: Place, steps: list[str], seen: set[str]) -> Iterator[Place]:
        if place.is_unreviewed:
            # Even if nothing is there yet.
            yield place._replace(real=place.links[-1])
            place = place._replace(is_unreviewed=False)
        folder = self._listing.folders.get(place.real) if place.real is not None else None
        if place.real is None or (folder is None and not steps):
            yield place
        elif place.links and (place.name.count("/") > MAX_DEPTH or self._is_unlisted(place.real)):
            yield place._replace(real=place.links[-1])
        elif folder and place.real not in seen:
            if not steps:
                seen.add(place.real)
                if _is_package(place):
                    yield place._replace(real=place.links[-1]) if place.links else place
                    return
                if place.links and within(f"/{place.base}", f"/{place.real}"):
                    # A link to the whole project.
                    is_settings = place.role == "settings"
                    yield place._replace(real=place.links[-1], is_unreviewed=is_settings)
                    return
            # A skill can be a clone, whose history is not the agent's to read.
            is_history = folder.area == "new git" and "/.git/" in f"{place.name}/"
            for name, entry in folder.entries():
                if is_history and entry.kind == "file" and not name.endswith(_DOCUMENT):
                    continue
                if (not steps or matches(name, steps[0])) and not re.search(_NOT_OBEYED, name):
                    child = place._replace(name=f"{place.name}/{name}", real=join(place.real, name))
                    child = self._follow(child) if entry.kind == "link" else child
                    yield from self._below(child, steps[1:], seen)

    def _is_unlisted(self, path: str) -> bool:
        """Whether it is, or lies in, a folder that was not entered."""
        return self._area(path) in ("host git", "unread")

    def _area(self, path: str) -> Area:
        while path and path not in self._listing.folders:
            path = path.rpartition("/")[0]
        return self._listing.folders[path].area if path else "work"


def _is_package(place: Place) -> bool:
    """An agent loads `agents/node_modules/x.md` like any other, but not a skill's packages."""
    if place.role == "instructions" and in_dependencies(place.name):
        return in_dependencies(place.name.partition("/skills/")[2].partition("/")[2])
    return in_dependencies(place.real or "")


def role_of(pattern: str) -> Role:
    """Of an entry in a profile's `project_files`."""
    is_text = pattern.endswith(".md") or pattern.rpartition("/")[2] in _INSTRUCTION_FOLDERS
    return "instructions" if is_text else "settings"


def fits(place: Place, patterns: Iterable[str]) -> bool:
    """Whether one of them names the place, or a folder that it is in."""
    steps = place.name[len(place.base) :].lstrip("/").split("/")
    wanted = (pattern.split("/") for pattern in patterns)
    return any(len(each) <= len(steps) and all(map(matches, steps, each)) for each in wanted)


def relative(path: str, root: str) -> str | None:
    return path[len(root) + 1 :] if within(path, root) else None


def as_plain_json(text: bytes) -> bytes:
    """Without comments and trailing commas."""
    string = rb'("(?:[^"\\]|\\.)*+"?)'
    text = re.sub(string + rb"|//[^\n]*|/\*.*?(?:\*/|\Z)", rb"\1", text, flags=re.DOTALL)
    return re.sub(string + rb"|,(?=\s*[\]}])", rb"\1", text, flags=re.DOTALL)


def scripts_named(settings: Any) -> list[str]:
    """The words of a settings document's commands that could be a script in the project."""
    found = []
    for command in _commands(settings):
        for part in re.split(
            r"[;&|\n]+", re.sub(_PROJECT_VARIABLE, ".", re.sub("[\"']", "", command))
        ):
            words = [word for word in part.split() if not re.match(r"-|\w+=", word)]
            for before, word in zip(["", *words], words, strict=False):
                is_run = re.fullmatch(_INTERPRETER, before.rpartition("/")[2]) or word.endswith(
                    _SCRIPT
                )
                if (is_run or (not before and "/" in word)) and not re.search(
                    r"[\0$~<>\ud800-\udfff]", word
                ):
                    found.append(word.removeprefix("file://"))
    return list(dict.fromkeys(found))


def _commands(node: Any) -> Iterator[str]:
    """`command` and `args` of one table make one command."""
    if isinstance(node, list):
        for item in node:
            yield from _commands(item)
    elif isinstance(node, dict):
        words: list[str] = []
        for key, value in sorted(node.items(), key=lambda item: item[0] == "args"):
            if key.lower() in _COMMAND_KEYS or key.lower().endswith(_COMMAND_SUFFIXES):
                items = value if isinstance(value, list) else [value]
                words += (item for item in items if isinstance(item, str))
            yield from _commands(value)
        if words:
            yield " ".join(words)


def files_mentioned(instructions: str) -> list[str]:
    """What `@path` makes an agent read as well."""
    found = re.findall(r"(?<!\S)@([^\s\0~/][^\s\0]*)", instructions)
    return list(dict.fromkeys(each for word in found for each in (word, word.rstrip(".,;:)"))))


def is_private(role: Role, visibility: Visibility) -> bool:
    """Whether a run's version of such a file is kept from the host.

    Without a repository an AGENTS.md is ordinary work, and it runs nothing by itself.
    """
    if role == "instructions":
        return visibility == "ignored"
    return role in ("settings", "script") and visibility != "shown"


def judge(
    place: Place, changed: Container[str], visibility: Mapping[str, Visibility]
) -> dict[str, Action]:
    """What to do with each changed path on the way to a place."""
    touched = [path for path in place.involved if path in changed]
    if place.is_unreviewed or (place.real is None and place.role != "named"):
        return dict.fromkeys(touched[:1], "set aside")
    actions: dict[str, Action] = {}
    for path in touched if place.role != "mentioned" else ():
        if not is_private(place.role, visibility.get(path, "shown")):
            actions[path] = "name"
        else:
            actions[path] = "set aside" if path in place.links else "make private"
    return actions


def repository_for(
    path: str, base: str, checkouts: Mapping[str, Origin], was_folder: Container[str]
) -> str | None:
    """The top of the checkout in which the user would look for a change to `path`.

    A run could have put a repository into `.claude` itself, or into an existing folder.
    """
    new: list[str] = []
    while path:
        path = path.rpartition("/")[0]
        origin = checkouts.get(path)
        if origin == "submodule" or (origin and within(f"/{base}", f"/{path}")):
            if origin != "new":
                return next((top for top in new if top not in was_folder), path)
            new.append(path)
    return next(iter(new), None)


def is_start_up(path: str) -> bool:
    """Whether a file in a rebuildable folder is on PATH, or runs whenever Python starts."""
    return re.search(_START_UP, path) is not None


def is_program(path: str, entry: Entry) -> bool:
    """Whether a file in a rebuildable folder gets run, or holds code that nobody can read."""
    is_executable = entry.kind == "file" and bool(entry.mode & 0o111)
    is_binary = path.endswith((".pyc", ".so", ".node"))
    return not entry.is_folder and (is_executable or is_binary or is_start_up(path))


def is_link_of_note(path: str, area: Area) -> bool:
    """Every virtual environment has links to its interpreter."""
    return area != "rebuildable" or not re.search(r"/bin/(python|pypy)[\d.t]*$", path)


def strongest(actions: Iterable[Mapping[str, Action]]) -> dict[str, Action]:
    order = ("name", "make private", "set aside")
    pairs = (pair for each in actions for pair in each.items())
    return dict(sorted(pairs, key=lambda pair: order.index(pair[1])))
