"""The one failure policy: what follows an attempt. Every retry and fallback is decided here.

A write that may have happened never reaches a handler, a retry or a fallback: a lookup or a person settles it.
"""

import zlib
from collections.abc import Iterable, Iterator

import msgspec

from heptad.core import events as e
from heptad.core.conditions import holds
from heptad.core.decisions.tools import refused
from heptad.core.definition import Handler, Retry
from heptad.core.people import ask_person
from heptad.core.preferences import rank
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.stops import stop
from heptad.core.values import Failure, Json, Outcome, Stop

MAX_RETRY_AFTER_S = 120
MAX_SQUEEZES = 3
_MODEL_STOPS = {"malformed_output": "invalid_output", "context_overflow": "context_overflow"}


def after_model_failure(state: RunState, rules: Rules, row: e.Asked, error: Failure, now: int) -> e.Asked | None:
    """The same model again, or the next in the chain, or None when there is no other."""
    too_long = error.code == "context_overflow" and error.kind != "refused"
    if too_long and row.squeeze < MAX_SQUEEZES and row.purpose in ("step", "plan"):
        return msgspec.structs.replace(row, at=now, squeeze=row.squeeze + 1, delay_ms=0)
    retry = rules.models[row.model].retry
    if (error.kind == "transient" or error.code == "malformed_output") and row.attempt <= retry.retries:
        delay_ms = _backoff_ms(state, retry, row.attempt, error)
        return msgspec.structs.replace(row, at=now, attempt=row.attempt + 1, delay_ms=delay_ms)
    if row.model + 1 < len(rules.definition.models):
        return msgspec.structs.replace(row, at=now, model=row.model + 1, attempt=1, delay_ms=0, squeeze=0)
    return None


def model_stop(row: e.Asked, error: Failure) -> Stop:
    return stop(_MODEL_STOPS.get(error.code, "model_error"), f"{error.message} ({error.code}; attempts: {row.attempt})")


def after_attempt(state: RunState, rules: Rules, step: Step, now: int) -> Iterator[e.Event]:
    outcome, contract = step.outcome, rules.contracts[step.via]
    assert outcome is not None
    if step.in_doubt:
        yield e.Called(now, step.id, contract.lookup, purpose="lookup") if contract.lookup else in_doubt(step, now)
    elif step.plan.about and outcome.error and not _may_retry(rules, step):
        yield in_doubt(step, now)  # an undo that did not work is a person's to finish
    elif state.stopping and step.plan.about is None:
        yield e.Settled(now, step.id)
    elif step.refusal == "contract_changed":
        yield e.Retrying(now, step.id, step.via, "its contract changed")
    else:
        if step.error_code == "breaker_open" and "review" in rules.policy(step.via).degrade:
            yield from (e.Guarded(now, tool, "degraded") for tool in (step.via, contract.fallback) if tool)
        yield _arbitrate(state, rules, step, now)


def after_child(state: RunState, rules: Rules, step: Step, now: int) -> e.Event:
    """A child has made its own retries, and may have had effects, so no handler runs it again or replaces it."""
    handlers = rules.handlers(step.via)
    if not (handlers and (handler := matching_handler(handlers, state.facts_after(step)))):
        return e.Settled(now, step.id)
    if handler.then in ("retry", "fallback") or (handler.then == "skip" and rules.contracts[step.via].writes):
        if not step.succeeded:
            return e.Settled(now, step.id, None, f"handler {handler.name}")
        handler = msgspec.structs.replace(handler, then="escalate")
    return _handle(state, rules, step, handler, now)


