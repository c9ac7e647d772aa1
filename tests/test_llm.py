import asyncio
import contextlib
import socket
import subprocess
import sys

import msgspec
import pytest
from aiohttp import web
from yarl import URL

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Prompt, Reply, Usage
from heptad.errors import DefinitionError, Unavailable
from heptad.llm import chat
from heptad.llm.chat import ChatClient, proxy_for
from heptad.llm.failures import ServerError, server_failure
from heptad.llm.model import PROVIDERS, Model
from heptad.llm.stream import Stream
from heptad.testing.model_server import ModelServer, error_response

LOCAL = "http://127.0.0.1:8000/v1"
SECRET = "sk-very-secret"
USER = {"role": "user", "content": "Where is ORD-1?"}
PROMPT = Prompt([USER], [{"type": "function", "function": {"name": "get_order", "parameters": {"type": "object"}}}])
both_ways = pytest.mark.parametrize("on_text", [None, lambda text: None], ids=["whole", "streamed"])


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    names = [name for provider in PROVIDERS.values() for name in provider[1:] if name]
    for name in [*names, "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"]:
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)


def call(id="a", arguments="{}", name="get_order", **fields):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}, **fields}


def event(finish=None, **delta):
    return b"data: %b\n\n" % msgspec.json.encode({"choices": [{"delta": delta, "finish_reason": finish}]})


def events(*chunks):
    return web.Response(body=b"".join(chunks), content_type="text/event-stream")


@contextlib.asynccontextmanager
async def client_of(url, pace=None, **settings):
    client = ChatClient(Model("m", base_url=url, **settings).spec, SECRET, pace)
    try:
        yield client
    finally:
        await client.close()


async def ask(answer, on_text=None, prompt=PROMPT, **settings):
    with ModelServer(lambda body: answer) as server:
        async with client_of(server.url, **settings) as client:
            return await client.complete(prompt, on_text)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def raw_server(*replies):
    """Answers requests with these bytes in turn, and hangs up at None."""
    heads, replies = [], list(replies)

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while replies:
                heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
                await reader.readexactly(int(head.partition("Content-Length: ")[2].split()[0]))
                if (reply := replies.pop(0)) is None:
                    return
                writer.write(reply)

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


BODY = b'{"choices":[{"message":{"content":"hi"}}]}'
OK = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)


def test_defining_a_model_does_not_load_the_http_client():
    subprocess.run(
        [sys.executable, "-c", "import sys, heptad.llm.model; sys.exit('aiohttp' in sys.modules)"], check=True
    )


