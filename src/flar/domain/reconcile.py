"""Decides what becomes of a login or settings file that changed on the host or in a sandbox.

No decision here writes to the host's file. What is kept goes to the project's store.
"""

from copy import deepcopy
from typing import Any, Literal, NamedTuple

from flar.domain import documents, refresh
from flar.domain.agent import HomeFile, RefreshRules
from flar.domain.credentials import MARK
from flar.domain.documents import Document

Action = Literal["nothing", "copy_in", "keep_whole", "keep_answers", "keep_project_answers"]


class LoginState(NamedTuple):
    """What was observed of a login file, at one moment of a run."""

    on_host: bool
    changed_on_host: bool
    came_from_host: bool
    """Whether the host had the file at any time during this run."""
    exists_inside: bool
    changed_inside: bool
    changed_in_store: bool
    """Whether another run has kept a different login for this project."""


def for_login(state: LoginState) -> Action:
    """The host's login wins. A login made inside is kept only if the host never had one."""
    if state.changed_on_host:
        return "copy_in" if state.on_host else "nothing"
    if not state.changed_inside:
        return "copy_in" if state.changed_in_store and not state.came_from_host else "nothing"
    if not state.came_from_host:
        return "keep_whole"
    return "keep_answers" if state.on_host else "nothing"


def for_settings(on_host: bool, exists_inside: bool, changed_inside: bool) -> Action:
    """At the end of a run. Of a file that the host has, the rest goes to its layer."""
    if not (exists_inside and changed_inside):
        return "nothing"
    return "keep_answers" if on_host else "keep_whole"


def for_leftover(on_host: bool, came_from_host: bool, is_for_servers: bool = False) -> Action:
    """For a file that another run, live or killed, saved in the agent's home.

    If that run got it from the host, it may hold a token that the host has dropped since.
    """
    if on_host:
        return "keep_answers" if is_for_servers and not came_from_host else "keep_project_answers"
    return "nothing" if came_from_host else "keep_whole"


def answer_paths(file: HomeFile, action: Action) -> tuple[str, ...]:
    if action == "keep_project_answers":
        return tuple(path for path in file.answers if path.startswith(file.by_project))
    return file.answers


def with_new_answers(
    kept: Document, inside: Document, host: Document, file: HomeFile, action: Action
) -> Document | None:
    """The answers to keep from now on. None if `inside` has none that the host lacks."""
    new = documents.beyond(documents.pick(inside, answer_paths(file, action)), host)
    return documents.fill(new, documents.pick(kept, file.answers)) if new else None


def with_changed_logins(
    kept: Document, before: Document, inside: Document, host: Document, file: HomeFile
) -> Document | None:
    """The same for a login file, where a logout counts too. None if there is nothing to save.

    Entries that this run has not changed stay as they are kept: another run may have changed them.
    """
    changed = {name for name in (*before, *inside) if before.get(name) != inside.get(name)}
    ended = {name for name in changed if name in kept and not (name in inside and name in host)}
    rest = documents.pick({k: v for k, v in kept.items() if k not in ended}, file.answers)
    new = {name: entry for name, entry in inside.items() if name in changed}
    return with_new_answers(rest, new, host, file, "keep_answers") or (rest if ended else None)


def with_forced(document: Document, forced: dict[str, Any]) -> Document:
    if not forced:
        return document
    document = deepcopy(document)
    for path, value in forced.items():
        documents.assign(document, path, value)
    return document


def without(document: Document, paths: tuple[str, ...]) -> Document:
    document = deepcopy(document)
    documents.drop(document, paths)
    return document


def differs_beyond_refresh(before: Document, now: Document, rules: RefreshRules) -> bool:
    """A login that still holds a placeholder was refreshed by flar, so the host has that."""
    if MARK not in refresh.token(now, rules, rules.field):
        return before != now
    renewed = tuple(path.partition(".")[0] for path in (*rules.tokens.values(), rules.stamp))
    return without(before, renewed) != without(now, renewed)
