"""Where flar may connect for a sandbox. Pure functions of names and addresses."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

# ipaddress is imported where it is used: a launch without rules does not need it.
if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

Address: TypeAlias = "IPv4Address | IPv6Address"
Range: TypeAlias = "IPv4Network | IPv6Network"

# The IANA special-purpose registries. `ipaddress.is_global` differs between Python releases.
_NOT_GLOBAL = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
    224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20
"""
# Azure serves host metadata from an address that is public on paper.
_CLOUD_METADATA = "168.63.129.16/32"
_NAT64_PREFIX = 0x0064FF9B << 64
_LOCAL_ENDINGS = ("internal", "local", "localdomain", "arpa")
_NAME = r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}"


class Rule(NamedTuple):
    name: str
    """An exact name or `*.name`; empty for an address or a range."""
    addresses: "Range | None"
    port: int | None

    def matches(self, name: str) -> bool:
        return name == self.name or (self.name.startswith("*.") and name.endswith(self.name[1:]))

    def covers_name(self, name: str, port: int) -> bool:
        return self.port in (None, port) and self.matches(name)

    def covers_address(self, address: Address, port: int) -> bool:
        return self.port in (None, port) and address in (self.addresses or ())


def normal_name(host: str) -> str:
    """A host in the form that rules are compared with. Raises ValueError if it is none."""
    if address := literal(host):
        return str(address)
    name = host.lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(_NAME, name):
        raise ValueError(f"{host!r} is not a host name")
    return name


@lru_cache(1024)
def literal(host: str) -> "Address | None":
    from ipaddress import IPv6Address, ip_address

    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return None if address.scope_id else address.ipv4_mapped or address
    return address


def parse_rule(text: str) -> Rule:
    from ipaddress import ip_network

    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
    host, port = (found[1] or found[2], found[3]) if found else (text, None)
    try:
        if port and not 0 < int(port) < 65536:
            raise ValueError
        number = int(port) if port else None
        if "/" in host or literal(host):
            rule = Rule("", ip_network(literal(host) or host, strict=False), number)
        else:
            star = "*." if host.startswith("*.") else ""
            name = normal_name(host.removeprefix(star).encode("idna").decode())
            rule = Rule(star + name, None, number)
    except ValueError:
        raise ValueError(
            f"{text!r} is not a host. Use a name, *.name, an address or a CIDR range, "
            "with an optional :PORT"
        ) from None
    if is_localhost(rule.name) or (rule.addresses and rule.addresses.is_loopback):
        raise ValueError(f"{text!r} is loopback. Use -allow-port PORT")
    return rule


def is_localhost(name: str) -> bool:
    address = literal(name)
    return address.is_loopback if address else name.rpartition(".")[2] == "localhost"


@cache
def _not_global() -> list[Range]:
    from ipaddress import ip_network

    return [ip_network(text) for text in (*_NOT_GLOBAL.split(), _CLOUD_METADATA)]


@lru_cache(1024)
def is_global(address: Address) -> bool:
    from ipaddress import IPv4Address, IPv6Address

    if isinstance(address, IPv6Address):
        if int(address) >> 32 == _NAT64_PREFIX or address.ipv4_mapped:
            return is_global(IPv4Address(int(address) & 0xFFFFFFFF))
    return not any(address in special for special in _not_global())


class Refusal(NamedTuple):
    reason: str
    flag: str

    def __str__(self) -> str:
        return f"{self.reason}. The user can allow it with `flar allow {self.flag}`"


