"""How a run went, as far as its own journal tells. Feedback and the next message come later, from the archive."""

import re
from statistics import median
from typing import Literal

from heptad.core.decisions.memory import relevance
from heptad.core.state import RunState, Step, Turn
from heptad.core.values import Record, digest

Cause = Literal["none", "tool", "planning", "data"]
_THANKS = re.compile(r"(?<!no )(?<!no, )\b(?:thanks|thank you|thx)\b|谢谢|多谢|感谢|謝謝|多謝|感謝")
_COMPLAINT = re.compile(r"\b(?:but|not|wrong|still|nothing)\b|n['’]t\b|[不没沒未无無错錯但却卻仍]|还是|還是|可是")
_NO_COMPLAINT = re.compile("[不没沒][错錯]|[没沒]有?(?:问题|問題)|[没沒]事|不好意思")
_NOT_WORDS = re.compile(r"\W+")
_SHORTEST_QUESTION, _SHORTEST_IN_CHINESE = 6, 4  # "yes" twice is no repeated question
_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_CAUSES: dict[str, Cause] = {
    "missing_input": "data",
    "infeasible": "data",
    "missing_verdict": "tool",
    "tool_error": "tool",
    "model_error": "none",
    "crashed_owner": "none",
    "internal_error": "none",
}


class RunReport(Record, frozen=True, kw_only=True, omit_defaults=False):
    checked: bool | None  # what criteria, validators or a person's review said of the outcome, if anything
    tool_efficiency: float | None
    memory_relevance: float | None
    root_cause: Cause
    failed_tool: str | None  # this and the next are of the last action that failed
    error_code: str | None
    confidence: float | None
    handed_off: bool
    topic: str  # the same for runs that are probably about the same thing


def report(state: RunState) -> RunReport:
    actions = [step for step in state.steps.values() if step.is_action]
    failed = next((step for step in reversed(actions) if step.error_code not in (None, "stopped")), None)
    return RunReport(
        checked=_checked(state),
        tool_efficiency=_efficiency(state, actions) if actions else None,
        memory_relevance=relevance(state),
        root_cause=_root_cause(state, failed),
        failed_tool=failed.plan.tool[:64] if failed else None,
        error_code=failed.error_code if failed else None,
        confidence=confidence(state),
        handed_off=any(step.plan.handoff and step.succeeded for step in actions),
        topic=state.request.task or digest(_words(state.request.input[:4000]))[:12],
    )


def confidence(state: RunState) -> float | None:
    """The mean log-probability of the model's choices, in which one far from the rest counts for less."""
    values = state.pursued.confidences if state.pursued else []
    if not values:
        return None
    middle = median(values)
    spread = max(median(abs(value - middle) for value in values), 0.1)
    weights = [1 / (1 + ((value - middle) / (3 * spread)) ** 2) for value in values]
    return sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)


def reaction_to(previous: Turn, message: str) -> Literal["thanks", "repeat"] | None:
    if len(message) > 1000:
        return None
    text, said = message.casefold(), _words(message)
    if said == _words(previous.messages[0]["content"][:2000].partition("\n\n[Runtime]")[0]) and _is_question(text):
        return "repeat"
    return "thanks" if _THANKS.search(text) and not _COMPLAINT.search(_NO_COMPLAINT.sub("", text)) else None


def _is_question(text: str) -> bool:
    asked = _words(_THANKS.sub("", text))
    return len(asked) >= (_SHORTEST_IN_CHINESE if _CHINESE.search(asked) else _SHORTEST_QUESTION)


def _words(text: str) -> str:
    return _NOT_WORDS.sub("", text.casefold())


def _checked(state: RunState) -> bool | None:
    if state.reviewed_outcome is not None:
        return state.reviewed_outcome
    verdict = state.pursued.verdicts[-1] if state.pursued and state.pursued.verdicts else None
    if verdict is None or not verdict.checks.required or verdict.checks.ran < verdict.checks.required:
        return None
    return not verdict.faults


def _efficiency(state: RunState, actions: list[Step]) -> float:
    if state.pursued and state.pursued.plans:
        return sum(step.plan.by == "plan" and not step.plan.fallback for step in actions) / len(actions)
    useful = [step for step in actions if step.succeeded]
    if len({step.plan.tool for step in useful}) == len(useful):
        return len(useful) / len(actions)
    return len({digest((step.plan.tool, step.arguments, step.outcome)) for step in useful}) / len(actions)


def _root_cause(state: RunState, failed: Step | None) -> Cause:
    if state.stop is None or state.status != "failed":
        return "none"
    if state.stop.reason in _CAUSES:
        return _CAUSES[state.stop.reason]
    error = failed.outcome.error if failed and failed.outcome else None
    if error is None or error.kind == "refused":
        return "planning"
    return "data" if error.kind == "business" or error.code == "bad_result" else "tool"