def after_lookup(state: RunState, rules: Rules, row: e.Called, found: Outcome, now: int) -> e.Event:
    step = state.steps[row.step]
    assert step.outcome is not None and step.outcome.error is not None
    if found.error:
        return in_doubt(step, now, f"Its lookup failed: {found.error.message}")
    if found.value is not None:
        return e.Settled(now, step.id, found, "its lookup found it done")
    if not step.outcome.error.ended or state.stopping:
        return in_doubt(step, now, "Its lookup found nothing, but it may still be under way.")
    # Its code has stopped, yet what it sent at the very end may land for as long as a call is allowed to take.
    over_at = step.returned_at + int(1000 * rules.contracts[step.via].timeout_s)
    if row.at + row.delay_ms < over_at:
        return e.Called(now, step.id, row.tool, purpose="lookup", delay_ms=max(0, over_at - now))
    if step.attempts <= rules.contracts[step.plan.tool].retry.retries and step.outcome.error.kind == "transient":
        return e.Retrying(now, step.id, step.via, "its lookup found it not done")
    not_done = msgspec.structs.replace(step.outcome.error, unapplied=True)
    return e.Settled(now, step.id, Outcome(error=not_done), "its lookup found it not done")


def after_verification(state: RunState, rules: Rules, step: Step, seen: Outcome, now: int) -> e.Event:
    contract = rules.contracts[step.via]
    if seen.error:
        doubt = f"{contract.verify} failed: {seen.error.message}"
    elif contract.verify_that and not holds(contract.verify_that, state.facts(step) | {"result": seen.whole}):
        doubt = f"{contract.verify} does not show {contract.verify_that}"
    else:
        return e.Settled(now, step.id, _labelled(step), "verified")
    return e.ReviewOpened(now, step.id, "uncertain", f"{step.via} reported success, but {doubt}. Did it take effect?")


def after_review(state: RunState, rules: Rules, row: e.ReviewOpened, answer: e.Reviewed, now: int) -> Iterator[e.Event]:
    step, decision = state.steps[row.step], answer.decision
    said = f"{answer.by} decided: {decision}"
    note = f" They said: {answer.note}" if answer.note else ""
    if decision == "answer":
        yield e.Settled(now, step.id, Outcome(answer.result), said)
    elif decision == "done":
        known = step.outcome if step.succeeded and answer.result is None else None
        yield e.Settled(now, step.id, known or Outcome("Done." if answer.result is None else answer.result), said)
    elif decision == "not_done" and (state.stop or (state.stopping and step.plan.about is None)):
        yield e.Settled(now, step.id, Outcome(error=refused("not_done", "It did not take effect.")), said)
    elif decision == "not_done":
        yield e.Retrying(now, step.id, step.via, said)
    elif row.kind == "uncertain":
        yield from guard(state, (step.plan.tool, step.via), now)
        yield e.Settled(now, step.id, Outcome(error=Failure("fault", "uncertain", f"Nobody could tell.{note}")), said)
    elif row.kind == "escalation" and decision == "approve":
        if step.succeeded and (verify := rules.contracts[step.via].verify):
            yield e.Called(now, step.id, verify, purpose="verify")
        else:
            yield e.Settled(now, step.id, _labelled(step), said)
    elif row.kind == "escalation":
        yield e.Stopping(now, stop("rejected", f"A review of {step.via} ended with: {decision}.{note}"))
    elif decision != "approve":
        message = "Nobody answered in time." if decision == "expired" else f"A person refused this.{note}"
        yield e.Settled(now, step.id, Outcome(error=refused("rejected", f"{message} It was not run.")), said)


def guard(state: RunState, tools: Iterable[str], now: int) -> Iterator[e.Guarded]:
    """Any of these could repeat a write that may have happened, so its next call goes to a person."""
    return (e.Guarded(now, tool, "uncertain") for tool in tools if tool not in state.guarded)


def in_doubt(step: Step, now: int, more: str = "") -> e.ReviewOpened:
    """This review never expires and is exempt from `max_reviews`: nothing else can settle the step."""
    assert step.outcome is not None and step.outcome.error is not None
    question = f"Did {step.via} take effect? It ended with {step.error_code}: {step.outcome.error.message} {more}"
    return e.ReviewOpened(now, step.id, "uncertain", question.strip())


def matching_handler(handlers: Iterable[Handler], facts: Json) -> Handler | None:
    error = facts["error"]
    levels = (
        ("business", "meaning") if error is None else ("business",) if error["kind"] == "business" else ("protocol",)
    )
    return next((h for h in handlers if h.level in levels and holds(h.when, facts)), None)


