"""Carries a request to a model's server, and the bytes of its reply back."""

import asyncio
import ipaddress
import urllib.request
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol

import aiohttp
import msgspec
from aiohttp import hdrs
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from yarl import URL

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Json
from heptad.llm.failures import Failed, ServerError, retry_after_s

MAX_ERROR_BYTES = 64 * 2**10
_INTERIM = {100, *range(102, 200)}
_NO_TIMEOUT = aiohttp.ClientTimeout()


class Body(NamedTuple):
    is_stream: bool
    chunks: AsyncIterator[bytes]
    reading: AbstractAsyncContextManager[object]  # leaving it gives the connection back


class Transport(Protocol):
    async def open(self) -> None:
        """Awaited before every request."""

    async def post(self, request: Json) -> Body:
        """Sends it once. Raises `ServerError` for any status but 200, and aiohttp's errors for the network."""

    async def close(self) -> None: ...


class HttpTransport:
    """Chat completions, on aiohttp's connector and parser.

    Its session would build the same request anew for each call, at great cost in CPU time.
    """

    def __init__(self, spec: ModelSpec, key: str | None) -> None:
        base = URL(spec.base_url)
        self._url = (base / "chat/completions").with_query(base.query)
        self._headers = {"Content-Type": "application/json", "User-Agent": "heptad"}
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._connector: aiohttp.TCPConnector | None = None

    async def open(self) -> None:
        if self._connector is None:
            url, proxy, loop = self._url, proxy_for(self._url), asyncio.get_running_loop()
            self._request = aiohttp.ClientRequest("POST", url, headers=self._headers, proxy=proxy, loop=loop)
            self._line = f"POST {url if proxy and url.scheme == 'http' else url.raw_path_qs} HTTP/1.1"
            self._connector = aiohttp.TCPConnector(limit=0)

    async def post(self, request: Json) -> Body:
        assert self._connector is not None
        data = msgspec.json.encode(request)
        connection = await self._connector.connect(self._request, [], _NO_TIMEOUT)
        try:
            head, body = await self._send(connection, data)
        except BaseException:
            connection.close()  # or a reply that is still to come would go to the next caller
            raise
        if head.code != 200:
            async with _Reading(connection):
                raise await refusal(head.code, head.headers, body.iter_any())
        return Body(is_stream(head.headers), body.iter_any(), _Reading(connection))

    async def _send(self, connection: Connection, data: bytes) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        protocol, headers = connection.protocol, self._request.headers.copy()
        assert protocol is not None
        protocol.set_response_params(read_until_eof=True)
        headers[hdrs.CONTENT_LENGTH] = str(len(data))
        writer = StreamWriter(protocol, self._request.loop)
        await writer.write_headers(self._line, headers)
        await asyncio.sleep(0)  # the requests of one turn of the loop then go out together, which costs less
        await writer.write(data, drain=False)  # a server may refuse a request that it has not read
        try:
            while (reply := await protocol.read())[0].code in _INTERIM:
                pass
        except HttpProcessingError as error:
            raise aiohttp.ClientPayloadError(error.message) from error
        if protocol.transport and protocol.transport.get_write_buffer_size():
            protocol.force_close()  # the next request would wait behind what is left of this one
        return reply

    async def close(self) -> None:
        connector, self._connector = self._connector, None
        if connector:
            await connector.close()


class _Reading:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *_: object) -> None:
        self._connection.release()  # which closes it, unless the whole reply has come


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), timeout=_NO_TIMEOUT
    )


def is_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").startswith("text/event-stream")


async def refusal(status: int, headers: Mapping[str, str], chunks: AsyncIterator[bytes]) -> ServerError:
    said = await read_at_most(chunks, MAX_ERROR_BYTES)
    return ServerError(said[:MAX_ERROR_BYTES].decode(errors="replace"), status, retry_after_s(headers))


async def read_at_most(chunks: AsyncIterator[bytes], max_bytes: int) -> bytearray:
    """Stops once it has more than `max_bytes`."""
    data = bytearray()
    async for chunk in chunks:
        data += chunk
        if len(data) > max_bytes:
            break
    return data


def network_failure(error: Exception, spec: ModelSpec) -> Failure:
    if isinstance(error, TimeoutError):
        return Failure(
            "transient", "timeout", f"did not finish in {spec.timeout_s:g} s. Raise timeout_s if it is slow."
        )
    if isinstance(error, aiohttp.ClientSSLError):
        cure = "Check the scheme of base_url, or set SSL_CERT_FILE for a private authority."
        return Failure("fault", "tls_error", f"could not be reached securely. {cure} {error}")
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        # The error's own text may hold the proxy's password.
        cure = "Check HTTP_PROXY and HTTPS_PROXY, or list the host in NO_PROXY."
        return Failure("transient", "unreachable", f"could not be reached through the proxy. {cure}")
    if isinstance(error, aiohttp.ClientConnectorError):
        cure = "Check that the server is running and that base_url is right."
        return Failure("transient", "unreachable", f"could not be reached. {cure} {error}")
    return Failure("transient", "connection_lost", f"broke off before its reply was whole ({type(error).__name__}).")


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment names for this URL. Loopback never goes through one."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or _is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        return URL(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:  # its text may hold the proxy's password
        message = f"could not be reached: {url.scheme.upper()}_PROXY is not a URL. Write it like http://host:3128"
        raise Failed(Failure("fault", "unreachable", message)) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
