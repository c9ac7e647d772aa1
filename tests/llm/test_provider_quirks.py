"""What is particular to one API or one server."""

import json

import pytest
from model_calls import PROMPT, USER, both_ways, call, client_of
from provider_mocks import BLOCKS, REPLIES, chat_reply, messages_reply, provider, responses_reply

from heptad.core.values import Prompt, Reply
from heptad.testing.model_server import error_response

CURIOUS = Prompt(PROMPT.messages, PROMPT.tools, logprobs=True, temperature=0.7)
OPENING = [('<tool_call>{"name": "', -3.0)]


async def reply_to(prompt, answer, on_text=None, **settings):
    async with provider(lambda api, body: answer) as server, client_of(server.url, **settings) as client:
        return await client.complete(prompt, on_text), server.bodies[-1]


def scored(tokens, *names):
    calls = [call(name, name=name, index=index) for index, name in enumerate(names)]
    content = [{"token": token, "logprob": logprob} for token, logprob in tokens]
    end = {"finish_reason": "tool_calls"}
    chunks = [{"delta": {}, "logprobs": {"content": [each]}} for each in content]
    chunks.append(end | {"delta": {"tool_calls": calls}, "logprobs": None})
    whole = end | {"message": {"tool_calls": calls}, "logprobs": {"content": content or None}}
    return {"choices": [whole]}, [{"choices": [chunk]} for chunk in chunks]


@both_ways
@pytest.mark.parametrize(
    ("tokens", "names", "confidence"),
    [
        ([*OPENING, ("get", -0.5), ("_order", -0.25), ('",', -0.125), ("{}", -9)], ["get_order"], -0.875),
        ([*OPENING, ("a", -0.5), ('"', 0), *OPENING, ("b", -2), ('"', 0)], ["a", "b"], -2),
        ([('<think>"name": "a"</think>Call a', -7), ("<function=", -1), ("a", -0.5), (">", 0)], ["a"], -0.5),
        ([("I will use", -1), (" get_order", -4)], ["get_order"], None),
        ([], ["get_order"], None),
        ([*OPENING, ("a", None)], ["a"], None),
    ],
)
async def test_confidence_is_that_of_the_least_likely_tool_name(tokens, names, confidence, on_text):
    reply, sent = await reply_to(CURIOUS, scored(tokens, *names), on_text, temperature=0)
    assert (reply.confidence, sent["logprobs"], sent["temperature"]) == (confidence, True, 0.7)


@pytest.mark.parametrize(
    ("field", "status", "complaint"),
    [
        ("logprobs", 400, "Invalid request."),
        ("logprobs", 403, "You are not allowed to request logprobs from this model"),
        ("logprobs", 500, "logprobs is not supported with tools + stream"),
        ("temperature", 400, "Unsupported value: 'temperature' does not support 0.7 with this model."),
        ("stream_options", 422, "Extra inputs are not permitted: stream_options"),
    ],
)
async def test_a_field_that_the_server_rejects_is_left_out_from_then_on(field, status, complaint):
    def respond(api, body):
        return error_response(status, complaint) if field in body else chat_reply()

    async with provider(respond) as server, client_of(server.url) as client:
        assert all([isinstance(await client.complete(CURIOUS, len), Reply) for _ in range(2)])
    assert [field in body for body in server.bodies] == [True, False, False]


async def test_an_unrelated_refusal_does_not_turn_log_probabilities_off():
    answers = [chat_reply(), error_response(400, "No."), error_response(400, "No.")]
    async with provider(lambda *_: answers.pop()) as server, client_of(server.url) as client:
        assert (await client.complete(CURIOUS)).code == "bad_request"
        await client.complete(CURIOUS)
    assert server.bodies[-1]["logprobs"]


async def test_the_users_own_field_is_never_dropped():
    failure, _ = await reply_to(PROMPT, error_response(400, "Unsupported: temperature"), temperature=0)
    assert failure.code == "bad_request"


async def test_gemini_is_told_of_calls_that_it_did_not_sign():
    def respond(api, body):
        signed = "skip_thought_signature_validator" in json.dumps(body)
        return chat_reply() if signed else error_response(400, "Function call is missing a thought_signature")

    history = [{"role": "assistant", "tool_calls": [call()]}, {"role": "tool", "tool_call_id": "a", "content": "x"}]
    async with provider(respond) as server, client_of(server.url) as client:
        assert isinstance(await client.complete(Prompt([USER, *history], PROMPT.tools)), Reply)


