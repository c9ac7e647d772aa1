"""Where to look first for what a request refers to: in this conversation, or in long-term memory."""

import re
from collections.abc import Mapping
from typing import Literal

from heptad.core.memory_policy import Cue
from heptad.core.values import Record
from heptad.core.words import folded, values_in

MAX_QUERY_CHARS = 2000
_MOST_IDS = 5
_PRIOR = 0.1
_ADAPTATION = 0.2


class Choice(Record, frozen=True, kw_only=True, omit_defaults=False):
    """The other side is searched only if the first has nothing."""

    first: Literal["short", "long", "both"]
    confidence: float
    cues: list[str]
    ids: list[str]


def query_of(request: str) -> str:
    """A long message says what it wants at one end or the other."""
    half = MAX_QUERY_CHARS // 2
    return request if len(request) <= MAX_QUERY_CHARS else f"{request[:half]} {request[-half:]}"


def choose(query: str, table: Mapping[str, Cue], leanings: Mapping[str, float]) -> Choice:
    """`leanings` is the weight that each cue has moved from long to short in this conversation."""
    text = folded(query)
    cues = [cue for cue in table if cue.casefold() in text and _alone(cue).search(text)]
    ids = [value.removeprefix("#") for value in values_in(query) if any(map(str.isdigit, value))][:_MOST_IDS]
    if any(not value[0].isdigit() or value.isalnum() for value in ids):
        return Choice(first="both", confidence=1.0, cues=cues, ids=ids)
    short = _PRIOR + sum(max(0.0, table[cue].short + leanings.get(cue, 0)) for cue in cues)
    long = _PRIOR + sum(max(0.0, table[cue].long - leanings.get(cue, 0)) for cue in cues)
    confidence = round(max(short, long) / (short + long), 2)
    if confidence == 0.5:
        return Choice(first="both", confidence=confidence, cues=cues, ids=ids)
    return Choice(first="short" if short > long else "long", confidence=confidence, cues=cues, ids=ids)


def adapted(leanings: Mapping[str, float], cues: list[str], found_in: str | None) -> dict[str, float]:
    """Each cue leans a little more to the one side that had the answer."""
    shift = {"short": _ADAPTATION, "long": -_ADAPTATION}.get(found_in or "", 0)
    return {**leanings, **{cue: round(max(-1, min(1, leanings.get(cue, 0) + shift)), 2) for cue in cues if shift}}


def without_cues(query: str, cues: list[str]) -> str:
    text = folded(query)
    for cue in cues:
        text = _alone(cue).sub(" ", text)
    return text


def _alone(cue: str) -> re.Pattern[str]:
    words = re.escape(folded(cue))
    return re.compile(rf"(?<![a-z]){words}(?![a-z])" if cue.isascii() else words)
