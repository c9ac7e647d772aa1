"""A model's own fields (reasoning, signatures) go back to that model and to no other.

A reply that has any is marked with an `origin`: {"model": id, "parts": [...]}. For the APIs whose replies are lists,
`parts` keeps the order. Text and calls stand there only as places, so the core's changes to them are what is sent.
"""

import re
from typing import Literal, NamedTuple

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Message, digest

MESSAGE_FIELDS = {"role", "content", "tool_calls"}
CALL_FIELDS = {"id", "type", "function"}
PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class Part(NamedTuple):
    """A piece of an assistant's turn: `text`, a `call`, or something that only its model understands."""

    kind: Literal["text", "call", "own"]
    fields: Json  # the provider's
    text: str = ""
    call: Json = {}


def model_id(spec: ModelSpec) -> str:
    return digest((spec.provider, spec.base_url, spec.name))[:12]


def marked(message: Message, spec: ModelSpec) -> Message:
    calls = message.get("tool_calls", ())
    if message.keys() <= MESSAGE_FIELDS and all(call.keys() <= CALL_FIELDS for call in calls):
        return message
    parts = {} if spec.provider == "chat" else message["origin"]
    return message | {"origin": parts | {"model": model_id(spec)}}


def as_chat(message: Message, model: str) -> Message:
    """A marked message as this model may see it."""
    if message["origin"]["model"] == model:
        return {name: value for name, value in message.items() if name != "origin"}
    plain = {"role": message["role"], "content": message.get("content")}
    if calls := message.get("tool_calls"):
        plain["tool_calls"] = [{name: call[name] for name in call if name in CALL_FIELDS} for call in calls]
    return plain


def from_parts(parts: list[Part]) -> Message:
    message: Message = {
        "content": "".join(part.text for part in parts),
        "tool_calls": [part.call for part in parts if part.kind == "call"],
    }
    if any(part.kind == "own" or "phase" in part.fields for part in parts):
        message["origin"] = {"parts": [[part.kind, part.fields, len(part.text)] for part in parts]}
    return message


def to_parts(message: Message, model: str) -> list[Part]:
    text, calls = message.get("content") or "", message.get("tool_calls") or []
    origin = message.get("origin")
    places = origin["parts"] if origin and origin["model"] == model else []
    fits = sum(size for *_, size in places) == len(text) and sum(kind == "call" for kind, *_ in places) == len(calls)
    if not fits:
        return [Part("text", {}, text)] * bool(text) + [Part("call", {}, call=call) for call in calls]
    parts, at, next_calls = [], 0, iter(calls)
    for kind, fields, size in places:
        parts.append(Part(kind, fields, text[at : at + size], next(next_calls) if kind == "call" else {}))
        at += size
    return parts


def call_part(fields: Json, id: object, name: object, arguments: object) -> Part:
    return Part("call", fields, call={"id": id, "function": {"name": name, "arguments": arguments}})


def portable_id(id: str) -> str:
    """Some servers make ids like `functions.get_order:0`, which others refuse."""
    return id if PORTABLE_ID.fullmatch(id) else f"call_{digest(id)}"


def without(fields: Json, *names: str) -> Json:
    return {name: value for name, value in fields.items() if name not in names}
