"""Reading a file that the guard judges."""

from flar.adapters.linux.safefs import ROOT, RefusedFileError


def small_file(path: str, limit: int) -> bytes | None:
    """None for anything but a small regular file that can be read."""
    try:
        return ROOT.read_or_none(path, limit)
    except (RefusedFileError, PermissionError):
        return None
