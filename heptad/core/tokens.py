"""How many tokens a prompt takes, without the model's tokenizer. The estimate errs on the high side."""

import string
from collections.abc import Iterable

import msgspec

from heptad.core.definition import ModelSpec
from heptad.core.values import Failure, Message, Prompt, Reply, as_text

_PER_MESSAGE = 5
_SURELY = 0.65  # no usual tokenizer needs less than this share of the estimate for English or JSON
_SURELY_IN_ANY_SCRIPT = 0.35
_SMALLEST_WINDOW = 500
_MOST_RESERVED = 4096
_LETTERS = (string.ascii_letters + " ").encode()
_ASCII = bytes(range(128))
_DIGITS = string.digits.encode()


def count(text: str) -> int:
    """Many tokenizers spend a token on each digit, and most of one on each mark."""
    data = text.encode(errors="replace")
    others = data.translate(None, _LETTERS)
    wide = len(others.translate(None, _ASCII))
    marks = len(others.translate(None, _DIGITS)) - wide
    return int((len(data) - len(others)) * 0.22 + (len(others) - marks - wide) + marks * 0.7 + wide * 0.4) + 1


def of_messages(messages: Iterable[Message]) -> int:
    texts, framing = [], 0
    for message in messages:
        texts.append(as_text(message.get("content") or ""))
        framing += _PER_MESSAGE
        for call in message.get("tool_calls", ()):
            texts += (call["function"]["name"], call["function"]["arguments"])
            framing += 2 * _PER_MESSAGE
    return count("".join(texts)) + framing


def of_prompt(prompt: Prompt) -> int:
    return of_messages(prompt.messages) + (count(as_text(prompt.tools)) if prompt.tools else 0)


def budget(spec: ModelSpec) -> int | None:
    """What the window leaves for a prompt, once there is room for the reply."""
    if spec.window is None:
        return None
    limits = (spec.params.get(name) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens"))
    reply = next((limit for limit in limits if isinstance(limit, int)), min(spec.window // 4, _MOST_RESERVED))
    return max(spec.window - reply, spec.window // 4)


def overflow(spec: ModelSpec, prompt: Prompt) -> Failure | None:
    """Why a prompt that has been trimmed all it can be is still not worth sending."""
    if spec.window is None or (size := of_prompt(prompt)) * _SURELY <= spec.window:
        return None
    message = (
        f"The instructions, tools and request alone take about {size} tokens, and the window of {spec.name} is "
        f"{spec.window}. Shorten them, or use a larger window."
    )
    return Failure("refused", "context_overflow", message, unapplied=True)


def audited(prompt: Prompt, reply: Reply) -> Reply:
    """Some servers drop what does not fit and answer as usual. Only their count of the prompt gives that away."""
    counted = reply.usage.input_tokens
    if counted < _SMALLEST_WINDOW:
        return reply
    sent = of_prompt(prompt)
    fills_a_window = (1 << (counted - 1).bit_length()) - counted <= 4
    if counted >= sent * (_SURELY if fills_a_window else _SURELY_IN_ANY_SCRIPT):
        return reply
    return msgspec.structs.replace(reply, sent_tokens=sent)
