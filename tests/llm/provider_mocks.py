"""One loopback server for all three APIs. It refuses requests that do not fit the official SDKs' types."""

import asyncio
import collections.abc
import contextlib
import functools
import json
import types
import typing

import typing_extensions
from aiohttp import web

ROUTES = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
ARGUMENTS = {"id": "订单-1"}
ARGUMENTS_TEXT = json.dumps(ARGUMENTS, ensure_ascii=False, separators=(",", ":"))

# The same turn in each API: reasoning, a sentence, a call, and more text. 1,000 tokens in, 600 of them cached; 50 out.
THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "signed-by-anthropic"}
BLOCKS = [
    THINKING,
    {"type": "redacted_thinking", "data": "hidden-by-anthropic"},
    {"type": "text", "text": "Looking."},
    {"type": "tool_use", "id": "a", "name": "get_order", "input": ARGUMENTS},
    {"type": "text", "text": " Wait."},
]


def said(id, text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {
        "type": "message",
        "id": id,
        "role": "assistant",
        "status": "completed",
        "phase": "commentary",
        "content": content,
    }


ITEMS = [
    {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed-by-openai"},
    said("msg_1", "Looking."),
    {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "get_order", "arguments": ARGUMENTS_TEXT},
    said("msg_2", " Wait."),
]
CALL = {
    "id": "a",
    "type": "function",
    "function": {"name": "get_order", "arguments": ARGUMENTS_TEXT},
    "extra_content": {"google": {"thought_signature": "signed-by-google"}},
}


def pieces(text):
    return ["", *(text[at : at + 4] for at in range(0, len(text), 4))]


def chat_reply(text="Looking."):
    head = {"id": "c", "created": 0, "model": "m"}
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "total_tokens": 1050,
        "prompt_tokens_details": {"cached_tokens": 600},
    }
    message = {"role": "assistant", "content": text + " Wait.", "tool_calls": [CALL]}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    deltas = [{"content": piece} for piece in pieces(text)]
    deltas += [{"tool_calls": [CALL | {"index": 0}]}, {"content": " Wait."}]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}], "usage": usage})
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def responses_reply(items=ITEMS, status="completed", **fields):
    head = {
        "id": "r",
        "object": "response",
        "created_at": 0,
        "model": "m",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
    }
    usage = {
        "input_tokens": 1000,
        "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 0},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 10},
        "total_tokens": 1050,
    }
    whole = head | {"tools": [], "output": items, "status": status, "usage": usage} | fields
    events = [{"type": "response.created", "response": head | {"tools": [], "output": [], "status": "in_progress"}}]
    for index, item in enumerate(items):
        place = {"item_id": item["id"], "output_index": index}
        if item["type"] == "message":
            delta = place | {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            events += [delta | {"delta": piece} for piece in pieces(item["content"][0]["text"])]
        elif item["type"] == "function_call":
            delta = place | {"type": "response.function_call_arguments.delta"}
            events += [delta | {"delta": piece} for piece in pieces(item["arguments"])]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{status}", "response": whole})
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages_reply(blocks=BLOCKS, stop_reason="tool_use", **counts):
    usage = {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 50} | counts
    head = {"id": "m", "type": "message", "role": "assistant", "model": "m"}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for name in [name for name in ("text", "thinking", "signature") if name in block]:
            start[name] = ""
            parts = [block[name]] if name == "signature" else pieces(block[name])
            deltas += [{"type": f"{name}_delta", name: piece} for piece in parts]
        if "input" in block:
            start["input"], text = {}, json.dumps(block["input"]) if block["input"] else ""
            deltas += [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(text)]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": 50}})
    return head | {"content": blocks, "stop_reason": stop_reason, "usage": usage}, [*events, {"type": "message_stop"}]


REPLIES = {"chat": chat_reply, "responses": responses_reply, "messages": messages_reply}


def as_sse(events):
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)).encode()


def request_type(api, beta):
    if api == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParams

        return CompletionCreateParams
    if api == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParams

        return ResponseCreateParams
    from anthropic.types import beta as betas
    from anthropic.types import message_create_params

    return (betas.message_create_params if beta else message_create_params).MessageCreateParams


@functools.cache
def fields_of(kind):
    hints = typing_extensions.get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if typing.get_origin(hint) is typing.Required}


def fits(value, kind):
    """Stricter than pydantic, which ignores unknown keys and checks an Iterable only as it is read."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is typing.Literal:
        return value in inner
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict)
    if origin:
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    if typing_extensions.is_typeddict(kind):
        hints, required = fields_of(kind)
        known = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return known and all(fits(each, hints[name]) for name, each in value.items())
    return isinstance(value, int | float if kind is float else kind)


class Provider:
    """`respond(api, body)` gives (whole, events) or a response. With `hold_after`, streams stall at that event."""

    def __init__(self, respond, hold_after):
        self.bodies, self.headers, self.open_requests = [], [], 0
        self._respond, self._hold_after = respond, hold_after

    async def handle(self, request):
        api = next(api for api, route in ROUTES.items() if route == request.path)
        self.bodies.append(body := await request.json())
        self.headers.append(request.headers)
        own_fields = api == "chat" and "extra_content" in json.dumps(body)  # Gemini's, which OpenAI's types lack
        if not (own_fields or fits(body, request_type(api, "anthropic-beta" in request.headers))):
            return web.Response(status=418, text=f"This does not fit the SDK's types: {body}")
        reply = self._respond(api, body)
        if isinstance(reply, web.StreamResponse):
            return reply
        if not body.get("stream"):
            return web.json_response(reply[0])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(as_sse(reply[1][: self._hold_after]))
        if self._hold_after:
            self.open_requests += 1
            try:
                await asyncio.Event().wait()
            finally:
                self.open_requests -= 1
        return response


@contextlib.asynccontextmanager
async def provider(respond=lambda api, body: REPLIES[api](), hold_after=None):
    server, app = Provider(respond, hold_after), web.Application()
    app.router.add_post("/{route:.*}", server.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    try:
        yield server
    finally:
        await runner.cleanup()
