"""Choose the next branch: which open steps may start now, and what each must pass first."""

from collections.abc import Iterator

from heptad.core import constraints, planning, routing
from heptad.core.conditions import holds
from heptad.core.decisions import reflection, role
from heptad.core.decisions.stop import budget_left
from heptad.core.decisions.tools import refused
from heptad.core.definition import Contract
from heptad.core.events import Called, Event, Parent, ReviewKind, Settled, Spawned
from heptad.core.people import ask_person, in_question
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.values import Failure, Outcome


def start_steps(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    """Reads run side by side. An effect waits for all that was asked before it, and holds back all asked after."""
    behind_any = behind_effect = False
    for step in state.open_steps:
        if state.stopping and step.plan.about is None:
            continue
        if step.phase == "ready":
            if step.plan.same_as is None:
                its_turn = not behind_effect and (step.effect == "read" or not (behind_any or in_question(state)))
                yield from _start(state, rules, step, its_turn, now)
            elif (twin := state.steps[step.plan.same_as]).phase == "settled":
                yield Settled(now, step.id, twin.outcome, "merged")
        if step.phase != "settled":
            behind_any = True
            behind_effect |= step.effect != "read"


def _start(state: RunState, rules: Rules, step: Step, its_turn: bool, now: int) -> Iterator[Event]:
    contract = rules.contracts[step.via]
    considers = contract.critical and rules.definition.reflection and not step.considered
    if not its_turn and (contract.consult or considers or _forbidden(state, rules, step)):
        return  # what a person would be asked depends on the steps before it
    refusal = _refusal(state, rules, step, contract) if its_turn else None
    if isinstance(refusal, str):
        yield Called(now, step.id, refusal, purpose="consult")
    elif refusal:
        yield Settled(now, step.id, Outcome(error=refusal), "firewall")
    elif considers:
        yield from reflection.before_step(state, rules, step, now)
        if step.phase == "ready":
            yield from _start(state, rules, step, its_turn, now)
    elif review := _review_needed(state, rules, step, contract, now):
        # Asked ahead of its turn, so that a person sees all of a turn's questions at once.
        yield review
    elif not its_turn:
        return
    elif contract.served_by == "person":
        yield ask_person(state, rules, step, "input", str(step.arguments["question"]), now)
    elif contract.served_by == "search":
        yield Settled(now, step.id, Outcome(routing.search(state, rules, step)), "searched")
    elif contract.served_by == "agent":
        yield _spawn(state, rules, step, now)
    else:
        yield Called(now, step.id, step.via, contract.effect, delay_ms=step.delay_ms)


def _forbidden(state: RunState, rules: Rules, step: Step) -> Failure | None:
    return role.refusal(state, rules, step) or planning.refusal(state, rules, step)


def _refusal(state: RunState, rules: Rules, step: Step, contract: Contract) -> Failure | str | None:
    """Why the step may not run; or the name of a read that must be consulted before that can be told."""
    if forbidden := _forbidden(state, rules, step):
        return forbidden
    change = rules.changed.get(step.via)
    if change and "contract" not in step.passed:
        return None
    if change and change.removed:
        return refused("unknown_tool", f"The tool {step.via} no longer exists.")
    unchecked = change or step.via != step.plan.tool or step.arguments is not step.plan.arguments
    if unchecked and (fault := rules.check_arguments(step.via, step.arguments)):
        return refused("bad_arguments", fault)
    for read in contract.consult:
        if read not in step.consulted:
            return read
        if error := step.consulted[read].error:
            return refused("precondition_failed", f"{step.via} needs {read} first, which failed: {error.message}")
    if contract.precondition and not holds(contract.precondition, state.facts(step)):
        return refused("precondition_failed", f"{step.via} may be called only when {contract.precondition}")
    if step.is_action and (broken := constraints.broken_by(state, rules, step)):
        return refused("constraint_violated", f"This would break a hard constraint, and was not run: {broken}")
    return None


def _review_needed(state: RunState, rules: Rules, step: Step, contract: Contract, now: int) -> Event | None:
    def ask(kind: ReviewKind, question: str, cause: str = "") -> Event:
        return ask_person(state, rules, step, kind, question, now, cause=cause)

    if (change := rules.changed.get(step.via)) and "contract" not in step.passed:
        return ask("contract", f"{step.via} has changed since this run began: {change.why}. Go on with the new code?")
    if "approval" in step.passed:
        return None
    if step.via in state.guarded:
        return ask("approval", f"An earlier call of {step.via} may already have done this, or went badly. Run it?")
    if step.considered and (signal := step.considered.signal) and signal.kind == "escalate":
        return ask("approval", f"{signal.detail} Run {step.via}?")
    needed = contract.approval
    if needed is True or (needed and holds(needed, state.facts(step)) is not False):
        return ask("approval", f"Run {step.via}?", "" if needed is True else needed)
    return None


def _spawn(state: RunState, rules: Rules, step: Step, now: int) -> Event:
    above = state.request.parent
    depth_left = min(rules.limits.max_depth, above.depth_left) if above else rules.limits.max_depth
    if not depth_left:
        error = refused("too_deep", "Agents may not call agents any deeper. Do the work without this tool.")
        return Settled(now, step.id, Outcome(error=error), "firewall")
    siblings = sum(s.phase != "settled" and rules.contracts[s.via].served_by == "agent" for s in state.open_steps)
    seconds, tokens, cost = budget_left(state, rules)
    share = Parent(
        state.request.id,
        state.version,
        depth_left - 1,
        seconds,
        None if tokens is None else tokens // siblings,
        None if cost is None else cost / siblings,
        state.conversation,
    )
    return Spawned(now, step.id, step.via, share)
