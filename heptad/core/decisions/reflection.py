"""Reflect or not. It takes a cause; rules answer first; a model is asked only where the agent names one."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from heptad.core import events as e
from heptad.core import tokens
from heptad.core.conditions import holds
from heptad.core.decisions.tools import refused
from heptad.core.people import ask_person
from heptad.core.report import confidence
from heptad.core.rules import Rules
from heptad.core.signals import LIBRARY, Case, Signal
from heptad.core.state import RunState, Step
from heptad.core.values import Json, Outcome, as_text

_NOT_FINDINGS = ("rejected", "stopped", "unconfirmed", "reconsider")  # somebody has judged these already
_WARMER = 0.3


def before_step(state: RunState, rules: Rules, step: Step, now: int) -> Iterator[e.Event]:
    """What could make a critical action fail? By rule: whatever made the very same call fail before."""
    for earlier in state.steps.values():
        error = earlier.outcome.error if earlier.outcome else None
        if (
            error
            and error.kind in ("business", "fault")
            and (earlier.via, earlier.arguments) == (step.via, step.arguments)
        ):
            signal = Signal("escalate", detail=f"The same call has already failed with {error.code}.")
            yield from conclude(
                state, rules, e.Reflected(now, "before", step.id, "critical", "rule", error.code, signal)
            )
            return
    yield _ask_model(rules, "before", step.id, "critical", now) or e.Reflected(
        now, "before", step.id, "critical", "rule"
    )


def after_step(state: RunState, rules: Rules, step: Step, now: int) -> Iterator[e.Event]:
    """Is the result what was expected?"""
    if not rules.definition.reflection or step.refusal in _NOT_FINDINGS:
        return
    code = code_of(state, rules, step)
    if not (cause := "failure" if code else _cause(rules, step)):
        return
    if rule := next((case for case in cases(rules, step.plan.tool, code) if case.signal), None):
        assert rule.signal is not None
        found = e.Reflected(now, "after", step.id, cause, "rule", code, Signal(rule.signal, rule.strategy, rule.advice))
        yield from conclude(state, rules, found)
    elif asked := _ask_model(rules, "after", step.id, cause, now):
        yield asked
    else:
        doubt = (
            Signal("retry", "other_tool", f"The result of {step.via} is not as expected.")
            if step.succeeded and code
            else None
        )
        yield from conclude(state, rules, e.Reflected(now, "after", step.id, cause, "rule", code, doubt))


def at_end(state: RunState, rules: Rules, now: int) -> e.Asked | None:
    """Is anything missing? The checks have answered by rule; a model is asked once, if anything gave cause."""
    findings = state.pursuit.findings
    if not findings or any(finding.point == "end" for finding in findings):
        return None
    return _ask_model(rules, "end", 0, findings[-1].cause, now)


def after_run(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    """Nothing is learnt online. These reviews hold nothing up, since the run has ended."""
    if not (reflection := rules.definition.reflection):
        return
    expires_at = now + int(1000 * rules.limits.review_ttl_s)
    signals = [finding.signal for finding in state.pursuit.findings if finding.signal]
    for lesson in dict.fromkeys(signal.detail for signal in signals if signal.kind == "learn"):
        yield e.ReviewOpened(now, 0, "lesson", f"Keep this as a lesson? {lesson}", expires_at)
    level = confidence(state)
    if level is not None and reflection.review_below is not None and level < reflection.review_below:
        question = f"The model was unsure of its choices (log-probability {level:.2f}). Was the run right?"
        yield e.ReviewOpened(now, 0, "outcome", question, expires_at)


def read_signal(state: RunState, rules: Rules, row: e.Asked, answer: Json, now: int) -> e.Reflected | str:
    """The model's finding, or what is wrong with it."""
    assert row.point is not None
    code = code_of(state, rules, state.steps[row.step]) if row.point == "after" else ""
    if code and answer["code"] != code:
        return f"The error's code is {code}. Give that code, and a signal that deals with it."
    if answer["signal"] == "none":
        return e.Reflected(now, row.point, row.step, row.cause, "model", code)
    if not answer.get("detail") or (answer["signal"] == "retry" and not answer.get("strategy")):
        return "Every signal needs a detail, and `retry` needs a strategy too."
    signal = Signal(answer["signal"], answer.get("strategy"), answer["detail"])
    return e.Reflected(now, row.point, row.step, row.cause, "model", answer["code"], signal)


def conclude(state: RunState, rules: Rules, found: e.Reflected) -> Iterator[e.Event]:
    """Record a finding, and act on its signal."""
    now, signal, step = found.at, found.signal, state.steps.get(found.step)
    if step and step.in_doubt and signal and signal.kind == "retry":
        signal = None  # nothing may advise repeating a write that may have happened
    recurring = step is not None and any(
        earlier.code == found.code != "" and earlier.point == found.point and state.steps[earlier.step].via == step.via
        for earlier in state.pursuit.findings
    )
    yield e.Reflected(now, found.point, found.step, found.cause, found.by, found.code, signal, recurring)
    if signal and signal.kind == "retry" and found.point == "before":
        yield e.Settled(
            now, found.step, Outcome(error=refused("reconsider", f"Not run. {signal.detail}")), "reflection"
        )
    elif signal and signal.kind == "retry" and step and step.effect != "read" and step.succeeded:
        yield e.Guarded(now, step.via, "it took effect, so the advice must not lead to doing it twice")
    elif signal and signal.kind == "escalate" and found.point != "before":
        yield ask_person(state, rules, None, "escalation", f"{signal.detail} Go on?", now)


def temperature(state: RunState, rules: Rules) -> float | None:
    """Cold to confirm a choice, warmer to get out of a rut. A model that gives no confidence may refuse one."""
    if not (state.pursued and state.pursued.confidences and state.turns and state.turns[-1]):
        return None
    if state.turns[-1][0].refusal == "unconfirmed":
        return 0.0
    usual = rules.models[0].params.get("temperature")
    return min(1.0, usual + _WARMER) if state.pursued.doubted and usual is not None and usual < 1 else None


def code_of(state: RunState, rules: Rules, step: Step) -> str:
    if step.error_code:
        return step.error_code
    expected = rules.contracts[step.via].expect
    return "unexpected_result" if expected and not holds(expected, state.facts_after(step)) else ""


def cases(rules: Rules, tool: str, code: str) -> list[Case]:
    own = rules.definition.reflection.cases if rules.definition.reflection else ()
    return [case for case in (*own, *LIBRARY) if case.code == code and fnmatchcase(tool, case.tool)]


def _cause(rules: Rules, step: Step) -> str:
    reflection, outcome = rules.definition.reflection, step.outcome
    assert reflection is not None and outcome is not None
    if rules.contracts[step.via].critical:
        return "critical"
    if step.attempts and step.took_ms >= 1000 * reflection.slow_s:
        return "slow"
    return "large" if tokens.count(outcome.shown or as_text(outcome.value)) >= reflection.large_tokens else ""


def _ask_model(rules: Rules, point: e.Point, step: int, cause: str, now: int) -> e.Asked | None:
    if rules.definition.reflection_model is None:
        return None
    return e.Asked(now, len(rules.models) - 1, purpose="reflect", point=point, step=step, cause=cause)