def test_defaults_are_those_of_the_spec():
    assert Model("qwen3:8b", base_url=LOCAL + "/").spec == ModelSpec(name="qwen3:8b", base_url=LOCAL)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("https://gpu.example/", "https://gpu.example/v1"),
    ],
)
def test_ollama_host(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    model = Model("ollama:qwen3:8b")
    assert (model.spec.name, model.spec.base_url, model.key()) == ("qwen3:8b", url, None)


def test_the_key_is_found_late_and_only_for_a_named_provider(monkeypatch):
    model = Model("openai:gpt-5")
    with pytest.raises(DefinitionError, match="OPENAI_API_KEY"):
        model.key()
    monkeypatch.setenv("OPENAI_BASE_URL", LOCAL)
    stand_in = Model("openai:gpt-5")
    assert (stand_in.spec.base_url, stand_in.key()) == (LOCAL, None)
    monkeypatch.setenv("OPENAI_API_KEY", SECRET + "\n")
    assert model.key() == stand_in.key() == SECRET
    assert Model("gpt-5", base_url=LOCAL).key() is None


def test_the_key_is_never_shown():
    model = Model("deepseek:deepseek-chat", api_key=SECRET)
    assert model.key() == SECRET
    assert SECRET not in f"{model!r} {model.spec!r}"
    with pytest.raises(DefinitionError, match="one line") as raised:
        Model("m", base_url=LOCAL, api_key=f"{SECRET}\nmore").key()
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"base_url": None}, "openai:"),
        ({"name": "openai:"}, "needs a name"),
        ({"name": LOCAL}, "needs a name"),
        ({"base_url": "localhost:8000"}, "http://"),
        ({"base_url": "http://localhost:port"}, "http://"),
        ({"base_url": LOCAL + "/chat/completions/"}, "Shorten"),
        ({"base_url": f"http://me:{SECRET}@localhost/v1"}, "api_key="),
        ({"base_url": f"{LOCAL}?api-key={SECRET}"}, "api_key="),
        ({"timeout": 5}, "timeout_s="),
        ({"timeout_s": 0}, "above 0"),
        ({"max_concurrency": 1.5}, "max_concurrency"),
        ({"input_price": -1}, "million"),
        ({"retry": 3}, "Retry"),
        ({"stream": True}, "itself"),
        ({"extra_headers": {"key": SECRET}}, "api_key="),
        ({"seed": object()}, "JSON"),
    ],
)
def test_bad_definitions_name_the_cure(settings, cure):
    with pytest.raises(DefinitionError, match=cure) as raised:
        Model(**{"name": "m", "base_url": LOCAL, **settings})
    assert SECRET not in str(raised.value)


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
    stream = Stream(print)
    for byte in (b": ping\n\n" + event(content="在路上") + event("stop")).replace(b"\n", b"\r\n").rstrip():
        stream.feed(bytes([byte]))
    assert stream.completion().choices[0].message["content"] == "在路上"


async def test_a_server_that_neither_streams_nor_counts():
    pieces = []
    reply = await ask(web.Response(body=BODY), pieces.append, output_price=1)
    assert pieces == ["hi"]
    assert min(reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cost) > 0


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
    assert len(failure.message) <= chat.MAX_MESSAGE_CHARS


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
async def test_tool_markup_in_text_is_no_answer(on_text):
    failure = await ask('<tool_call>{"name": "get_order", "arguments": {}}</tool_call>', on_text)
    assert failure.code == "malformed_output"
    assert "--tool-call-parser" in failure.message


@both_ways
async def test_replies_are_bounded(monkeypatch, on_text):
    monkeypatch.setattr(chat, "MAX_REPLY_BYTES", 1000)
    monkeypatch.setattr(chat, "MAX_STREAM_BYTES", 1000)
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
            failures = await asyncio.gather(client.complete(prompt), client.complete(prompt))
            assert [(failure.kind, failure.retry_after_s) for failure in failures] == [("transient", 0)] * 2
            assert isinstance(await client.complete(prompt), Reply)
    assert msgspec.json.encode(prompt) == before


async def test_a_complaint_about_reasoning_that_cannot_be_met_is_final():
    assert (await ask(error_response(400, "'reasoning_content' is unsupported"))).code == "bad_request"


async def test_nothing_listening():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        async with client_of(f"http://127.0.0.1:{closed.getsockname()[1]}", timeout_s=5) as client:
            assert (await client.complete(PROMPT)).kind == "transient"


async def test_timeout():
    with ModelServer(lambda body: "late", latency_s=60) as server:
        async with client_of(server.url, timeout_s=0.05) as client:
            failure = await client.complete(PROMPT)
    assert (failure.kind, failure.code) == ("transient", "timeout")


async def test_only_a_stale_connection_is_retried_at_once():
    async with raw_server(None, OK, None) as (url, _), client_of(url) as client:
        never_worked, reply, stale = [await client.complete(PROMPT) for _ in range(3)]
    assert isinstance(reply, Reply)
    assert [(f.kind, f.retry_after_s) for f in (never_worked, stale)] == [("transient", None), ("transient", 0)]


STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 9999\r\n\r\n"


async def test_a_broken_stream_is_transient():
    async with raw_server(STREAM_HEAD + event(content="Half")) as (url, _), client_of(url) as client:
        assert (await client.complete(PROMPT, print)).code == "connection_lost"


