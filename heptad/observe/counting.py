"""What one ended run adds to the tallies."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from heptad.core import events as e
from heptad.core.report import RunReport
from heptad.core.seal import is_consistent
from heptad.core.state import RunState
from heptad.store.run_rows import Counts

BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 150, 600)
BUCKETS = (*map(str, BUCKETS_S), "+Inf")

# What each name counts, and what its label is.
TALLIES: dict[str, tuple[str, str]] = {
    "runs": ("Ended runs", "reason"),
    "load_test_runs": ("Ended runs of load tests, which no other figure counts", "reason"),
    "goals": ("Runs that were not cancelled", ""),
    "goals_met": ("Runs that succeeded", ""),
    "tokens": ("Tokens", "direction"),
    "cost": ("Cost of model calls", ""),
    "steps": ("Model turns and tool calls", ""),
    "steps_squared": ("The sum of the square of each run's steps", ""),
    "duration": ("Ended runs, by the bound on their seconds from admission", "le"),
    "duration_seconds": ("Seconds from admission to the end", ""),
    "refolds": ("Sampled journals, folded again", "result"),
    "checks_required": ("Criteria, constraints and validators that an answer had to pass", ""),
    "checks_ran": ("Those that gave a verdict", ""),
    "handoffs": ("Runs that passed the user to a person", ""),
    "first_contacts": ("Runs that began a conversation, or had none", ""),
    "first_contacts_resolved": ("Those that succeeded with no hand-off", ""),
    "first_contacts_reopened": ("First questions that the user then asked again", ""),
    "repeats": ("Messages that repeated the one before", ""),
    "stuck": ("Runs that called one tool over three times with nothing changing", ""),
    "shadow_decisions": ("Decisions in rehearsals of real runs", ""),
    "shadow_differences": ("Those that differed from the real run's", ""),
    "calls": ("Calls to models, tools and services", "target"),
    "call_errors": ("Those that failed", "target"),
    "call_seconds": ("Their time, from the decision to the result", "target"),
}


def counts(journal: Sequence[e.Event], state: RunState, report: RunReport, turn: int | None) -> Counts:
    request, usage, status = state.request, state.own_usage, state.status
    assert state.stop is not None and state.ended_at is not None
    if request.notice:
        return {}
    if request.task == "loadtest":
        return {("load_test_runs", state.stop.reason): 1}
    seconds, steps = max(0, state.ended_at - request.at) / 1000, len(state.turns) + len(state.steps)
    repeated = state.began is not None and state.began.reaction == "repeat"
    first = not turn and not request.parent and status != "cancelled"
    found: Counts = {
        ("runs", state.stop.reason): 1,
        ("goals", ""): status != "cancelled",
        ("goals_met", ""): status == "succeeded",
        ("tokens", "input"): usage.input_tokens,
        ("tokens", "output"): usage.output_tokens,
        ("cost", ""): usage.cost,
        ("steps", ""): steps,
        ("steps_squared", ""): steps * steps,
        ("duration", BUCKETS[bisect_left(BUCKETS_S, seconds)]): 1,
        ("duration_seconds", ""): seconds,
        ("handoffs", ""): report.handed_off,
        ("first_contacts", ""): first,
        ("first_contacts_resolved", ""): first and status == "succeeded" and not report.handed_off,
    }
    if repeated:
        found |= {("repeats", ""): 1, ("first_contacts_reopened", ""): turn == 1}
    if state.pursued and state.pursued.verdicts:
        checks = state.pursued.verdicts[-1].checks
        found |= {("checks_required", ""): checks.required, ("checks_ran", ""): checks.ran}
    if (consistent := is_consistent(journal, state)) is not None:
        found["refolds", "same" if consistent else "different"] = 1
    if len(state.steps) >= 3 and _is_stuck(state):
        found["stuck", ""] = 1
    return found | _calls(journal, request.origin.position if request.origin else 0)


def target_of(row: e.Work) -> str:
    return f"tool:{row.tool}" if isinstance(row, e.Called) else "model" if isinstance(row, e.Asked) else row.service


def _calls(journal: Sequence[Any], own_from: int) -> Counts:
    found: Counts = defaultdict(float)
    for event in journal[own_from:]:
        kind = type(event)
        if kind is e.Replied:
            failed = False
        elif kind is e.Returned and not event.late and type(journal[event.call]) is e.Called:
            failed = event.outcome.error is not None
        elif kind is e.AskFailed or kind is e.Advised:
            failed = event.error is not None
        else:
            continue
        row = journal[event.call]
        target = target_of(row)
        found["calls", target] += 1
        found["call_seconds", target] += max(0, event.at - row.at - getattr(row, "delay_ms", 0)) / 1000
        if failed:
            found["call_errors", target] += 1
    return found


def _is_stuck(state: RunState) -> bool:
    """The fuse stops a run at the third such call unless its limit was raised, and either way it has warned."""
    return any(fuse == "no_progress" for fuse, _ in state.warnings) and (
        state.stop is not None and (state.stop.reason == "no_progress" or _most_repeats(state) > 3)
    )


def _most_repeats(state: RunState) -> int:
    actions = [(step.via, step.arguments, step.outcome) for step in state.steps.values()]
    return max(map(actions.count, actions))
