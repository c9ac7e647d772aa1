"""What the router is told of a conversation. It is the same for a live run and for a recorded one."""

from collections.abc import Sequence

from heptad.core.reading import calls_of, text_of
from heptad.core.values import Message, Record

MAX_MESSAGES = 60
_MAX_REQUEST = 2000  # characters
_MAX_ASIDE = 400


class Situation(Record, frozen=True):
    request: str  # the user's latest message
    unserved: str = ""  # what the user said before it, in turns that led to no call
    earlier: str = ""  # and before that
    reply: str = ""  # the assistant's latest words
    result: str = ""  # how the last result since the request begins
    calls: tuple[str, ...] = ()  # the tools called since the request, in order
    earlier_calls: tuple[str, ...] = ()


def situation_of(messages: Sequence[Message]) -> Situation:
    request = reply = result = ""
    unserved: list[str] = []
    earlier: list[str] = []
    calls: list[str] = []
    earlier_calls: list[str] = []
    recent = messages[-MAX_MESSAGES:]
    if not any(message["role"] == "user" for message in recent):
        recent = [*[message for message in messages if message["role"] == "user"][-1:], *recent]
    for message in recent:
        if message["role"] == "user":
            unserved.append(request)
            if calls:
                earlier, unserved = earlier + unserved, []
            earlier_calls += calls
            request, result, calls = _ends(text_of(message), _MAX_REQUEST), "", []
        elif message["role"] == "tool":
            result = text_of(message)[:_MAX_ASIDE]
        elif message["role"] == "assistant":
            reply = text_of(message)[-_MAX_ASIDE:] or reply
            calls += [tool for _, tool, _ in calls_of(message)]
    return Situation(
        request,
        _ends(" ".join(unserved).strip(), _MAX_ASIDE * 2),
        " ".join(earlier).strip()[-_MAX_ASIDE:],
        reply,
        result,
        tuple(calls),
        tuple(earlier_calls),
    )


def _ends(text: str, size: int) -> str:
    """In a long message, what is asked comes before or after what was pasted."""
    return text if len(text) <= size else f"{text[: size // 2]} {text[-size // 2 :]}"
