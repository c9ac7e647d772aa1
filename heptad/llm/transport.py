"""Carries a request to a model's server, and the bytes of its reply back."""

import contextlib
import ipaddress
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple, Protocol

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Json
from heptad.llm.failures import ServerError, retry_after_s

MAX_ERROR_BYTES = 64 * 2**10


class Body(NamedTuple):
    is_stream: bool
    chunks: AsyncIterator[bytes]


class Transport(Protocol):
    async def open(self) -> None:
        """Awaited before every request."""

    def post(self, request: Json) -> contextlib.AbstractAsyncContextManager[Body]:
        """Sends it once. Raises `ServerError` for any status but 200, and aiohttp's errors for the network."""

    async def close(self) -> None: ...


class HttpTransport:
    """Chat completions, straight on aiohttp."""

    def __init__(self, spec: ModelSpec, key: str | None) -> None:
        base = URL(spec.base_url)
        self._url = (base / "chat/completions").with_query(base.query)
        self._proxy = proxy_for(base)
        # Sent with each request, because aiohttp would show a session's own headers to the proxy.
        self._headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "heptad"})
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._session: aiohttp.ClientSession | None = None

    async def open(self) -> None:
        self._session = self._session or new_session()

    @contextlib.asynccontextmanager
    async def post(self, request: Json) -> AsyncIterator[Body]:
        assert self._session is not None
        async with self._session.post(
            self._url,
            data=msgspec.json.encode(request),
            headers=self._headers,
            proxy=self._proxy,
            allow_redirects=False,
        ) as response:
            if response.status != 200:
                raise await refusal(response.status, response.headers, response.content.iter_any())
            yield body_of(response.headers, response.content.iter_any())

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), timeout=aiohttp.ClientTimeout()
    )


def body_of(headers: Mapping[str, str], chunks: AsyncIterator[bytes]) -> Body:
    return Body(headers.get("content-type", "").startswith("text/event-stream"), chunks)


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


def proxy_for(url: URL) -> str | None:
    """The proxy that the environment names for this URL. Loopback never goes through one."""
    proxy = urllib.request.getproxies().get(url.scheme)
    if not proxy or _is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
