"""What holds for every API."""

import asyncio
import json
import subprocess
import sys
import threading

import pytest
from aiohttp import web
from helpers import until_async
from model_calls import PROMPT, SECRET, USER, both_ways, call, client_of, every_api
from provider_mocks import ARGUMENTS_TEXT, BLOCKS, ITEMS, REPLIES, fits, provider, request_type

from heptad.core.values import Prompt, Reply, Usage
from heptad.llm import clients, sdk
from heptad.llm.clients import Meter
from heptad.testing.model_server import error_response

SYSTEM = {"role": "system", "content": "Help."}
PRIVATE = {"chat": "signed-by-google", "responses": "sealed-by-openai", "messages": "signed-by-anthropic"}


def after(message):
    results = [{"role": "tool", "tool_call_id": each["id"], "content": "shipped"} for each in message["tool_calls"]]
    return Prompt([SYSTEM, USER, json.loads(json.dumps(message)), *results], PROMPT.tools)


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_sdks_accept_what_the_mock_sends(streamed):
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI

    options = {"api_key": "k", "max_retries": 0, "_strict_response_validation": True}
    async with (
        provider() as server,
        AsyncOpenAI(base_url=server.url, **options) as openai,
        AsyncAnthropic(base_url=server.url.removesuffix("/v1"), **options) as anthropic,
    ):
        for reply in (
            await openai.chat.completions.create(model="m", messages=[USER], stream=streamed),
            await openai.responses.create(model="m", input=[USER], stream=streamed),
            await anthropic.messages.create(model="m", messages=[USER], max_tokens=9, stream=streamed),
        ):
            assert len([event async for event in reply]) > 5 if streamed else reply.usage


def test_the_mock_refuses_what_the_sdks_types_do():
    request, kind = {"model": "m", "max_tokens": 9}, request_type("messages", beta=False)
    assert fits(request | {"messages": [USER]}, kind)
    for message in (USER | {"origin": {}}, {"role": "tool", "content": ""}, USER | {"content": [{"type": "text"}]}):
        assert not fits(request | {"messages": [message]}, kind)


@every_api
async def test_a_stream_with_text_around_a_call_ends_as_the_whole_reply_does(api):
    pieces, prices = [], {"input_price": 10, "cached_input_price": 1, "output_price": 100}
    async with provider() as server, client_of(server.url, api=api, max_tokens=99, **prices) as client:
        whole, streamed = await client.complete(PROMPT), await client.complete(PROMPT, pieces.append)
    assert whole == streamed
    assert whole.message["content"] == "".join(pieces) == "Looking. Wait."
    assert [each["function"] for each in whole.message["tool_calls"]] == [call(arguments=ARGUMENTS_TEXT)["function"]]
    assert (whole.finish, whole.usage) == ("tool_calls", Usage(1000, 50, 0.0096, 600))
    assert server.headers[0]["Authorization"] == f"Bearer {SECRET}"


@every_api
@both_ways
async def test_a_models_own_fields_go_back_to_it_and_to_no_other(api, on_text):
    async with provider() as server:
        async with client_of(server.url, api=api) as client:
            prompt = after((await client.complete(PROMPT, on_text)).message)
        for other_api, name in [(api, "m"), *((each, "other") for each in REPLIES)]:
            async with client_of(server.url, api=other_api, name=name) as client:
                assert isinstance(await client.complete(prompt), Reply)
    own, *others = server.bodies[1:]
    assert PRIVATE[api] in json.dumps(own)
    assert "origin" not in json.dumps(own)
    assert api != "responses" or own["input"][2:-1] == ITEMS
    assert api != "messages" or own["messages"][1]["content"] == BLOCKS
    for body in map(json.dumps, others):
        assert PRIVATE[api] not in body
        assert all(kept in body for kept in ("Looking. Wait.", "get_order", "shipped"))


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_changes_to_a_stored_message_are_what_is_sent(api):
    async with provider() as server, client_of(server.url, api=api) as client:
        message = (await client.complete(PROMPT)).message
        await client.complete(after(message | {"tool_calls": [call("functions.get_order:0")]}))
        await client.complete(after(message | {"content": "Shortened."}))
    renamed, shortened = map(json.dumps, server.bodies[1:])
    assert (PRIVATE[api] in renamed, "functions." in renamed, '"a"' in renamed) == (True, False, False)
    assert ("Shortened." in shortened, "Looking" in shortened) == (True, False)


