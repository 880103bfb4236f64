"""What is an image, and which pasted text names one."""

import re
from contextlib import suppress

MAX_IMAGE, MAX_IMAGES_IN_A_PASTE = 32 << 20, 20
_SIGNATURES = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "webp": rb"(?s)RIFF....WEBP",
    "gif": rb"GIF8[79]a",
}
FORMATS = tuple(_SIGNATURES)
_SUFFIX = r"\.(?:png|jpe?g|webp|gif)"


def format_of(content: bytes) -> str | None:
    return next((name for name, start in _SIGNATURES.items() if re.match(start, content)), None)


def may_name_images(text: str) -> bool:
    """Also if it would once a terminal has dropped blanks or unusual characters from it."""
    return bool(
        re.fullmatch(rf"""(?i)['"]?(?:~?/|file:).*{_SUFFIX}['"]?""", re.sub("[^!-~]+", "", text))
    )


def readings(text: str, home: str) -> list[list[str]]:
    """The lists of paths that a paste may mean: one on each line, or words as a shell reads them.

    Text with anything else in it names none.
    """
    if not may_name_images(text):
        return []
    import shlex

    ways = [[line.strip() for line in text.strip().splitlines() if line.strip()]]
    with suppress(ValueError):  # A quote is not closed, so it is part of a name.
        ways.append(shlex.split(text))
    paths = ([_path(word, home) for word in words] for words in ways)
    return [each for each in paths if all(each) and len(each) <= MAX_IMAGES_IN_A_PASTE]


def _path(word: str, home: str) -> str:
    from urllib.parse import unquote

    if address := re.fullmatch("file://(?:localhost)?(/.*)", word):
        word = unquote(address[1], errors="surrogateescape")
    elif word.startswith("~/"):
        word = home + word[1:]
    return word if re.fullmatch(rf"(?i)/[^\0]*{_SUFFIX}", word) else ""
