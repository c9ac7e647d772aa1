"""Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.transcript import parse_arguments
from heptad.core.values import Json, Message, Prompt, as_text
from heptad.llm.chat import with_tools
from heptad.llm.failures import ServerError, bad_reply
from heptad.llm.origin import Part, call_part, from_parts, model_id, portable_id, to_parts, without
from heptad.llm.replies import Cached, Choice, Completion, Counts, decode, text_of
from heptad.llm.stream import OnText, Stream

DEFAULT_MAX_TOKENS = 16_384
# What a token written to the cache costs beyond its input price, as a share of that.
SURCHARGE_5M, SURCHARGE_1H = 0.25, 1.0
FINISHES = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "content_filter",
    "schema_enforcement_failed": "malformed_function_call",
}
STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class _Usage(msgspec.Struct):
    input_tokens: int | None = None  # only those that the cache had no part in
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_creation: dict[str, int | None] | None = None


class _Message(msgspec.Struct):
    content: list[Json] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Delta(msgspec.Struct):
    text: str = ""
    thinking: str = ""
    signature: str = ""
    partial_json: str = ""
    stop_reason: str | None = None


class _Event(msgspec.Struct):
    type: str = "error"
    index: int = 0
    message: _Message | str | None = None
    content_block: Json | None = None
    delta: _Delta | None = None
    usage: _Usage | None = None


_message, _event = msgspec.json.Decoder(_Message), msgspec.json.Decoder(_Event)


class MessagesStream(Stream):
    def __init__(self, on_text: OnText) -> None:
        super().__init__(on_text)
        self._blocks: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage = _Usage()
        self._stop_reason: str | None = None

    def _read_event(self, data: bytearray) -> None:
        event = decode(_event, data)
        if event.type == "content_block_delta" and event.delta:
            if event.index not in self._blocks:
                raise bad_reply("a block was continued but never begun")
            for name in STREAMED_FIELDS:
                if piece := getattr(event.delta, name):
                    self._pieces[event.index, name].append(piece)
                    self._wrote("" if name == "signature" else piece, is_answer=name == "text")
        elif event.type == "content_block_start" and event.content_block:
            self._blocks[event.index] = event.content_block
            self._wrote(text_of(event.content_block.get("text")), is_answer=True)
        elif event.type == "message_start" and isinstance(event.message, _Message):
            self._count(event.message.usage)
        elif event.type == "message_delta" and event.delta:
            self._stop_reason = event.delta.stop_reason or self._stop_reason
            self._count(event.usage)
        elif event.type == "message_stop":
            self.done = True
        elif event.type == "error":
            raise ServerError(data.decode(errors="replace"))

    def _count(self, usage: _Usage | None) -> None:
        """Counts are cumulative, and an event may give only some."""
        for name in usage.__struct_fields__ if usage else ():
            if (value := getattr(usage, name)) is not None:
                setattr(self._usage, name, value)
        self.counts = _counts(self._usage)

    def _whole(self) -> Completion | None:
        if self._stop_reason is None:
            return None
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = text_of(block.get(name)) + text
            else:  # arguments that were cut off stay text, which the core refuses to run
                block["input"] = text if (arguments := parse_arguments(text)) is None else arguments
        return _completion(_Message(list(self._blocks.values()), self._stop_reason, self._usage))


class MessagesFormat:
    stream = MessagesStream

    def __init__(self, spec: ModelSpec) -> None:
        self._model = model_id(spec)
        self._fields = fields = {"model": spec.name, "cache_control": {"type": "ephemeral"}, **spec.params}
        fields.setdefault("max_tokens", DEFAULT_MAX_TOKENS + (fields.get("thinking") or {}).get("budget_tokens", 0))
        if isinstance(choice := fields.get("tool_choice"), str):
            fields["tool_choice"] = {"type": "any" if choice == "required" else choice}
        if fields.pop("parallel_tool_calls", True) is False:
            fields["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True, **fields.get("tool_choice", {})}
        if not fields["cache_control"]:
            del fields["cache_control"]

    def request(self, prompt: Prompt, streamed: bool) -> Json:
        tools = [_tool(tool["function"]) for tool in prompt.tools]
        system: list[Json] = []
        turns: list[Json] = []
        for message in prompt.messages:
            role, blocks = "assistant" if message["role"] == "assistant" else "user", self._blocks(message)
            if message["role"] == "system" and not turns:
                system += blocks
            elif turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        request = with_tools(self._fields, tools) | {"messages": turns}
        if system:
            request["system"] = system
        # The request's own mark caches this conversation. This one caches what all the agent's runs begin with.
        if "cache_control" in request and (shared := system or tools):
            shared[-1]["cache_control"] = request["cache_control"]
        if prompt.temperature is not None and "temperature" in request:  # recent models take none
            request["temperature"] = min(prompt.temperature, 1.0)
        if streamed:
            request["stream"] = True
        return request

    def read(self, data: bytearray) -> Completion:
        return _completion(decode(_message, data))

    def _blocks(self, message: Message) -> list[Json]:
        if message["role"] == "tool":
            content = message["content"]
            result = {"type": "tool_result", "tool_use_id": portable_id(message["tool_call_id"]), "content": content}
            return [result | {"is_error": True} if content.startswith('{"error":{"code":') else result]
        parts = to_parts(message, self._model)
        return [_block(part) for part in parts if part.kind != "text" or part.text.strip()]  # blank text is refused


def _tool(function: Json) -> Json:
    return without(function, "parameters") | {"input_schema": function.get("parameters") or {"type": "object"}}


def _block(part: Part) -> Json:
    if part.kind == "own":
        return part.fields
    if part.kind == "text":
        return {"type": "text", **part.fields, "text": part.text}
    function = part.call["function"]
    call = {"id": portable_id(part.call["id"]), "name": function["name"]}
    return {"type": "tool_use", **part.fields, **call, "input": parse_arguments(function["arguments"]) or {}}


def _part(block: Json) -> Part:
    fields = {name: value for name, value in block.items() if value is not None}
    if block.get("type") == "text":
        return Part("text", without(fields, "text"), text_of(block.get("text")))
    if block.get("type") == "tool_use":
        return call_part(without(fields, "id", "name", "input"), block.get("id"), block.get("name"), block.get("input"))
    return Part("own", fields)


def _counts(usage: _Usage) -> Counts:
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    for_an_hour = (usage.cache_creation or {}).get("ephemeral_1h_input_tokens") or 0
    return Counts(
        (usage.input_tokens or 0) + read + written,
        usage.output_tokens,
        prompt_tokens_details=Cached(read),
        surcharged_tokens=for_an_hour * SURCHARGE_1H + (written - for_an_hour) * SURCHARGE_5M,
    )


def _completion(whole: _Message) -> Completion:
    if whole.error:
        raise ServerError(as_text(whole.error))
    if whole.content is None:
        raise bad_reply("it has no content")
    choice = Choice(message=from_parts([_part(block) for block in whole.content]))
    choice.finish_reason = FINISHES.get(whole.stop_reason or "", "stop")
    return Completion([choice], _counts(whole.usage or _Usage()))
