"""Changes settings in a copy of a config file, and leaves its comments and layout alone."""

from flar.adapters.git.scratch import Scratch
from flar.adapters.linux.safefs import ROOT
from flar.domain.gitconfig import render
from flar.domain.gitsettings import Values

_MAX_CONFIG = 32 << 20


def edited(scratch: Scratch, content: bytes, changes: Values) -> bytes:
    path = f"{scratch.folder()}/config"
    ROOT.write(path, content)
    listing = scratch.git("config", "-f", path, "--no-includes", "--name-only", "-lz")
    present = set(listing.decode(errors="surrogateescape").split("\0"))
    sections = {key.rpartition(".")[0] for key in present}
    appended = []
    for key, values in changes.items():
        if key.rpartition(".")[0] not in sections:
            appended += [(key, value) for value in values]
        elif values:
            scratch.git("config", "-f", path, "--replace-all", "--", key, values[0])
            for value in values[1:]:
                scratch.git("config", "-f", path, "--add", "--", key, value)
        elif key in present:
            scratch.git("config", "-f", path, "--unset-all", "--", key)
    content = ROOT.read(path, _MAX_CONFIG)
    if not appended:
        return content
    by_section = sorted(appended, key=lambda entry: entry[0].rpartition(".")[0])
    return content + (b"" if content[-1:] in (b"", b"\n") else b"\n") + render(by_section)
