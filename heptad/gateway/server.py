"""The HTTP server round the routes."""

import asyncio
import socket
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from heptad.gateway.app import Api
from heptad.gateway.listener import BACKLOG

MAX_HEAD_BYTES = 65_536
_LAME_DUCK_S = 1


class _Paired:
    """uvicorn writes a reply's head and its body apart. As one packet, they wake the caller once."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._soon = transport, asyncio.get_running_loop().call_soon
        self._held: bytes | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._held is None:
            self._held = data
            self._soon(self._flush)
        else:
            self._flush(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self, more: bytes = b"") -> None:
        held, self._held = self._held, None
        if held is not None and not self._transport.is_closing():
            self._transport.write(held + more)


class _BoundedHead(HttpToolsProtocol):
    """httptools would gather a request's line and headers without end, before any key is checked."""

    _head_bytes: int | None = 0  # None while a body is read

    def connection_made(self, transport: Any) -> None:
        super().connection_made(cast(asyncio.Transport, _Paired(transport)))

    def data_received(self, data: bytes) -> None:
        if self._head_bytes is not None:
            room = MAX_HEAD_BYTES - self._head_bytes
            if len(data) > room > 0:
                self.data_received(data[:room])
                return None if self.transport.is_closing() else self.data_received(data[room:])
            if room == 0:
                return self.send_400_response(f"A request's line and headers may have {MAX_HEAD_BYTES:,} bytes.")
            self._head_bytes += len(data)
        return super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


class Server(uvicorn.Server):
    def __init__(self, api: Api, patience_s: float) -> None:
        super().__init__(
            uvicorn.Config(
                api,
                http=_BoundedHead,
                lifespan="off",
                ws="none",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                log_config=None,
                backlog=BACKLOG,
                timeout_keep_alive=75,
                timeout_graceful_shutdown=int(max(1, patience_s - _LAME_DUCK_S)),
            )
        )
        self.closing = api.served.closing

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """New connections go to the successor. A busy one closes with its next reply, so no request is cut."""
        for server in self.servers:
            server.close()
        await asyncio.sleep(0.05)  # for those just accepted
        self.config.timeout_lame_duck = _LAME_DUCK_S if self.server_state.connections else 0
        self.closing.set()
        await super().shutdown(sockets)
