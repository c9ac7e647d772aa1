"""The rules that turn words of a request into the typed inputs of a goal."""

import re
import unicodedata
from datetime import date
from decimal import Decimal
from itertools import islice
from typing import Any

from heptad.core import dates, numerals
from heptad.core.goals import Input
from heptad.core.values import as_text

_AROUND = 40  # characters, enough for the rest of any date or number
_EDGE = "(?!(?<=[a-z0-9])[a-z0-9])"


def find(wanted: Input, text: str) -> str | None:
    """Only by the input's own pattern. A lone date or term could belong to another input, so that is not guessed."""
    found = re.search(wanted.pattern, text, re.IGNORECASE) if wanted.pattern else None
    return found and next((group for group in found.groups() if group), found.group())


def occurs(wanted: Input, span: str, text: str) -> bool:
    """Whole, that is: 50 is not in "500", nor Friday in "last Friday"."""
    span, text = _plain(span), _plain(text)
    if wanted.type == "text" or wanted.terms:
        return re.search(f"{_EDGE}{re.escape(span)}{_EDGE}", text) is not None
    wholes = dates.find if wanted.type == "date" else numerals.find
    places = islice(re.finditer(re.escape(span), text), 100) if len(span) <= 200 else ()
    return any(
        set(wholes(span)) <= set(wholes(text[max(0, at.start() - _AROUND) : at.end() + _AROUND])) for at in places
    )


def resolve(wanted: Input, span: Any, today: date) -> Any:
    """Raises ValueError, in words fit to show the user."""
    text = as_text(span).strip()
    if not text:
        raise ValueError("That is empty.")
    if wanted.terms:
        return _term(wanted, text)
    if wanted.type == "date":
        return dates.resolve(text, today, wanted.tense).isoformat()
    if wanted.type == "text":
        return text
    try:
        words = _plain(text) if len(text) <= 200 else ""
        number = Decimal(text) if type(span) in (int, float) else numerals.resolve(words)
    except (ValueError, ArithmeticError):
        raise ValueError(f"“{text[:80]}” is not one clear number. Write it in digits.") from None
    if wanted.type == "integer" and number != number.to_integral_value():
        raise ValueError(f"“{text[:80]}” is not a whole number.")
    if abs(number) >= 2**63:
        raise ValueError(f"“{text[:80]}” is too large.")
    return int(number) if wanted.type == "integer" else float(number)


def _term(wanted: Input, text: str) -> str:
    for term, synonyms in wanted.terms.items():
        if _plain(text).strip(".。!！") in map(_plain, (term, *synonyms)):
            return term
    raise ValueError(f"“{text[:80]}” is none of {', '.join(list(wanted.terms)[:20])}.")


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
