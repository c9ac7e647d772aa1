"""Chat completions go out below aiohttp's session, so what that would have seen to is tested here."""

import asyncio
import contextlib
import gzip
import ssl

import aiohttp.connector
import pytest
import trustme
from helpers import until_async
from model_calls import BODY, OK, PROMPT, SECRET, client_of, raw_server

from heptad.core.values import Prompt
from heptad.llm import transport

ZIPPED = gzip.compress(BODY)


@contextlib.asynccontextmanager
async def listening(serve, **options):
    async def closing(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            await serve(reader, writer)

    async with await asyncio.start_server(closing, "127.0.0.1", 0, **options) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def read_request(reader):
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    return head, await reader.readexactly(int(head.partition("content-length: ")[2].split()[0]))


def asking(text):
    return Prompt([{"role": "user", "content": text}], [])


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(BODY), BODY),
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(ZIPPED), ZIPPED),
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
    ],
    ids=["early hints", "chunked", "gzip", "until it closes"],
)
async def test_each_framing_gives_the_same_reply(reply):
    async with raw_server(reply) as (url, _), client_of(url) as client:
        assert (await client.complete(PROMPT)).message["content"] == "hi"


async def test_a_server_that_does_not_speak_http_is_a_transient_failure():
    async with raw_server(b"-ERR unknown command\r\n\r\n") as (url, _), client_of(url) as client:
        failure = await client.complete(PROMPT)
    assert (failure.kind, failure.code) == ("transient", "connection_lost")


@pytest.mark.parametrize("sent_in_time", [0, len(OK) - 5], ids=["nothing", "part"])
async def test_a_connection_is_reused_but_never_with_a_reply_still_to_come(sent_in_time):
    connections, late = [], asyncio.Event()

    async def serve(reader, writer):
        connections.append(asked := [])
        while True:
            asked.append((await read_request(reader))[1])
            if b"slow" in asked[-1]:
                writer.write(OK[:sent_in_time])
                await late.wait()
                writer.write(OK.replace(b"hi", b"no")[sent_in_time:])
            else:
                writer.write(OK)

    async with listening(serve) as address, client_of(f"http://{address}") as client:
        await client.complete(asking("a"))
        slow = asyncio.create_task(client.complete(asking("slow")))
        await until_async(lambda: len(connections[0]) == 2)
        await asyncio.sleep(0.02)
        slow.cancel()
        await asyncio.wait([slow])
        following = asyncio.create_task(client.complete(asking("b")))
        await asyncio.sleep(0.02)
        late.set()
        assert (await following).message["content"] == "hi"
    assert [len(asked) for asked in connections] == [2, 1]


async def test_a_refusal_is_heard_before_a_large_request_has_been_read():
    heard = asyncio.Event()

    async def serve(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
        await heard.wait()

    async with listening(serve) as address, client_of(f"http://{address}", timeout_s=10) as client:
        failures = [await client.complete(asking("x" * 30_000_000)) for _ in range(2)]
        heard.set()
    assert [failure.code for failure in failures] == ["unauthorized"] * 2


async def test_tls_is_verified_and_a_proxy_tunnels_it_without_seeing_the_key(monkeypatch):
    authority, serving, heads = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    authority.issue_cert("127.0.0.1").configure_cert(serving)

    async def serve(reader, writer):
        heads.append((await read_request(reader))[0])
        writer.write(OK)

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(serving)
        await serve(reader, writer)

    async with listening(serve, ssl=serving) as address, listening(tunnel) as proxy:
        async with client_of(f"https://{address}") as client:
            assert (await client.complete(PROMPT)).code == "tls_error"
        authority.configure_trust(trusting := ssl.create_default_context())
        monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", trusting)
        monkeypatch.setattr(transport, "_is_loopback", lambda host: False)
        for through in ("", f"http://me:pw@{proxy}"):
            monkeypatch.setenv("HTTPS_PROXY", through)
            async with client_of(f"https://{address}") as client:
                assert (await client.complete(PROMPT)).message["content"] == "hi"
    direct, connect, tunnelled = heads
    assert direct == tunnelled
    assert direct.startswith("post /chat/completions ") and SECRET in direct
    assert connect.startswith(f"connect {address} ") and "proxy-authorization" in connect and SECRET not in connect
