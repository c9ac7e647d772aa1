"""From the decision to stop until the end: learn what became of effects, undo, clean up."""

from collections.abc import Iterator

from heptad.core import events as e
from heptad.core.decisions.branch import start_steps
from heptad.core.decisions.tools import refused
from heptad.core.failure import guard, in_doubt
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Failure, Outcome


def wind_down(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    assert state.stopping is not None
    at_once = state.stopping.force
    for position, row in list(state.pending.items()):
        if not _outlasts_stop(state, row, at_once):
            yield e.Withdrawn(now, position)
            if isinstance(row, e.Spawned):
                yield from _leave_child(state, rules, row, now)
    occupied = {row.step for row in state.pending.values() if not isinstance(row, e.Asked)}
    for step in state.open_steps:
        if step.phase != "settled" and step.id not in occupied and (step.plan.about is None or at_once):
            yield in_doubt(step, now) if step.in_doubt else _abandon(step, now)
    if state.working:
        return
    if state.began and not at_once:
        if state.pending and rules.definition.rollback:
            return  # nothing can be undone in order before it is known what was done
        yield from _run_hooks(state, rules, now)
        if any(step.plan.about is not None and step.phase != "settled" for step in state.open_steps):
            return
    for step in state.open_steps:
        if step.phase != "settled":
            yield from guard(state, (step.plan.tool, step.via), now)
    yield e.Stopped(now, state.stopping.stop)


def _outlasts_stop(state: RunState, row: e.Row, at_once: bool) -> bool:
    if isinstance(row, e.ReviewOpened):
        return row.kind == "uncertain" or (_is_hook(state, row.step) and not at_once)
    if isinstance(row, e.Called):
        return (
            row.effect != "read"
            or (row.purpose == "lookup" and not row.delay_ms)
            or (_is_hook(state, row.step) and not at_once)
        )
    return False


def _is_hook(state: RunState, step: int) -> bool:
    return step in state.steps and state.steps[step].plan.about is not None


def _leave_child(state: RunState, rules: Rules, row: e.Spawned, now: int) -> Iterator[e.Event]:
    """It is cancelled and never heard from, so any of its writes may have happened."""
    yield from guard(state, rules.contracts[row.tool].writes, now)
    unknown = Failure("refused", "stopped", "The run stopped before this agent answered. It may have done some or all.")
    yield e.Settled(now, row.step, Outcome(error=unknown), "stopping")


def _abandon(step: Step, now: int) -> e.Settled:
    unfinished = Outcome(error=refused("stopped", "The run stopped before this was done."))
    return e.Settled(now, step.id, None if step.outcome else unfinished, "stopping")


def _run_hooks(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    planned = {(step.plan.tool, step.plan.about) for step in state.steps.values()}
    if rules.definition.rollback:
        own_from = state.request.origin.position if state.request.origin else 0  # a fork leaves the original's alone
        for step in reversed([step for step in state.steps.values() if step.id > own_from]):
            undo = rules.contracts[step.via].undo if step.succeeded and step.plan.same_as is None else None
            if undo and (undo, step.id) not in planned:
                yield e.Planned(now, undo, step.arguments, "write", about=step.id, from_context=step.plan.from_context)
    for hook in rules.definition.cleanup:
        if (hook, 0) not in planned:
            yield e.Planned(now, hook, {}, "idempotent", about=0)
    yield from start_steps(state, rules, now)
