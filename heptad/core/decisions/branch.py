"""Choose the next branch: which open steps may start now, and what each must pass first."""

from collections.abc import Iterator

from heptad.core.conditions import holds
from heptad.core.decisions.stop import budget_left
from heptad.core.decisions.tools import refused
from heptad.core.definition import Contract
from heptad.core.events import Called, Event, Parent, ReviewKind, ReviewOpened, Settled, Spawned, Stopping
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.stops import stop
from heptad.core.values import Failure, Outcome


def start_steps(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    """Reads run side by side. An effect waits for all that was asked before it, and holds back all asked after."""
    behind_any = behind_effect = False
    for step in state.open_steps:
        if state.stopping and step.plan.about is None:
            continue
        if step.phase == "ready":
            if step.plan.same_as is None:
                its_turn = not behind_effect and (step.effect == "read" or not behind_any)
                yield from _start(state, rules, step, its_turn, now)
            elif (twin := state.steps[step.plan.same_as]).phase == "settled":
                yield Settled(now, step.id, twin.outcome, "merged")
        if step.phase != "settled":
            behind_any = True
            behind_effect |= step.effect != "read"


def ask_person(state: RunState, rules: Rules, step: Step, kind: ReviewKind, question: str, now: int) -> Event:
    allowed = rules.limits.max_reviews
    if state.reviews_opened >= allowed and not state.stopping:
        return Stopping(now, stop("review_limit", f"A person was needed again, and max_reviews is {allowed}."))
    return ReviewOpened(now, step.id, kind, question, now + int(1000 * rules.contracts[step.via].approval_ttl_s))


def _start(state: RunState, rules: Rules, step: Step, its_turn: bool, now: int) -> Iterator[Event]:
    contract = rules.contracts[step.via]
    if its_turn and (refusal := _refusal(state, rules, step, contract)):
        yield Settled(now, step.id, Outcome(error=refusal), "firewall")
    elif review := _review_needed(state, rules, step, contract):
        # Asked ahead of its turn, so that a person sees all of a turn's questions at once.
        yield ask_person(state, rules, step, *review, now)
    elif not its_turn:
        return
    elif contract.served_by == "person":
        yield ask_person(state, rules, step, "input", str(step.arguments["question"]), now)
    elif contract.served_by == "agent":
        yield _spawn(state, rules, step, now)
    else:
        yield Called(now, step.id, step.via, contract.effect, delay_ms=step.delay_ms)


def _refusal(state: RunState, rules: Rules, step: Step, contract: Contract) -> Failure | None:
    change = rules.changed.get(step.via)
    if change and "contract" not in step.passed:
        return None
    if change and change.removed:
        return refused("unknown_tool", f"The tool {step.via} no longer exists.")
    unchecked = change or step.via != step.plan.tool or step.arguments is not step.plan.arguments
    if unchecked and (fault := rules.check_arguments(step.via, step.arguments)):
        return refused("bad_arguments", fault)
    if contract.precondition and not holds(contract.precondition, state.facts(step)):
        return refused("precondition_failed", f"{step.via} may be called only when {contract.precondition}")
    return None


def _review_needed(state: RunState, rules: Rules, step: Step, contract: Contract) -> tuple[ReviewKind, str] | None:
    if (change := rules.changed.get(step.via)) and "contract" not in step.passed:
        return "contract", f"{step.via} has changed since this run began: {change.why}. Go on with the new code?"
    if "approval" in step.passed:
        return None
    if step.via in state.guarded:
        return "approval", f"An earlier call of {step.via} may already have done this, or went badly. Run it?"
    needed = contract.approval
    if needed is True or (needed and holds(needed, state.facts(step)) is not False):
        return "approval", f"Run {step.via}?"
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
    )
    return Spawned(now, step.id, step.via, share)
