"""The project's private files: what runs wrote where the host would obey it unseen.

Each set of privileges has a folder. Its versions are in `files`, and the user's from that time in
`bases`.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress

from flar.adapters.linux.safefs import ROOT
from flar.adapters.review.places import read_file
from flar.adapters.snapshots import records
from flar.adapters.snapshots.store import Mounted, SnapshotStore
from flar.domain import private_files
from flar.domain.manifest import MAX_DEPTH
from flar.domain.private_files import Privileges
from flar.domain.run import Run


class PrivateFiles:
    def __init__(self, store: SnapshotStore, run: Run, described: bytes = b"") -> None:
        """`described` is from the launch: a file must not gain by a later `flar allow`."""
        self._top, self._run, self._root = store.private, run, run.workspace.root
        self._registry = f"{store.folder}/placeholders"
        self._privileges = private_files.privileges_of(run)
        self.described = (
            described or json.dumps([run.agent, *map(sorted, self._privileges[1:])]).encode()
        )
        owner = "gate" if run.kind == "gate" else run.agent or "exec"
        self.name = f"{owner}-{hashlib.sha256(self.described).hexdigest()[:8]}"
        self.files = f"{self._top}/{self.name}/files"
        self.aside = f"{self._top}/set-aside/{run.id}"

    def versions(self) -> tuple[dict[str, str], list[str]]:
        """By path, the folder of the newest version that applies. Then the paths of which this
        agent has only versions from runs that held less.
        """
        found, withheld = [], set()
        for folder, writer in self._writers():
            for path, kind in ROOT.walk(f"{folder}/files", MAX_DEPTH + 1):
                status, name = ROOT.stat(path), path[len(f"{folder}/files/") :]
                if kind == "file" and status and writer.covers(self._privileges):
                    found.append((status.st_mtime_ns, name, folder))
                elif kind == "file":
                    withheld.add(name)
        applying = {name: folder for _, name, folder in sorted(found)}
        return applying, sorted(withheld - applying.keys())

    def keep(self, path: str, content: bytes, mode: int, users: bytes | None) -> None:
        folder = f"{self._top}/{self.name}"
        if not ROOT.stat(f"{folder}/privileges.json"):
            ROOT.write(f"{folder}/privileges.json", self.described)
        ROOT.clear(f"{folder}/bases/{path}", "file")
        if users is None:
            ROOT.unlink(f"{folder}/bases/{path}")
        else:
            ROOT.write(f"{folder}/bases/{path}", users)
        ROOT.clear(f"{self.files}/{path}", "file")
        ROOT.write(f"{self.files}/{path}", content, mode & 0o755 | 0o600)

    # Mount points

    def prepare(self, mounted: Mapping[str, Mounted]) -> None:
        """Within the store's lock. A mount needs a file to lie on, so some get a placeholder."""
        for path, each in mounted.items():
            own = ROOT.stat(f"{self._root}/{path}")
            is_program = (own and own.st_mode & 0o100) or each.given.startswith(b"#!")
            ROOT.write(each.source, each.given, 0o755 if is_program else 0o644)
            if own is None:
                steps = path.split("/")
                way = ("/".join(steps[: depth + 1]) for depth in range(len(steps)))
                new = [step for step in way if not ROOT.stat(f"{self._root}/{step}")]
                records.save(self._registry, list(dict.fromkeys((*self.placeholders(), *new))))
                ROOT.write(f"{self._root}/{path}", private_files.placeholder(path), 0o644)

    def placeholders(self) -> list[str]:
        """Files and folders that flar has made and that are still as it made them."""
        return [
            path
            for path in records.load_cache(self._registry) or ()
            if ROOT.kind(f"{self._root}/{path}") == "dir"
            or read_file(f"{self._root}/{path}") == private_files.placeholder(path)
        ]

    def remove_placeholders(self) -> None:
        """Only when no other run is open: deleting a mount point ends the mount."""
        for path in reversed(self.placeholders()):
            if not ROOT.entries(f"{self._root}/{path}"):
                ROOT.remove(f"{self._root}/{path}")
        ROOT.unlink(self._registry)

    def _writers(self) -> Iterator[tuple[str, Privileges]]:
        for name, _ in ROOT.entries(self._top) if self._run.kind != "gate" else ():
            described = read_file(f"{self._top}/{name}/privileges.json") or b""
            # A version whose writer is unknown applies to no run.
            with suppress(ValueError):
                agent, granted, withheld = json.loads(described)
                if agent == self._privileges.agent:
                    yield (
                        f"{self._top}/{name}",
                        Privileges(agent, frozenset(granted), frozenset(withheld)),
                    )
