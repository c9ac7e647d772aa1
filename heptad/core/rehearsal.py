"""Putting a recorded run to another version, to see whether it decides alike.

Only models are really asked. Tools, people and services answer from the recording, so nothing can be changed, and the
rehearsal ends at the first decision that the recording has no answer for.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from heptad.core import events as e
from heptad.core.driver import Driver
from heptad.core.fold import fold
from heptad.core.state import RunState, Step
from heptad.core.values import Failure, Outcome

Ask = Callable[[int, e.Asked], Awaitable[e.Event | None]]
_NOT_ITS_OWN_END = ("cancelled", "superseded", "timeout", "model_error", "crashed_owner", "internal_error")


class Comparison(NamedTuple):
    decisions: int  # its actions, and how it ended
    difference: str | None


def can_be_rehearsed(state: RunState) -> bool:
    request = state.request
    unusual = request.notice or request.origin or request.parent or request.task == "loadtest"
    return state.stop is not None and state.stop.reason not in _NOT_ITS_OWN_END and not unusual


def fresh_start(journal: Sequence[e.Event]) -> RunState:
    assert isinstance(journal[0], e.Admitted)
    return fold([replace(journal[0], stream=False)])


class Rehearsal:
    def __init__(self, journal: Sequence[Any], driver: Driver) -> None:
        """`driver` has the state from `fresh_start`, and the conversation as the recorded run saw it."""
        self._driver, self._original = driver, fold(journal)
        self._unmatched = [step for step in self._original.steps.values() if step.is_action]
        self._matches: dict[int, Step] = {}
        self._answers = [(journal[event.call], event) for event in journal if isinstance(event, _ANSWERS)]

    async def play(self, ask: Ask) -> Comparison:
        driver, state, began = self._driver, self._driver.state, self._original.began or e.Began(0)
        driver.begin(state.at, began.config, began.history)
        while not (difference := self._match_new_steps()) and not state.stop:
            position, row = next(iter(state.pending.items()))
            answer = await ask(position, row) if isinstance(row, e.Asked) else self._recorded(position, row)
            if answer is None:
                asks = isinstance(row, e.ReviewOpened)
                return Comparison(len(self._matches) + asks, "It asked a person something more." if asks else None)
            driver.feed(replace(answer, at=state.at))
        return Comparison(len(self._matches) + 1, difference or self._other_ending())

    def _match_new_steps(self) -> str | None:
        for step in self._driver.state.steps.values():
            if step.is_action and step.id not in self._matches:
                same_tool = [each for each in self._unmatched if each.plan.tool == step.plan.tool]
                match = next((each for each in same_tool if each.plan.arguments == step.plan.arguments), None)
                if match is None:
                    how = "with other arguments" if same_tool else "which the recorded run did not, at that point"
                    return f"It called {step.plan.tool[:64]}, {how}."
                self._matches[step.id] = match
                self._unmatched.remove(match)
        return None

    def _other_ending(self) -> str | None:
        state, original = self._driver.state, self._original
        assert state.stop is not None and original.stop is not None
        if state.stop.reason != original.stop.reason:
            return f"It ended as {state.stop.reason}, not {original.stop.reason}."
        if self._unmatched:
            return f"It never called {self._unmatched[0].plan.tool[:64]}."
        return None if isinstance(state.output, str) or state.output == original.output else "Its output differs."

    def _recorded(self, position: int, row: e.Row) -> e.Event | None:
        match = self._matches.get(row.step)
        if match and match.outcome and (isinstance(row, e.Spawned) or getattr(row, "purpose", None) == "run"):
            return e.Returned(0, position, match.outcome)
        for index, (asked, answer) in enumerate(self._answers):
            if _subject(asked) == _subject(row) and (match is None or asked.step == match.id):
                del self._answers[index]
                return replace(answer, call=position)
        if isinstance(row, e.Sought):
            return e.Advised(
                0, position, error=Failure("transient", "unavailable", "The recording has no such advice.")
            )
        if isinstance(row, e.Called) and self._driver.rules.contracts[row.tool].served_by == "store":
            return e.Returned(0, position, Outcome("reserved"))
        return None


_ANSWERS = (e.Returned, e.Reviewed, e.Advised)


def _subject(row: e.Row) -> list[object]:
    return [type(row), *(getattr(row, field, None) for field in ("tool", "purpose", "kind", "subject", "service"))]
