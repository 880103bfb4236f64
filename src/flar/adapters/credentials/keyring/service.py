"""A Secret Service that holds the run's own login and nothing else. No I/O."""

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from flar.adapters.credentials.keyring.sessions import DH, EncryptedSession, PlainSession
from flar.domain.plan import Secret

BUS_NAME = "org.freedesktop.secrets"
SERVICE = "/org/freedesktop/secrets"
COLLECTION = f"{SERVICE}/collection/login"
_COLLECTION_PATHS = (COLLECTION, f"{SERVICE}/aliases/default")
_ITEM_PROPERTY = "org.freedesktop.Secret.Item."
MAX_SESSIONS = 64

Reply = tuple[str, tuple[Any, ...]]


class CallError(Exception):
    """A D-Bus error name and its text."""


def _error(name: str, text: str) -> CallError:
    area = "Secret" if name.startswith("No") and name != "NotSupported" else "DBus"
    return CallError(f"org.freedesktop.{area}.Error.{name}", text)


class Vault:
    """The items, shared by all connections. A replaced value lasts until the run ends."""

    def __init__(self, secrets: Iterable[Secret]) -> None:
        self.slots = {f"{COLLECTION}/{number}": item for number, item in enumerate(secrets, 1)}
        self.items = dict(self.slots)

    def search(self, query: dict[str, str]) -> list[str]:
        return [
            path for path, item in self.items.items() if query.items() <= item.attributes.items()
        ]

    def slot_for(self, attributes: dict[str, str]) -> str | None:
        for path, item in self.slots.items():
            if all(
                attributes.get(key) == item.attributes.get(key) for key in ("service", "username")
            ):
                return path
        return None


