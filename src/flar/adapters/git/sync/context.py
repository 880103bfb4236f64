"""What the parts of one pass over a repository share."""

import time
from contextlib import ExitStack
from functools import cached_property

from flar.adapters.git.client import MAX_CONFIG
from flar.adapters.git.gitdir import UNREADABLE
from flar.adapters.git.mirror import Disarm, Mirror
from flar.adapters.git.scratch import Scratch
from flar.adapters.git.sync.changes import Changes
from flar.adapters.git.sync.objects import Objects
from flar.domain.gitconfig import Entry, is_true
from flar.domain.gitlayout import Conditions, Repository
from flar.domain.gitrefs import is_valid_value
from flar.domain.paths import within

_SETTLING_SECONDS = 0.02


class WreckedError(Exception):
    """The private directory is no longer a repository."""


class Context(ExitStack):
    def __init__(
        self,
        mirror: Mirror,
        repository: Repository,
        conditions: Conditions,
        changes: Changes,
        objects: Objects,
        disarm: Disarm | None,
    ) -> None:
        super().__init__()
        self.mirror, self.repository, self.conditions = mirror, repository, conditions
        self.host, self.private, self.journal = mirror.host, mirror.private, mirror.journal
        self.changes, self.objects, self.disarm = changes, objects, disarm
        self._has_waited = False

    def host_config(self, name: str = "config") -> list[Entry]:
        """Nothing if git would not read it either."""
        try:
            return self.mirror.git.entries(self.host.read(name, MAX_CONFIG) or b"") or []
        except UNREADABLE:
            return []

    @cached_property
    def settings(self) -> dict[str, str]:
        return dict(self.host_config())

    @property
    def is_partial(self) -> bool:
        promisors = (value for key, value in self.settings.items() if key.endswith(".promisor"))
        return "extensions.partialclone" in self.settings or any(map(is_true, promisors))

    @property
    def is_reftable(self) -> bool:
        return self.settings.get("extensions.refstorage") == "reftable"

    @cached_property
    def scratch(self) -> Scratch:
        is_sha256 = self.settings.get("extensions.objectformat") == "sha256"
        parent, objects = f"{self.mirror.folder}/scratch", f"{self.host.path}/objects"
        scratch = Scratch(self.mirror.git.program, parent, objects, is_sha256)
        self.callback(scratch.close)
        return scratch

    @property
    def areas(self) -> dict[str, str]:
        """The checkouts whose HEAD, index and state cross both ways, each with its top."""
        linked = {area: top for area, top in self.journal["worktrees"].items() if top}
        return {"": self.repository.top, **linked} if self.repository.owns_head else linked

    def masks(self, top: str) -> frozenset[str]:
        below = (path for path in self.conditions.masks if top and within(path, top))
        return frozenset(path[len(top) + 1 :] for path in below if path != top)

    def is_withheld(self, path: str) -> bool:
        full = f"{self.repository.gitdir}/{path}"
        return any(within(full, each) for each in self.conditions.withheld)

    def has_new(self, what: str, value: object) -> bool:
        """Whether a fact about the runs differs from what `what` was last made for."""
        return bool(self.journal["made for"].get(what) != (value or None))

    def require_intact(self) -> None:
        try:
            head = (self.private.read("HEAD", 4096) or b"").decode(errors="replace").strip()
            alternates = self.private.read("objects/info/alternates", 1 << 20) or b""
        except UNREADABLE:
            raise WreckedError from None
        # git removes none of these.
        kinds = [self.private.tree.kind(name) for name in ("config", "packed-refs", "refs/heads")]
        is_head = head.startswith("ref: refs/") or is_valid_value(head)
        if kinds != ["file", "file", "dir"] or not is_head or b"flar-host" not in alternates:
            raise WreckedError

    def before_deleting(self) -> None:
        """What is missing inside may be the start of an `rm -rf`."""
        if not self.conditions.is_idle and not self._has_waited:
            self._has_waited = True
            time.sleep(_SETTLING_SECONDS)
        self.require_intact()

    def deliver_objects(self) -> None:
        self.objects.deliver(self.scratch, self.is_partial)

    def tell(self, text: str) -> None:
        self.changes.tell(f"in {self.repository.top or self.repository.gitdir}, {text}")
