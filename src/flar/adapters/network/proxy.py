"""The filtering HTTP proxy: CONNECT tunnels and requests with a whole URL, each checked alone."""

from hmac import compare_digest

import h11
from trio.socket import SocketType

from flar.adapters.network.dialling import Dialler
from flar.adapters.network.http_forwarder import AnswerError, HttpForwarder, answering_for
from flar.adapters.network.http_headers import target_of
from flar.adapters.network.interception import Interceptor
from flar.adapters.network.relay import Relay

CONNECTED = b"HTTP/1.1 200 OK\r\n\r\n"


class Proxy(HttpForwarder):
    def __init__(
        self,
        client: SocketType,
        dialler: Dialler,
        relay: Relay,
        authorization: bytes,
        interceptor: Interceptor,
    ) -> None:
        """`authorization` is asked of clients where other users can reach the proxy."""
        super().__init__(client, dialler, relay, interceptor)
        self._authorization = authorization

    async def _serve(self, request: h11.Request) -> None:
        given = next((v for k, v in request.headers if k == b"proxy-authorization"), b"")
        if self._authorization and not compare_digest(given, self._authorization):
            text = "flar's proxy takes the password that is in HTTPS_PROXY"
            raise AnswerError(407, text, 'Proxy-Authenticate: Basic realm="flar"')
        try:
            target = target_of(request)
        except ValueError:
            text = "flar's proxy takes CONNECT host:port, or an http:// or https:// URL"
            raise AnswerError(400, text) from None
        if request.method == b"CONNECT":
            await self._tunnel(target.name, target.port)
        else:
            await self._forward(request, target)

    async def _tunnel(self, name: str, port: int) -> None:
        client = self._client
        self._drop_server()
        if self._interceptor.serves(name, port):
            await client.send_raw(CONNECTED)
            await self._interceptor.serve(client.socket, name, port, client.http.trailing_data[0])
            return
        with answering_for(name, port):
            outbound = await self._dialler.dial(name, port, is_tunnel=True)
        with outbound.socket:
            await client.send_raw(CONNECTED)
            await self._hand_over(outbound, outbound.early)
