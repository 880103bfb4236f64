"""The host's own login, in a file or in the keyring."""

import fcntl
import json
import os
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from flar.adapters.credentials import keyed_lists
from flar.adapters.credentials.locks import holding
from flar.adapters.linux.safefs import ROOT, resolve_links
from flar.adapters.parsing import formats
from flar.domain import documents, refresh
from flar.domain.documents import Document
from flar.domain.refresh import RefreshPlan
from flar.domain.workspace import Host

_SAVE_LOCK_SECONDS = 15
_LEASE_TRIES = 10
_ROOM = 64 * 1024


class HostLogin:
    def __init__(self, plan: RefreshPlan, host: Host) -> None:
        self._item, self._rules = plan.item, plan.rules
        self._path = resolve_links(plan.file)[1]
        self._save_locks = refresh.filled(plan.rules.save_locks, plan, host.home)
        self.own_lock = refresh.own_lock(plan, self._path, host.state_dir)
        self._table, self._keyed_by = plan.table, plan.keyed_by
        self._leased: int | None = None
        if self._item:
            from flar.adapters.credentials.keyring.client import HostKeyring

            self._keyring = HostKeyring(host)

    def read(self) -> Document:
        """Empty if it is gone. Raises OSError, ValueError or KeyringError."""
        return self._within(self._read_all())

    def _within(self, whole: Document) -> Document:
        try:
            table = documents.at(whole, self._table)
        except (LookupError, TypeError):
            return {}
        return table if isinstance(table, dict) else {}

    def _read_all(self) -> Document:
        if self._item:
            return formats.parse(self._keyring.read([self._item], unlock=True)[0].value, "json")
        if self._leased is not None and os.fstat(self._leased).st_nlink:
            raw = os.pread(self._leased, os.fstat(self._leased).st_size, 0)
        else:
            raw = ROOT.read(self._path, formats.MAX_DOCUMENT)
        if self._keyed_by:
            raw = keyed_lists.to_table(raw, self._keyed_by)
        return formats.parse(raw, "json")

    @contextmanager
    def keeping_readers_waiting(self) -> Iterator[None]:
        """For an agent that no lock would stop: by a lease, the kernel holds up its `open`."""
        if self._item or not self._rules.asks_unlocked:
            yield
            return
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        with open(self._path, "r+b") as file:
            for _ in range(_LEASE_TRIES):
                with suppress(OSError):  # It is open elsewhere, or cannot be leased.
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    break
                time.sleep(0.01)
            self._leased = file.fileno()
            try:
                yield
            finally:
                self._leased = None

    def check_room(self) -> None:
        """A token is spent only if its successor can be saved."""
        if not self._item:
            with tempfile.TemporaryFile(dir=os.path.dirname(self._path)) as trial:
                os.posix_fallocate(trial.fileno(), 0, os.stat(self._path).st_size + _ROOM)

    def update(self, change: Callable[[Document], Document]) -> Document:
        """Returns the login as it was saved."""
        with ExitStack() as locks:
            # The old token is spent by now, so the new one is saved even without the lock.
            with suppress(OSError):
                locks.enter_context(holding(self._save_locks, _SAVE_LOCK_SECONDS))
            whole = self._read_all()
            login = self._within(whole)
            login.update(change(login))
            if self._keyed_by:
                content = keyed_lists.to_list(whole, self._keyed_by)
            else:
                content = json.dumps(whole, indent=2).encode()
            if self._item:
                self._keyring.write(self._item, content)
                return login
            with ROOT.replacing(self._path) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self._leased is not None:
                # Those who wait have found the old file already.
                os.pwrite(self._leased, content, 0)
                os.ftruncate(self._leased, len(content))
        return login
