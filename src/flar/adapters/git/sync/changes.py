"""Which files have changed on each side since they were last dealt with."""

from flar.adapters.git.gitdir import GitDir
from flar.adapters.git.journal import Journal
from flar.adapters.git.mirror import Mirror, Touched


class Changes:
    def __init__(self, mirror: Mirror, touched: Touched | None) -> None:
        self._mirror, self._journal = mirror, mirror.journal
        self.host = _changed(mirror.host, self._journal, "host", touched and touched[0])
        self.private = _changed(mirror.private, self._journal, "private", touched and touched[1])
        self._postponed: set[str] = set()
        self.is_full_scan = touched is None
        mirror.undelivered = []

    @property
    def all(self) -> set[str]:
        return self.host | self.private

    def postpone(self, *paths: str, locked: str = "") -> None:
        """Leaves these for a later pass. `locked` is a file that the host's side was busy with."""
        self._postponed.update(paths)
        if locked:
            self._mirror.undelivered.append(locked)

    def tell(self, text: str) -> None:
        """The user hears it when a run finishes."""
        self._journal.set("unsaid", text, True)

    def record(self) -> None:
        journal, mirror = self._journal, self._mirror
        for side, gitdir, paths in (
            ("host", mirror.host, self.host),
            ("private", mirror.private, self.private),
        ):
            for path in paths | self._postponed:
                journal.set(f"seen.{side}", path, gitdir.stamps.get(path))
                is_due = path in self._postponed or path in gitdir.recent
                journal.set(f"again.{side}", path, is_due or None)
        mirror.is_pending = bool(self._postponed)


def _changed(gitdir: GitDir, journal: Journal, side: str, touched: set[str] | None) -> set[str]:
    seen, again = journal[f"seen.{side}"], set(journal[f"again.{side}"])
    if touched is None:
        return again | {path for path, _ in seen.items() ^ gitdir.stamps.items()}
    return touched | gitdir.rescan(again - touched)
