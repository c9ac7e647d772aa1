"""When to ask the router which tools to offer."""

from collections.abc import Iterator, Sequence

from heptad.core.events import Event, Sought
from heptad.core.rules import Rules
from heptad.core.state import Advice, RunState, Turn
from heptad.core.values import Json


def applies(rules: Rules) -> bool:
    return False


def seek(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    yield from ()


def question(state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
    return row.about


def heed(state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]:
    yield from ()


def carry(state: RunState) -> Json:
    return {}
