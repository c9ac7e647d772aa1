"""OpenAI's and Anthropic's own SDKs as transports.

They address, authenticate and version each request. Requests are given and replies taken as bytes, because the SDKs'
walk through either costs more CPU than all the rest of a run.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

import aiohttp
import msgspec
from yarl import URL

from heptad.core.definition import ModelSpec
from heptad.core.values import Json
from heptad.llm.failures import ServerError
from heptad.llm.origin import without
from heptad.llm.transport import Body, is_stream, new_session, proxy_for, refusal

if TYPE_CHECKING:
    import httpx2

MAKERS_HOSTS = {"responses": "api.openai.com", "messages": "api.anthropic.com"}
HEADERS_FOR_ANY_HOST = {
    "accept", "accept-encoding", "anthropic-beta", "anthropic-version", "content-length", "content-type", "host",
    "user-agent",
}  # fmt: skip
NO_KEY = "none"  # given nothing, an SDK would look for a key in the environment and on disk

Create = Callable[[Json], Awaitable["httpx2.Response"]]


class SdkTransport:
    def __init__(self, spec: ModelSpec, key: str | None) -> None:
        self._spec, self._key, self._base = spec, key, URL(spec.base_url)
        self._loading: asyncio.Future[None] | None = None
        self._http: httpx2.AsyncClient | None = None
        self._create: Create | None = None

    async def open(self) -> None:
        if self._create is None:
            # Importing an SDK takes a second or more, which the loop's other runs must not wait for.
            if self._loading is None or self._loading.done():
                self._loading = asyncio.ensure_future(asyncio.to_thread(self._load))
            await asyncio.shield(self._loading)

    async def post(self, request: Json) -> Body:
        assert self._create is not None
        with _unwrapping():
            response = await self._create(request)
        return Body(is_stream(response.headers), response.aiter_bytes(), _reading(response))

    async def close(self) -> None:
        http, self._http, self._create = self._http, None, None
        if http:
            await http.aclose()

    def _load(self) -> None:
        import httpx2
        from httpx_aiohttp.httpx2 import AiohttpTransport

        proxy = proxy_for(self._base)
        self._http = httpx2.AsyncClient(
            transport=AiohttpTransport(client=new_session, proxy=httpx2.Proxy(str(proxy)) if proxy else None),
            event_hooks={"request": [self._withhold_credentials], "response": [_raise_refusal]},
            trust_env=False,
        )
        options = {
            "api_key": self._key or NO_KEY,
            "default_query": dict(self._base.query),
            "http_client": self._http,
            "max_retries": 0,
            "timeout": self._spec.timeout_s,
        }
        connect = _openai if self._spec.provider == "responses" else _anthropic
        self._create = connect(str(self._base.with_query(None)), options)

    async def _withhold_credentials(self, request: "httpx2.Request") -> None:
        """The SDKs add headers from the environment, which are meant for their makers' servers alone."""
        if self._base.host != MAKERS_HOSTS[self._spec.provider]:
            for name in request.headers.keys() - HEADERS_FOR_ANY_HOST:
                del request.headers[name]
            if self._key:
                request.headers["Authorization"] = f"Bearer {self._key}"


def _openai(base_url: str, options: Json) -> Create:
    import httpx2
    from openai import AsyncOpenAI

    post: Callable[..., Awaitable[httpx2.Response]] = AsyncOpenAI(base_url=base_url, **options).post
    return lambda request: post(
        "/responses",
        content=msgspec.json.encode(request),
        options={"security": {"bearer_auth": True}},  # and never an admin key from the environment
        cast_to=httpx2.Response,
        stream=True,
    )


def _anthropic(base_url: str, options: Json) -> Create:
    import httpx2
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(base_url=base_url.removesuffix("/v1"), open_telemetry=False, **options)
    post: Callable[..., Awaitable[httpx2.Response]] = client.post
    return lambda request: post(
        "/v1/messages",
        content=msgspec.json.encode(without(request, "betas")),
        options={"headers": {"anthropic-beta": ",".join(request["betas"])} if request.get("betas") else {}},
        cast_to=httpx2.Response,
        stream=True,
    )


async def _raise_refusal(response: "httpx2.Response") -> None:
    """Before the SDK sees it, since that would read an error of any length."""
    if response.status_code != 200:
        raise await refusal(response.status_code, response.headers, response.aiter_bytes())


@contextlib.asynccontextmanager
async def _reading(response: "httpx2.Response") -> AsyncIterator[None]:
    with _unwrapping():
        async with contextlib.aclosing(response):
            yield


@contextlib.contextmanager
def _unwrapping() -> Iterator[None]:
    """The SDK and httpx each wrap what went wrong in an error of their own."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, ServerError | aiohttp.ClientError | OSError):
            cause = cause.__cause__
        raise cause or error from None
