"""A run replayed from its journal: what each event changed in its state. Sensitive fields are masked."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from heptad.core import events as e
from heptad.core.fold import apply, fold
from heptad.core.preview import masked
from heptad.core.state import RunState
from heptad.core.transcript import without_context
from heptad.core.values import Json

_MOST_SHOWN = 200  # characters of one value


class Change(NamedTuple):
    field: str
    before: Any  # None for a field that was not there
    after: Any


def replay(journal: Sequence[e.Event]) -> Iterator[list[Change]]:
    """One list for each event."""
    state = fold(journal[:1])
    yield _changes({}, _snapshot(state, ()))
    for event in journal[1:]:
        yield advance(state, event)


def advance(state: RunState, event: e.Event) -> list[Change]:
    """Applies the event."""
    # Only these steps can change, and leaving out the rest keeps a long run's replay linear.
    steps = {state.version, getattr(event, "step", 0), *(step.id for step in state.open_steps)}
    steps |= {step.id for step in state.doubts.values()}
    before = _snapshot(state, steps)
    apply(state, event)
    return _changes(before, _snapshot(state, steps))


def as_line(change: Change) -> str:
    sign = "+" if change.before is None else "-" if change.after is None else "~"
    sides = (short_json(side) for side in (change.before, change.after) if side is not None)
    return f"{sign} {change.field}: {' → '.join(sides)}"


def short_json(value: object) -> str:
    text = msgspec.json.encode(value).decode()
    return text if len(text) <= _MOST_SHOWN else f"{text[:_MOST_SHOWN]}…"


def _changes(before: Json, after: Json) -> list[Change]:
    return [
        Change(name, before.get(name), after.get(name))
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _snapshot(state: RunState, steps: Collection[int]) -> Json:
    sensitive = state.began.sensitive if state.began else ()
    fields: Json = {
        "status": state.status,
        "messages": len(state.messages),
        "turns": len(state.turns) or None,
        "tokens": state.usage.tokens or None,
        "cost": state.usage.cost or None,
        "guarded": sorted(state.guarded) or None,
        "warnings": sorted(fuse for fuse, _ in state.warnings) or None,
        "stopping": state.stopping.stop.reason if state.stopping else None,
        "stop": state.stop.reason if state.stop else None,
        "output": masked(state.output, sensitive),
    }
    fields |= {f"pending.{position}": _awaited(row) for position, row in state.pending.items()}
    if standing := state.standing:
        fields |= _under("role", masked(standing.variables, sensitive) | {"state": standing.state})
    if pursuit := state.pursued:
        fields |= _under("goal", masked(pursuit.inputs, sensitive))
        fields["plan"] = [step.id for step in pursuit.plans[-1].steps] if pursuit.plans else None
        fields["skipped"] = sorted(pursuit.skipped) or None
        fields["findings"] = [finding.code for finding in pursuit.findings if finding.code] or None
        fields["checks"] = msgspec.to_builtins(pursuit.verdicts[-1].checks) if pursuit.verdicts else None
    for step in (state.steps[position] for position in sorted(steps) if position in state.steps):
        shown = {
            "tool": step.via,
            "arguments": masked(without_context(step.plan, step.arguments), sensitive),
            "phase": step.phase,
            "attempts": step.attempts or None,
            "result": masked(step.outcome.value, sensitive) if step.outcome else None,
            "error": step.error_code,
            "in_doubt": step.in_doubt or None,
            "passed": list(step.passed) or None,
        }
        fields |= _under(f"steps.{step.id}", shown)
    return fields


def _under(prefix: str, fields: Json) -> Json:
    return {f"{prefix}.{name}": value for name, value in fields.items()}


def _awaited(row: e.Row) -> str:
    if isinstance(row, e.Asked):
        return "the model"
    if isinstance(row, e.Sought):
        return f"the {row.service} service"
    return f"a person ({row.kind})" if isinstance(row, e.ReviewOpened) else row.tool
