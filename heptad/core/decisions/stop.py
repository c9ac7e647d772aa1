"""Stop or go on: the budgets, and the fuses that end a run which is going nowhere."""

from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple, TypeVar

from heptad.core.events import Stopping, Warned
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.stops import stop
from heptad.core.values import Stop, digest

Number = TypeVar("Number", int, float)


class Strain(NamedTuple):
    """How near a fuse is to blowing."""

    fuse: str
    subject: str  # tells one episode from the next, since each gets its own warning
    times: int
    limit: int
    finding: str


def budget_left(state: RunState, rules: Rules) -> tuple[float, int | None, float | None]:
    """Seconds, tokens and money, by the agent's own limits and its parent's."""
    limits, parent = rules.limits, state.request.parent
    seconds = min(limits.timeout_s, parent.timeout_s) if parent else limits.timeout_s
    return (
        seconds - state.elapsed_ms / 1000,
        _left(state.usage.tokens, limits.max_tokens, parent.max_tokens if parent else None),
        _left(state.usage.cost, limits.max_cost, parent.max_cost if parent else None),
    )


def _left(used: Number, own: Number | None, inherited: Number | None) -> Number | None:
    if own is None:
        return None if inherited is None else inherited - used
    return (own if inherited is None else min(own, inherited)) - used


def deadline(state: RunState, rules: Rules) -> int | None:
    """When the run will time out, if its clock is running."""
    return state.at + int(1000 * budget_left(state, rules)[0]) if state.working and not state.stopping else None


def over_budget(state: RunState, rules: Rules, now: int) -> Stop | None:
    seconds, tokens, cost = budget_left(state, rules)
    if 1000 * seconds - (now - state.at if state.working else 0) < 1:
        return stop(
            "timeout", f"The run worked for {state.elapsed_ms / 1000 + seconds:g} s, all that timeout_s allows."
        )
    if tokens is not None and tokens <= 0:
        return stop(
            "token_budget", f"{state.usage.tokens} tokens are used; max_tokens allows {state.usage.tokens + tokens}."
        )
    if cost is not None and cost <= 0:
        return stop("cost_budget", f"The cost is {state.usage.cost:g}; max_cost allows {state.usage.cost + cost:g}.")
    if len(state.steps) > rules.limits.max_calls:
        return stop(
            "call_limit", f"The model asked for {len(state.steps)} calls; max_calls is {rules.limits.max_calls}."
        )
    return None


def after_turn(state: RunState, rules: Rules, now: int) -> Stopping | Warned | None:
    """Judge a turn whose steps are all settled. No fuse blows before the model has had its warning."""
    went_well = state.turns[-1] and all(step.succeeded for step in state.turns[-1])
    for measure in (_no_progress,) if went_well else _FUSES:
        strain = measure(state, rules)
        if strain is None or strain.times < strain.limit - 1:
            continue
        if (strain.fuse, strain.subject) not in state.warnings:
            if len(state.turns) >= rules.limits.max_turns:
                break
            advice = "If this goes on, the run will be stopped. Do something else, or tell the user."
            return Warned(now, strain.fuse, strain.subject, f"{strain.finding} {advice}")
        if strain.times >= strain.limit:
            return Stopping(now, stop(strain.fuse, strain.finding))
    return out_of_turns(state, rules, now)


def after_invalid_answer(state: RunState, rules: Rules, fault: str, now: int) -> Stopping | Warned:
    count = _streak(state, _invalid)
    if count >= rules.limits.max_invalid_turns:
        return Stopping(now, stop("invalid_output", f"{count} replies in a row were unusable. {fault}"))
    return out_of_turns(state, rules, now) or Warned(now, "invalid_output", str(len(state.turns) - count), fault)


def out_of_turns(state: RunState, rules: Rules, now: int) -> Stopping | None:
    if len(state.turns) < rules.limits.max_turns:
        return None
    return Stopping(now, stop("turn_limit", f"The model had not answered after max_turns, {rules.limits.max_turns}."))


