"""Soft preferences: the candidates that a tool lists are put in the order in which the goal would choose them."""

import math
from typing import Any

import msgspec

from heptad.core import constraints
from heptad.core.conditions import value_of
from heptad.core.preview import preview
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Json, Outcome


def weights(state: RunState, rules: Rules) -> dict[str, float]:
    """The caller's, else the agent's, else all alike."""
    goal, declared = state.request.goal, {name: each.weight for name, each in rules.definition.preferences.items()}
    if goal and goal.preferences:
        return goal.preferences
    return declared if any(declared.values()) else {name: round(1 / len(declared), 3) for name in declared}


def rank(state: RunState, rules: Rules, step: Step) -> tuple[Outcome, str] | None:
    """The list is the result itself, or its one field that is a list. Candidates that break a constraint go.

    The text says what was done, and quotes no candidate, since a reason is never masked.
    """
    declared, outcome = rules.definition.preferences, step.outcome
    if not declared or outcome is None or outcome.blob:
        return None
    scores = {name: each.score for name, each in declared.items() if each.tool == step.plan.tool}
    whole = outcome.value
    lists = [name for name, value in whole.items() if isinstance(value, list)] if isinstance(whole, dict) else []
    items = whole[lists[0]] if len(lists) == 1 else whole
    if not scores or not isinstance(items, list):
        return None
    facts, listed = state.facts(step), len(items)
    items = [
        item for item in items if not (isinstance(item, dict) and constraints.rules_out(state, rules, item, facts))
    ]
    totals = [0.0] * len(items)
    weighed = {name: weight for name, weight in weights(state, rules).items() if name in scores and weight}
    for name, weight in weighed.items():
        for index, score in enumerate(_scaled([_score(scores[name], facts, item) for item in items])):
            totals[index] += weight * score
    ranked = [items[index] for index in sorted(range(len(items)), key=lambda index: -totals[index])]
    value = whole | {lists[0]: ranked} if lists else ranked
    by = ", ".join(f"{name} ({weight:g})" for name, weight in weighed.items()) or "no preference"
    reason = f"{len(items)} of {listed} candidates meet the constraints, and are ranked by {by}"
    cut = preview(value, cap := rules.contracts[step.via].cap)
    return msgspec.structs.replace(outcome, value=value, shown=cut[1] if cut else None, cap=cap), reason


def _score(source: str, facts: Json, item: Any) -> float | None:
    try:
        score = value_of(source, facts | {"item": item})
    except ValueError:
        return None
    return float(score) if isinstance(score, int | float) and math.isfinite(score) else None


def _scaled(scores: list[float | None]) -> list[float]:
    """From 0 for the worst to 1 for the best, so that weights compare like with like. No score counts as the worst."""
    known = [score for score in scores if score is not None]
    worst, best = min(known, default=0), max(known, default=0)
    return [0.0 if score is None else (score - worst) / (best - worst) if best > worst else 1.0 for score in scores]
