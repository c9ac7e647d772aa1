import asyncio
import contextlib

import msgspec
import pytest
from aiohttp import web

from heptad.core.values import Prompt
from heptad.llm.clients import client_for
from heptad.llm.model import Model
from heptad.testing.model_server import ModelServer

LOCAL = "http://127.0.0.1:8000/v1"
SECRET = "sk-very-secret"
USER = {"role": "user", "content": "Where is ORD-1?"}
PROMPT = Prompt([USER], [{"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}])
every_api = pytest.mark.parametrize("api", ["chat", "responses", "messages"])
both_ways = pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])


def call(id="a", arguments="{}", name="get_order", **fields):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def event(finish=None, **delta):
    return b"data: %b\n\n" % msgspec.json.encode({"choices": [{"delta": delta, "finish_reason": finish}]})


def events(*chunks):
    return web.Response(body=b"".join(chunks), content_type="text/event-stream")


@contextlib.asynccontextmanager
async def client_of(url, pace=None, key=SECRET, name="m", **settings):
    client = client_for(Model(name, base_url=url, **settings).spec, key, pace)
    try:
        yield client
    finally:
        await client.close()


async def ask(answer, on_text=None, prompt=PROMPT, **settings):
    with ModelServer(lambda body: answer) as server:
        async with client_of(server.url, **settings) as client:
            return await client.complete(prompt, on_text)


@contextlib.asynccontextmanager
async def raw_server(*replies):
    """Answers requests with these bytes in turn, and hangs up at None."""
    heads, replies = [], list(replies)

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while replies:
                heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(int(head.lower().partition("content-length: ")[2].split()[0]))
                if (reply := replies.pop(0)) is None:
                    return
                writer.write(reply)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


BODY = b'{"choices":[{"message":{"content":"hi"}}]}'
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
