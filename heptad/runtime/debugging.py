"""Debug mode: what each step changed in its run's state, and where the process took memory meanwhile."""

import copy
import tracemalloc
from collections.abc import Callable
from typing import Any

from heptad.core import events as e
from heptad.core.state_diff import advance, as_line
from heptad.runtime.exchange import Answer, OnAnswer, Request
from heptad.runtime.masking import mask
from heptad.runtime.ownership import Ownership

Start = Callable[[Request, OnAnswer], Callable[[], object]]
_MOST_PLACES = 3
_LEAST_BYTES = 1024


class Narrated(Ownership):
    """Folds each event into a second state too, to see what it changes."""

    __slots__ = ("_say", "_told")

    def __init__(self, say: Callable[[str], object], *ownership: Any) -> None:
        super().__init__(*ownership)
        self._say, self._told = say, copy.deepcopy(self.state)
        tracemalloc.start()

    def feed(self, happened: e.Event) -> None:
        known = len(self.unsaved)
        super().feed(happened)
        if not (events := self.unsaved[known:]):
            return
        allocations, lines = _largest_allocations(), []
        for event in events:
            lines.append(f"debug {self._told.request.id} {self._told.version} {event.__struct_config__.tag}")
            lines += (f"    {as_line(change)}" for change in advance(self._told, event))
        self._say(mask(_text(*lines, *allocations)))
        tracemalloc.clear_traces()


def with_allocations(start: Start) -> Start:
    """For an executor, whose prints reach the developer."""
    tracemalloc.start()

    def traced(request: Request, answer: OnAnswer) -> Callable[[], object]:
        def report(answered: Answer) -> None:
            if (call := request.call) and (allocations := _largest_allocations()):
                print(_text(f"debug {call.run} {call.position} in the executor of {call.tool}", *allocations), end="")
            tracemalloc.clear_traces()
            answer(answered)

        return start(request, report)

    return traced


def _largest_allocations() -> list[str]:
    """By line of code: what the whole process has taken since the traces were cleared, and still holds."""
    largest = tracemalloc.take_snapshot().statistics("lineno")[:_MOST_PLACES]
    return [f"    memory +{at.size / 1024:,.0f} KB at {at.traceback}" for at in largest if at.size >= _LEAST_BYTES]


def _text(*lines: str) -> str:
    return "".join(f"{line}\n" for line in lines)
