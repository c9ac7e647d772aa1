"""OpenAI's Responses API. Nothing is stored there: each request carries the conversation, with its reasoning."""

from typing import Any

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Prompt, as_text
from heptad.llm.chat import with_tools
from heptad.llm.failures import ServerError, bad_reply
from heptad.llm.origin import Part, call_part, from_parts, model_id, portable_id, to_parts, without
from heptad.llm.replies import Cached, Choice, Completion, Counts, decode, text_of
from heptad.llm.stream import OnText, Stream

LAST_EVENTS = {"response.completed", "response.incomplete", "response.failed"}


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: Cached | None = None


class _Response(msgspec.Struct):
    output: list[Json] | None = None
    status: str | None = None
    incomplete_details: Json | None = None
    usage: _Usage | None = None
    error: Any = None


class _Event(msgspec.Struct):
    type: str = "error"
    delta: Any = None
    item: Json | None = None
    response: _Response | None = None


_response, _event = msgspec.json.Decoder(_Response), msgspec.json.Decoder(_Event)


class ResponsesStream(Stream):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._items: list[Json] = []
        self._response: _Response | None = None

    def _read_event(self, data: bytearray) -> None:
        event = decode(_event, data)
        if isinstance(event.delta, str):
            self._wrote(event.delta, is_answer=event.type == "response.output_text.delta")
        elif event.type == "response.output_item.done" and event.item:
            self._items.append(event.item)
        elif event.type in LAST_EVENTS and event.response:
            self._response, self.counts, self.done = event.response, _counts(event.response), True
        elif event.type == "error":
            raise ServerError(data.decode(errors="replace"))

    def _whole(self) -> Completion | None:
        if self._response is None:
            return None
        self._response.output = self._response.output or self._items
        return _completion(self._response)


class ResponsesFormat:
    stream = ResponsesStream

    def __init__(self, spec: ModelSpec) -> None:
        self._model = model_id(spec)
        self._fields = fields = {"model": spec.name, "store": False, **spec.params}
        for name in fields.keys() & {"max_tokens", "max_completion_tokens"}:
            fields["max_output_tokens"] = fields.pop(name)
        if effort := fields.pop("reasoning_effort", None):
            fields["reasoning"] = {"effort": effort, **fields.get("reasoning", {})}

    def request(self, prompt: Prompt, streamed: bool) -> Json:
        # Strict is the default here, and would make every optional argument required.
        tools = [{"type": "function", "strict": False, **tool["function"]} for tool in prompt.tools]
        request = with_tools(self._fields, tools)
        request["input"] = items = list[Json]()
        for message in prompt.messages:
            if message["role"] == "assistant":
                items += map(_item, to_parts(message, self._model))
            elif message["role"] == "tool":
                call_id = portable_id(message["tool_call_id"])
                items.append({"type": "function_call_output", "call_id": call_id, "output": message["content"]})
            else:
                items.append({"role": message["role"], "content": message["content"]})
        if prompt.temperature is not None:
            request["temperature"] = prompt.temperature
        if streamed:
            request["stream"] = True
        return request

    def read(self, data: bytearray) -> Completion:
        return _completion(decode(_response, data))


def _item(part: Part) -> Json:
    if part.kind == "own":
        return part.fields
    if part.kind == "call":
        return {"type": "function_call", **part.fields, "call_id": portable_id(part.call["id"])} | {
            name: part.call["function"][name] for name in ("name", "arguments")
        }
    if not part.fields:
        return {"type": "message", "role": "assistant", "content": part.text}
    return {**part.fields, "content": [{"type": "output_text", "text": part.text, "annotations": []}]}


def _part(item: Json) -> Part:
    fields = {name: value for name, value in item.items() if value is not None}
    if item.get("type") == "function_call":
        own = without(fields, "call_id", "name", "arguments")
        return call_part(own, item.get("call_id"), item.get("name"), item.get("arguments"))
    if item.get("type") != "message":
        return Part("own", fields)
    content = item.get("content")
    if isinstance(content, list) and all(isinstance(piece, dict) for piece in content):
        content = [{"text": piece.get("text") or piece.get("refusal")} for piece in content]
    return Part("text", without(fields, "content"), text_of(content))


def _counts(response: _Response) -> Counts | None:
    if (usage := response.usage) is None:
        return None
    return Counts(usage.input_tokens, usage.output_tokens, prompt_tokens_details=usage.input_tokens_details)


def _completion(response: _Response) -> Completion:
    if response.error or response.status in ("failed", "cancelled"):
        raise ServerError(as_text(response.error or response.status))
    if response.output is None or response.status in ("queued", "in_progress"):
        raise bad_reply("it has no output")
    message = from_parts([_part(item) for item in response.output])
    if response.status == "incomplete":
        finish = "content_filter" if (response.incomplete_details or {}).get("reason") == "content_filter" else "length"
    else:
        finish = "tool_calls" if message["tool_calls"] else "stop"
    return Completion([Choice(message=message, finish_reason=finish)], _counts(response))