def _arbitrate(state: RunState, rules: Rules, step: Step, now: int) -> e.Event:
    assert step.outcome is not None
    error, contract = step.outcome.error, rules.contracts[step.via]
    handlers = rules.handlers(step.via) if step.is_action else ()
    if handlers and (handler := matching_handler(handlers, state.facts_after(step))):
        return _handle(state, rules, step, handler, now)
    if error is None:
        if contract.verify:
            return e.Called(now, step.id, contract.verify, purpose="verify")
        if ranked := rank(state, rules, step):
            return e.Settled(now, step.id, _labelled(step, ranked[0]) or ranked[0], ranked[1])
        return e.Settled(now, step.id, _labelled(step))
    if error.kind == "transient":
        last_attempt = step.attempts >= rules.contracts[step.plan.tool].retry.retries
        if (last_attempt or error.code == "breaker_open") and (fallback := _fall_back(rules, step, error.code, now)):
            return fallback
        if _may_retry(rules, step):
            return _retry(state, rules, step, error.code, now)
    return e.Settled(now, step.id)


def _handle(state: RunState, rules: Rules, step: Step, handler: Handler, now: int) -> e.Event:
    why = f"handler {handler.name}"
    applied = step.effect != "read" and step.succeeded
    if handler.then == "fail":
        return e.Stopping(now, stop("tool_error", f"The {why} stopped the run after {step.via}."))
    if handler.then == "escalate" or applied:  # what has been done can be neither repeated nor left out
        return ask_person(state, rules, step, "escalation", f"The {why} questions how {step.via} ended. Go on?", now)
    if handler.then == "retry" and step.attempts <= rules.contracts[step.plan.tool].retry.retries:
        return _retry(state, rules, step, why, now)
    if handler.then == "fallback" and (fallback := _fall_back(rules, step, why, now)):
        return fallback
    if handler.then != "skip" and not step.succeeded:
        return e.Settled(now, step.id, None, why)
    skipped = refused("skipped", f"{step.via} gave nothing usable ({handler.name}). Go on without it.")
    return e.Settled(now, step.id, Outcome(error=skipped), why)


def _may_retry(rules: Rules, step: Step) -> bool:
    error = step.outcome.error if step.outcome else None
    budget = rules.contracts[step.plan.tool].retry.retries
    return error is not None and error.kind == "transient" and step.attempts <= budget


def _retry(state: RunState, rules: Rules, step: Step, why: str, now: int) -> e.Retrying:
    error = step.outcome.error if step.outcome else None
    delay_ms = _backoff_ms(state, rules.contracts[step.plan.tool].retry, step.attempts, error)
    return e.Retrying(now, step.id, step.via, why, delay_ms)


def _fall_back(rules: Rules, step: Step, why: str, now: int) -> e.Retrying | None:
    """Another tool would not recognise the first one's key, so an effect falls back only if nothing was done."""
    fallback = rules.contracts[step.via].fallback
    return e.Retrying(now, step.id, fallback, why) if fallback and (step.effect == "read" or not step.touched) else None


def _labelled(step: Step, outcome: Outcome | None = None) -> Outcome | None:
    if step.via == step.plan.tool or step.outcome is None:
        return None
    return msgspec.structs.replace(
        outcome or step.outcome, degraded=f"{step.plan.tool} failed, so {step.via} answered."
    )


def _backoff_ms(state: RunState, retry: Retry, attempt: int, error: Failure | None) -> int:
    if error and error.retry_after_s is not None:
        return int(1000 * min(error.retry_after_s, MAX_RETRY_AFTER_S))
    spread = zlib.crc32(f"{state.request.id}:{state.version}".encode()) / 2**32  # runs that fail together retry apart
    return int(1000 * min(retry.backoff_s * 2 ** min(attempt - 1, 30), retry.max_backoff_s) * (0.5 + spread / 2))
