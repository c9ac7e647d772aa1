"""Each agent as a model, for clients that speak OpenAI's chat completions."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from heptad.core.definition import Definition
from heptad.core.values import Json, as_text
from heptad.core.view import RunView, questions
from heptad.errors import HeptadError, RunFailed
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
from heptad.runtime.admission import new_id
from heptad.runtime.operations import reply_events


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
    if chat.stream:
        message = request.id or new_id()
        run, _ = await runs.admission.admit(call.tenant, target, request, message)
        return Feed(_chunks(call, chat, run, message))
    view = await runs.submit(call.tenant, target, request)
    answer = Answer("assistant", await _answer(call, chat, view))
    return Completion(view.id, int(view.created_at), chat.model, [Choice(answer)], _usage(view))


async def _chunks(call: Call, chat: ChatRequest, run: str, message: str) -> AsyncGenerator[bytes, None]:
    envelope = {"id": run, "object": "chat.completion.chunk", "created": int(time.time()), "model": chat.model}

    def chunk(delta: Json, finish: str | None = None) -> bytes:
        return _data(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

    transcript = Transcript()
    yield chunk({"role": "assistant", "content": ""})
    try:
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
        # With no conversation, the answer will start a new run, so nothing would ever end this one.
        if not chat.conversation and len(asked) == len(view.reviews):
            await call.caller.cancel(view.id, force=True)
        return asked[0].question
    return f"A person must review this before it goes on. Its reference is {view.id}."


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
