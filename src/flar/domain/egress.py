"""Where the proxy may connect. Pure functions of names and addresses."""

import re
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network

# The IANA special-purpose registries. `ipaddress.is_global` differs between Python releases.
_NOT_GLOBAL = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24
    224.0.0.0/3 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20
"""
# Azure serves host metadata from an address that is public on paper.
_CLOUD_METADATA = "168.63.129.16/32"
_NAT64_PREFIX = 0x0064FF9B << 64
_NAME = r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}"


class Rule(NamedTuple):
    name: str
    """An exact name or `*.name`; empty for an address or a range."""
    addresses: Range | None
    port: int | None

    def covers_name(self, name: str, port: int) -> bool:
        wildcard = self.name.startswith("*.") and name.endswith(self.name[1:])
        return self.port in (None, port) and (wildcard or name == self.name)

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


def literal(host: str) -> Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        return None if address.scope_id else address.ipv4_mapped or address
    return address


def parse_rule(text: str) -> Rule:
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
    return [ip_network(text) for text in (*_NOT_GLOBAL.split(), _CLOUD_METADATA)]


def is_global(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if int(address) >> 32 == _NAT64_PREFIX or address.ipv4_mapped:
            return is_global(IPv4Address(int(address) & 0xFFFFFFFF))
    return not any(address in special for special in _not_global())


class Egress(NamedTuple):
    """Each `refusal` is None to allow, else a sentence that names the flag that would."""

    public: bool
    """Whether the whole public internet is open, or only the rules and the agent's hosts."""
    rules: tuple[Rule, ...] = ()
    agent_hosts: tuple[Rule, ...] = ()
    ports: tuple[int, ...] = ()

    def name_refusal(self, name: str, port: int) -> str | None:
        """Decided before any lookup, since a DNS query already carries data out."""
        address = literal(name)
        if is_localhost(name):
            return self._loopback_refusal(port)
        if (
            self.public
            or any(rule.covers_name(name, port) for rule in self.rules + self.agent_hosts)
            or (address and any(rule.covers_address(address, port) for rule in self.rules))
        ):
            return None
        return f"the network is restricted. Allow it with --allow-host {name}"

    def address_refusal(self, name: str, address: Address, port: int, own: bool) -> str | None:
        """`own` says that the address is one of this machine's."""
        address = literal(str(address)) or address
        if address.is_loopback or address.is_unspecified:
            return self._loopback_refusal(port)
        if (is_global(address) and not own) or any(
            rule.covers_address(address, port) or (rule.name == name and rule.port in (None, port))
            for rule in self.rules
        ):
            return None
        kind = "this machine's own" if own else "not a public"
        return f"{address} is {kind} address. Allow it with --allow-host {name}"

    def _loopback_refusal(self, port: int) -> str | None:
        if port in self.ports:
            return None
        return f"it is on this machine's loopback. Allow it with -allow-port {port}"
