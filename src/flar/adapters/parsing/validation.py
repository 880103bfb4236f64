"""Turns what comes from outside into the domain's records, by way of pydantic.

Importing pydantic takes as long as the rest of a launch. So a document that has passed is noted
under the digest of its bytes, and the same bytes are not validated again.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

from flar import __version__
from flar.adapters.linux.safefs import ROOT
from flar.domain.documents import Document
from flar.domain.workspace import CACHE

T = TypeVar("T")


@cache
def _adapter(shape: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(shape)


def validate(shape: type[T], text: str | bytes) -> T:
    """Raises ValueError, naming the key, unless the JSON `text` has the given shape."""
    from pydantic import ValidationError

    try:
        record: T = _adapter(cast(Any, shape)).validate_json(text, strict=True)
        return record
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            raise ValueError(f"unknown key {key!r}") from None
        raise ValueError(f"{key}: {first['msg']}" if key else first["msg"]) from None


def load_record(shape: type[T], raw: bytes) -> T:
    """One of flar's stored records. File names in it need not be UTF-8, which pydantic demands."""
    validate(shape, re.sub(rb"\\ud[89a-f]", rb"\\u00", raw))
    record: T = build(shape, json.loads(raw))
    return record


def plain(value: Any) -> Any:
    """A record as JSON data, with objects for named tuples."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, tuple | list) else value


class Validator:
    def __init__(self, state_dir: str, remember: bool) -> None:
        self._state_dir, self._remember = state_dir, remember

    def load(
        self, shape: type[T], raw: bytes, parse: Callable[[bytes], Document], trusted: bool = False
    ) -> T:
        """For TOML, which is slow to parse too, so the note holds the parsed document.

        `trusted` is for files of the package itself, which its tests validate.
        """
        note = self._note(shape, raw)
        with suppress(OSError, ValueError), open(note, "rb") as file:  # It is only a cache.
            known: T = build(shape, json.load(file))
            return known
        document = parse(raw)
        text = json.dumps(document, default=str).encode()
        record: T = build(shape, document) if trusted else validate(shape, text)
        self._write(note, text)
        return record

    def check(self, shape: type[T], raw: bytes, parse: Callable[[bytes], Document]) -> T:
        """For a file that may hold secrets. Its note is empty."""
        note, document = self._note(shape, raw), parse(raw)
        if not os.path.exists(note):
            validate(shape, json.dumps(document).encode())
            self._write(note, b"")
        record: T = build(shape, document)
        return record

    def _note(self, shape: type, raw: bytes) -> str:
        digest = hashlib.sha256(f"{__version__} {shape.__name__} ".encode() + raw).hexdigest()
        return f"{self._state_dir}/{CACHE}/valid/{digest}"

    def _write(self, note: str, content: bytes) -> None:
        if self._remember:
            with suppress(OSError):  # Without the note, the next launch validates again.
                os.makedirs(self._state_dir, 0o700, exist_ok=True)
                ROOT.write(note, content)


def build(shape: Any, data: Any) -> Any:
    """The record for data that is known to have its shape."""
    if not isinstance(data, (list, dict)):
        return data
    if fields := getattr(shape, "_fields", None):
        items = data.items() if isinstance(data, dict) else zip(fields, data, strict=False)
        return shape(**{key: build(shape.__annotations__[key], item) for key, item in items})
    inner = getattr(shape, "__args__", (Any, Any))
    if type(None) in inner:
        return build(inner[0], data)
    if isinstance(data, dict):
        return {key: build(inner[1], item) for key, item in data.items()}
    if shape is Any or inner[0] is str:
        return data if shape is Any else tuple(data)
    return tuple(build(inner[0], item) for item in data)
