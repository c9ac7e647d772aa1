"""Each agent as a model, for clients that speak OpenAI's chat completions."""

import re
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import msgspec

from heptad.core import events as e
from heptad.core.definition import Definition
from heptad.core.values import Json, as_text, digest
from heptad.core.view import RunView, questions, root_of
from heptad.errors import Conflict, HeptadError, NotFound, RunFailed
from heptad.gateway.chat_format import (
    Answer,
    ChatRequest,
    ChatUsage,
    Choice,
    Completion,
    ModelCard,
    ModelList,
    Transcript,
    run_request,
)
from heptad.gateway.feed import EVENT_STREAM, Feed
from heptad.gateway.routes.runs import traced
from heptad.gateway.routing import Call, Route, error_body
from heptad.runtime.admission import admitted, guarded, new_id
from heptad.runtime.deployment import Target
from heptad.runtime.operations import reply_events
from heptad.runtime.process import now_ms
from heptad.runtime.requests import Decision, RunRequest

_REFERENCE = re.compile(r"\(Reference: (\S{1,400}~r\d+)\.([0-9a-f]{12})\)\s*\Z")


async def list_models(call: Call, _: None) -> ModelList:
    """The agents, as models."""
    return ModelList([ModelCard(name) for name in call.served.plan.agents])


async def get_model(call: Call, _: None) -> ModelCard:
    """An agent, as a model."""
    return ModelCard(call.served.target(call.path["agent"]).agent)


async def complete_chat(call: Call, chat: ChatRequest) -> Completion | Feed:
    """Run the agent that `model` names, on the last message.

    The header Idempotency-Key gives the run's id, so that a request that is sent again starts no second run.
    """
    runs, target = call.served.runs, call.served.target(chat.model)
    streams = bool(chat.stream) and not _checks_answers(await call.store.definition(target.definition))
    request = traced(call, run_request(chat, call.header(b"idempotency-key"), streams))
    answered = await _answer_question(call, target, request) if request.history else None
    if chat.stream and answered:
        return Feed(_chunks(call, chat, answered, None))
    if chat.stream:
        message = request.id or new_id()
        run, _ = await runs.admission.admit(call.tenant, target, request, message)
        return Feed(_chunks(call, chat, run, message))
    view = await (call.caller.wait(answered) if answered else runs.submit(call.tenant, target, request))
    answer = Answer("assistant", await _answer(call, chat, view))
    return Completion(view.id, int(view.created_at), chat.model, [Choice(answer)], _usage(view))


async def _answer_question(call: Call, target: Target, request: RunRequest) -> str | None:
    """The run whose question, with its reference, the message follows. Only the first answer counts."""
    runs, found = call.served.runs, _REFERENCE.search(request.history[-1].content)
    if not found:
        return None
    review, run = found[1], root_of(found[1])
    try:
        first = (await runs.journal(call.tenant, run))[0]
    except NotFound:
        return None
    assert isinstance(first, e.Admitted)
    if (found[2], request.user, target.agent) != (_proof(first, review), first.user, first.agent):
        return None
    await runs.live.refresh()
    message = admitted(call.tenant, target, await call.store.definition(target.definition), request, run, now_ms())
    answer = Decision(decision="answer", by=request.user, result=guarded(message, runs.live.config).input)
    with suppress(Conflict):
        await call.caller.decide(review, answer)
    return run


def _proof(first: e.Admitted, review: str) -> str:
    """A run's id may be easy to guess, and a user can have a model say anything."""
    return digest((review, first.at, first.input, first.context))[:12]


async def _chunks(call: Call, chat: ChatRequest, run: str, message: str | None) -> AsyncGenerator[bytes, None]:
    """With no `message`, the answer is sent whole."""
    envelope = {"id": run, "object": "chat.completion.chunk", "created": int(time.time()), "model": chat.model}

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return _data(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    transcript = Transcript()
    yield chunk({"role": "assistant", "content": ""})
    try:
        if message:
            async with aclosing(reply_events(call.caller, run, message)) as events:
                async for event in events:
                    if event["type"] == "replied":
                        transcript.end_reply()
                    elif event["type"] == "token" and (text := transcript.token(event["offset"], event["text"])):
                        yield chunk({"content": text})
        view = await call.caller.wait(run)
        if text := transcript.rest(await _answer(call, chat, view)):
            yield chunk({"content": text})
    except HeptadError as error:
        yield b"data: %b\n\n" % error_body(error)
        return
    yield chunk({}, "stop")
    if chat.stream_options and chat.stream_options.include_usage:
        yield _data(envelope | {"choices": [], "usage": _usage(view)})
    yield b"data: [DONE]\n\n"


async def _answer(call: Call, chat: ChatRequest, view: RunView) -> str:
    if view.status == "succeeded":
        return as_text(view.output)
    if view.stop:
        raise RunFailed(f"Run {view.id} stopped with {view.stop.reason} ({view.stop.code}). {view.stop.message}")
    if asked := questions(view.reviews):
        return asked[0].question if chat.conversation else await _ask_without_conversation(call, view, asked[0])
    return f"A person must review this before it goes on. Its reference is {view.id}."


async def _ask_without_conversation(call: Call, view: RunView, asked: e.Review) -> str:
    """The answer starts a new run, which sees text alone. That is safe only if this one has done nothing."""
    first, *journal = await call.served.runs.journal(call.tenant, view.id)
    assert isinstance(first, e.Admitted)
    acted = any(type(each) is e.Spawned or (type(each) is e.Called and each.effect != "read") for each in journal)
    if acted or any(each.kind != "input" for each in view.reviews):
        return f"{asked.question}\n\n(Reference: {asked.id}.{_proof(first, asked.id)})"
    await call.caller.cancel(view.id, force=True)  # or nothing would ever end it
    return asked.question


def _checks_answers(agent: Definition) -> bool:
    """Text that may yet be rejected must not reach a client that cannot be told so."""
    by_status = any(contract.status for contract in agent.contracts)
    return bool(
        agent.validators or agent.success or agent.constraints or agent.output_schema or agent.reflection or by_status
    )


def _usage(view: RunView) -> ChatUsage:
    return ChatUsage(view.usage.input_tokens, view.usage.output_tokens, view.usage.total_tokens)


def _data(value: Json) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(value)


ROUTES = [
    Route("GET", "/v1/models", "run", list_models, None, ModelList),
    Route("GET", "/v1/models/{agent}", "run", get_model, None, ModelCard),
    Route("POST", "/v1/chat/completions", "run", complete_chat, ChatRequest, Completion, (EVENT_STREAM,)),
]
