"""The sockets and files with which flar furnishes a sandbox before the agent starts."""

import os
import socket
from typing import NamedTuple

from flar.adapters.linux.polling import readable
from flar.adapters.linux.safefs import Tree, by_descriptor
from flar.adapters.sandbox.listeners import OnHost, on_loopback
from flar.adapters.sandbox.namespaces import Insider
from flar.domain.connections import ConnectionLog
from flar.domain.mounts import Layout
from flar.domain.plan import Plan, bus_path, private_folder
from flar.domain.ports import Loan
from flar.domain.workspace import Host


class Services(NamedTuple):
    """What the host process serves until `ended` becomes readable."""

    host: Host
    plan: Plan
    listeners: list[socket.socket]
    published: list[socket.socket]
    inner: Insider | None
    bus: socket.socket | None
    ended: int
    loan: Loan | None
    connections: ConnectionLog

    @property
    def doors(self) -> list[int]:
        return [each.fileno() for each in (*self.listeners, *self.published, self.bus) if each]

    def is_over(self, seconds: float = 0) -> bool:
        """Whether the agent has ended, or does so in time, and no connection waits."""
        return readable([self.ended, *self.doors], seconds) == [self.ended]


def insider_for(plan: Plan, host: Host) -> Insider | None:
    has_doors = plan.proxy_port or plan.routes.egress.ports or plan.published
    has_network = bool(has_doors) and plan.network != "host"
    return (
        Insider(has_network, seals_devices=host.uid == 0) if has_network or host.uid == 0 else None
    )


def furnish(
    host: Host,
    plan: Plan,
    on_host: OnHost,
    inner: Insider | None,
    root: Tree,
    ended: int,
    loan: Loan | None,
    connections: ConnectionLog,
) -> Services:
    """Puts the private files and sockets into the sandbox's own memory, where they end with it."""
    home = root.sub(plan.home)
    root.make_folder(private_folder(plan.home))
    layout = Layout(plan.mounts)
    for file in plan.files:
        # With --ro or --rw the place may be the host's own; then the host's file stands.
        if (holder := layout.holding(file.path)) and holder.kind == "tmpfs":
            root.write(file.path, file.content)
    if loan:
        loan.attach(home.fd)
    bus = None
    if plan.secrets:
        folder, name = os.path.split(bus_path(plan.home))
        with root.sub(folder) as private:
            bus = socket.socket(socket.AF_UNIX)
            bus.bind(f"{by_descriptor(private.fd)}/{name}")
            bus.listen()
    listeners = list(on_host.proxy)
    if inner:
        inner.await_arrival()
        # Early connections wait in the backlog.
        for port in (
            () if on_host.proxy else (*plan.routes.egress.ports, *filter(None, [plan.proxy_port]))
        ):
            listeners += on_loopback(port, inner.new_socket)
        if not plan.published:
            inner.close()
    return Services(host, plan, listeners, on_host.published, inner, bus, ended, loan, connections)
