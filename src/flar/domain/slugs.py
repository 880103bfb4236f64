"""The names that agents give to a project's folder of transcripts."""

import re
import string
import struct

# No folder has a longer name, and to look for one is an error.
_MAX_NAME = 255
_BASE36 = string.digits + string.ascii_lowercase


def dashed(path: str, rule: str) -> str:
    """The slug before it is cut to length."""
    if rule == "separators":
        return re.sub(r"[/\\:]", "-", path)
    # JavaScript counts UTF-16 units, so a character beyond the BMP becomes two dashes.
    return re.sub(r"[^A-Za-z0-9]", lambda found: "--" if found[0] > "\uffff" else "-", path)


def slug(path: str, rule: str) -> str:
    whole = dashed(path, rule)
    if rule == "separators":
        raw = whole.encode(errors="surrogateescape")
        if len(raw) <= _MAX_NAME:
            return whole
        return f"{raw[:238].decode(errors='ignore')}-{_fnv1a(raw):016x}"
    if rule == "uncut":
        return whole[:_MAX_NAME]
    return whole if len(whole) <= 200 else f"{whole[:200]}-{_java_hash(path)}"


def resolves_links(rule: str) -> bool:
    """Whether the agent takes the real path, or `$PWD` as it is."""
    return rule != "separators"


def go_flar_slug(path: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "-", path)[:_MAX_NAME]


def _fnv1a(raw: bytes) -> int:
    value = 0xCBF29CE484222325
    for byte in raw:
        value = ((value ^ byte) * 0x100000001B3) % 2**64
    return value


def _java_hash(path: str) -> str:
    value = 0
    for (unit,) in struct.iter_unpack("<H", path.encode("utf-16-le", "surrogatepass")):
        value = (value * 31 + unit) % 2**32
    value = min(value, 2**32 - value)
    digits = ""
    while value:
        value, digit = divmod(value, 36)
        digits = _BASE36[digit] + digits
    return digits or "0"
