"""The part of the fold that concerns goals, roles, plans, checks and reflection."""

from collections.abc import Callable
from typing import Any

from heptad.core import events as e
from heptad.core.state import RunState
from heptad.core.transcript import tell
from heptad.core.values import as_text


def _understood(state: RunState, event: e.Understood) -> None:
    state.pursuit.readings.append(event)
    state.pursuit.inputs |= event.inputs


def _assessed(state: RunState, event: e.Assessed) -> None:
    state.pursuit.assessment = event
    if event.brief:
        tell(state, event.brief)


def _moved(state: RunState, event: e.Moved) -> None:
    state.standing = event.standing


def _plan_made(state: RunState, event: e.PlanMade) -> None:
    pursuit = state.pursuit
    pursuit.plans.append(event)
    pursuit.planned_at = state.version
    pursuit.needs, pursuit.doubted = {step.id: step.needs() for step in event.steps}, False
    pursuit.named = {name: step for name, step in pursuit.named.items() if step.succeeded}


def _skipped(state: RunState, event: e.Skipped) -> None:
    state.pursuit.skipped.add(event.name)


def _reflected(state: RunState, event: e.Reflected) -> None:
    pursuit = state.pursuit
    pursuit.findings.append(event)
    pursuit.doubted |= event.recurring
    if event.point == "before":
        step = state.steps[event.step]
        step.phase, step.considered = "ready", event
    elif event.signal and event.signal.kind == "retry":
        pursuit.advice.append(event.signal.detail)
        if event.point == "end":
            pursuit.draft = None
    if event.recurring:
        pursuit.advice.append(f"{event.code} has now come up more than once, so question your approach.")


def _drafted(state: RunState, event: e.Drafted) -> None:
    state.pursuit.draft, state.pursuit.draft_at = event, state.version
    if event.by == "plan":
        state.messages.append({"role": "assistant", "content": as_text(event.output)})


def _checked(state: RunState, event: e.Checked) -> None:
    state.pursuit.verdicts.append(event)
    state.pursuit.checked_at = state.version
    if event.faults:
        state.pursuit.draft = None


APPLY_PURSUIT: dict[type[e.Event], Callable[[RunState, Any], None]] = {
    e.Understood: _understood,
    e.Assessed: _assessed,
    e.Moved: _moved,
    e.PlanMade: _plan_made,
    e.Skipped: _skipped,
    e.Reflected: _reflected,
    e.Drafted: _drafted,
    e.Checked: _checked,
}
