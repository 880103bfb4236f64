"""Serves the private keyring on the sandbox's bus socket."""

from collections.abc import Iterable
from itertools import count

from trio.socket import SocketType

from flar.adapters.credentials.keyring.service import Vault
from flar.adapters.credentials.keyring.wire import Connection
from flar.adapters.network.sockets import send_all
from flar.domain.plan import Secret


class Bus:
    def __init__(self, secrets: Iterable[Secret]) -> None:
        self._vault = Vault(secrets)
        self._numbers = count(1)

    async def serve(self, client: SocketType) -> None:
        connection = Connection(self._vault, next(self._numbers))
        while data := await client.recv(1 << 16):
            for reply in connection.receive(data):
                await send_all(client, reply)
