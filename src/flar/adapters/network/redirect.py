"""Makes every TCP connection that leaves a sandbox arrive at a listener of flar's.

The sandbox's network has nothing but loopback, so this opens no way out.
See docs/adr/0017-redirect-without-tracking.md.
"""

import errno
import socket
import struct
from typing import Protocol

from flar.adapters.network import netlink, nftables
from flar.adapters.network.listeners import listen
from flar.adapters.network.netlink import attribute

# The dummy address of RFC 7600, and a unique local one, with which programs prefer IPv4.
OWN_ADDRESSES = {socket.AF_INET: "192.0.0.8", socket.AF_INET6: "fdf1:a700::8"}
# Nothing inside may listen on a port as low as this, so it is in nobody's way.
PORT = 1
_LOOPBACK_INDEX = 1
RTM_NEWADDR, RTM_NEWROUTE, IFA_LOCAL, IFA_F_NODAD, RTA_OIF = 20, 24, 2, 2, 4
RT_TABLE_MAIN, RTPROT_STATIC, RTN_UNICAST, RTN_LOCAL = 254, 4, 1, 2


class NewSocket(Protocol):
    def __call__(self, family: int, kind: int = ..., protocol: int = ..., /) -> socket.socket: ...


def redirect(new_socket: NewSocket) -> list[socket.socket]:
    """The listeners. An accepted socket's own address is the one that the client asked for.

    Raises OSError if the kernel cannot do it, and then the sandbox has no route.
    """
    listeners = [_listener(new_socket(socket.AF_INET))]
    try:
        listeners.append(_listener(new_socket(socket.AF_INET6)))
    except OSError as error:
        if error.errno != errno.EAFNOSUPPORT:  # IPv6 is switched off.
            raise
    with new_socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.NETFILTER) as netfilter:
        nftables.load(netfilter, listeners)
    with new_socket(socket.AF_NETLINK, socket.SOCK_RAW, netlink.ROUTE) as routing:
        for listener in listeners:
            try:
                netlink.ask(routing, _address_and_route(listener.family))
            except PermissionError:  # IPv6 is switched off for each new interface.
                if listener.family == socket.AF_INET:
                    raise
    return listeners


def what_is_missing(error: OSError) -> str:
    return (
        f"this kernel cannot redirect connections ({error.strerror}), so only programs that use a "
        "proxy have a network. It needs nftables with tproxy: try `sudo modprobe nft_tproxy`."
    )


def _listener(made: socket.socket) -> socket.socket:
    made.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    return listen(made, OWN_ADDRESSES[made.family], PORT)


def _address_and_route(family: socket.AddressFamily) -> bytes:
    """Without an address of a family, `getaddrinfo` leaves that family out."""
    own = socket.inet_pton(family, OWN_ADDRESSES[family])
    address = struct.pack("=BBBxI", family, 8 * len(own), IFA_F_NODAD, _LOOPBACK_INDEX)
    # IPv6 takes an ordinary route through loopback to mean that the network is unreachable.
    kind = RTN_UNICAST if family == socket.AF_INET else RTN_LOCAL
    route = struct.pack("=B3xBBxB4x", family, RT_TABLE_MAIN, RTPROT_STATIC, kind)
    route += attribute(RTA_OIF, struct.pack("=I", _LOOPBACK_INDEX))
    return netlink.message(
        RTM_NEWADDR, netlink.CREATE, address + attribute(IFA_LOCAL, own)
    ) + netlink.message(RTM_NEWROUTE, netlink.CREATE, route)