@pytest.mark.parametrize(
    ("api", "complaint", "offends"),
    [
        ("responses", "invalid_encrypted_content", lambda body: "rs_1" in body or "fc_1" in body),
        ("messages", "Invalid `signature` in `thinking` block", lambda body: "thinking" in body),
        (
            "messages",
            "Invalid `signature` in `thinking` block. Or set `thinking.block_binding.prefix_mismatch_behavior`.",
            lambda body: "drop_block" not in body or "signed-by-anthropic" not in body,
        ),
    ],
)
async def test_reasoning_that_is_no_longer_valid_does_not_fail_the_call(api, complaint, offends):
    def respond(api, body):
        return error_response(400, complaint) if server.bodies[1:] and offends(json.dumps(body)) else REPLIES[api]()

    async with provider(respond) as server, client_of(server.url, api=api) as client:
        message = (await client.complete(PROMPT)).message
        prompt = Prompt([USER, message, {"role": "tool", "tool_call_id": "a", "content": "x"}], PROMPT.tools)
        assert isinstance(await client.complete(prompt), Reply)
    assert len(server.bodies) == 3


async def test_what_anthropic_is_sent():
    failed = '{"error":{"code":"timeout","message":"Too slow."}}'
    messages = [
        {"role": "system", "content": "Help."},
        USER,
        {"role": "assistant", "content": "\n", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "shipped"},
        {"role": "tool", "tool_call_id": "b", "content": failed},
        USER,
    ]
    prompt = Prompt(messages, PROMPT.tools, logprobs=True, temperature=0.7)
    reply, sent = await reply_to(prompt, messages_reply(), api="messages", parallel_tool_calls=False)
    assert isinstance(reply, Reply)
    assert sent["system"][-1]["cache_control"] == sent["cache_control"] == {"type": "ephemeral"}
    assert [[(block["type"], "is_error" in block) for block in turn["content"]] for turn in sent["messages"][1:]] == [
        [("tool_use", False), ("tool_use", False)],
        [("tool_result", False), ("tool_result", True), ("text", False)],
    ]
    assert "cache_control" not in str((await reply_to(prompt, messages_reply(), api="messages", cache_control=None))[1])


@both_ways
async def test_writing_to_anthropics_cache_costs_more(on_text):
    written = {"ephemeral_5m_input_tokens": 400, "ephemeral_1h_input_tokens": 100}
    answer = messages_reply(cache_creation_input_tokens=500, cache_creation=written)
    reply, _ = await reply_to(PROMPT, answer, on_text, api="messages", input_price=1, cached_input_price=0.1)
    assert reply.usage.input_tokens == 1500
    assert reply.usage.cost == pytest.approx((400 + 600 * 0.1 + 400 * 1.25 + 100 * 2) / 1e6)


@both_ways
async def test_a_call_without_arguments(on_text):
    reply, _ = await reply_to(PROMPT, messages_reply([BLOCKS[3] | {"input": {}}]), on_text, api="messages")
    assert reply.message == {"role": "assistant", "content": None, "tool_calls": [call()]}


async def test_arguments_that_were_cut_off_stay_as_they_came():
    _, events = messages_reply(BLOCKS[3:4], "max_tokens")
    reply, _ = await reply_to(PROMPT, (None, events[:5] + events[-3:]), len, api="messages")
    assert (reply.finish, reply.message["tool_calls"][0]["function"]["arguments"]) == ("length", '{"id": "')


@both_ways
@pytest.mark.parametrize(
    ("api", "answer", "ending"),
    [
        ("messages", messages_reply([], "refusal"), "content_filter"),
        ("responses", responses_reply([], "incomplete", incomplete_details={"reason": "max_output_tokens"}), "length"),
        ("responses", responses_reply([], "failed", error={"code": "rate_limit_exceeded"}), "rate_limited"),
        ("responses", responses_reply([], "failed", error={"code": "invalid_prompt"}), "bad_request"),
    ],
)
async def test_other_endings(api, answer, ending, on_text):
    reply, _ = await reply_to(PROMPT, answer, on_text, api=api)
    assert (reply.finish if isinstance(reply, Reply) else reply.code) == ending


async def test_openai_stores_nothing_and_takes_the_names_of_chat_completions():
    _, sent = await reply_to(PROMPT, responses_reply(), api="responses", max_tokens=99, reasoning_effort="low")
    assert (sent["store"], sent["max_output_tokens"], sent["reasoning"]) == (False, 99, {"effort": "low"})