@every_api
@pytest.mark.parametrize(
    ("status", "message", "code"),
    [
        (529, "overloaded_error", "server_error"),
        (429, "rate_limit_error", "rate_limited"),
        (401, f"invalid key {SECRET}", "unauthorized"),
        (400, "Your credit balance is too low", "insufficient_quota"),
        (400, "prompt is too long: 300000 tokens", "context_overflow"),
        (404, "not_found_error: model: m", "unknown_model"),
        (307, "", "bad_url"),
    ],
)
async def test_an_error_is_classed_and_not_retried(api, status, message, code):
    def respond(api, body):
        return error_response(status, message, retry_after="7", location="/v1/messages")

    meter = Meter()
    async with provider(respond) as server, client_of(server.url, api=api) as client:
        failure = await client.complete(PROMPT, meter=meter)
    assert (failure.code, failure.status, len(server.bodies), meter.usage()) == (code, status, 1, Usage())
    assert failure.retry_after_s == (7 if failure.kind == "transient" else None)
    assert SECRET not in failure.message


@every_api
@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b'{"output":[7],"content":[7]}'])
async def test_a_reply_of_another_shape(api, body):
    async with provider(lambda *_: web.Response(body=body)) as server, client_of(server.url, api=api) as client:
        assert (await client.complete(PROMPT)).code == "bad_reply"


@every_api
@pytest.mark.parametrize(
    ("ending", "code"),
    [([], "connection_lost"), ([{"type": "error", "error": {"type": "overloaded_error"}}], "server_error")],
)
async def test_a_stream_that_ends_early_is_transient_and_paid_for(api, ending, code):
    meter = Meter()
    async with (
        provider(lambda api, body: (None, REPLIES[api]()[1][:-2] + ending)) as server,
        client_of(server.url, api=api) as client,
    ):
        failure = await client.complete(PROMPT, print, meter)
    assert (failure.kind, failure.code) == ("transient", code)
    assert meter.usage().output_tokens > 5


@every_api
@both_ways
async def test_size_is_bounded(monkeypatch, api, on_text):
    monkeypatch.setattr(clients, "MAX_REPLY_BYTES", 100)
    monkeypatch.setattr(clients, "MAX_STREAM_BYTES", 100)
    async with provider() as server, client_of(server.url, api=api) as client:
        assert (await client.complete(PROMPT, on_text)).code == "reply_too_large"


@every_api
async def test_a_stalled_stream_times_out(api):
    async with provider(hold_after=3) as server, client_of(server.url, api=api, timeout_s=0.2) as client:
        assert (await client.complete(PROMPT, print)).code == "timeout"


@every_api
async def test_cancelling_closes_requests_and_only_those_sent_cost_anything(api):
    meters = [Meter() for _ in range(50)]
    async with (
        provider(hold_after=-2) as server,
        client_of(server.url, api=api, max_concurrency=5) as one,
        client_of(server.url, api=api, max_concurrency=5, timeout_s=99) as other,
    ):
        calls = zip([one, other] * 25, meters, strict=True)
        tasks = [asyncio.create_task(client.complete(PROMPT, len, meter)) for client, meter in calls]
        await until_async(lambda: sum(meter.usage().output_tokens > 5 for meter in meters) == 5)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await until_async(lambda: server.open_requests == 0)
    assert all(task.cancelled() for task in tasks)
    assert len(server.bodies) == sum(meter.usage().input_tokens > 0 for meter in meters) == 5


@every_api
@pytest.mark.parametrize("key", [None, SECRET])
async def test_credentials_in_the_environment_stay_there(monkeypatch, api, key):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "ambient")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway-Key: ambient\nAuthorization: Bearer ambient")
    async with provider() as server, client_of(server.url, key=key, api=api) as client:
        assert isinstance(await client.complete(PROMPT), Reply)
    assert "ambient" not in str(server.headers)
    assert server.headers[0].get("Authorization") == (key and f"Bearer {key}")


def test_no_sdk_is_imported_before_it_is_used():
    check = "import sys, heptad.llm.clients; sys.exit(bool({'openai', 'anthropic', 'httpx2'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", check], check=True)


async def test_the_loop_goes_on_while_an_sdk_loads_and_a_cancel_does_not_spoil_it(monkeypatch):
    began, may_end, connect = threading.Event(), threading.Event(), sdk._openai

    def slowly(*arguments):
        began.set()
        assert may_end.wait(30)
        return connect(*arguments)

    monkeypatch.setattr(sdk, "_openai", slowly)
    async with provider() as server, client_of(server.url, api="responses") as client:
        first, second = (asyncio.create_task(client.complete(PROMPT)) for _ in range(2))
        await until_async(began.is_set)
        first.cancel()
        may_end.set()
        assert isinstance(await second, Reply)
