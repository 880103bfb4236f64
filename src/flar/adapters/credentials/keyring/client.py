"""Reads and renews single items of the host's Secret Service."""

import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from jeepney import DBusAddress, DBusErrorResponse, MatchRule, message_bus, new_method_call
from jeepney.auth import AuthenticationError
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

from flar.adapters.credentials.keyring.service import BUS_NAME, SERVICE
from flar.domain.errors import KeyringError, KeyringLockedError, NoKeyringError, NoSuchItemError
from flar.domain.plan import Secret
from flar.domain.workspace import Host

_CALL_SECONDS = 3
_UNLOCK_SECONDS = 30
_NO_SERVICE = ("ServiceUnknown", "NameHasNoOwner")


class HostKeyring:
    def __init__(self, host: Host) -> None:
        runtime = host.environ.get("XDG_RUNTIME_DIR")
        self._address = host.environ.get("DBUS_SESSION_BUS_ADDRESS") or (
            runtime and f"unix:path={runtime}/bus"
        )
        self._connection: Any = None

    def read(self, items: Sequence[Mapping[str, str]], unlock: bool) -> tuple[Secret, ...]:
        with self._connected():
            secrets = [secret for item in items if (secret := self._item(dict(item), unlock))]
        if not secrets:
            raise NoSuchItemError(f"the keyring has no login for {items[0].get('service', 'it')}")
        return tuple(secrets)

    def write(self, attributes: Mapping[str, str], value: bytes) -> None:
        """Replaces the value of an item that exists."""
        with self._connected():
            (item, *_), _ = self._call(SERVICE, "Service.SearchItems", "a{ss}", dict(attributes))
            secret = (self._session(), b"", value, "text/plain")
            self._call(item, "Item.SetSecret", "(oayays)", secret)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            with _deadline(_CALL_SECONDS):
                self._connection = open_dbus_connection(self._address or "none:")
        except (TimeoutError, AuthenticationError, DBusErrorResponse, ConnectionResetError):
            raise KeyringError("the session bus does not answer") from None
        except (OSError, ValueError, RuntimeError, KeyError):
            raise NoKeyringError("there is no session bus to reach a keyring on") from None
        try:
            with self._connection:
                yield
        except (OSError, ValueError, DBusErrorResponse) as error:
            is_absent = isinstance(error, DBusErrorResponse) and error.name.endswith(_NO_SERVICE)
            kind = NoKeyringError if is_absent else KeyringError
            raise kind("no keyring answers on the session bus") from None

    def _session(self) -> str:
        return str(self._call(SERVICE, "Service.OpenSession", "sv", "plain", ("s", ""))[1])

    def _item(self, attributes: dict[str, str], unlock: bool) -> Secret | None:
        unlocked, locked = self._call(SERVICE, "Service.SearchItems", "a{ss}", attributes)
        if locked and not unlocked:
            if not (unlock and self._unlock(locked[0])):
                raise KeyringLockedError("the keyring is locked")
            unlocked = locked
        if not unlocked:
            return None
        ((_, _, value, _),) = self._call(unlocked[0], "Item.GetSecret", "o", self._session())
        # Clients search by attributes that their library added, such as `xdg:schema`.
        address = DBusAddress(unlocked[0], BUS_NAME, "org.freedesktop.DBus.Properties")
        query = new_method_call(address, "GetAll", "s", ("org.freedesktop.Secret.Item",))
        (properties,) = self._send(query)
        stored = properties.get("Attributes", ("", {}))[1]
        return Secret({**stored, **attributes}, value, properties.get("Label", ("", ""))[1])

    def _unlock(self, item: str) -> bool:
        opened, prompt = self._call(SERVICE, "Service.Unlock", "ao", [item])
        if prompt == "/":
            return bool(opened)
        rule = MatchRule(type="signal", member="Completed", path=prompt)
        self._send(message_bus.AddMatch(rule))
        with self._connection.filter(rule) as signals:
            try:
                self._call(prompt, "Prompt.Prompt", "s", "")
                answer = self._connection.recv_until_filtered(signals, timeout=_UNLOCK_SECONDS)
            except (TimeoutError, DBusErrorResponse):
                with suppress(TimeoutError, DBusErrorResponse):
                    self._call(prompt, "Prompt.Dismiss", "")
                return False
        return not answer.body[0]

    def _call(self, path: str, method: str, signature: str, *body: Any) -> Any:
        interface, _, member = method.partition(".")
        address = DBusAddress(path, BUS_NAME, f"org.freedesktop.Secret.{interface}")
        return self._send(new_method_call(address, member, signature or None, body))

    def _send(self, message: Any) -> Any:
        return unwrap_msg(self._connection.send_and_get_reply(message, timeout=_CALL_SECONDS))


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """jeepney waits without limit for the bus to answer its Hello."""

    def expire(*_: object) -> None:
        raise TimeoutError

    previous = signal.signal(signal.SIGALRM, expire)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
