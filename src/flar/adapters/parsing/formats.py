"""Parsing and writing the JSON and TOML of config files and agents' settings."""

import json
from typing import Any

from flar.domain.documents import Document

MAX_DOCUMENT = 64 << 20
_MAX_JSONC = 256 * 1024
_MAX_DEPTH = 50


def parse(raw: bytes, format: str) -> Document:
    """Raises ValueError, with the line, for anything but a table. A blank file is an empty one."""
    text = raw.decode("utf-8-sig")
    try:
        if format == "toml":
            # Codex takes TOML 1.1, which the standard library does not.
            import tomli

            return tomli.loads(text)
        if format == "jsonc":
            import json5

            document = json5.loads(text) if text.strip() else {}
        else:
            document = json.loads(text) if text.strip() else {}
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(document, dict):
        raise ValueError("it must hold one JSON object")
    return document


def parse_untrusted(raw: bytes | None, format: str) -> Document | None:
    """None for what is malformed, or too slow to parse, or too deep to work on."""
    if raw is None or (format == "jsonc" and len(raw) > _MAX_JSONC):
        return None
    try:
        level: list[Any] = [document := parse(raw, format)]
    except ValueError:
        return None
    for _ in range(_MAX_DEPTH):
        nodes = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for node in nodes for child in node if isinstance(child, dict | list)]
    return None if level else document


def dump(document: Document, format: str) -> bytes:
    if format == "toml":
        import tomli_w

        return tomli_w.dumps(document).encode()
    return json.dumps(document).encode() + b"\n"
