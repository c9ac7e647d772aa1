import asyncio
import socket

from aiohttp import web
from helpers import until_async
from model_calls import OK, PROMPT, SECRET, ask, client_of, event, every_api, raw_server
from provider_mocks import ROUTES
from yarl import URL

from heptad.core.values import Failure, Reply
from heptad.errors import Unavailable
from heptad.llm import transport
from heptad.llm.transport import proxy_for
from heptad.testing.model_server import ModelServer


@every_api
async def test_nothing_listening(api):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with client_of(f"http://127.0.0.1:{closed.getsockname()[1]}", timeout_s=5, api=api) as client:
            assert (await client.complete(PROMPT)).code == "unreachable"


async def test_timeout():
    with ModelServer(lambda body: "late", latency_s=60) as server:
        async with client_of(server.url, timeout_s=0.05) as client:
            failure = await client.complete(PROMPT)
    assert (failure.kind, failure.code) == ("transient", "timeout")


async def test_only_a_stale_connection_is_retried_at_once():
    async with raw_server(None, OK, None) as (url, _), client_of(url) as client:
        never_worked, reply, stale = [await client.complete(PROMPT) for _ in range(3)]
    assert isinstance(reply, Reply)
    assert [(f.kind, f.retry_after_s) for f in (never_worked, stale)] == [("transient", None), ("transient", 0)]


STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 9999\r\n\r\n"


@every_api
async def test_a_broken_stream_is_transient(api):
    async with raw_server(STREAM_HEAD + b": ping\n\n") as (url, _), client_of(url, api=api) as client:
        assert (await client.complete(PROMPT, print)).code == "connection_lost"


async def test_a_stream_left_open_after_its_end():
    finished = STREAM_HEAD + event("stop", content="hi") + b"data: [DONE]\n\n"
    async with raw_server(finished, None) as (url, _), client_of(url) as client:
        assert (await client.complete(PROMPT, print)).message["content"] == "hi"


async def test_cancelling_mid_stream_closes_requests_and_frees_slots():
    async def endless():
        yield event(content="Half")
        await asyncio.Event().wait()

    def respond(body):
        return web.Response(body=endless(), content_type="text/event-stream") if body.get("stream") else "hi"

    pieces = []
    with ModelServer(respond) as server:
        async with client_of(server.url, max_concurrency=5) as client:
            tasks = [asyncio.create_task(client.complete(PROMPT, pieces.append)) for _ in range(50)]
            await until_async(lambda: len(pieces) == 5)
            assert server.open_requests == len(server.requests) == 5
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            assert all(task.cancelled() for task in tasks)
            await until_async(lambda: server.open_requests == 0)
            assert isinstance(await client.complete(PROMPT), Reply)


async def test_there_is_no_limit_unless_one_is_set():
    async def respond(body):
        await until_async(lambda: len(server.requests) == 110)
        return "hi"

    with ModelServer(respond) as server:
        async with client_of(server.url) as client:
            replies = await asyncio.gather(*(client.complete(PROMPT) for _ in range(110)))
    assert all(isinstance(reply, Reply) for reply in replies)


async def test_no_request_is_sent_without_its_pace():
    async def pace():
        raise Unavailable("Redis is down.")

    with ModelServer(lambda body: "hi") as server:
        async with client_of(server.url, pace) as client:
            assert (await client.complete(PROMPT)).kind == "transient"
    assert server.requests == []


async def test_a_failing_listener_is_a_failure():
    assert isinstance(await ask("hi", lambda text: 1 / 0), Failure)


@every_api
async def test_a_proxy_is_used(monkeypatch, api):
    monkeypatch.setattr(transport, "_is_loopback", lambda host: False)
    async with raw_server(OK) as (proxy, heads), raw_server() as (url, _):
        monkeypatch.setenv("HTTP_PROXY", proxy.replace("//", "//me:pw@"))
        async with client_of(f"{url}/v1?api-version=1", api=api) as client:
            await client.complete(PROMPT)
    assert heads[0].startswith(f"POST {url}{ROUTES[api]}?api-version=1 ")
    assert f"\nauthorization: bearer {SECRET}" in heads[0].lower()
    assert "proxy-authorization: basic" in heads[0].lower()


@every_api
async def test_a_proxy_that_is_no_url_is_named_and_not_quoted(monkeypatch, api):
    monkeypatch.setattr(transport, "_is_loopback", lambda host: False)
    monkeypatch.setenv("HTTP_PROXY", "http://me:hunter2@127.0.0.1:port")
    async with raw_server() as (url, _), client_of(url, api=api) as client:
        failure = await client.complete(PROMPT)
    assert "HTTP_PROXY is not a URL" in failure.message
    assert "hunter2" not in failure.message


def test_which_hosts_bypass_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", ".inner.example")
    assert proxy_for(URL("https://outer.example")) == URL("http://proxy.example:3128")
    for url in ("https://gpu.inner.example", "https://localhost:8000", "https://[::1]", "http://outer.example"):
        assert proxy_for(URL(url)) is None
