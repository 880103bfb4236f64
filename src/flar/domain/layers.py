"""What was changed inside in a settings file, as a layer over the host's.

A layer maps a key to a change. `{"was": DIGEST, "value": NEW}` replaces a value or, without
`value`, removes it. `{"table": LAYER}` and `{"list": LAYER}` go further down. Of the host's values
it has only digests, so it cannot bring back a secret that the host has dropped.
"""

import hashlib
import json
from typing import Any

from flar.domain import documents
from flar.domain.agent import HomeFile
from flar.domain.documents import Document

Layer = dict[str, Any]
_ABSENT = object()
# Half of one server and half of another would be neither.
_INDIVISIBLE = ("command", "url")


def lasting(document: Document, file: HomeFile, forced: tuple[str, ...]) -> Document:
    """The part of a file that a layer can change. Answers are kept apart, for every run."""
    excluded = (path[1:] for path in file.lasts if path.startswith("!"))
    picked = documents.pick(document, file.lasts)
    return _less(picked, documents.pick(picked, (*excluded, *file.answers, *forced)))


def _less(document: Document, part: Document) -> Document:
    """A table that holds nothing else goes too."""
    return {
        key: _less(value, part[key]) if key in part else value
        for key, value in document.items()
        if key not in part or part[key] != value
    }


def over(host: Document, layer: Layer, file: HomeFile) -> Document:
    """What the sandbox gets. The host's hooks and prohibitions are there in any case."""
    document = applied(host, layer)
    if guards := documents.pick(host, file.guards):
        document = {**document, **documents.fill(guards, document)}
    return document


def updated(layer: Layer, host: Document, given: Document, inside: Document) -> Layer:
    """With one run's changes added. Another run may have saved its own meanwhile."""
    changes = between(given, _without_blanks(inside, given))
    return between(host, applied(applied(host, layer), changes, overrule=True))


def _without_blanks(inside: Document, given: Document) -> Document:
    """Agents add empty tables and lists by themselves."""
    kept = {}
    for key, value in inside.items():
        if isinstance(value, dict) and isinstance(before := given.get(key, {}), dict):
            value = _without_blanks(value, before)
        if key in given or value not in ({}, []):
            kept[key] = value
    return kept


def between(before: Document, after: Document) -> Layer:
    layer: Layer = {}
    for key in {**before, **after}:
        old, new = before.get(key, _ABSENT), after.get(key, _ABSENT)
        if old != new and (change := _change(old, new)):
            layer[key] = change
    return layer


def applied(base: Document, layer: Layer, overrule: bool = False) -> Document:
    """A value that has changed in `base` since the layer was made stays, unless overruled."""
    result = dict(base)
    for key, change in layer.items():
        have = base.get(key, _ABSENT)
        if "was" in change:
            if overrule or change["was"] == _digest(have):
                result[key] = change.get("value", _ABSENT)
            continue
        if have is _ABSENT and change["is_new"]:
            have = {} if "table" in change else []
        if "table" in change and isinstance(have, dict):
            result[key] = applied(have, change["table"], overrule)
        elif "list" in change and isinstance(have, list):
            result[key] = list(applied(_keyed(have), change["list"], overrule).values())
    return {key: value for key, value in result.items() if value is not _ABSENT}


def _change(old: Any, new: Any) -> Layer | None:
    is_new = old is _ABSENT
    if isinstance(new, dict) and (is_new or isinstance(old, dict)):
        if not (is_new and any(isinstance(new.get(key), str | list) for key in _INDIVISIBLE)):
            below = between({} if is_new else old, new)
            return {"table": below, "is_new": is_new} if below or (is_new and not new) else None
    elif isinstance(new, list) and (is_new or isinstance(old, list)):
        before = _keyed([] if is_new else old)
        below = between(before, _keyed(new))
        # Arguments have an order, which adding at the end may not give.
        if list(applied(before, below).values()) == new:
            return {"list": below, "is_new": is_new}
    return {"was": _digest(old)} | ({} if new is _ABSENT else {"value": new})


def _keyed(items: list[Any]) -> Document:
    """A table in a list is known by its name, and all else by its content."""
    keyed: Document = {}
    seen: dict[str, int] = {}
    for item in items:
        key = _digest(item.get("name", item.get("id", item)) if isinstance(item, dict) else item)
        seen[key] = seen.get(key, 0) + 1
        keyed[f"{key}.{seen[key]}"] = item
    return keyed


def _digest(value: Any) -> str:
    if value is _ABSENT:
        return ""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]
