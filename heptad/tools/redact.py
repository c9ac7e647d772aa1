"""Keeps secrets and sensitive arguments out of the text that leaves a tool."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

from heptad.core.preview import MASK

_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]{1,500}@")
_URL_QUERY = re.compile(r"(?<=\S)\?[^\s'\"?=]{1,200}=[^\s'\"]*")
_SHORT_CHARS = 4


def spellings(values: Iterable[str]) -> list[str]:
    """Each value as it may appear in a message, a repr, JSON or a URL. Longest first, as one may contain another."""
    found: set[str] = set()
    for value in values:
        raw = value.encode(errors="replace")
        found |= {value, value.strip(), repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw, ""), quote_plus(raw)}
    return sorted(found - {""}, key=len, reverse=True)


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
