"""Keeps secrets and sensitive arguments out of the text that leaves a tool."""

import json
import re
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, quote_plus

from heptad.core.preview import MASK

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]{1,500}@")
_URL_QUERY = re.compile(r"(?<=\S)\?[^\s'\"?=]{1,200}=[^\s'\"]*")
_SHORT_CHARS = 4
_SHORTEST_LINE = 8
_ENDED_CALLS, _ENDED_CHARS = 1_000, 16 << 20


def spellings(values: Iterable[str]) -> list[str]:
    """Each value as it may appear in a message, a repr, JSON or a URL. Longest first, as one may contain another."""
    found: set[str] = set()
    for value in values:
        raw = value.encode(errors="replace")
        found |= {value, value.strip(), repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, ""), quote_plus(raw)}
    return sorted(found - {""}, key=len, reverse=True)


def with_lines(values: Iterable[str]) -> Iterator[str]:
    """For output that is read a line at a time. Hiding a line such as "}" would only garble it."""
    for value in values:
        yield value
        if len(lines := value.splitlines()) > 1:
            yield from (line for line in lines if len(line.strip()) >= _SHORTEST_LINE)


class Lately:
    """What the calls under way hide, and the last that ended, for output that cannot be traced to a call.

    A pipe is read after it is written, and a server may log a call after answering it.
    """

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._ended: deque[list[str]] = deque()
        self._ended_chars = 0

    @contextmanager
    def hiding(self, values: list[str]) -> Iterator[None]:
        self._counts.update(values)
        try:
            yield
        finally:
            self._ended.append(values)
            self._ended_chars += sum(map(len, values))
            while len(self._ended) > _ENDED_CALLS or (self._ended_chars > _ENDED_CHARS and len(self._ended) > 1):
                for value in self._ended.popleft():
                    self._ended_chars -= len(value)
                    self._counts[value] -= 1
                    if not self._counts[value]:
                        del self._counts[value]

    def found_in(self, text: str) -> list[str]:
        return sorted(filter(text.__contains__, list(self._counts)), key=len, reverse=True)


hidden_lately = Lately()


def sensitive_values(value: Any, names: Collection[str], inside: bool = False) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from sensitive_values(inner, names, inside or key in names)
    elif isinstance(value, list):
        for inner in value:
            yield from sensitive_values(inner, names, inside)
    elif inside and value is not None and not isinstance(value, bool):
        yield str(value)


def without(text: str, hidden: Iterable[str]) -> str:
    for value in hidden:
        if len(value) < _SHORT_CHARS:  # or "1" would be masked inside every number
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])", MASK, text)
        else:
            text = text.replace(value, MASK)
    return text


def safe_message(text: str, hidden: Iterable[str], max_chars: int) -> str:
    text = without(text, hidden)[: max_chars + 1_000]  # cut only now, or half a secret could be left
    text = _URL_QUERY.sub(f"?{MASK}", _URL_CREDENTIALS.sub(f"{MASK}@", text))
    text = text if len(text) <= max_chars else text[:max_chars] + "…"
    return text.encode(errors="replace").decode()
