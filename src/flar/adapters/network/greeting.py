"""The name that a client itself gives at the start of a connection, in TLS or in HTTP.

It only chooses among an address's names, so the reading can be lax. `ssl` is no help: it prints a
traceback for a name that is not ASCII.
"""

import re
import socket
from collections.abc import Sequence

import trio
from trio.socket import SocketType

# This long is lost where the server speaks first, and its address has several names.
_WAIT_SECONDS = 0.25
# On the web's ports the client speaks first, but a busy one may take its time.
_WEB_PORTS, _WEB_WAIT_SECONDS = (80, 443), 30
_MAX_SIZE = 16 * 1024


async def chosen_by(client: SocketType, names: Sequence[str], port: int) -> str:
    """Takes no bytes from the connection."""
    data = b""
    with trio.move_on_after(_WEB_WAIT_SECONDS if port in _WEB_PORTS else _WAIT_SECONDS):
        data = await client.recv(_MAX_SIZE, socket.MSG_PEEK)
    return named_in(data, names)


def named_in(data: bytes, names: Sequence[str]) -> str:
    """The first, if the client gives none of them."""
    data = data.lower()
    header = re.search(rb"\r\nhost:[ \t]*([\w.-]+)", data)
    for name in names:
        raw = name.encode()
        # In TLS's server_name extension, a name follows its type, 0, and its length.
        if (header and header[1].rstrip(b".") == raw) or (
            len(raw).to_bytes(3) + raw
        ).lower() in data:
            return name
    return names[0]
