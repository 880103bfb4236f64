"""The filtering HTTP proxy: CONNECT tunnels and plain requests, each checked on its own."""

from hmac import compare_digest
from typing import Protocol

import h11
from trio.socket import SocketType

from flar.adapters.network.dialling import Dialler, Outbound, credentials
from flar.adapters.network.http_forwarder import AnswerError, HttpForwarder, answering_for
from flar.adapters.network.http_headers import authority, forwarded, target_of
from flar.adapters.network.relay import Relay


class Interceptor(Protocol):
    """Serves the tunnels to one host itself."""

    destination: tuple[str, int]

    async def serve(self, client: SocketType, outbound: Outbound) -> None: ...


class Proxy(HttpForwarder):
    def __init__(
        self,
        client: SocketType,
        dialler: Dialler,
        relay: Relay,
        authorization: bytes,
        interceptor: Interceptor | None,
    ) -> None:
        """`authorization` is asked of clients where other users can reach the proxy."""
        super().__init__(client, dialler, relay)
        self._authorization, self._interceptor = authorization, interceptor

    async def _serve(self, request: h11.Request) -> None:
        given = next((v for k, v in request.headers if k == b"proxy-authorization"), b"")
        if self._authorization and not compare_digest(given, self._authorization):
            raise AnswerError(407, "flar's proxy takes the password that is in HTTPS_PROXY")
        try:
            name, port, host, path = target_of(request)
        except ValueError:
            raise AnswerError(
                400, "flar's proxy takes CONNECT host:port or an http:// URL"
            ) from None
        if request.method == b"CONNECT":
            await self._tunnel(name, port)
            return
        server, outbound = await self._connect(name, port)
        headers = forwarded(request, drop=b"host")
        if outbound.gateway:
            if request.method.upper() == b"TRACE":
                raise AnswerError(405, "flar sends no TRACE to your proxy")
            # That proxy must read the very host that was checked, however the client spelled it.
            host = authority(name, port).removesuffix(":80").encode()
            path, headers = b"http://" + host + path, headers + credentials(outbound.gateway)
        headers.insert(0, (b"Host", host))
        await self._pass_on(
            h11.Request(method=request.method, target=path, headers=headers), server, outbound
        )

    async def _new_connection(self, name: str, port: int) -> Outbound:
        return await self._dialler.dial(name, port, is_tunnel=False)

    async def _tunnel(self, name: str, port: int) -> None:
        self._drop_server()
        with answering_for(name, port):
            outbound = await self._dialler.dial(name, port, is_tunnel=True)
        with outbound.socket:
            await self._client.send_raw(b"HTTP/1.1 200 OK\r\n\r\n")
            if self._interceptor and self._interceptor.destination == (name, port):
                await self._interceptor.serve(self._client.socket, outbound)
            else:
                await self._hand_over(outbound, outbound.early)
