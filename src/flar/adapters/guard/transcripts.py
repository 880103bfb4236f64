"""Links and pipes left in a shared transcript folder, where an unsandboxed agent would use them."""

import os
from collections.abc import Iterator

from flar.adapters.linux.safefs import ASIDE, ROOT
from flar.domain.autorun import Finding


def disarm_links(folder: str, since_ns: int) -> Iterator[Finding]:
    for path, kind in list(ROOT.walk(folder, files=False)):
        status = (
            ROOT.stat(path) if kind not in ("file", "dir") and ASIDE not in path[-25:] else None
        )
        if status is None or (kind != "deep" and status.st_ctime_ns < since_ns):
            continue
        target = ROOT.link_text(path) if kind == "link" else None
        aside = ROOT.set_aside(path)
        if target is not None:
            # Under any name a link still leads out, so it becomes a note of where it led.
            ROOT.write(aside, os.fsencode(target) + b"\n")
        yield Finding(path, "was not a plain file or folder", aside)
