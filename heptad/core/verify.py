"""The model's word is not success: an answer becomes the run's output only once it has passed the checks."""

import re
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from heptad.core import constraints
from heptad.core import events as e
from heptad.core.conditions import holds, names
from heptad.core.decisions import reflection
from heptad.core.decisions import stop as stopping
from heptad.core.goals import Checks, StatusField
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.stops import stop
from heptad.core.transcript import too_deep
from heptad.core.values import as_text

TYPE_CHECK = "_output_type"  # runs the output type's own validators, and is no check of success
_WORK = ("results", "calls", "steps", "role")  # a constraint on the inputs alone says nothing of success
_FENCED = re.compile(r"```(?:json)?\s(.*)```", re.DOTALL)
_CLAUSE_END = re.compile(r"[.!?;,\n。！？；，]|\bbut\b|但|不过|不過|可是")
_HEDGE = re.compile(
    r"\b(?:not|never|no|yet|will|would|once|if|when|until|before|can|cannot)\b|n['’]t\b|[不没沒未将將会會待若]|如果"
)
_NO_HEDGE = re.compile(  # words that merely hold one of those characters
    "[会會][员員议議话話计計场場]|已[经經]?[将將]|麻[将將]|[期招接]待的|若干"
    "|不(?:好意思|用[担擔]心|必[担擔]心|久前|[锈鏽][钢鋼]|[仅僅错錯])|[没沒](?:[错錯]|问题|問題)"
)


def read_answer(state: RunState, rules: Rules, text: str, now: int) -> Iterator[e.Event]:
    output: Any = text
    if rules.definition.output_schema:
        try:
            output = msgspec.json.decode(fenced[1] if (fenced := _FENCED.fullmatch(text.strip())) else text)
            fault = "It is nested too deep." if too_deep(output) else rules.check_output(output)
        except (msgspec.DecodeError, RecursionError) as error:
            fault = str(error)
        if fault:
            yield stopping.after_invalid_answer(
                state, rules, f"The answer must be JSON that fits the schema. {fault}", now
            )
            return
    yield from draft(state, rules, output, "model", now)


def draft(state: RunState, rules: Rules, output: Any, by: Literal["model", "plan"], now: int) -> Iterator[e.Event]:
    yield e.Drafted(now, output, by)
    for validator in rules.definition.validators:
        known = state.facts() | {"output": output}
        takes = rules.contracts[validator].input_schema.get("properties", ())
        hidden = ("calls",) if "calls" in takes and any(s.plan.from_context for s in state.steps.values()) else ()
        yield e.Planned(now, validator, {name: known[name] for name in takes}, by="runtime", from_context=hidden)


