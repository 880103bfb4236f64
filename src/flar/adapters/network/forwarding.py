"""`-allow-port`: a port on the host's loopback, at the same port inside."""

import logging

from trio.socket import SocketType

from flar.adapters.network.dialling import LOOPBACK, connect, tune
from flar.adapters.network.relay import relay, reset

log = logging.getLogger(__name__)


async def forward(port: int, client: SocketType) -> None:
    tune(client)
    try:
        service = await connect(LOOPBACK, port)
    except OSError:
        log.info("nothing listens on the host's port %d", port)
        reset(client)
        return
    with service:
        await relay(client, service)
