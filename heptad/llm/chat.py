"""One attempt at an OpenAI-compatible chat completion. Retries and fallbacks belong to the core."""

import asyncio
import contextlib
import ipaddress
import urllib.request
from collections.abc import Awaitable, Callable

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Message, Prompt, Reply
from heptad.errors import Unavailable
from heptad.llm.failures import Failed, ServerError, network_failure, retry_after_s, server_failure
from heptad.llm.reasoning import Rewrite, rewrite_asked_for
from heptad.llm.replies import Completion, decode_completion, to_reply
from heptad.llm.stream import Stream

MAX_REPLY_BYTES = 16 * 2**20
MAX_STREAM_BYTES = 64 * 2**20  # each token comes wrapped in some 250 bytes
MAX_ERROR_BYTES = 64 * 2**10
MAX_MESSAGE_CHARS = 800
STREAM_CLOSE_WAIT_S = 0.25
PARAMS_NEEDING_TOOLS = ("tool_choice", "parallel_tool_calls")

OnText = Callable[[str], None]


class ChatClient:
    """Calls one model from one event loop. `pace` is awaited before each request."""

    def __init__(self, spec: ModelSpec, key: str | None, pace: Callable[[], Awaitable[None]] | None = None) -> None:
        self._spec, self._key, self._pace = spec, key, pace
        base = URL(spec.base_url)
        self._url = (base / "chat/completions").with_query(base.query)
        self._proxy = proxy_for(base)
        # Sent with each request, because aiohttp would show a session's own headers to the proxy.
        self._headers = CIMultiDict({"Content-Type": "application/json", "User-Agent": "heptad"})
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._fields_with_tools = {"model": spec.name, **spec.params}
        self._fields = {k: v for k, v in self._fields_with_tools.items() if k not in PARAMS_NEEDING_TOOLS}
        self._slots = asyncio.Semaphore(spec.max_concurrency) if spec.max_concurrency else contextlib.nullcontext()
        self._session: aiohttp.ClientSession | None = None
        self._has_answered = False
        self._rewrite: Rewrite | None = None

    async def complete(self, prompt: Prompt, on_text: OnText | None = None) -> Reply | Failure:
        """Streams if `on_text` is given. Raises only when cancelled, which closes the request."""
        try:
            async with self._slots:
                if self._pace:
                    await self._pace()
                return await self._attempt(prompt, on_text)
        except Failed as error:
            failure = error.failure
        except ServerError as error:
            failure = server_failure(error, self._spec)
        except (aiohttp.ClientError, OSError) as error:
            failure = network_failure(error, self._spec)
        except Unavailable as error:
            failure = Failure("transient", error.code, f"was not called: {error}")
        except Exception as error:
            failure = Failure("fault", "internal_error", f"could not be used: {type(error).__name__}: {error}")
        return self._presentable(failure)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _attempt(self, prompt: Prompt, on_text: OnText | None) -> Reply:
        messages = self._rewrite(prompt.messages) if self._rewrite else prompt.messages
        async with await self._post(self._body(messages, prompt, streamed=on_text is not None)) as response:
            if response.status != 200:
                body = (await _read(response, MAX_ERROR_BYTES)).decode(errors="replace")
                error = ServerError(body, response.status, retry_after_s(response.headers))
                self._adapt_to(error, prompt, messages)
                raise error
            if on_text and response.content_type == "text/event-stream":
                return to_reply(await _read_stream(response, on_text), self._spec, prompt)
            data = await _read(response, MAX_REPLY_BYTES)
        if len(data) > MAX_REPLY_BYTES:
            raise _too_large(MAX_REPLY_BYTES)
        reply = to_reply(decode_completion(data), self._spec, prompt)
        if on_text and reply.message["content"]:
            on_text(reply.message["content"])  # the server does not stream
        return reply

    def _body(self, messages: list[Message], prompt: Prompt, *, streamed: bool) -> bytes:
        if prompt.tools:
            body = {**self._fields_with_tools, "messages": messages, "tools": prompt.tools}
        else:
            body = {**self._fields, "messages": messages}
        if streamed:
            body.update(stream=True, stream_options={"include_usage": True})
        return msgspec.json.encode(body)

    async def _post(self, body: bytes) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=aiohttp.ClientTimeout(total=self._spec.timeout_s),
            )
        try:
            response = await self._session.post(
                self._url, data=body, headers=self._headers, proxy=self._proxy, allow_redirects=False
            )
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError) as error:
            if not self._has_answered or isinstance(error, aiohttp.ClientConnectorError):
                raise
            # Most likely the server dropped an idle connection just as it was reused, so there is nothing to wait for.
            message = "closed the connection without replying."
            raise Failed(Failure("transient", "connection_lost", message, retry_after_s=0.0)) from None
        self._has_answered = True
        return response

    def _adapt_to(self, error: ServerError, prompt: Prompt, sent: list[Message]) -> None:
        rewrite = rewrite_asked_for(error)
        if rewrite and rewrite(prompt.messages) != sent:
            self._rewrite = rewrite
            message = "refused how earlier reasoning was sent back. The next attempt will do as it asks."
            raise Failed(Failure("transient", "reasoning_format", message, status=error.status, retry_after_s=0.0))

    def _presentable(self, failure: Failure) -> Failure:
        """Names the model, and hides the key from servers that repeat it."""
        message = failure.message.replace(self._key, "***") if self._key else failure.message
        message = f"Model {self._spec.name!r} at {self._spec.base_url} {message}"
        return msgspec.structs.replace(failure, message=message[:MAX_MESSAGE_CHARS])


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


async def _read(response: aiohttp.ClientResponse, max_bytes: int) -> bytearray:
    """Stops once it has more than `max_bytes`."""
    data = bytearray()
    while len(data) <= max_bytes and not response.content.at_eof():
        data += await response.content.readany()
    return data


async def _read_stream(response: aiohttp.ClientResponse, on_text: OnText) -> Completion:
    stream, size = Stream(on_text), 0
    while not stream.done and (data := await response.content.readany()):
        if (size := size + len(data)) > MAX_STREAM_BYTES:
            raise _too_large(MAX_STREAM_BYTES)
        stream.feed(data)
    if not response.content.is_eof():
        # The connection can be reused only if the end of the body, just behind the last event, has arrived.
        with contextlib.suppress(TimeoutError, aiohttp.ClientError):
            async with asyncio.timeout(STREAM_CLOSE_WAIT_S):
                await response.content.readany()
    return stream.completion()


def _too_large(max_bytes: int) -> Failed:
    message = f"sent more than {max_bytes:,} bytes in one reply. Bound its output with max_tokens."
    return Failed(Failure("fault", "reply_too_large", message))
