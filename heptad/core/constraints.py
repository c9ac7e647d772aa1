"""Hard constraints. One applies as soon as what it names exists, and from then on it must be plainly true."""

from collections.abc import Iterator

from heptad.core.conditions import fields_named, holds, names
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Json


def of_run(state: RunState, rules: Rules) -> tuple[str, ...]:
    goal = state.request.goal
    return (*rules.definition.constraints, *goal.constraints) if goal else rules.definition.constraints


def broken_by(state: RunState, rules: Rules, step: Step) -> str | None:
    """One that names arguments applies to every tool that takes any of them, whether or not they were given."""
    if not (constraints := of_run(state, rules)):
        return None
    facts = state.facts(step)
    takes = {*rules.contracts[step.via].input_schema.get("properties", ()), *step.arguments}
    for constraint in constraints:
        arguments = fields_named(constraint, "args")
        applies = not arguments.isdisjoint(takes) if arguments else _has_results(constraint, facts)
        if applies and not holds(constraint, facts):
            return constraint
    return None


def on_outcome(state: RunState, rules: Rules) -> Iterator[tuple[str, bool]]:
    """Each constraint that is about no particular call and applies by now, and whether it holds."""
    facts = state.facts()
    for constraint in of_run(state, rules):
        if not (names(constraint, "args") or names(constraint, "tool")) and _has_results(constraint, facts):
            yield constraint, bool(holds(constraint, facts))


def rules_out(state: RunState, rules: Rules, candidate: Json, facts: Json) -> bool:
    """Whether a call that took this candidate's fields as its arguments would be blocked."""
    return any(
        holds(constraint, facts | {"args": candidate}) is False
        for constraint in of_run(state, rules)
        if (arguments := fields_named(constraint, "args")) and arguments <= candidate.keys()
    )


def _has_results(constraint: str, facts: Json) -> bool:
    return all(fields_named(constraint, name) <= facts[name].keys() for name in ("results", "steps", "role"))
