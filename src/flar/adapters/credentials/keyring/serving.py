"""The private keyring, as a service of a run."""

import os
import socket
from typing import TYPE_CHECKING

from flar.adapters.linux.safefs import by_descriptor
from flar.adapters.sandbox.live import LiveSandbox
from flar.domain.plan import bus_path
from flar.domain.run import Report

if TYPE_CHECKING:
    from flar.adapters.sandbox.loop import Loop

MAX_CONNECTIONS = 32


class KeyringService:
    def open(self, sandbox: LiveSandbox) -> None:
        self._secrets = sandbox.plan.secrets
        if not self._secrets:
            return
        folder, name = os.path.split(bus_path(sandbox.plan.home))
        self._listener = socket.socket(socket.AF_UNIX)
        with sandbox.root.sub(folder) as private:
            self._listener.bind(f"{by_descriptor(private.fd)}/{name}")
        self._listener.listen()
        sandbox.listeners.append(self._listener)

    async def serve(self, loop: "Loop") -> None:
        if not self._secrets:
            return
        from flar.adapters.credentials.keyring.bus import Bus

        bus, active = Bus(self._secrets), set[object]()

        def accept(fd: int) -> None:
            if len(active) < MAX_CONNECTIONS:
                loop.handle(bus.serve, active, fd)
            else:
                os.close(fd)

        loop.relay.listen(self._listener, accept)

    def close(self, report: Report) -> None:
        pass
