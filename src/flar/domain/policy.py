"""What the user allows: flags over the project's file over the user's, and what needs trust."""

import re
from typing import Any, Literal, NamedTuple, get_args

from flar.domain import publishing
from flar.domain.devices import GPU
from flar.domain.errors import UsageError
from flar.domain.paths import absolute, within

Network = Literal["none", "restricted", "isolated", "host"]
HistoryMode = Literal["fork", "shared"]
LoginMode = Literal["guarded", "token", "copy"]
GRANTS = ("fetch", "push", "sign", "gh", "registries")

# The values of each key, from the tightest to the widest.
_SCALES: dict[str, tuple[Any, ...]] = {
    "network": get_args(Network),
    "history": get_args(HistoryMode),
    "login": get_args(LoginMode),
    "ask": (True, False),
    "userns": (False, True),
    "repo": (False, True),
}
CHOICES = {key: _SCALES[key] for key in ("network", "history", "login")}
_VARIABLE = re.compile(r"[A-Za-z_]\w*(=[^\0]*)?", re.ASCII)


class Settings(NamedTuple):
    """One layer: a config file or the flags. `None` says nothing."""

    agent: str | None = None
    ask: bool | None = None
    network: Network | None = None
    history: HistoryMode | None = None
    login: LoginMode | None = None
    userns: bool | None = None
    repo: bool | None = None
    allow_ports: tuple[int, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    publish: tuple[int | str, ...] = ()
    ro: tuple[str, ...] = ()
    rw: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    grants: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()

    @property
    def explicit(self) -> dict[str, Any]:
        return {key: value for key, value in self._asdict().items() if value not in (None, ())}

    def overridden_by(self, top: "Settings") -> "Settings":
        """`top` wins key by key; lists add up."""
        merged = self._asdict()
        for key, value in top.explicit.items():
            is_list = isinstance(value, tuple)
            merged[key] = tuple(dict.fromkeys(merged[key] + value)) if is_list else value
        return Settings(**merged)

    def checked(self, origin: str, base: str, home: str) -> "Settings":
        """The same, with absolute paths. Raises for a value that its type alone lets through."""
        # Not at the top, where `flar --help` would wait for them.
        from flar.domain import hiding
        from flar.domain.credentials import parse_secret
        from flar.domain.egress import parse_rule

        words = (word.strip().lower() for entry in self.grants for word in entry.split(","))
        grants = tuple(dict.fromkeys(words))
        try:
            for grant in grants:
                if grant not in GRANTS:
                    raise ValueError(f"{grant!r} is not a grant. Use {', '.join(GRANTS)}")
            for key in CHOICES:
                if (value := getattr(self, key)) not in (None, *_SCALES[key]):
                    raise ValueError(f"{key} cannot be {value!r}. Use {', '.join(_SCALES[key])}")
            for port in self.allow_ports:
                if not 0 < port < 65536:
                    raise ValueError(f"{port} is not a port. Use a number from 1 to 65535")
            publishing.expand(self.publish)
            for rule in self.allow_hosts:
                parse_rule(rule)
            for secret in self.secrets:
                parse_secret(secret)
            for variable in self.env:
                if not _VARIABLE.fullmatch(variable):
                    name = variable.partition("=")[0]
                    raise ValueError(f"{name!r} is not a variable. Use NAME or NAME=VALUE")
            for path in self.ro + self.rw + self.hide + self.devices:
                if not path or re.search("[\0\ud800-\udc7f\udd00-\udfff]", path):
                    raise ValueError(f"{path!r} is not a path. Name a file or folder")
            hide = hiding.normalise(self.hide, base, home)
        except ValueError as error:
            raise UsageError(f"{origin}: {error}.") from None
        ro, rw = (
            tuple(absolute(path, base, home) for path in paths) for paths in (self.ro, self.rw)
        )
        devices = tuple(
            GPU if each.strip().lower() == GPU else absolute(each, "/dev", home)
            for each in self.devices
        )
        return self._replace(ro=ro, rw=rw, hide=hide, devices=devices, grants=grants)

    def canonical(self) -> bytes:
        import json

        return json.dumps(self.explicit, sort_keys=True).encode()


DEFAULTS = Settings(
    ask=False, network="isolated", history="fork", login="guarded", userns=False, repo=False
)


def split(project: Settings, base: Settings, root: str) -> tuple[Settings, Settings]:
    """A project's settings as (what tightens `base`, what widens it)."""
    tight: dict[str, Any] = {}
    wide: dict[str, Any] = {}
    for key, value in project.explicit.items():
        current = getattr(base, key)
        if key in _SCALES:
            if value != current:
                widens = _SCALES[key].index(value) > _SCALES[key].index(current)
                (wide if widens else tight)[key] = value
        elif key == "agent":
            if value != current:
                wide[key] = value
        else:
            inside = tuple(path for path in value if key in ("ro", "hide") and within(path, root))
            tight[key] = inside
            wide[key] = tuple(item for item in value if item not in inside + current)
    return Settings(**tight), Settings(**wide)


def removed_restrictions(earlier: Settings, now: Settings) -> Settings:
    """The restrictions of `earlier` that `now` no longer has."""
    gone: dict[str, Any] = {}
    for key, value in earlier.explicit.items():
        current = getattr(now, key)
        if isinstance(value, tuple):
            gone[key] = tuple(item for item in value if item not in current)
        elif current is None or _SCALES[key].index(current) > _SCALES[key].index(value):
            gone[key] = value
    return Settings(**gone)


def tightest(one: Settings, other: Settings) -> Settings:
    """Lists add up, and of two values the tighter counts."""
    merged = one.overridden_by(other)._asdict()
    for key, scale in _SCALES.items():
        if None not in (values := (getattr(one, key), getattr(other, key))):
            merged[key] = min(values, key=scale.index)
    return Settings(**merged)


def not_overridden(settings: Settings, flags: Settings) -> Settings:
    items = settings.explicit.items()
    return Settings(**{k: v for k, v in items if isinstance(v, tuple) or k not in flags.explicit})
