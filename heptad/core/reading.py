"""Reading chat messages."""

from heptad.core.values import Message, as_text


def text_of(message: Message) -> str:
    content = message.get("content")
    if type(content) is str:
        return content
    if isinstance(content, list):
        return " ".join(as_text(part.get("text", "") if isinstance(part, dict) else part) for part in content)
    return "" if content is None else as_text(content)


def calls_of(message: Message) -> list[tuple[str, str, str]]:
    """The id, tool and arguments of each call."""
    return [
        (call.get("id", ""), call["function"]["name"], as_text(call["function"].get("arguments", "")))
        for call in message.get("tool_calls") or ()
    ]
