"""Which name a connection to an address is meant for, going by the answers given inside.

Programs inside get real addresses, since some refuse any that is not public. Names can share one.
"""

from collections import OrderedDict
from collections.abc import Iterable
from ipaddress import IPv4Network

from flar.domain.egress import Address, Egress, literal

MAX_ADDRESSES, MAX_NAMES_PER_ADDRESS = 10_000, 8
# Reserved for benchmarks, by RFC 2544.
_MADE_UP = IPv4Network("198.18.0.0/15")


class AddressBook:
    """An address that it has forgotten is judged as an address, so forgetting opens nothing."""

    def __init__(self) -> None:
        self._names = OrderedDict[str, tuple[str, ...]]()
        self._made_up = OrderedDict[str, Address]()
        self._count = 0

    def record(self, name: str, addresses: Iterable[Address]) -> None:
        for text in (str(each) for each in addresses if not each.is_loopback):
            others = (each for each in self._names.pop(text, ()) if each != name)
            self._names[text] = (name, *others)[:MAX_NAMES_PER_ADDRESS]
            if len(self._names) > MAX_ADDRESSES:
                self._names.popitem(last=False)

    def made_up(self, name: str) -> Address:
        """For a name that only the host's own proxy can look up."""
        if name not in self._made_up:
            self._count = self._count % (_MADE_UP.num_addresses - 2) + 1
            self._made_up[name] = _MADE_UP[self._count]
            if len(self._made_up) > MAX_ADDRESSES:
                self._made_up.popitem(last=False)
        return self._made_up[name]

    def names(self, host: str) -> tuple[str, ...]:
        """Those that were answered with this address, the latest first."""
        return self._names.get(host, ())


def meant(names: tuple[str, ...], host: str, port: int, egress: Egress) -> list[str]:
    """Of an address's names, those that are allowed; else the address, if that is; else all.

    This only chooses. Whichever is taken is then checked like a name that the proxy was given.
    """
    if not names or not (address := literal(host)):
        return [host]

    def passes(name: str) -> bool:
        refusal = egress.name_refusal(name, port)
        return not (refusal or egress.address_refusal(name, address, port, own=False))

    return list(filter(passes, names)) or list((host,) if passes(host) else names)
