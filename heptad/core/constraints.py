"""Hard constraints. One about a call must be plainly true of it; any other, as soon as what it names exists."""

from collections.abc import Iterator

from heptad.core.conditions import fields_named, holds, names
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Json


def of_run(state: RunState, rules: Rules) -> tuple[str, ...]:
    goal = state.request.goal
    return (*rules.definition.constraints, *goal.constraints) if goal else rules.definition.constraints


def broken_by(state: RunState, rules: Rules, step: Step) -> str | None:
    if not (constraints := of_run(state, rules)):
        return None
    facts = state.facts(step)
    takes = {*rules.contracts[step.via].input_schema.get("properties", ()), *step.arguments}
    return next((each for each in constraints if _blocks(each, facts, takes, step)), None)


def _blocks(constraint: str, facts: Json, takes: set[str], step: Step) -> bool:
    """One that names arguments applies to every tool that takes any of them, whether or not they were given."""
    if (arguments := fields_named(constraint, "args")) and arguments.isdisjoint(takes):
        return names(constraint, "tool") and holds(constraint, facts) is False
    if _about_calls(constraint):
        return not holds(constraint, facts)
    may_mend = step.effect == "read" and step.plan.tool in fields_named(constraint, "results")
    return not may_mend and _applies(constraint, facts) and not holds(constraint, facts)


def on_outcome(state: RunState, rules: Rules) -> Iterator[tuple[str, bool]]:
    """Each constraint that is about no particular call and applies by now, and whether it holds."""
    facts = state.facts()
    for constraint in of_run(state, rules):
        if not _about_calls(constraint) and _applies(constraint, facts):
            yield constraint, bool(holds(constraint, facts))


def rules_out(state: RunState, rules: Rules, candidate: Json, facts: Json) -> bool:
    """Whether a call that took this candidate's fields as its arguments would be blocked."""
    return any(
        holds(constraint, facts | {"args": candidate}) is False
        for constraint in of_run(state, rules)
        if (arguments := fields_named(constraint, "args")) and arguments <= candidate.keys()
    )


def lacks_input(condition: str, facts: Json) -> bool:
    return any(facts["goal"].get(name) is None for name in fields_named(condition, "goal"))


def _about_calls(constraint: str) -> bool:
    return names(constraint, "args") or names(constraint, "tool")


def _applies(constraint: str, facts: Json) -> bool:
    if lacks_input(constraint, facts) and holds(constraint, facts) is None:
        return False
    return all(fields_named(constraint, name) <= facts[name].keys() for name in ("results", "steps", "role"))
