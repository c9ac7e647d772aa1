"""What an agent remembers, for how long, and how it decides where to look."""

from typing import Annotated

from msgspec import Meta, field

from heptad.core.values import Record

NAME_PATTERN = r"^\w[\w.-]{0,63}\Z"
PREFERENCE = "preference"  # the category that is recalled for every request
FACT = "fact"  # the only category that can come to be shared
LIFETIMES_H: dict[str, float | None] = {"dialogue": 24, "alert": 72, "note": 7 * 24, PREFERENCE: None, FACT: None}

_Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
_Weight = Annotated[float, Meta(ge=0, le=1)]
_Hours = Annotated[float, Meta(gt=0, le=1_000_000)]


class Cue(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How strongly some words of a request point to this conversation, and to long-term memory."""

    short: _Weight = 0.0
    long: _Weight = 0.0


CUES = {
    **dict.fromkeys(
        ("just now", "just said", "a moment ago", "earlier", "above", "刚才", "刚刚", "上面"), Cue(short=1)
    ),
    **dict.fromkeys(("before", "in the past", "usually", "always", "以往", "以前", "平时", "一直"), Cue(long=1)),
    **dict.fromkeys(("last time", "上次", "上一次"), Cue(short=0.6, long=0.4)),
}


class Memory(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    window_turns: Annotated[int, Meta(ge=3)] = 12  # older turns are summarised, and found by search
    recent_turns: Annotated[int, Meta(ge=1)] = 3  # the last to give way to the budget
    stale_days: Annotated[float, Meta(gt=0)] = 3  # older turns are the first
    budget_tokens: Annotated[int, Meta(ge=200)] | None = None  # for a prompt; the model's window limits it too
    long_term: bool = True  # the tools remember, recall and forget
    lifetimes_h: dict[_Name, _Hours | None] = {}  # further categories, or other lifetimes; None is for ever
    recalled: Annotated[int, Meta(ge=1, le=50)] = 5  # matches shown with a request
    cues: dict[Annotated[str, Meta(pattern=r"\S")], Cue] = field(default_factory=CUES.copy)
    share_after_runs: Annotated[int, Meta(ge=1, le=100)] | None = 3  # then a person is asked
    analysis: bool = False  # the tool analyze_history, which runs a Ray job over the cold tier
    knowledge: tuple[_Name, ...] = ()  # collections of documents
    passages: Annotated[int, Meta(ge=1, le=20)] = 3
    reranker: str | None = None  # a cross-encoder's repository or folder

    @property
    def lifetimes(self) -> dict[str, float | None]:
        return LIFETIMES_H | self.lifetimes_h
