"""A JSON file that is a list of named entries, read and written as a table by those names."""

import json
from typing import Any

from flar.domain.documents import Document


def to_table(raw: bytes, field: str) -> bytes:
    """The JSON of the table. Of two entries with one name, the later counts. Raises ValueError."""
    text = raw.decode("utf-8-sig")
    try:
        entries = json.loads(text) if text.strip() else []
        if not isinstance(entries, list) or not all(_is_named(each, field) for each in entries):
            raise ValueError(f"it must hold a list of objects, each with a {field}")
        return json.dumps({entry[field]: entry for entry in entries}).encode()
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def to_list(table: Document, field: str) -> bytes:
    entries = [{field: name, **entry} for name, entry in table.items()]
    return json.dumps(entries, indent=2).encode()


def _is_named(entry: Any, field: str) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(field), str)