class Service:
    """Answers the method calls of one connection."""

    def __init__(self, vault: Vault, unique_name: str) -> None:
        self._vault = vault
        self._sessions: dict[str, PlainSession] = {}
        self._numbers = count(1)
        nothing: Reply = ("", ())
        # By member and signature. The first argument is the object's path.
        self._methods: dict[tuple[str, str], Any] = {
            ("Hello", ""): lambda _: ("s", (unique_name,)),
            ("AddMatch", "s"): lambda *_: nothing,
            ("RemoveMatch", "s"): lambda *_: nothing,
            ("Ping", ""): lambda _: nothing,
            ("GetNameOwner", "s"): self._name_owner,
            ("NameHasOwner", "s"): lambda _, name: ("b", (name == BUS_NAME,)),
            ("StartServiceByName", "su"): self._start_service,
            ("ListNames", ""): lambda _: ("as", ([BUS_NAME],)),
            ("ListActivatableNames", ""): lambda _: ("as", ([BUS_NAME],)),
            ("Get", "ss"): self._get,
            ("GetAll", "s"): lambda path, _: ("a{sv}", (self._properties(path),)),
            ("Set", "ssv"): self._set,
            ("OpenSession", "sv"): self._open_session,
            ("Close", ""): self._close,
            ("ReadAlias", "s"): self._read_alias,
            ("Unlock", "ao"): lambda _, paths: ("aoo", (list(filter(self._exists, paths)), "/")),
            ("Lock", "ao"): lambda *_: ("aoo", ([], "/")),
            ("SearchItems", "a{ss}"): self._search,
            ("GetSecret", "o"): lambda path, session: ("(oayays)", (self._secret(path, session),)),
            ("GetSecrets", "aoo"): self._get_secrets,
            ("SetSecret", "(oayays)"): self._set_secret,
            ("CreateItem", "a{sv}(oayays)b"): self._create_item,
            ("Delete", ""): self._delete,
        }

    def call(self, path: str, member: str, signature: str, body: tuple[Any, ...]) -> Reply:
        """Raises CallError."""
        if (member, signature) not in self._methods:
            raise _error("UnknownMethod", "flar's keyring has no such method")
        try:
            method: Callable[..., Reply] = self._methods[member, signature]
            return method(path, *body)
        except ValueError:
            raise _error("InvalidArgs", "the arguments make no sense") from None

    def _name_owner(self, _: str, name: str) -> Reply:
        if name != BUS_NAME:
            raise _error("NameHasNoOwner", "only the keyring is on this bus")
        return "s", (":1.0",)

    def _start_service(self, _: str, name: str, __: int) -> Reply:
        if name != BUS_NAME:
            raise _error("ServiceUnknown", "only the keyring is on this bus")
        already_running = 2
        return "u", (already_running,)

    def _exists(self, path: str) -> bool:
        return path in _COLLECTION_PATHS or path in self._vault.items

    def _item(self, path: str) -> Secret:
        if path not in self._vault.items:
            raise _error("NoSuchObject", "there is no such item")
        return self._vault.items[path]

    def _properties(self, path: str) -> dict[str, tuple[str, Any]]:
        if path == SERVICE:
            return {"Collections": ("ao", [COLLECTION])}
        common = {"Locked": ("b", False), "Created": ("t", 0), "Modified": ("t", 0)}
        if path in _COLLECTION_PATHS:
            return {**common, "Label": ("s", "Login"), "Items": ("ao", list(self._vault.items))}
        item = self._item(path)
        return {
            **common,
            "Label": ("s", item.label),
            "Attributes": ("a{ss}", dict(item.attributes)),
        }

    def _get(self, path: str, _: str, name: str) -> Reply:
        if name not in (properties := self._properties(path)):
            raise _error("UnknownProperty", "there is no such property")
        return "v", (properties[name],)

    def _set(self, path: str, *_: Any) -> Reply:
        self._item(path)
        return "", ()

    def _open_session(self, _: str, algorithm: str, given: tuple[str, Any]) -> Reply:
        if algorithm != "plain" and (algorithm, given[0]) != (DH, "ay"):
            raise _error("NotSupported", "unknown algorithm")
        if len(self._sessions) >= MAX_SESSIONS:
            del self._sessions[next(iter(self._sessions))]
        path = f"{SERVICE}/session/s{next(self._numbers)}"
        self._sessions[path] = EncryptedSession(given[1]) if algorithm == DH else PlainSession()
        return "vo", (self._sessions[path].output, path)

    def _session(self, path: str) -> PlainSession:
        if path not in self._sessions:
            raise _error("NoSession", "there is no such session")
        return self._sessions[path]

    def _close(self, path: str) -> Reply:
        self._sessions.pop(path, None)
        return "", ()

    def _read_alias(self, _: str, name: str) -> Reply:
        return "o", (COLLECTION if name in ("default", "login") else "/",)

    def _search(self, path: str, query: dict[str, str]) -> Reply:
        found = self._vault.search(query)
        if path == SERVICE:
            return "aoao", (found, [])
        return "ao", (found if path in _COLLECTION_PATHS else [],)

    def _secret(self, path: str, session: str) -> tuple[str, bytes, bytes, str]:
        return session, *self._session(session).wrap(self._item(path).value), "text/plain"

    def _get_secrets(self, _: str, paths: list[str], session: str) -> Reply:
        known = self._vault.items.keys() & paths
        return "a{o(oayays)}", ({path: self._secret(path, session) for path in known},)

    def _set_secret(self, path: str, secret: tuple[str, bytes, bytes, str]) -> Reply:
        self._store(path, self._item(path), secret)
        return "", ()

    def _create_item(
        self, _: str, properties: dict[str, tuple[str, Any]], secret: Any, __: bool
    ) -> Reply:
        kind, attributes = properties.get(f"{_ITEM_PROPERTY}Attributes", ("", {}))
        path = self._vault.slot_for(attributes) if kind == "a{ss}" else None
        if path is None:
            # An honest refusal makes an agent fall back to its file, which lasts.
            raise _error("AccessDenied", "flar's keyring holds only this agent's login")
        slot = self._vault.slots[path]
        self._store(path, slot._replace(attributes={**slot.attributes, **attributes}), secret)
        return "oo", (path, "/")

    def _store(self, path: str, item: Secret, secret: tuple[str, bytes, bytes, str]) -> None:
        session, parameters, value, _ = secret
        self._vault.items[path] = item._replace(
            value=self._session(session).unwrap(parameters, value)
        )

    def _delete(self, path: str) -> Reply:
        self._item(path)
        del self._vault.items[path]
        return "o", ("/",)