def judge(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    """Call this when the validators have returned."""
    pursuit = state.pursuit
    answer = pursuit.draft
    assert answer is not None
    if pursuit.checked_at < pursuit.draft_at:
        yield from _check(state, rules, answer, now)
    if state.stopping or pursuit.draft is None:
        return
    if (
        answer.by == "model"
        and len(state.turns) < rules.limits.max_turns
        and (asked := reflection.at_end(state, rules, now))
    ):
        yield asked
    else:
        who = "The model" if answer.by == "model" else f"Playbook {pursuit.plans[-1].playbook}"
        yield e.Stopped(now, stop("completed", f"{who} answered."), answer.output)


def criteria_hold(state: RunState, rules: Rules) -> bool:
    if not (criteria := _criteria(state, rules)):
        return False
    facts = state.facts()
    return all(holds(criterion, facts) for criterion in criteria)


def nudge(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    if state.steps and ("goal_met", "") not in state.warnings and criteria_hold(state, rules):
        yield e.Warned(now, "goal_met", "", "The goal is met. Call no more tools, and give your answer.")


def named_for_constraint(state: RunState, verdict: e.Stopping | e.Warned) -> e.Event:
    """A fuse that blew because a constraint kept blocking the model has a more telling name."""
    last = state.turns[-1][-1]
    error = last.outcome.error if last.outcome else None
    if isinstance(verdict, e.Stopping) and error and last.refusal == "constraint_violated":
        return e.Stopping(verdict.at, stop("constraint_violated", f"{verdict.stop.message} {error.message}"))
    return verdict


def _check(state: RunState, rules: Rules, answer: e.Drafted, now: int) -> Iterator[e.Event]:
    facts = state.facts()
    criteria = {criterion: bool(holds(criterion, facts)) for criterion in _criteria(state, rules)}
    kept = dict(constraints.on_outcome(state, rules))
    validators = [step for step in state.steps.values() if step.id > state.pursuit.draft_at and not step.is_action]
    verdicts = {
        s.via: s.outcome.value if s.outcome and isinstance(s.outcome.value, bool | str) else None for s in validators
    }
    on_work = [held for each, held in kept.items() if any(names(each, name) for name in _WORK)]
    counted = [*criteria.values(), *on_work, *(v for name, v in verdicts.items() if name != TYPE_CHECK)]
    checks = Checks(len(counted), sum(each is not None for each in counted), sum(each is True for each in counted))
    broken = [f"{constraint} does not hold." for constraint, held in kept.items() if not held] or _left_blocked(state)
    silent = [
        f"{s.via} gave no verdict ({s.error_code or 'it must return True, False or a text'})."
        for s in validators
        if verdicts[s.via] is None
    ]
    faults = [
        *(f"{criterion} does not hold." for criterion, held in criteria.items() if not held),
        *(str(verdict or f"{name} refused it.") for name, verdict in verdicts.items() if verdict not in (True, None)),
        *filter(None, [rules.check_output(answer.output) if answer.by == "plan" else None]),
        *_contradictions(state, rules, as_text(answer.output)),
    ]
    yield e.Checked(now, checks, (*broken, *silent, *faults))
    said = f" The answer was: {as_text(answer.output)[:500]}"
    if broken or silent:
        yield e.Stopping(
            now, stop("constraint_violated" if broken else "missing_verdict", " ".join(broken or silent) + said)
        )
    elif faults and (
        answer.by == "plan" or sum(bool(v.faults) for v in state.pursuit.verdicts) > rules.limits.max_corrections
    ):
        yield e.Stopping(now, stop("unverified", " ".join(faults) + said))
    elif faults:
        message = f"That answer was not accepted. {' '.join(faults)} Finish the work, or correct the answer."
        yield stopping.out_of_turns(state, rules, now) or e.Warned(now, "unverified", str(state.version), message)


def _criteria(state: RunState, rules: Rules) -> tuple[str, ...]:
    return (*rules.definition.success, *state.request.goal.success) if state.request.goal else rules.definition.success


def _left_blocked(state: RunState) -> list[str]:
    """A caller's goal is not reached if its constraint blocked an action, and the model then found no other way."""
    own = state.request.goal.constraints if state.request.goal else ()
    blocked, found = None, ""
    for step in state.steps.values():
        error = step.outcome.error if step.outcome else None
        if error and step.refusal == "constraint_violated" and error.message.endswith(own):
            blocked, found = step, f"{error.message}."
        elif error and error.code == "constraint_violated" and any(f": {each}." in error.message for each in own):
            blocked, found = step, error.message  # in a child
        elif blocked and step.succeeded and (step.via == blocked.via or step.effect != "read"):
            blocked = None
    return [found] if blocked else []


def _contradictions(state: RunState, rules: Rules, text: str) -> Iterator[str]:
    """The answer claims a status that no result has. Reads from before the last effect are out of date."""
    actual: dict[str, set[str]] = {}
    for step in state.steps.values():
        contract = rules.contracts.get(step.via)  # a fork's agent may lack it
        declared = contract.status if contract and step.succeeded else None
        if step.effect != "read" and (step.succeeded or step.touched):
            actual = {tool: found for tool, found in actual.items() if rules.contracts[tool].effect != "read"}
        if declared and step.outcome and isinstance(step.outcome.value, dict) and declared.field in step.outcome.value:
            actual.setdefault(step.via, set()).add(as_text(step.outcome.value[declared.field]))
    for tool, found in actual.items():
        declared = rules.contracts[tool].status
        assert declared is not None
        if (claimed := _claims(declared, text)) and claimed.isdisjoint(found):
            said, gave = " or ".join(sorted(claimed)), ", ".join(sorted(found))
            yield f"It says {said}, but {tool} gave {declared.field} {gave}."


def _claims(declared: StatusField, text: str) -> set[str]:
    """The values whose phrases appear with no denial or condition before them in their clause."""
    claimed = set()
    for value, phrases in declared.phrases.items():
        pattern = re.compile("|".join(rf"(?<![a-z]){re.escape(p.casefold())}(?![a-z])" for p in phrases or (value,)))
        for clause in _CLAUSE_END.split(text.casefold()):
            if (found := pattern.search(clause)) and not _HEDGE.search(_NO_HEDGE.sub("", clause[: found.start()])):
                claimed.add(value)
    return claimed
