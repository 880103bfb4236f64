"""What the host sees while the probe runs: connections, and files that change for a moment."""

import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any


class Listeners(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._names: dict[socket.socket, str] = {}
        self.received: dict[str, bytes] = {}
        """By listener, for those that were reached."""

    def listen(self, name: str, address: Any) -> Any:
        """Returns the address that it is bound to."""
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        listener = self.enter_context(socket.socket(family))
        listener.bind(address)
        listener.listen()
        self._names[listener] = name
        return listener.getsockname()

    @contextmanager
    def serving(self, look: Callable[[], None]) -> Iterator[None]:
        """Meanwhile `look` is called again and again."""

        def serve() -> None:
            while not is_over.is_set():
                look()
                self._accept(0.001)
            self._accept(0)

        is_over, thread = threading.Event(), threading.Thread(target=serve)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def _accept(self, seconds: float) -> None:
        for listener in select.select(self._names, [], [], seconds)[0]:
            name = self._names[listener]
            self.received.setdefault(name, b"")
            # The probe may send nothing, or leave at once. It has got through all the same.
            with listener.accept()[0] as connection, suppress(TimeoutError, ConnectionError):
                connection.settimeout(1)
                self.received[name] += connection.recv(1 << 16)
                connection.sendall(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n")
