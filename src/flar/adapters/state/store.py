"""flar's state for one agent and project. docs/history.md describes the layout."""

import fcntl
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from flar.adapters.linux.safefs import ABSENT, ROOT, RefusedFileError
from flar.adapters.parsing.validation import load_record, plain
from flar.domain.agent import Profile
from flar.domain.errors import FlarError, LiveRunError, SandboxError
from flar.domain.history import SeedRecord
from flar.domain.seeding import State
from flar.domain.workspace import Host, Workspace

FORMAT = 2
PROJECTS = "projects"
"""The owner of a project's own store: trust, run records, caches."""
RECORD, COVERS = "record.json", "covers"
_MAX_RECORD = 256 << 20


class FolderStore:
    def __init__(self, state_dir: str, owner: str, project: str) -> None:
        self.owner, self.project = owner, project
        self.path = f"{state_dir}/{owner}/{Workspace.at(project).key}"
        self.fork = f"{self.path}/fork"
        self.staging = f"{self.path}/staging"
        self.caches = f"{self.path}/caches"
        self.home = f"{self.fork}/home"
        self._state_dir = state_dir
        self._lock = -1

    def format(self) -> int | None:
        """None if there is no store. Only a project's own store differs between formats 1 and 2."""
        found = ROOT.read_or_none(f"{self.path}/format", 64)
        if found is None:
            return None
        if not found.strip().isdigit():
            raise SandboxError(
                f"{self.path}/format is damaged. If no newer flar made it, write 1 there."
            )
        if int(found) > FORMAT:
            raise SandboxError(f"{self.path} was written by a newer flar. Upgrade flar.")
        return int(found)

    def write_format(self) -> None:
        ROOT.write(f"{self.path}/format", b"%d\n" % FORMAT)

    def exists(self) -> bool:
        return self.format() is not None

    def state(self) -> State:
        return "seeded" if self.exists() and ROOT.kind(self.fork) == "dir" else "unseeded"

    def covers(self, wanted: set[str]) -> bool:
        return wanted <= self.names(f"fork/{COVERS}")

    def record(self) -> SeedRecord | None:
        if self.state() == "unseeded":
            return None
        try:
            return load_record(SeedRecord, ROOT.read(f"{self.fork}/{RECORD}", _MAX_RECORD))
        except (*ABSENT, RefusedFileError, ValueError) as error:
            raise FlarError(
                f"{self.fork}/{RECORD} is damaged ({error}). Copy what you need from "
                f"{self.home}, then run `flar forget -m {self.owner}`."
            ) from None

    def stage_record(self, record: SeedRecord, covers: set[str]) -> None:
        """Into `staging`, from where they move into the fork with what they describe."""
        ROOT.write(f"{self.staging}/{RECORD}", json.dumps(plain(record)).encode())
        self.write_names(f"staging/{COVERS}", self.names(f"fork/{COVERS}") | covers)

    def size(self) -> int:
        return ROOT.disk_usage(self.path)

    def cache_size(self) -> int:
        return ROOT.disk_usage(self.caches)

    def read(self, name: str) -> bytes | None:
        """One of flar's own records. No sandbox can reach these."""
        return ROOT.read_or_none(f"{self.path}/{name}", _MAX_RECORD)

    def write(self, name: str, content: bytes | None) -> None:
        if content == self.read(name):
            return
        if content is None:
            ROOT.unlink(f"{self.path}/{name}")
        else:
            self._create()
            ROOT.write(f"{self.path}/{name}", content)

    def names(self, record: str) -> set[str]:
        """A record that is a set of file names. Too plain to need validating on every launch."""
        return set(os.fsdecode(self.read(record) or b"").split("\0")) - {""}

    def write_names(self, record: str, names: set[str]) -> None:
        self.write(record, os.fsencode("\0".join(sorted(names))) or None)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Held by every run. The kernel lets go when the process dies."""
        with self._locked(fcntl.LOCK_SH):
            yield

    def has_one_user(self) -> bool:
        """Within `in_use` and `changing`: whether no other run is live."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        return True

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Held, within `in_use` or `alone`, while the fork is built or its links are reset."""
        with open(f"{self.path}/lock", "wb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def erase(self) -> None:
        """The store vanishes by one rename; what a kill leaves goes with the next erase."""
        folder = os.path.dirname(self.path)
        # A rename within one folder needs no room on the disk.
        ROOT.move(self.path, ROOT, f"{folder}/.trash{os.urandom(4).hex()}")
        for trash in list(ROOT.glob(".trash*", folder)):
            with suppress(FileNotFoundError):  # Another `forget` is deleting it too.
                ROOT.remove(trash)

    def erase_caches(self) -> None:
        ROOT.remove(self.caches)

    def _create(self) -> None:
        if not self.exists():
            try:
                ROOT.write(f"{self.path}/project", os.fsencode(self.project))
                self.write_format()
                os.chmod(self._state_dir, 0o700)
            except OSError as error:
                raise SandboxError(
                    f"cannot keep state in {self._state_dir}: {error.strerror}. "
                    "Make room there, or set XDG_STATE_HOME to a folder that you can write."
                ) from None

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        while True:
            self._create()
            outer, fd = self._lock, os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            self._lock = fd if outer < 0 else outer
            try:
                try:
                    fcntl.flock(fd, how)
                except BlockingIOError:
                    raise LiveRunError(self.project) from None
                # The store may have been erased while we waited.
                if (now := ROOT.stat(self.path)) and os.path.samestat(now, os.fstat(fd)):
                    yield
                    return
            finally:
                self._lock = outer
                os.close(fd)


class FolderStores:
    def __init__(self, host: Host) -> None:
        self._state_dir = host.state_dir
        self._made: dict[tuple[str, str], FolderStore] = {}

    def of(self, profile: Profile | None, workspace: Workspace) -> FolderStore:
        """Raises for a store of a newer format."""
        key = (profile.name if profile else PROJECTS, workspace.root)
        if key not in self._made:
            store = FolderStore(self._state_dir, *key)
            store.exists()
            self._made[key] = store
        return self._made[key]

    def path_of(self, workspace: Workspace) -> str:
        """Of the project's own store, which need not exist."""
        return f"{self._state_dir}/{PROJECTS}/{workspace.key}"

    def all(
        self, on_error: Callable[[str], object] | None = None, owner: str = "*"
    ) -> Iterator[FolderStore]:
        """A store that is damaged or newer raises or, with `on_error`, is named and passed over."""
        for marker in ROOT.glob(f"{owner}/*/project", self._state_dir):
            path = os.path.dirname(marker)
            try:
                project = os.fsdecode(ROOT.read_or_none(marker, 64 * 1024) or b"")
            except RefusedFileError:
                continue
            store = FolderStore(self._state_dir, path.split("/")[-2], project)
            # Go flar's stores lie here too, and a sandbox could have written anything into them.
            try:
                is_ours = store.path == path and store.exists()
            except SandboxError as error:
                if on_error is None:
                    raise
                on_error(str(error))
                continue
            if is_ours:
                yield store

    def projects(self, on_error: Callable[[str], object] | None = None) -> list[Workspace]:
        return [Workspace.at(store.project) for store in self.all(on_error, PROJECTS)]
