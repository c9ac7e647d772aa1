"""Turns what chat-completions servers send, with all their small differences, into one shape of `Reply`."""

from typing import Any

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Message, Prompt, Reply, Usage, as_text
from heptad.llm.failures import MALFORMED_OUTPUT, ServerError, bad_reply

BYTES_PER_TOKEN = 4
ABORTED = {"error", "abort", "insufficient_system_resource"}
FINISH_SYNONYMS = {"max_tokens": "length", "model_length": "length"}


class Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Choice(msgspec.Struct):
    index: int | None = None
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None


class Completion(msgspec.Struct):
    """A whole reply, or one event of a stream."""

    choices: list[Choice] | None = None
    usage: Counts | None = None
    error: Any = None


_decoder = msgspec.json.Decoder(Completion)


def decode_completion(data: bytes | bytearray) -> Completion:
    try:
        completion = _decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_reply(str(error)) from None
    if completion.error:
        raise ServerError(as_text(completion.error))
    return completion


def to_reply(completion: Completion, spec: ModelSpec, prompt: Prompt) -> Reply:
    if not completion.choices:
        raise bad_reply("it has no choices")
    choice = completion.choices[0]
    finish = choice.finish_reason or "stop"
    if finish != "stop" and finish != "tool_calls":
        if finish in ABORTED or MALFORMED_OUTPUT.search(finish):
            raise ServerError(f"finish_reason {finish}")
        finish = "content_filter" if finish.startswith("content_filter") else FINISH_SYNONYMS.get(finish, finish)
    if choice.message is None and finish != "content_filter":
        raise bad_reply("it has no message")
    message = normal_message(choice.message or {})
    return Reply(message, finish, _usage(completion.usage, spec, prompt, message))


def estimate_usage(spec: ModelSpec, prompt: Prompt, written: object) -> Usage:
    """For when the server gives no count, so that budgets still bind."""
    sent_bytes, written_bytes = len(msgspec.json.encode(prompt)), len(msgspec.json.encode(written))
    return _priced(spec, sent_bytes // BYTES_PER_TOKEN, written_bytes // BYTES_PER_TOKEN)


def text_of(content: object) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(text_of(part.get("text")) for part in content)
    raise bad_reply("its content is not text")


def normal_calls(calls: object) -> list[Json]:
    """Gives each call a string for id, name and arguments. Arguments that are text stay as they were written."""
    if not isinstance(calls, list):
        raise bad_reply("tool_calls is not a list")
    normal = []
    for call in calls:
        if not isinstance(call, dict) or not isinstance(function := call.get("function") or {}, dict):
            raise bad_reply("a tool call is not an object")
        arguments = function.get("arguments")
        function["name"] = as_text(function.get("name") or "")
        function["arguments"] = "" if arguments is None else as_text(arguments)
        fields = {name: value for name, value in call.items() if value is not None and name != "index"}
        fields.update(id=as_text(call.get("id") or ""), type="function", function=function)
        normal.append(fields)
    return normal


def normal_message(raw: Message) -> Message:
    # Servers reject many of their own null and empty fields on replay, but DeepSeek wants even empty reasoning back.
    message = {name: value for name, value in raw.items() if value or (name == "reasoning_content" and value == "")}
    message["role"] = "assistant"
    refusal = message.pop("refusal", None)
    content = text_of(message.get("content")) or text_of(refusal)
    if "tool_calls" in message:
        message["tool_calls"] = normal_calls(message["tool_calls"])
        message["content"] = content or None
    else:
        message["content"] = content
    return message


def _usage(counts: Counts | None, spec: ModelSpec, prompt: Prompt, message: Message) -> Usage:
    if counts is None or not counts.prompt_tokens or counts.prompt_tokens < 0:
        return estimate_usage(spec, prompt, message)
    # Gemini bills for thinking, but counts it only in the total.
    output_tokens = max(counts.completion_tokens or 0, (counts.total_tokens or 0) - counts.prompt_tokens, 0)
    return _priced(spec, counts.prompt_tokens, output_tokens or estimate_usage(spec, prompt, message).output_tokens)


def _priced(spec: ModelSpec, input_tokens: int, output_tokens: int) -> Usage:
    cost = (input_tokens * spec.input_price + output_tokens * spec.output_price) / 1_000_000
    return Usage(input_tokens, output_tokens, cost)