async def test_a_stream_left_open_after_its_end():
    finished = STREAM_HEAD + event("stop", content="hi") + b"data: [DONE]\n\n"
    async with raw_server(finished, None) as (url, _), client_of(url) as client:
        assert (await client.complete(PROMPT, print)).message["content"] == "hi"


async def test_cancelling_mid_stream_closes_requests_and_frees_slots():
    async def endless():
        yield event(content="Half")
        await asyncio.Event().wait()

    def respond(body):
        return web.Response(body=endless(), content_type="text/event-stream") if body.get("stream") else "hi"

    pieces = []
    with ModelServer(respond) as server:
        async with client_of(server.url, max_concurrency=5) as client:
            tasks = [asyncio.create_task(client.complete(PROMPT, pieces.append)) for _ in range(50)]
            await until(lambda: len(pieces) == 5)
            assert server.open_requests == len(server.requests) == 5
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            assert all(task.cancelled() for task in tasks)
            await until(lambda: server.open_requests == 0)
            assert isinstance(await client.complete(PROMPT), Reply)


async def test_there_is_no_limit_unless_one_is_set():
    async def respond(body):
        await until(lambda: len(server.requests) == 110)
        return "hi"

    with ModelServer(respond) as server:
        async with client_of(server.url) as client:
            replies = await asyncio.gather(*(client.complete(PROMPT) for _ in range(110)))
    assert all(isinstance(reply, Reply) for reply in replies)


async def test_no_request_is_sent_without_its_pace():
    async def pace():
        raise Unavailable("Redis is down.")

    with ModelServer(lambda body: "hi") as server:
        async with client_of(server.url, pace) as client:
            assert (await client.complete(PROMPT)).kind == "transient"
    assert server.requests == []


async def test_a_failing_listener_is_a_failure():
    assert isinstance(await ask("hi", lambda text: 1 / 0), Failure)


async def test_a_proxy_is_used(monkeypatch):
    monkeypatch.setattr(chat, "_is_loopback", lambda host: False)
    async with raw_server(OK) as (proxy, heads), raw_server() as (url, _):
        monkeypatch.setenv("HTTP_PROXY", proxy.replace("//", "//me:pw@"))
        async with client_of(f"{url}/v1?api-version=1") as client:
            assert isinstance(await client.complete(PROMPT), Reply)
    assert heads[0].startswith(f"POST {url}/v1/chat/completions?api-version=1 ")
    assert f"\nAuthorization: Bearer {SECRET}" in heads[0]
    assert "Proxy-Authorization: Basic" in heads[0]


def test_which_hosts_bypass_the_proxy(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.example:3128")
    monkeypatch.setenv("NO_PROXY", ".inner.example")
    assert proxy_for(URL("https://outer.example")) == "http://proxy.example:3128"
    for url in ("https://gpu.inner.example", "https://localhost:8000", "https://[::1]", "http://outer.example"):
        assert proxy_for(URL(url)) is None


CALLING = {"role": "assistant", "tool_calls": [call()]}
RESULT = {"role": "tool", "tool_call_id": "a", "content": "shipped"}


@pytest.mark.parametrize(
    "history",
    [
        [CALLING],
        [RESULT],
        [CALLING, USER, RESULT],
        [CALLING, RESULT, RESULT],
        [{"role": "assistant", "tool_calls": [call(arguments='{"id')]}, RESULT],
    ],
)
async def test_the_scripted_server_refuses_broken_history(history):
    assert isinstance(await ask("hi", prompt=Prompt([USER, CALLING, RESULT], [])), Reply)
    assert (await ask("hi", prompt=Prompt([USER, *history], []))).status == 400


async def test_the_scripted_server_explains_a_bad_script():
    with ModelServer(lambda body: None, record=False) as server:
        async with client_of(server.url) as client:
            assert "respond returned None" in (await client.complete(PROMPT)).message
    assert server.requests == []
