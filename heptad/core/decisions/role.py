"""What a role lets a step do, and where the step leaves the role."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

from heptad.core.conditions import holds, value_of
from heptad.core.decisions.tools import refused
from heptad.core.events import Moved
from heptad.core.roles import Standing, split_event
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Failure


def refusal(state: RunState, rules: Rules, step: Step) -> Failure | None:
    role = rules.definition.role
    if role is None or not step.is_action or rules.contracts[step.via].served_by in ("pager", "search"):
        return None
    at = role.locate(state.standing).state
    if role.allows(at, step.plan.tool) and not role.forbids(at, step.via):
        return None
    return refused("forbidden", f"The role {role.name} may not use {step.via} in its state {at}.")


def after_step(state: RunState, rules: Rules, step: Step, now: int) -> Iterator[Moved]:
    """The first transition that fits is taken. A write that may have happened has neither succeeded nor failed.

    Where a variable cannot be worked out, a read leaves the role as it was. An effect cannot be taken back, so the
    role moves on without that variable.
    """
    role = rules.definition.role
    if role is None or step.outcome is None or state.stop or step.in_doubt:
        return
    error = step.outcome.error
    if step.refusal not in (None, "rejected"):
        return
    ending = "" if error is None else "rejected" if step.refusal else "failed"
    standing = role.locate(state.standing)
    for move in role.states[standing.state].transitions:
        pattern, expected = split_event(move.event)
        if expected != ending or not fnmatchcase(step.plan.tool, pattern):
            continue
        facts = state.facts_after(step)
        if move.when and not holds(move.when, facts):
            continue
        variables = {name: value for name, value in standing.variables.items() if name not in move.set}
        for name, source in move.set.items():
            with suppress(ValueError):
                variables[name] = value_of(source, facts)
        if step.effect == "read" and not move.set.keys() <= variables.keys():
            continue
        reason = f"{step.plan.tool} {ending or 'succeeded'}" + (f", and {move.when}" if move.when else "")
        yield Moved(now, Standing(role.name, move.to, variables), reason)
        return
