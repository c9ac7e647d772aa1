"""What real model servers do wrong, seen from a whole run."""

import asyncio
import json
import time
from contextlib import suppress

import pytest
from aiohttp import web
from helpers import until
from ledger_tools import WHOLE, shop
from puppet import Case, call

from heptad import Agent, Model
from heptad.errors import NotFound
from heptad.testing.model_server import ModelServer, error_response

POOL = 5


def event(finish=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def stream(body):
    return web.Response(body=body, content_type="text/event-stream")


async def endless():
    yield event(content="word " * 80)
    await asyncio.Event().wait()


def respond(body):
    """The goal picks the fault. The model named `demands` wants its reasoning back, and `rejects` refuses it."""
    goal = next(message["content"] for message in body["messages"] if message["role"] == "user")
    answers = [message for message in body["messages"] if message["role"] == "assistant"]
    if goal == "endless":
        return stream(endless())
    if goal == "markup":
        return '<tool_call>{"name": "pay", "arguments": {"label": "a"}}</tool_call>'
    if goal == "mixed" and not answers:
        paying = [call("pay", label="a")]
        if not body.get("stream"):
            return {"content": "Paying. Wait.", "tool_calls": paying}
        pieces = event(content=""), event(content="Paying."), event(tool_calls=paying), event("stop", content=" Wait.")
        return stream(b"".join(pieces))
    if goal == "mixed":
        return json.dumps(answers)
    if not answers:
        return {"reasoning_content": "A refund is due.", "tool_calls": [call("refund", amount=5)]}
    if body["model"] == "demands" and "reasoning_content" not in answers[0]:
        return error_response(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if body["model"] == "rejects" and "reasoning_content" in answers[0]:
        return error_response(400, "property 'reasoning_content' is unsupported")
    return answers[0].get("reasoning_content", "Nothing came back.")


@pytest.fixture(scope="module")
def server():
    with ModelServer(respond, record=False) as server:
        yield server


@pytest.fixture(scope="module")
def agents(stack, server):
    settings = {"base_url": server.url, "max_concurrency": POOL, "output_price": 1}
    return [
        Agent(name, model=Model(name, **settings), tools=[shop], routing=WHOLE, max_instances=1)
        for name in ("demands", "rejects")
    ]


def test_text_around_a_streamed_call_gives_the_same_run(agents, tmp_path):
    case = Case(tmp_path)
    whole = agents[0].run_sync("mixed", context=case.context)
    *_, streamed = agents[0].stream_sync("mixed", context=case.context)
    assert json.loads(streamed["run"].output) == json.loads(whole.output)
    assert json.loads(whole.output)[0]["content"] == "Paying. Wait."
    assert case.lines() == ["a", "a"]


def test_a_call_written_as_text_never_runs_and_the_stop_names_the_setting(agents, tmp_path):
    case = Case(tmp_path)
    run = agents[0].run_sync("markup", context=case.context)
    assert (run.status, case.lines()) == ("failed", [])
    assert "--tool-call-parser" in run.stop.message


def test_cancelled_streams_close_and_their_usage_is_kept(agents, server):
    async def scenario():
        streams = [agents[0].stream("endless", id=f"endless-{number}") for number in range(50)]
        speaking = []

        async def listen(events):
            async for each in events:
                if each["type"] == "token":
                    speaking.append(events)
            return each["run"]

        listeners = asyncio.gather(*map(listen, streams))
        await asyncio.to_thread(until, lambda: len(speaking) == POOL)
        runs = [await asyncio.to_thread(until, lambda id=id: found(id)) for id in range(50)]
        assert server.open_requests == POOL
        await asyncio.gather(*(run.cancel() for run in runs))
        return [(run, events in speaking) for run, events in zip(await listeners, streams, strict=True)]

    def found(number):
        with suppress(NotFound):
            return agents[0].get_sync(f"endless-{number}")

    ended = asyncio.run(scenario())
    until(lambda: server.open_requests == 0)
    assert {run.status for run, _ in ended} == {"cancelled"}
    spoke = [run.usage for run, has_spoken in ended if has_spoken]
    assert len(spoke) >= POOL
    assert all(usage.input_tokens > 0 and usage.output_tokens == 100 and usage.cost > 0 for usage in spoke)


def test_a_listener_that_leaves_does_not_end_the_run(agents, server):
    events = agents[0].stream_sync("endless", id="left-alone")
    next(each for each in events if each["type"] == "token")
    events.close()
    assert agents[0].run_sync("markup").status == "failed"  # time enough for a cancel to have arrived
    run = agents[0].get_sync("left-alone")
    assert (run.status, server.open_requests) == ("running", 1)
    assert run.cancel_sync().usage.output_tokens == 100


def test_reasoning_goes_back_as_each_server_wants_after_a_restart(agents, faults, tmp_path):
    case = Case(tmp_path)
    waiting = [agent.run_sync("reason", context=case.context) for agent in agents]
    for pid in [pid for agent in agents for pid in faults.instances(agent)]:
        faults.kill(pid)
    outputs = [run.reviews[0].decide_sync("approve").output for run in waiting]
    assert outputs == ["A refund is due.", "Nothing came back."]
    assert len(case.lines()) == 2


def test_two_agents_share_a_models_rate_limit_and_pay_for_their_tokens(stack):
    arrivals = []
    with ModelServer(lambda body: arrivals.append(time.time()) or "Done.") as server:
        model = Model("paced", base_url=server.url, requests_per_minute=240, input_price=2, output_price=10)
        pair = [Agent(name, model=model, max_instances=1) for name in ("paced_a", "paced_b")]

        async def ask(times):
            return await asyncio.gather(*(agent.run("Hi") for agent in pair * times))

        asyncio.run(ask(1))
        began = time.time()
        runs = asyncio.run(ask(6))
    assert arrivals[-1] - began > 1.9  # four at once, then four a second
    for usage in (run.usage for run in runs):
        assert usage.cost == pytest.approx((2 * usage.input_tokens + 10 * usage.output_tokens) / 1e6)
        assert usage.cost > 0


def test_models_at_one_url_each_send_their_own_key(stack):
    sent = []

    class NotesKeys(ModelServer):
        async def _handle(self, request):
            sent.append(request.headers.get("Authorization"))
            return await super()._handle(request)

    with NotesKeys(lambda body: "Hi." if body["model"] == "spare" else error_response(401, "Revoked")) as server:
        chain = [Model(name, base_url=server.url, api_key=f"key-of-{name}") for name in ("main", "spare")]
        chain.insert(1, Model("keyless", base_url=server.url))
        assert Agent("two-accounts", model=chain).run_sync("Hello").output == "Hi."
    assert sent == ["Bearer key-of-main", None, "Bearer key-of-spare"]
