import pytest
from aiohttp import web
from model_calls import BODY, PROMPT, USER, ask, both_ways, call, client_of, event, events

from heptad.core.values import Prompt, Reply, Usage
from heptad.llm.chat_stream import ChatStream
from heptad.testing.model_server import ModelServer


async def test_what_is_sent():
    with ModelServer(lambda body: "hi") as server:
        async with client_of(server.url, temperature=0, params={"tool_choice": "auto"}) as client:
            await client.complete(PROMPT)
            await client.complete(Prompt([USER], []))
    plain = {"model": "m", "temperature": 0, "messages": [USER]}
    assert server.requests == [plain | {"tools": PROMPT.tools, "tool_choice": "auto"}, plain]


@both_ways
@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ({"content": "在路上", "tool_calls": [], "refusal": None, "annotations": []}, {"content": "在路上"}),
        ({"content": None}, {"content": ""}),
        ({"refusal": "No."}, {"content": "No."}),
        ({"content": [{"type": "text", "text": "hi"}]}, {"content": "hi"}),
        ({"content": "Write `<tool_call>get_order`."}, None),
        ({"content": "hi", "reasoning_content": "Let me think about it."}, None),
        ({"content": None, "reasoning_content": "", "tool_calls": [call(), call(arguments='{"id": "ORD')]}, None),
        ({"content": None, "tool_calls": [call(extra_content={"google": {"thought_signature": "x"}})]}, None),
        (
            {"content": "", "tool_calls": [{"function": {"name": "get_order", "arguments": {"id": 1}}}]},
            {"content": None, "tool_calls": [call("", '{"id":1}')]},
        ),
    ],
)
async def test_replies_take_one_shape(sent, kept, on_text):
    reply = await ask(Reply(sent, "stop", Usage(1000, 500)), on_text, input_price=2, output_price=10)
    reply.message.pop("origin", None)
    assert reply == Reply({"role": "assistant", **(kept or sent)}, "stop", Usage(1000, 500, 0.007))


async def test_text_around_a_call_is_kept():
    pieces = []
    chunks = event(content=""), event(content="Looking."), event(tool_calls=[call()]), event("stop", content=" Wait.")
    reply = await ask(events(*chunks), pieces.append)
    assert pieces == ["Looking.", " Wait."]
    assert reply.message == {"role": "assistant", "content": "Looking. Wait.", "tool_calls": [call()]}


def more(arguments, **fields):
    return {"function": {"arguments": arguments}, **fields}


@pytest.mark.parametrize(
    ("pieces", "calls"),
    [
        (
            [call("a", "{", index=0), call("b", "[", index=1), more("}", index=0), more("]", index=1)],
            [call(), call("b", "[]")],
        ),
        ([call("a", index=0), call("b", index=0)], [call("a"), call("b")]),
        ([call("a", "{"), more("}"), call("b", "{"), more("}")], [call("a"), call("b")]),
        ([call(None), call(None, ""), more("{}")], [call(""), call("")]),
        ([call("a", "{", index=0), call("a", "}", index=0), call("a", "", index=0)], [call()]),
        ([call("", "{", index=0), call("", "}", index=0), call("", "", index=0)], [call("")]),
        ([call("a", "", "get_", index=0), call(None, "{}", "order", index=0)], [call()]),
    ],
)
async def test_pieces_of_calls_are_merged(pieces, calls):
    reply = await ask(events(*(event(tool_calls=[piece]) for piece in pieces), event("tool_calls")), print)
    assert reply.message["tool_calls"] == calls


def test_a_stream_may_be_split_anywhere():
    stream = ChatStream(print)
    for byte in (b": ping\n\n" + event(content="在路上") + event("stop")).replace(b"\n", b"\r\n").rstrip():
        stream.feed(bytes([byte]))
    assert stream.completion().choices[0].message["content"] == "在路上"


async def test_a_server_that_neither_streams_nor_counts():
    pieces = []
    reply = await ask(web.Response(body=BODY), pieces.append, output_price=1)
    assert pieces == ["hi"]
    assert min(reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cost) > 0
