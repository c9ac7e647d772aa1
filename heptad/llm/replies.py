"""Turns what chat-completions servers send, with all their small differences, into one shape of `Reply`."""

from typing import Any, TypeVar

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Json, Message, Prompt, Reply, Usage, as_text
from heptad.llm.confidence import least_likely_choice
from heptad.llm.failures import MALFORMED_OUTPUT, ServerError, bad_reply
from heptad.llm.origin import marked

BYTES_PER_TOKEN = 4
ABORTED = {"error", "abort", "insufficient_system_resource"}
FINISH_SYNONYMS = {"max_tokens": "length", "model_length": "length"}

T = TypeVar("T")


class Cached(msgspec.Struct):
    cached_tokens: int | None = None


class Counts(msgspec.Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: Cached | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek's name for the same
    surcharged_tokens: float = 0.0  # what writing to the cache cost, in tokens of input


class Choice(msgspec.Struct):
    index: int | None = None
    message: Message | None = None
    delta: Message | None = None
    finish_reason: str | None = None
    logprobs: msgspec.Raw = msgspec.Raw()  # read only when wanted


class Completion(msgspec.Struct):
    """A whole reply, or one event of a stream."""

    choices: list[Choice] | None = None
    usage: Counts | None = None
    error: Any = None

    def text(self) -> str:
        return text_of((self.choices[0].message or {}).get("content")) if self.choices else ""


_decoder = msgspec.json.Decoder(Completion)


def decode(decoder: msgspec.json.Decoder[T], data: bytes | bytearray) -> T:
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise bad_reply(str(error)) from None


def decode_completion(data: bytes | bytearray) -> Completion:
    completion = decode(_decoder, data)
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
    counts = completion.usage or Counts()
    usage = usage_of(counts, spec, prompt, 0 if counts.completion_tokens else len(msgspec.json.encode(message)))
    confidence = least_likely_choice(message.get("tool_calls", []), choice.logprobs) if prompt.logprobs else None
    return Reply(marked(message, spec), finish, usage, confidence)


def estimate_usage(spec: ModelSpec, prompt: Prompt, written: object) -> Usage:
    return usage_of(Counts(), spec, prompt, len(msgspec.json.encode(written)))


def usage_of(counts: Counts, spec: ModelSpec, prompt: Prompt, written_bytes: int) -> Usage:
    """What the server has not counted is estimated, so that budgets still bind."""
    sent = max(counts.prompt_tokens or 0, 0) or len(msgspec.json.encode(prompt)) // BYTES_PER_TOKEN
    # Gemini bills for thinking, but counts it only in the total.
    beyond_prompt = (counts.total_tokens or 0) - sent if counts.prompt_tokens else 0
    written = max(counts.completion_tokens or 0, beyond_prompt, -(-written_bytes // BYTES_PER_TOKEN))
    details = counts.prompt_tokens_details
    cached = min(max((details.cached_tokens if details else None) or counts.prompt_cache_hit_tokens or 0, 0), sent)
    cached_price = spec.input_price if spec.cached_input_price is None else spec.cached_input_price
    cost = (sent - cached + max(counts.surcharged_tokens, 0)) * spec.input_price + cached * cached_price
    return Usage(sent, written, (cost + written * spec.output_price) / 1_000_000, cached)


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
