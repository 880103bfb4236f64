"""What a sandbox sends to a credential's host, and what a WebSocket server sends back."""

from contextlib import suppress

import h11

from flar.adapters.network.http_headers import direct_target, forwarded
from flar.domain import swapping
from flar.domain.account import OwnAccount
from flar.domain.credentials import Credential, destination
from flar.domain.scrubbing import FrameScrubber, Scrubber
from flar.domain.vault import Vault

REAL = "the-real-value-0123456789"
CREDENTIAL = Credential.of("key", REAL, b"", (destination("https://a.test", ("/v1/*",)),))
HELD = CREDENTIAL.placeholder.encode()


def swapped_request(data):
    """The real value goes only in a credential header, to its own host and paths."""
    connection, vault = h11.Connection(h11.SERVER), Vault()
    vault.add([CREDENTIAL])
    connection.receive_data(data)
    try:
        request = connection.next_event()
        if not isinstance(request, h11.Request):
            return
        name, port, _, path, _ = direct_target(request, is_tls=True)
    except (h11.RemoteProtocolError, ValueError):
        return
    asked = swapping.Request(
        name, port, True, request.method.decode(), path.decode(), forwarded(request)
    )
    with suppress(swapping.SwapRefusedError):
        OwnAccount(vault, ()).checked(asked)
    with suppress(swapping.SwapRefusedError):
        for header, value in swapping.swapped(vault, asked).headers:
            if REAL.encode() in value:
                assert (name, port, path[:4]) == ("a.test", 443, b"/v1/")
                assert header.lower().decode() in CREDENTIAL.destinations[0].headers


def websocket_frames(data):
    frames = FrameScrubber(Scrubber([REAL.encode()]))
    with suppress(ValueError):
        assert REAL.encode() not in frames.feed(data[:7]) + frames.feed(data[7:])


SAMPLES = {
    swapped_request: [
        b"POST /v1/x?key=%%41 HTTP/1.1\r\nHost: A.test:443\r\nAuthorization: Bearer %s\r\nUser-Agent: %s\r\nCookie: __cf=1; a=b\r\n\r\n" % (HELD, HELD),
        b"GET /v1/../x HTTP/1.1\r\nHost: [::1]\r\nx-api-key: %s\r\nAuthorization: Basic /zr/\r\n\r\n" % HELD,
    ],
    websocket_frames: [b"\x01\x09the-real-\x89\x00\x80\x7e\x00\x10value-0123456789\x82\x7f\0\0\0\0\0\0\0\1x"],
}  # fmt: skip
