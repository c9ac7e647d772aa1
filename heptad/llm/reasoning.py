"""Some servers demand a model's earlier reasoning back and others reject it. A refusal tells which kind this is."""

import re
from collections.abc import Callable

from heptad.core.values import Message
from heptad.llm.failures import ServerError

Rewrite = Callable[[list[Message]], list[Message]]

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")
MENTIONED = re.compile(r"reasoning_content|reasoning_details|[.'\"`]reasoning\b")
DEMANDED = re.compile(
    r"(missing|requires?|must \w+)\W+reasoning_content|reasoning_content[^.{}]{0,60}(missing|required|must be passed)",
    re.IGNORECASE,
)


def rewrite_asked_for(error: ServerError) -> Rewrite | None:
    if error.status not in (400, 422) or not MENTIONED.search(error.body):
        return None
    return with_reasoning if DEMANDED.search(error.body) else without_reasoning


def with_reasoning(messages: list[Message]) -> list[Message]:
    return [
        {"reasoning_content": message.get("reasoning", "")} | message if message["role"] == "assistant" else message
        for message in messages
    ]


def without_reasoning(messages: list[Message]) -> list[Message]:
    return [{name: value for name, value in message.items() if name not in REASONING_FIELDS} for message in messages]