class Egress(NamedTuple):
    """Each `refusal` is None to allow."""

    public: bool
    """Whether the whole public internet is open, or only the rules and the agent's hosts."""
    rules: tuple[Rule, ...] = ()
    agent_hosts: tuple[Rule, ...] = ()
    ports: tuple[int, ...] = ()
    unfiltered: bool = False
    """For a sandbox that has the host's network anyway."""

    def name_refusal(self, name: str, port: int) -> Refusal | None:
        """Decided before any lookup, since a DNS query already carries data out."""
        if is_localhost(name):
            return self._loopback_refusal(port)
        return None if self.permission(name, port) else _for("the network is restricted", name)

    def lookup_refusal(self, name: str) -> Refusal | None:
        """For a program's own lookup of a name's addresses, at which no port is known yet."""
        is_named = any(rule.matches(name) for rule in (*self.rules, *self.agent_hosts))
        if self.public or is_named or is_localhost(name):
            return None
        return _for("the network is restricted", name)

    def record_refusal(self, name: str) -> Refusal | None:
        """For all else about a name, such as its TXT records."""
        if _is_local(name) and not any(rule.matches(name) for rule in self.rules):
            return _for("it is a local name", name)
        return self.lookup_refusal(name)

    def may_reverse(self, address: Address) -> bool:
        """Whether an address's name may be looked up."""
        is_named = any(address in (rule.addresses or ()) for rule in self.rules)
        return is_named or (self.public and is_global(address))

    def permission(self, name: str, port: int) -> str:
        """Why a name may be looked up; empty if it may not."""
        address = literal(name)
        if self.unfiltered:
            return "-network host"
        if is_localhost(name):
            return "-allow-port"
        for rule in self.rules:
            if rule.covers_name(name, port) or (address and rule.covers_address(address, port)):
                return "--allow-host"
        if any(rule.covers_name(name, port) for rule in self.agent_hosts):
            return "the agent's own"
        return "public" if self.public else ""

    def address_refusal(self, name: str, address: Address, port: int, own: bool) -> Refusal | None:
        """`own` says that the address is one of this machine's."""
        address = literal(str(address)) or address
        if address.is_loopback or address.is_unspecified:
            return self._loopback_refusal(port)
        if (is_global(address) and not own) or self._names(name, port):
            return None
        if any(rule.covers_address(address, port) for rule in self.rules):
            return None
        kind = "this machine's own" if own else "not a public"
        return _for(f"{address} is {kind} address", name)

    def unresolved_refusal(self, name: str, port: int) -> Refusal | None:
        """For a name that is left to the host's own proxy, which may read it as an address."""
        if _is_local(name) and not self._names(name, port):
            return _for("it is a local name", name)
        return None

    def dialable(
        self,
        name: str,
        port: int,
        answers: Sequence[Address],
        asked: "Address | None",
        is_own: Callable[[Address], bool],
    ) -> list[Address] | Refusal:
        """Those of a name's present addresses that pass, with the one that was asked for first.

        If the name no longer has that one, it counts only if it passes as an address.
        """
        verdicts = {each: self.address_refusal(name, each, port, is_own(each)) for each in answers}
        if asked and asked not in verdicts and not self.name_refusal(str(asked), port):
            verdicts[asked] = self.address_refusal(str(asked), asked, port, is_own(asked))
        allowed = [address for address, refusal in verdicts.items() if not refusal]
        if not allowed:
            return next(filter(None, verdicts.values()))
        return sorted(allowed, key=lambda address: address != asked)

    def _names(self, name: str, port: int) -> bool:
        exact = (rule for rule in self.rules if rule.name == name)
        return self.unfiltered or any(rule.port in (None, port) for rule in exact)

    def _loopback_refusal(self, port: int) -> Refusal | None:
        if port in self.ports or self.unfiltered:
            return None
        return Refusal("it is on this machine's loopback", f"-allow-port {port}")


def served_on_host(port: int) -> Refusal:
    return Refusal("it is closed inside, and served on the host", f"-allow-port {port}")


def _is_local(name: str) -> bool:
    ending = name.rpartition(".")[2]
    return "." not in name or ending in _LOCAL_ENDINGS or ending[0].isdigit()


def _for(reason: str, name: str) -> Refusal:
    return Refusal(reason, f"--allow-host {name}")
