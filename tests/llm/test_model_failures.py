import asyncio

import msgspec
import pytest
from aiohttp import web
from model_calls import (
    BODY,
    SECRET,
    USER,
    ask,
    both_ways,
    client_of,
    event,
    events,
)

from heptad.core.values import Prompt, Reply
from heptad.llm import clients
from heptad.llm.failures import ServerError, server_failure
from heptad.llm.model import Model
from heptad.testing.model_server import ModelServer, error_response


@both_ways
@pytest.mark.parametrize(
    ("status", "message", "kind", "code"),
    [
        (408, "", "transient", "server_error"),
        (409, "", "transient", "server_error"),
        (503, "Loading model", "transient", "server_error"),
        (429, "Slow down", "transient", "rate_limited"),
        (429, "insufficient_quota", "fault", "insufficient_quota"),
        (401, f"Incorrect API key provided: {SECRET}", "fault", "unauthorized"),
        (404, "The model `m` does not exist.", "fault", "unknown_model"),
        (404, "Not Found", "fault", "bad_url"),
        (307, "", "fault", "bad_url"),
        (400, "This model's maximum context length is 8 tokens", "fault", "context_overflow"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice', "fault", "tools_unsupported"),
        (500, "Failed to parse input at pos 0: <tool_call>", "fault", "malformed_output"),
        (500, "Failed to parse tool call arguments as JSON", "fault", "bad_request"),
        (400, "Unknown parameter " * 1000, "fault", "bad_request"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_http_errors(status, message, kind, code, on_text):
    failure = await ask(error_response(status, message, location="/elsewhere"), on_text)
    assert (failure.kind, failure.code, failure.status) == (kind, code, status)
    assert SECRET not in failure.message
    assert len(failure.message) <= clients.MAX_MESSAGE_CHARS


def test_dashscope_quota_is_throttling():
    assert server_failure(ServerError("insufficient_quota", 429), Model("qwen:qwen-plus").spec).kind == "transient"


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"retry_after_ms": "250", "retry_after": "9"}, 0.25),
        ({"retry_after": "9"}, 9),
        ({"retry_after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry_after": "soon"}, None),
        ({"retry_after": "inf"}, None),
    ],
)
async def test_retry_after(headers, wait_s):
    assert (await ask(error_response(429, "Slow down", **headers))).retry_after_s == wait_s


@pytest.mark.parametrize(
    "body",
    [b"", b"<html>", b"[]", b"{}", b'{"choices":[{}]}', BODY.replace(b"hi", b"\xff"), BODY.replace(b'"hi"', b"7")],
)
async def test_shapeless_replies(body):
    assert (await ask(web.Response(body=body))).code == "bad_reply"


@pytest.mark.parametrize(
    "ending", [b"", b'data: {"cho', b"data: [DONE]\n\n", b'data: {"error":{"message":"boom"}}\n\n', event("abort")]
)
async def test_unfinished_streams_are_transient(ending):
    assert (await ask(events(event(content="Half"), ending), print)).kind == "transient"


@both_ways
async def test_replies_are_bounded(monkeypatch, on_text):
    monkeypatch.setattr(clients, "MAX_REPLY_BYTES", 1000)
    monkeypatch.setattr(clients, "MAX_STREAM_BYTES", 1000)
    assert (await ask("x" * 2000, on_text)).code == "reply_too_large"


@pytest.mark.parametrize(
    ("demands", "complaint"),
    [
        (True, "The `reasoning_content` in the thinking mode must be passed back to the API."),
        (True, "Missing `reasoning_content` field in the assistant message at message index 2."),
        (False, "property 'reasoning_content' is unsupported"),
    ],
)
async def test_reasoning_is_sent_as_the_server_wants(demands, complaint):
    def respond(body):
        fits = all(("reasoning_content" in m) == demands for m in body["messages"] if m["role"] == "assistant")
        return "hi" if fits else error_response(400, complaint)

    answer = {"role": "assistant", "content": "hi"}
    prompt = Prompt([USER, answer | {"reasoning_content": "hm"}, USER, answer, USER], [])
    before = msgspec.json.encode(prompt)
    with ModelServer(respond) as server:
        async with client_of(server.url) as client:
            replies = await asyncio.gather(client.complete(prompt), client.complete(prompt))
            assert all(isinstance(reply, Reply) for reply in [*replies, await client.complete(prompt)])
    assert len(server.requests) == 5  # the third call knew
    assert msgspec.json.encode(prompt) == before


async def test_a_complaint_about_reasoning_that_cannot_be_met_is_final():
    assert (await ask(error_response(400, "'reasoning_content' is unsupported"))).code == "bad_request"
