"""Replaying a new set of handlers over archived calls, to see whether it would have done harm."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence

import msgspec

from heptad.core import events as e
from heptad.core.config import Config
from heptad.core.definition import Handler
from heptad.core.failure import matching_handler
from heptad.core.fold import apply, fold
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Outcome, digest
from heptad.store import codec
from heptad.store.store import Store

_MOST_EXAMPLES = 10
_PAGE = 100
# Going tenant by tenant lets the index find the latest runs, however large the archive is.
_CHOOSE = """
    WITH RECURSIVE tenants (name) AS (
        SELECT min(tenant) FROM heptad.runs
        UNION ALL SELECT (SELECT min(tenant) FROM heptad.runs WHERE tenant > name) FROM tenants WHERE name IS NOT NULL
    ), recent AS (
        SELECT latest.* FROM tenants, LATERAL (
            SELECT tenant, id, created_at, position('"error":{' IN journal) > 0 AS erred FROM heptad.runs
            WHERE tenant = name AND task <> 'loadtest' AND calls > 0 ORDER BY created_at DESC LIMIT 100000
        ) latest
    )
    (SELECT tenant, id FROM recent WHERE erred ORDER BY created_at DESC LIMIT 2000)
    UNION (SELECT tenant, id FROM recent ORDER BY created_at DESC LIMIT 500)
"""
_READ = """
    SELECT tenant, journal, (SELECT good FROM heptad.outcomes o WHERE (o.tenant, o.id) = (runs.tenant, runs.id))
    FROM heptad.runs JOIN unnest(%s::text[], %s::text[]) AS chosen (tenant, id) USING (tenant, id)
"""


class Mistake(msgspec.Struct, frozen=True):
    tenant: str
    run: str
    position: int
    tool: str
    handler: str
    why: str


class Trial(msgspec.Struct):
    """A case is a failed call, or a result that the new handlers treat otherwise than those in service."""

    required: float  # the share of cases
    runs: int = 0
    cases: int = 0
    changed: int = 0
    wrong: int = 0
    matches: dict[str, int] = {}  # by handler
    examples: list[Mistake] = []

    @property
    def passed(self) -> bool:
        return self.cases - self.wrong >= self.required * self.cases

    def __str__(self) -> str:
        if not self.cases:
            return f"The handlers are untested: {self.runs:,} archived runs hold no error or result that they concern."
        share = (self.cases - self.wrong) * 10_000 // self.cases / 100
        lines = [
            f"The handlers get {share:g}% of {self.cases:,} archived cases right, and need {100 * self.required:g}%. "
            f"They treat {self.changed:,} otherwise than those in service."
        ]
        lines += (f"  {name} matches {count:,}" for name, count in self.matches.items())
        lines += (f"  wrong in run {m.run} at {m.position} ({m.tool}): {m.handler} {m.why}" for m in self.examples)
        return "\n".join(lines)


async def try_handlers(
    store: Store, in_service: Sequence[Handler], proposed: Sequence[Handler], required: float
) -> Trial:
    trial, matches = Trial(required), Counter[str]()
    rules: dict[str, list[Rules]] = {}
    async for journal, good in _archived(store):
        ended = fold(journal)
        if (name := ended.request.definition) not in rules:
            definition = await store.definition(name)
            rules[name] = [Rules(definition, Config(handlers=tuple(each))) for each in (in_service, proposed)]
        trial.runs += 1
        for position, state, step in _attempts(journal):
            facts = state.facts_after(step)
            old, new = (matching_handler(each.handlers(step.via), facts) for each in rules[name])
            changed = (old and old.then) != (new and new.then)
            trial.cases += changed or not step.succeeded
            trial.changed += changed
            matches.update([new.name] if new else ())
            if changed and (why := _harm(new, step, ended, good, rules[name][1])):
                trial.wrong += 1
                if len(trial.examples) < _MOST_EXAMPLES:
                    handler = new.name if new else f"dropping {old.name if old else ''}"
                    trial.examples.append(
                        Mistake(state.request.tenant, state.request.id, position, step.via, handler, why)
                    )
        await asyncio.sleep(0)  # a gateway has other callers
    trial.matches = {handler.name: matches[handler.name] for handler in proposed}
    return trial


def _harm(handler: Handler | None, step: Step, ended: RunState, good: bool | None, rules: Rules) -> str | None:
    """How the rest of the run shows this treatment to be wrong, if it does."""
    error = step.outcome.error if step.outcome else None
    passing = error is not None and error.kind == "transient"
    action = handler.then if handler else "retry" if passing else "pass on"
    went_well = ended.status == "succeeded" if good is None else good
    recovered = error is not None and ended.steps[step.id].succeeded
    if action == "fail" and went_well:
        return "would stop a run that went well"
    if action in ("fail", "skip", "pass on") and recovered:
        return "would give up on a call that succeeded at a later attempt"
    if action == "fallback" and not rules.contracts[step.via].fallback:
        return "would fall back from a tool that has no fallback"
    if handler and error is None and good:
        return "would doubt a result in a run whose outcome is known to be good"
    if action == "retry" and not passing and _came_again(step, ended):
        return "would retry a call that was made again and ended the same way"
    return None


def _came_again(step: Step, ended: RunState) -> bool:
    repeats = [
        later.outcome
        for later in ended.steps.values()
        if later.last_call > step.last_call and (later.via, later.arguments) == (step.via, step.arguments)
    ]
    return bool(repeats) and all(_gist(each) == _gist(step.outcome) for each in repeats)


def _gist(outcome: Outcome | None) -> str | None:
    return None if outcome is None else outcome.error.code if outcome.error else digest(outcome.value)


def _attempts(journal: Sequence[e.Event]) -> Iterator[tuple[int, RunState, Step]]:
    """The state just after each attempt that handlers would be asked about."""
    state = fold(journal[:1])
    for position, event in enumerate(journal[1:], 1):
        row = state.pending.get(event.call) if isinstance(event, e.Returned) else None
        apply(state, event)
        if isinstance(row, e.Spawned) or (isinstance(row, e.Called) and row.purpose == "run"):
            step = state.steps[row.step]
            if step.is_action and not (step.in_doubt or state.stopping or step.refusal == "contract_changed"):
                yield position, state, step


async def _archived(store: Store) -> AsyncIterator[tuple[list[e.Event], bool | None]]:
    chosen = await store.archive.query(_CHOOSE)
    for start in range(0, len(chosen), _PAGE):
        columns = [list(column) for column in zip(*chosen[start : start + _PAGE], strict=True)]
        for tenant, journal, good in await store.archive.query(_READ, columns):
            yield await codec.load_events(store.blobs, tenant, journal.decode()), good
