"""Exactly one HTTP request, and what its ending proves."""

from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import httpx
import msgspec
from httpx_aiohttp import AiohttpTransport

from heptad.core.preview import masked
from heptad.core.values import Failure, as_text
from heptad.tools.failures import Failed, bad_result, describe, http_failure, never_sent, refusal

# Below most servers' own limit. A write on a connection that the server was just closing would be uncertain.
KEEP_ALIVE_S = 1.5
MAX_ERROR_BYTES = 65_536


async def open_transport() -> AsyncIterator[AiohttpTransport]:
    """Used without an httpx client, which would carry one user's cookies into the next user's call."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEP_ALIVE_S)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        session._retry_connection = False  # or it resends a GET, PUT or DELETE whose connection dropped
        yield AiohttpTransport(client=session)


async def exchange(
    transport: AiohttpTransport,
    method: str,
    url: str,
    headers: dict[str, str],
    content: bytes | None,
    *,
    connect_s: float,
    max_bytes: int,
    sensitive: tuple[str, ...],
) -> Any:
    try:
        timeouts = {"timeout": {"connect": connect_s}}
        request = httpx.Request(method, url, headers=headers, content=content, extensions=timeouts)
    except httpx.InvalidURL as error:
        raise Failed(refusal("bad_arguments", f"the arguments make no valid URL: {error}")) from None
    try:
        response = await transport.handle_async_request(request)
        limit = max_bytes if response.is_success else MAX_ERROR_BYTES
        body = await _read(response, limit)
    except (httpx.HTTPError, aiohttp.ClientError) as error:
        # The transport calls every lost connection a ConnectError, even after sending. Only its cause tells.
        cause = error.__cause__ or error
        if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            raise Failed(never_sent(describe(cause))) from None
        raise Failed(Failure("transient", "network", f"no whole reply came: {describe(cause)}", ended=True)) from None

    if not response.is_success:
        said = "redirects are not followed" if response.is_redirect else masked(_data(response, body), sensitive)
        message = f"HTTP {response.status_code}: {as_text(said or response.reason_phrase)}"
        raise Failed(http_failure(response.status_code, message, response.headers, only_request=True))
    if len(body) > limit:
        raise Failed(bad_result(f"is larger than max_reply_bytes, {max_bytes}"))
    data = _data(response, body)
    if isinstance(data, str) and "json" in response.headers.get("content-type", "") and body.lstrip()[:1] in b"{[":
        raise Failed(bad_result("is broken JSON"))
    return data


async def _read(response: httpx.Response, limit: int) -> bytearray:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limit:
                break
    finally:
        await response.aclose()
    return body


def _data(response: httpx.Response, body: bytearray) -> Any:
    """JSON where it is that, whatever the content type says; else text."""
    if not body.strip():
        return None
    text = body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    if "json" in response.headers.get("content-type", "") or text.lstrip().startswith(("{", "[")):
        try:
            return msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            pass
    return text
