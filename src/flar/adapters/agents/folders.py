"""The folders to which the user has moved parts of an agent's state."""

from flar.adapters.linux.safefs import ABSENT, ROOT, RefusedFileError, resolve_links
from flar.adapters.parsing import formats
from flar.domain.documents import strings
from flar.domain.paths import absolute
from flar.domain.workspace import Host

_MAX_SETTINGS = 16 << 20


def moved_folder(where: str, home: str, host: Host) -> str:
    """`where` is `$NAME`, or `FILE:KEY` in the agent's `home`. Empty if that is not set."""
    if where.startswith("$"):
        value, start = host.environ.get(where[1:], "").strip(), host.cwd
    else:
        value, start = _setting(home, *where.split(":", 1)), home
    return value and absolute(value, start, host.home)


def _setting(home: str, name: str, key: str) -> str:
    """Empty also for a file that is broken or closed: the agent then reports that itself."""
    try:
        raw = ROOT.read(resolve_links(f"{home}/{name}")[1], _MAX_SETTINGS)
    except (*ABSENT, RefusedFileError, PermissionError):
        return ""
    if key.rpartition(".")[2].encode() not in raw:
        return ""  # That spares loading a parser.
    return next(iter(strings(formats.parse_untrusted(raw, name.rpartition(".")[2]), key)), "")
