"""Looks names up on the host, as its own programs do: with /etc/hosts, search domains and all."""

import errno
import math
import socket
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from ipaddress import ip_address

import trio

from flar.domain.egress import Address, is_localhost, literal

LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
MAX_LOOKUPS, MAX_ANSWERS = 512, 32
# Long enough for a program's two lookups and its connection to share one answer.
_KEEP_SECONDS, _MAX_KEPT = 1, 1000


class _Lookup:
    def __init__(self) -> None:
        self.done = trio.Event()
        self.addresses: Sequence[Address] = ()
        self.error = OSError(errno.ECANCELED, "the run has ended")


class HostResolver:
    def __init__(self, tasks: trio.Nursery) -> None:
        self._tasks, self._threads = tasks, trio.CapacityLimiter(math.inf)
        self._running: dict[str, _Lookup] = {}
        self._kept = OrderedDict[str, tuple[float, Sequence[Address]]]()

    def at_hand(self, name: str) -> Sequence[Address]:
        """Empty if it takes a lookup."""
        if address := literal(name):
            return [address]
        if is_localhost(name):
            return LOOPBACK
        until, addresses = self._kept.get(name, (-math.inf, ()))
        return addresses if trio.current_time() < until else ()

    async def addresses(self, name: str) -> Sequence[Address]:
        """Never empty. Raises `gaierror`, or another OSError if the name was not looked up."""
        if known := self.at_hand(name):
            return known
        if not (lookup := self._running.get(name)):
            # Waiting for a thread must not count as a lookup that got no answer.
            if len(self._running) >= MAX_LOOKUPS:
                raise OSError(errno.EAGAIN, "too many lookups at once")
            lookup = self._running[name] = _Lookup()
            self._tasks.start_soon(self._look_up, name, lookup)
        await lookup.done.wait()
        if not lookup.addresses:
            raise type(lookup.error)(*lookup.error.args)
        return lookup.addresses

    async def _look_up(self, name: str, lookup: _Lookup) -> None:
        """In a task of its own, so that a thread counts for as long as it runs."""
        call = partial(socket.getaddrinfo, name.encode(), None, type=socket.SOCK_STREAM)
        try:
            found = await trio.to_thread.run_sync(
                call, abandon_on_cancel=True, limiter=self._threads
            )
            addresses = dict.fromkeys(literal(str(info[4][0])) for info in found)
            lookup.addresses = [address for address in addresses if address][:MAX_ANSWERS]
            lookup.error = socket.gaierror(socket.EAI_NODATA, "No usable address")
        except OSError as error:
            lookup.error = error
        except RuntimeError:  # The user's limit of threads is reached.
            lookup.error = OSError(errno.EAGAIN, "too many lookups at once")
        finally:
            del self._running[name]
            lookup.done.set()
        self._kept.pop(name, None)
        self._kept[name] = (trio.current_time() + _KEEP_SECONDS, lookup.addresses)
        if len(self._kept) > _MAX_KEPT:
            self._kept.popitem(last=False)
