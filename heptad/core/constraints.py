"""Hard constraints. One about a call must be plainly true of it; any other, as soon as what it names exists."""

from collections.abc import Iterator

from heptad.core.conditions import OF_RUN, fields_named, holds, names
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
    return next((each for each in constraints if _blocks(each, _seen_by(each, state, facts), takes, step)), None)


def for_child(state: RunState) -> tuple[tuple[str, ...], Json]:
    """A caller cannot tell which agent will make a call, so its constraints on calls go down, with their facts."""
    if not (binding := tuple(filter(_about_calls, state.request.goal.constraints if state.request.goal else ()))):
        return (), {}
    facts = _seen_by(binding[0], state, state.facts())
    return binding, {name: facts[name] for name in OF_RUN if any(names(each, name) for each in binding)}


def _seen_by(constraint: str, state: RunState, facts: Json) -> Json:
    """One that was passed down sees the facts of the run at the top, and the calls made below it since."""
    known, goal = state.request.known, state.request.goal
    if not (known and goal and constraint in goal.constraints):
        return facts
    results, calls = known.get("results", {}) | facts["results"], known.get("calls", []) + facts["calls"]
    return facts | known | {"results": results, "calls": calls}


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
        holds(constraint, _seen_by(constraint, state, facts) | {"args": candidate}) is False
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