def _streak(state: RunState, matches: Callable[[list[Step]], bool]) -> int:
    return sum(1 for _ in takewhile(matches, reversed(state.turns)))


def _invalid(turn: list[Step]) -> bool:
    return all(step.refusal == "malformed_arguments" for step in turn)


def _unknown(turn: list[Step]) -> bool:
    return bool(turn) and all(step.refusal in ("unknown_tool", "forbidden") for step in turn)


def _invalid_output(state: RunState, rules: Rules) -> Strain | None:
    if not (count := _streak(state, _invalid)):
        return None
    finding = f"{count} replies in a row were unusable: arguments must be one complete JSON object."
    return Strain("invalid_output", str(len(state.turns) - count), count, rules.limits.max_invalid_turns, finding)


def _unknown_tool(state: RunState, rules: Rules) -> Strain | None:
    if not (count := _streak(state, _unknown)):
        return None
    finding = f"{count} replies in a row called a tool that is not on offer, last {state.turns[-1][0].via[:100]!r}."
    return Strain("unknown_tool", str(len(state.turns) - count), count, rules.limits.max_invalid_turns, finding)


def _repeated_failure(state: RunState, rules: Rules) -> Strain | None:
    """Turns in which nothing worked, and one tool failed with the same arguments or in the same way."""
    last = state.turns[-1][-1]
    error = last.outcome.error if last.outcome else None
    if error is None:
        return None

    def fails_alike(step: Step) -> bool:
        same_error = step.outcome is not None and step.outcome.error == error
        return step.plan.tool == last.plan.tool and (same_error or step.arguments == last.arguments)

    count = _streak(state, lambda turn: any(map(fails_alike, turn)) and not any(step.succeeded for step in turn))
    finding = f"{last.plan.tool} failed {count} times in a row ({error.code})."
    return Strain("repeated_failure", str(len(state.turns) - count), count, rules.limits.max_failures, finding)


def _no_progress(state: RunState, rules: Rules) -> Strain | None:
    """Count how often each action has given the same result since the run last saw anything new.

    That catches one call repeated and a cycle of any length, and spares a check that recurs between real steps.
    """
    if any(_counts_as_repeat(step, rules) and _is_first_of_its_kind(state, step) for step in state.turns[-1]):
        return None  # the usual case, which needs no result hashed
    seen: set[str] = set()
    since_news: Counter[str] = Counter()
    tools: dict[str, str] = {}
    newest = 0
    for turn in state.turns:
        prints = {_fingerprint(step): step.plan.tool for step in turn if _counts_as_repeat(step, rules)}
        if not seen.issuperset(prints):
            since_news.clear()
            newest = turn[0].id
        seen.update(prints)
        since_news.update(prints.keys())
        tools |= prints
    if not since_news:
        return None
    [(fingerprint, count)] = since_news.most_common(1)
    if count < 2:
        return None
    finding = (
        f"{tools[fingerprint]} gave the same result for the same arguments {count} times, with nothing new between."
    )
    return Strain("no_progress", str(newest), count, rules.limits.max_repeats, finding)


def _is_first_of_its_kind(state: RunState, step: Step) -> bool:
    for turn in state.turns[:-1]:
        for other in turn:
            if other.plan.tool == step.plan.tool and other.arguments == step.arguments:
                return False
    return True


def _counts_as_repeat(step: Step, rules: Rules) -> bool:
    contract = rules.contracts.get(step.plan.tool)
    if step.outcome and step.outcome.error:
        return step.outcome.error.kind != "transient"
    return not (contract and contract.polling)


def _fingerprint(step: Step) -> str:
    outcome = step.outcome
    assert outcome is not None
    return digest((step.stage, step.plan.tool, step.arguments, outcome.blob or outcome.value, outcome.error))


_FUSES = (_invalid_output, _unknown_tool, _repeated_failure, _no_progress)
