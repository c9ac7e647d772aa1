"""The agent that check_gateway.py serves. Run as a script, this is its model, on the port that is given.

It answers "words N S" with N words S seconds apart, "refund" with a gated call, and all else with its instructions,
after S seconds for "wait S".
"""

import asyncio
import json
import os
import sys
import threading
from collections.abc import AsyncIterator

from aiohttp import web

from heptad import Agent, Model, tool
from heptad.testing.model_server import ModelServer, Scripted


@tool(effect="write", approval=True)
def refund(amount: int) -> str:
    """Give money back."""
    return "refunded"


async def words(count: int, pause_s: float) -> AsyncIterator[bytes]:
    for _ in range(count):
        yield b'data: {"choices": [{"index": 0, "delta": {"content": "word "}}]}\n\n'
        await asyncio.sleep(pause_s)
    yield b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


async def respond(body: dict) -> Scripted:
    match body["messages"][-1]["content"].split():
        case ["refund"]:
            call = {"name": "refund", "arguments": json.dumps({"amount": 1})}
            return {"tool_calls": [{"id": "1", "type": "function", "function": call}]}
        case ["wait", seconds]:
            await asyncio.sleep(float(seconds))
        case ["words", count, seconds]:
            return web.Response(body=words(int(count), float(seconds)), content_type="text/event-stream")
    return body["messages"][0]["content"]


if __name__ == "__main__":
    with ModelServer(respond, port=int(sys.argv[1]), record=False):
        threading.Event().wait()
else:
    model = Model("stub", base_url=os.environ["GATEWAY_MODEL_URL"])
    desk = Agent("desk", model=model, instructions=os.environ["GATEWAY_RELEASE"], tools=[refund])
