"""CPU that one model call costs the calling process, for each API.

    uv run python scripts/bench_providers.py [CALLS]

A second process on loopback gives a fixed reply: reasoning, text and a tool call. A usual call has 5 tools, 5 exchanges
and 100 pieces of text in reply, and a large one ten times each. "SDK, typed" is the same request as an SDK makes it.
"""

import asyncio
import json
import multiprocessing
import socket
import sys
import time
from functools import partial
from pathlib import Path

from aiohttp import web

from heptad import Model
from heptad.core.values import Prompt, Reply
from heptad.llm.chat import ChatFormat
from heptad.llm.clients import client_for
from heptad.llm.messages import MessagesFormat
from heptad.llm.responses import ResponsesFormat

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "llm"))
import provider_mocks as mocks

AT_ONCE = 10
USUAL, LARGE = 5, 50
FORMATS = {"chat": ChatFormat, "responses": ResponsesFormat, "messages": MessagesFormat}


def encoded_reply(api, size):
    text = "word" * 20 * size
    whole, events = {
        "chat": mocks.chat_reply(text),
        "responses": mocks.responses_reply([mocks.ITEMS[0], mocks.said("msg_1", text), mocks.ITEMS[2]]),
        "messages": mocks.messages_reply([mocks.THINKING, {"type": "text", "text": text}, mocks.BLOCKS[3]]),
    }[api]
    return json.dumps(whole).encode(), mocks.as_sse(events)


def serve(listener):
    async def answer(replies, request):
        body = (await request.read()).replace(b" ", b"")
        whole, events = replies[LARGE if b"tool_%d" % (LARGE - 1) in body else USUAL]
        if b'"stream":true' in body:
            return web.Response(body=events, content_type="text/event-stream")
        return web.Response(body=whole, content_type="application/json")

    app = web.Application()
    for api in FORMATS:
        replies = {size: encoded_reply(api, size) for size in (USUAL, LARGE)}
        app.router.add_post(mocks.ROUTES[api], partial(answer, replies))
    web.run_app(app, sock=listener, print=None, access_log=None)


def prompt_of(size, reply):
    schema = {"type": "object", "properties": {name: {"type": "string", "description": "An id."} for name in "abc"}}
    functions = [{"name": f"tool_{n}", "description": "Looks it up. " * 8, "parameters": schema} for n in range(size)]
    exchange = [reply, {"role": "tool", "tool_call_id": "a", "content": "shipped " * 60}]
    opening = [{"role": "system", "content": "Help. " * 20 * size}, {"role": "user", "content": "Where is it?"}]
    return Prompt(opening + exchange * size, [{"type": "function", "function": each} for each in functions])


async def cpu_ms(ask, calls):
    await asyncio.gather(*(ask() for _ in range(AT_ONCE)))
    began, rounds = time.process_time(), max(calls // AT_ONCE, 1)
    for _ in range(rounds):
        await asyncio.gather(*(ask() for _ in range(AT_ONCE)))
    return (time.process_time() - began) / (rounds * AT_ONCE) * 1000


async def through_heptad(client, prompt, streamed):
    reply = await client.complete(prompt, len if streamed else None)
    assert isinstance(reply, Reply), reply
    return reply


async def through_types(create, spec, prompt, streamed):
    reply = await create(**FORMATS[spec.provider](spec).request(prompt, streamed))
    return [event async for event in reply] if streamed else reply


async def measure(url, calls):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    openai = AsyncOpenAI(base_url=url, api_key="k")
    anthropic = AsyncAnthropic(base_url=url.removesuffix("/v1"), api_key="k")
    creates = {"responses": openai.responses.create, "messages": anthropic.messages.create}
    print("| ms of CPU a call | usual | large | usual, streamed | large, streamed |\n" + "| --- " * 5 + "|")
    for api in FORMATS:
        spec = Model("m", base_url=url, api=api).spec
        client = client_for(spec, "k")
        reply = (await through_heptad(client, Prompt([{"role": "user", "content": "Hi"}], []), False)).message
        cases = [(prompt_of(size, reply), streamed) for streamed in (False, True) for size in (USUAL, LARGE)]
        ways = [(f"`{api}`", partial(through_heptad, client), calls)]
        if api in creates:
            ways.append((f"`{api}`: SDK, typed", partial(through_types, creates[api], spec), calls // 10))
        for name, ask, count in ways:
            figures = [f"{await cpu_ms(partial(ask, *case), count):.2f}" for case in cases]
            print(f"| {name} | {' | '.join(figures)} |", flush=True)
        await client.close()
    await openai.close()
    await anthropic.close()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        multiprocessing.Process(target=serve, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        asyncio.run(measure(url, int(sys.argv[1]) if len(sys.argv) > 1 else 200))
