"""An agent whose model does as its input says.

`say A|B` streams those pieces, and stops at a piece `<gate>` until the test opens that gate. `call TOOL JSON` makes
one call and then repeats its result, or with `then ask` at the end, asks the user and repeats the answer.
"""

import asyncio
import json
import uuid
from collections import defaultdict
from concurrent.futures import Future

from aiohttp import web

from heptad import RunContext, ToolError, secret, tool
from heptad.testing.model_server import error_response

CARD = "4111 1111 1111 1111"


@tool(effect="write", approval=True)
def refund(order: str) -> str:
    """Give money back."""
    return f"refunded {order}"


@tool(effect="read", resources={"token": secret("DESK_VAULT")})
def blurt(ctx: RunContext, note: str) -> str:
    """A careless tool."""
    print(f"blurting {ctx.resources['token']} and {note}", flush=True)
    raise ToolError(f"could not use {ctx.resources['token']} for {note}")


class Script:
    def __init__(self):
        self.prompts, self._gates = {}, defaultdict(Future)

    def gate(self):
        return f"<{uuid.uuid4().hex[:8]}gate>"

    def open(self, gate):
        self._gates[gate].set_result(None)

    async def respond(self, body):
        last = body["messages"][-1]
        self.prompts[last["content"]] = body["messages"]
        verb, _, rest = last["content"].partition(" ")
        if last["role"] == "tool" and (body["messages"][-3]["content"] or "").endswith(" then ask"):
            verb, rest = "call", 'ask_user {"question": "Anything else?"}'
        elif last["role"] == "tool":
            return last["content"]
        if verb == "call":
            name, _, arguments = rest.removesuffix(" then ask").partition(" ")
            return {"tool_calls": [{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}]}
        if verb == "fail":
            return error_response(400, "No.")
        if body.get("stream"):
            return web.Response(body=self._chunks(rest), content_type="text/event-stream")
        return "".join([piece async for piece in self._pieces(rest)]) or "Hello."

    async def _pieces(self, text):
        for piece in text.split("|"):
            if piece.endswith("gate>"):
                await asyncio.shield(asyncio.wrap_future(self._gates[piece]))
            else:
                yield piece

    async def _chunks(self, text):
        async for piece in self._pieces(text):
            yield _chunk({"content": piece}, None)
        yield _chunk({}, "stop") + b"data: [DONE]\n\n"


def _chunk(delta, finish):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def refund_of(order):
    return f"call refund {json.dumps({'order': order})}"
