"""The services that a run may consult before a model turn. Their advice is journalled, so nothing is asked twice."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from heptad.core import futility, routing
from heptad.core.decisions import memory
from heptad.core.events import Event, Sought
from heptad.core.rules import Rules
from heptad.core.state import Advice, RunState, Turn
from heptad.core.values import Json, Service


class Adviser(Protocol):
    def applies(self, rules: Rules) -> bool:
        """Whether any run under these rules could need it."""

    def seek(self, state: RunState, rules: Rules, now: int) -> Iterator[Event]:
        """Called before each model turn, and again after each piece of advice, until no adviser opens a row."""

    def question(self, state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
        """The message for the service. Like a prompt, it follows from the journal and is not stored."""

    def heed(self, state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]: ...


ADVISERS: dict[Service, Adviser] = {"terminator": futility, "memory": memory, "router": routing}


@lru_cache(maxsize=1024)
def advisers_of(rules: Rules) -> tuple[Adviser, ...]:
    return tuple(adviser for adviser in ADVISERS.values() if adviser.applies(rules))
