"""Servers disagree on what a request may or must hold. A refusal tells which kind this one is."""

import re
from collections.abc import Callable
from typing import NamedTuple

from heptad.core.definition import ModelSpec
from heptad.core.values import Json
from heptad.llm.failures import ServerError, server_failure
from heptad.llm.origin import without

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
THINKING_BLOCKS = ("thinking", "redacted_thinking")
BINDING_BETA = "thinking-binding-controls-2026-08-01"
UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
DEMANDS_REASONING = (
    r"(missing|requires?|must \w+)\W+reasoning_content|reasoning_content[^.{}]{0,60}(missing|required|must be passed)"
)


class Concession(NamedTuple):
    complaint: str  # a regular expression
    change: Callable[[Json, ModelSpec], Json]
    lasting: bool = True  # it is about the server, not about one conversation


def _each_answer(request: Json, change: Callable[[Json], Json]) -> Json:
    return request | {"messages": [change(m) if m["role"] == "assistant" else m for m in request["messages"]]}


def _as_configured(name: str) -> Callable[[Json, ModelSpec], Json]:
    """What the user asked for stays, and its refusal is theirs to see."""
    return lambda request, spec: request | {name: spec.params[name]} if name in spec.params else without(request, name)


def _with_reasoning(request: Json, spec: ModelSpec) -> Json:
    return _each_answer(request, lambda message: {"reasoning_content": message.get("reasoning", "")} | message)


def _without_reasoning(request: Json, spec: ModelSpec) -> Json:
    return _each_answer(request, lambda message: without(message, *REASONING_FIELDS))


def _with_signatures(request: Json, spec: ModelSpec) -> Json:
    """Gemini's own mark for calls that it did not make: another model's, or a plan's."""

    def signed(message: Json) -> Json:
        calls = message.get("tool_calls")
        return message | {"tool_calls": [UNSIGNED | calls[0], *calls[1:]]} if calls else message

    return _each_answer(request, signed)


def _dropping_unbound_thinking(request: Json, spec: ModelSpec) -> Json:
    binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    thinking = (request.get("thinking") or {"type": "adaptive"}) | binding
    return request | {"thinking": thinking, "betas": sorted({*request.get("betas", ()), BINDING_BETA})}


def _without_thinking(request: Json, spec: ModelSpec) -> Json:
    return _each_answer(
        request, lambda turn: turn | {"content": [b for b in turn["content"] if b["type"] not in THINKING_BLOCKS]}
    )


def _thinking_off(request: Json, spec: ModelSpec) -> Json:
    """A budget of thinking cannot begin in the middle of a turn that something else began."""
    return without(request, "thinking")


def _without_reasoning_items(request: Json, spec: ModelSpec) -> Json:
    """An item that keeps its id is refused without the reasoning that led to it."""
    items = []
    for item in request["input"]:
        if item.get("role") == "assistant" and "id" in item:
            items.append(without(item, "id", "status") | {"content": item["content"][0]["text"]})
        elif item.get("type") != "reasoning":
            items.append(without(item, "id"))
    return request | {"input": items}


_NO_LOGPROBS = Concession("logprobs", _as_configured("logprobs"))
_OWN_TEMPERATURE = Concession("temperature", _as_configured("temperature"))
CONCESSIONS = {
    "chat": [
        Concession(DEMANDS_REASONING, _with_reasoning),
        Concession(
            rf"(?s)\A(?!.*({DEMANDS_REASONING})).*(reasoning_(content|details)|[.'\"`]reasoning\b)", _without_reasoning
        ),
        Concession("missing a `?thought_signature", _with_signatures),
        Concession("stream_options", _as_configured("stream_options")),
        _OWN_TEMPERATURE,
        _NO_LOGPROBS._replace(complaint=""),  # not every server says what it objects to
    ],
    "responses": [
        Concession(r"encrypted.content|item.{0,80}\brs_", _without_reasoning_items, lasting=False),
        _OWN_TEMPERATURE,
    ],
    "messages": [
        Concession("prefix_mismatch_behavior", _dropping_unbound_thinking),
        Concession("invalid `?(signature|data)`? in", _without_thinking, lasting=False),
        Concession("must start with a thinking block", _thinking_off, lasting=False),
    ],
}


def concession_for(error: ServerError, request: Json, spec: ModelSpec, tried: list[Concession]) -> Concession | None:
    if error.status is None:
        return None  # the reply had begun
    # OpenAI refuses log-probabilities with 403, and llama.cpp has done so with 500.
    candidates = CONCESSIONS[spec.provider] if server_failure(error, spec).code == "bad_request" else [_NO_LOGPROBS]
    for concession in candidates:
        asked_for = concession not in tried and re.search(concession.complaint, error.body, re.IGNORECASE)
        if asked_for and concession.change(request, spec) != request:
            return concession
    return None
