"""The rules that turn words of a request into the typed inputs of a goal."""

import re
import unicodedata
from datetime import date
from typing import Any

from heptad.core import dates
from heptad.core.goals import Input
from heptad.core.values import as_text

_NUMBER = re.compile(r"[^\d万千亿-]*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?) ?(k\b|thousand|million|[千万亿])?[^\d]*")
_SCALES = {None: 1, "k": 10**3, "thousand": 10**3, "million": 10**6, "千": 10**3, "万": 10**4, "亿": 10**8}


def find(wanted: Input, text: str) -> str | None:
    """Only by the input's own pattern. A lone date or term could belong to another input, so that is not guessed."""
    found = re.search(wanted.pattern, text, re.IGNORECASE) if wanted.pattern else None
    return found and next((group for group in found.groups() if group), found.group())


def occurs(span: str, text: str) -> bool:
    return _plain(span) in _plain(text)


def resolve(wanted: Input, span: Any, today: date) -> Any:
    """Raises ValueError, in words fit to show the user."""
    text = as_text(span).strip()
    if not text:
        raise ValueError("That is empty.")
    if wanted.terms:
        return _term(wanted, text)
    if wanted.type == "date":
        return dates.resolve(text, today).isoformat()
    if wanted.type == "text":
        return text
    if not (found := _NUMBER.fullmatch(_plain(text[:100]))):
        raise ValueError(f"“{text[:80]}” is not one number in digits.")
    number = round(float(found[1].replace(",", "")) * _SCALES[found[2]], 9)
    if wanted.type == "integer" and not number.is_integer():
        raise ValueError(f"“{text[:80]}” is not a whole number.")
    return int(number) if wanted.type == "integer" else number


def _term(wanted: Input, text: str) -> str:
    for term, synonyms in wanted.terms.items():
        if _plain(text).strip(".。!！") in map(_plain, (term, *synonyms)):
            return term
    raise ValueError(f"“{text[:80]}” is none of {', '.join(list(wanted.terms)[:20])}.")


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
