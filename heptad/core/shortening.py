"""A stretch of conversation in ever shorter forms. Prose goes first; ids and values stay longest."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from heptad.core import tokens
from heptad.core.state import Turn
from heptad.core.transcript import too_deep
from heptad.core.values import Message, as_text
from heptad.core.words import terms, values_in

_NOTE = "\n\n[Runtime] "
_KEPT_CHARS = {"user": 500, "assistant": 120, "tool": 2500}  # of a condensed message
_GIST_CHARS = 200
_MOST_VALUES = 40
_KEYWORDS = 6
_SEARCHED_CHARS = 20_000


class Form(NamedTuple):
    messages: list[Message]
    size: int


class Line(NamedTuple):
    """Part of a summary. Lines of a lower rank are kept first."""

    rank: int
    text: str
    size: int


class Stretch:
    """Messages that stay or go together: a turn, or one reply with the results of its calls."""

    def __init__(self, messages: list[Message], at: int = 0) -> None:
        self.messages, self.at = messages, at

    @cached_property
    def whole(self) -> Form:
        return _form(self.messages)

    @cached_property
    def compact(self) -> Form:
        """Results lose their punctuation and repeated field names, and nothing else."""
        return _form([m | {"content": _compact(_text(m))} if m["role"] == "tool" else m for m in self.messages])

    @cached_property
    def condensed(self) -> Form:
        known: set[str] = set()
        messages = []
        for message in self.compact.messages:
            text = _shortened(_text(message), _KEPT_CHARS.get(message["role"], _GIST_CHARS), known)
            known.update(values_in(text))
            messages.append(message | {"content": text} if text else message)
        return _form(messages)

    def cut_to(self, size: int) -> Form:
        """As much of each result as fits, with a word to the model that there was more."""
        form, chars = self.compact, min(4 * max(1, size), max(len(_text(message)) for message in self.messages))
        while form.size > size and chars:
            chars = chars * 3 // 4
            form = _form(
                [
                    m | {"content": _shortened(_text(m), chars, (), max(4, size // 8), " [cut to fit the context] ")}
                    if m["role"] == "tool"
                    else m
                    for m in self.compact.messages
                ]
            )
        return form

    @cached_property
    def terms(self) -> Counter[str]:
        return Counter(term for message in self.messages for term in terms(_text(message)[:_SEARCHED_CHARS]))

    @cached_property
    def is_filler(self) -> bool:
        """A greeting or thanks: no keywords from the user, no call, and nothing much in answer."""
        first, last = _text(self.messages[0]), _text(self.messages[-1])
        return len(self.messages) <= 2 and len(first + last) <= _GIST_CHARS and not (terms(first) or values_in(last))

    @cached_property
    def gist(self) -> list[Line]:
        if self.is_filler:
            return []
        lines: list[tuple[int, str]] = []
        known: set[str] = set()
        for message in self.messages:
            text = _text(message)
            if message["role"] == "user":
                lines.append((0, f"User: {' '.join(_shortened(text, _GIST_CHARS, known).split())}"))
            elif message["role"] == "tool":
                lines += _result_lines(text, known)
            elif calls := message.get("tool_calls"):
                for call in calls:
                    text = _shortened(_compact(call["function"]["arguments"]), _GIST_CHARS, ())
                    lines.append((0, f"Called {call['function']['name']} {text}"))
                    known.update(values_in(text))
            elif fresh := [value for value in values_in(text) if value not in known][:_MOST_VALUES]:
                lines.append((2, f"Answered with {', '.join(fresh)}"))
            elif keywords := Counter(terms(text[:_SEARCHED_CHARS])).most_common(_KEYWORDS):
                lines.append((3, f"Answered about {', '.join(word for word, _ in keywords)}"))
            if message["role"] == "user":
                known.update(values_in(text))
        return [Line(rank, text, tokens.count(text) + 1) for rank, text in lines]

    @cached_property
    def gist_size(self) -> int:
        return sum(line.size for line in self.gist)

    def excerpt(self, query: Collection[str], chars: int) -> str:
        """What was asked and answered, and the results that have any of these terms."""
        shown = [
            f"{message['role']}: {_shortened(text, chars, ())}"
            for message in self.compact.messages
            if (text := _text(message))
            and (message["role"] != "tool" or not set(query).isdisjoint(terms(text[:_SEARCHED_CHARS])))
        ]
        return "\n".join(shown if len(shown) <= 4 else [*shown[:3], shown[-1]])


def stretch_of(turn: Turn) -> Stretch:
    """Kept on the turn, which its instance holds from run to run, so that each form is worked out once."""
    memo = vars(turn)
    if "stretch" not in memo:
        memo["stretch"] = Stretch(turn.messages, turn.at)
    stretch: Stretch = memo["stretch"]
    return stretch


def _form(messages: list[Message]) -> Form:
    return Form(messages, tokens.of_messages(messages))


def _text(message: Message) -> str:
    return as_text(message.get("content") or "")


def _shortened(text: str, chars: int, known: Collection[str], most: int = _MOST_VALUES, gap: str = " […] ") -> str:
    if len(text) <= chars + 40:
        return text
    body, mark, note = text.partition(_NOTE)
    head = body[:chars].rpartition(" ")[0] or body[:chars]
    shown = set(values_in(head))
    values = [value for value in values_in(body[:_SEARCHED_CHARS]) if value not in known and value not in shown]
    return f"{head}{gap}{' '.join(values[:most])}".rstrip() + mark + note[:_GIST_CHARS]


def _parsed(text: str) -> Any:
    try:
        value = msgspec.json.decode(text) if text.startswith(("{", "[")) else None
    except (msgspec.DecodeError, RecursionError):
        return None
    return None if too_deep(value) else value


def _compact(text: str) -> str:
    body, mark, note = text.partition(_NOTE)
    value = _parsed(body)
    return text if value is None else _written(value, None) + mark + note


def _written(value: Any, previous: Any) -> str:
    """A record with the same fields as the one before it is written as a row of values, as in a table."""
    if isinstance(value, dict) and value and all(_holds(inner, key) for key, inner in value.items()):
        value, previous = list(value.values()), None
    if isinstance(value, list):
        first = previous[-1] if isinstance(previous, list) and previous else None
        return f"[{', '.join(map(_written, value, [first, *value]))}]"
    if not isinstance(value, dict):
        return value if isinstance(value, str) and value and "," not in value else msgspec.json.encode(value).decode()
    if isinstance(previous, dict) and list(previous) == list(value):
        return f"{{{', '.join(map(_written, value.values(), previous.values()))}}}"
    return f"{{{', '.join(f'{key}: {_written(inner, None)}' for key, inner in value.items())}}}"


def _holds(record: Any, key: str) -> bool:
    return isinstance(record, dict) and key in record.values()


def _result_lines(text: str, known: set[str]) -> Iterator[tuple[int, str]]:
    value = _parsed(text.partition(_NOTE)[0])
    if value is None or len(text) <= _GIST_CHARS // 2 or _NOTE in text or "error" in value:
        line = " ".join(_shortened(_compact(text), _GIST_CHARS // 2, known).split())
        known.update(values_in(line))
        yield 0, f"Got {line}"
        return
    fields: dict[str, list[str]] = {}
    for name, leaf in _leaves(value, "value"):
        if len(leaf) <= 80 and leaf not in known and values_in(leaf):
            known.add(leaf)
            fields.setdefault(name, []).append(leaf)
    for name, leaves in fields.items():
        is_id = name.lower().removesuffix("s").endswith(("id", "number", "code", "key", "order", "reservation"))
        yield (1 if is_id else 2), f"Got {name}: {', '.join(leaves[:_MOST_VALUES])}"


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, name)
    else:
        yield name, as_text(value)
