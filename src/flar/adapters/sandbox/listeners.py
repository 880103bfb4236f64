"""Listening sockets on loopback: the host's, or the sandbox's."""

import errno
import os
import socket
from collections.abc import Callable
from typing import NamedTuple

from flar.adapters.network.tuning import tune
from flar.domain.errors import SandboxError
from flar.domain.plan import Plan

IP_FREEBIND = 15
_BACKLOG = 4096


class OnHost(NamedTuple):
    """Listeners on the host's own loopback."""

    proxy: list[socket.socket]
    published: list[socket.socket]


def on_loopback(
    port: int, new: Callable[[int], socket.socket] = socket.socket
) -> list[socket.socket]:
    """Listeners on both loopback addresses. In a new namespace these may not be up yet."""
    listeners = []
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            made = new(family)
            made.setsockopt(socket.SOL_IP, IP_FREEBIND, 1)
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            tune(made, is_local=True)
            made.bind((address, port))
            made.listen(_BACKLOG)
            listeners.append(made)
        except OSError as error:
            # IPv6 may be switched off.
            if family == socket.AF_INET or error.errno == errno.EADDRINUSE:
                raise
    return listeners


def listen_on_host(plan: Plan) -> tuple[Plan, OnHost]:
    """On the host's network the proxy takes any free port, so the plan learns it only now."""
    published = []
    for port in plan.published:
        try:
            published += on_loopback(port)
        except OSError as error:
            remedy = "Stop what listens there" if error.errno == errno.EADDRINUSE else "Drop it"
            raise SandboxError(
                f"cannot publish port {port}: {error.strerror}. {remedy}, or use another port."
            ) from None
    if plan.proxy_port != 0:
        return plan, OnHost([], published)
    proxy = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
    tune(proxy, is_local=True)
    plan = plan.with_proxy(proxy.getsockname()[1], f"flar:{os.urandom(16).hex()}")
    return plan, OnHost([proxy], published)
