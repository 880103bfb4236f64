"""Which ports inside the host can reach, and at which of its own."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from flar.domain.errors import UsageError

AUTO = "auto"
MAX_PUBLISHED, MAX_AUTOMATIC = 1000, 100
# From here on, a server's port was as a rule left to the kernel, and is another one next time.
FIRST_EPHEMERAL_PORT = 32768
_PORTS_IN_A_LINE = 3
_RANGE = "([0-9]{1,9})(?:-([0-9]{1,9}))?"
_FORMS = "Use a number from 1 to 65535, a range such as 3000-3010, HOST:INNER or auto"


class Publication(NamedTuple):
    host: int
    inner: int

    @property
    def value(self) -> int | str:
        """As `--publish` takes it."""
        return self.host if self.host == self.inner else f"{self.host}:{self.inner}"


class Server(NamedTuple):
    """A port on which something listens inside."""

    port: int
    host_port: int | None
    """None unless it is published."""


class LivePorts(NamedTuple):
    servers: tuple[Server, ...] = ()
    published: tuple[Publication, ...] = ()
    served_on_host: tuple[int, ...] = ()
    """Programs inside have found these closed."""


def normal(value: str) -> int | str:
    """A single port is a number, as it is in the approvals that users have stored."""
    value = value.strip().lower()
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else value


def expand(values: Iterable[int | str]) -> tuple[Publication, ...]:
    """All but `auto`. Raises ValueError, with the remedy."""
    inner_of: dict[int, int] = {}
    for value in values:
        for host, inner in _pairs(str(value)) if value != AUTO else ():
            if inner_of.setdefault(host, inner) != inner:
                raise ValueError(
                    f"the host's port {host} cannot lead to both {inner_of[host]} and {inner}. "
                    "Give one of them another"
                )
            if len(inner_of) > MAX_PUBLISHED:
                raise ValueError(
                    f"more than {MAX_PUBLISHED} ports cannot be published. Name fewer, or use auto"
                )
    return tuple(Publication(*pair) for pair in inner_of.items())


def checked(values: Iterable[int | str], allowed: Collection[int]) -> tuple[Publication, ...]:
    """For all layers of settings together. A port that leads both ways could lead in a circle."""
    try:
        published = expand(values)
    except ValueError as error:
        raise UsageError(f"{error}.") from None
    for port in sorted({port for each in published for port in each}.intersection(allowed)):
        raise UsageError(f"port {port} cannot be both published and allowed. Drop one of the two.")
    return published


def without(values: Iterable[int | str], dropped: Collection[Publication]) -> tuple[int | str, ...]:
    """A range that loses a port is spelled out."""
    left: list[int | str] = []
    for value in values:
        kept = [each.value for each in expand([value]) if each not in dropped]
        left += [value] if len(kept) == len(expand([value])) else kept
    return tuple(left)


def unpublished_summary(ports: Collection[int]) -> str:
    names, flags = ", ".join(map(str, sorted(ports))), f"--publish {AUTO}"
    if len(ports) > _PORTS_IN_A_LINE:
        names = f"{len(ports)} ports"
    else:
        flags = " ".join(f"--publish {port}" for port in sorted(ports))
        names = f"port {names}" if len(ports) == 1 else f"ports {names}"
    return (
        f"the host could not reach what listened inside on {names}. "
        f"To publish: flar allow --save {flags}"
    )


def _pairs(text: str) -> Iterable[tuple[int, int]]:
    found = re.fullmatch(f"{_RANGE}(?::{_RANGE})?", text)
    if not found:
        raise ValueError(f"{text!r} is not a port. {_FORMS}")
    host = _ports(text, found[1], found[2])
    inner = _ports(text, found[3], found[4]) if found[3] else host
    if len(host) != len(inner):
        raise ValueError(f"the two sides of {text} differ in size. Give both as many ports")
    return zip(host, inner, strict=True)


def _ports(text: str, first: str, last: str | None) -> range:
    if not 0 < int(first) <= int(last or first) < 65536:
        raise ValueError(f"{text} is not a port. {_FORMS}")
    return range(int(first), int(last or first) + 1)
