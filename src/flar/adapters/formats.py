"""Parsing and writing the JSON and TOML of config files and agents' settings."""

import json
import re

from flar.domain.documents import Document

MAX_DOCUMENT = 64 << 20


def parse(raw: bytes, format: str) -> Document:
    """Raises ValueError, with the line, for anything but a table. A blank file is an empty one."""
    text = raw.decode("utf-8-sig")
    try:
        if format == "toml":
            import tomllib

            return tomllib.loads(text)
        # Copilot starts its JSON with comment lines. Blanking them keeps the line numbers.
        text = re.sub(r"(?m)^[ \t]*//.*", "", text) if "//" in text else text
        document = json.loads(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it must hold one JSON object")
    return document


def parse_or_none(raw: bytes | None, format: str) -> Document | None:
    try:
        return None if raw is None else parse(raw, format)
    except ValueError:
        return None


def dump(document: Document, format: str) -> bytes:
    if format == "toml":
        import tomli_w

        return tomli_w.dumps(document).encode()
    return json.dumps(document).encode() + b"\n"
