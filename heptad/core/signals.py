"""What reflection yields, and the cases that it draws on."""

from typing import Annotated, Literal

from msgspec import Meta

from heptad.core.values import Record

SIGNAL_VERSION = 1
SignalKind = Literal["retry", "escalate", "learn"]
Strategy = Literal["change_arguments", "other_tool", "ask_user", "wait"]


class Signal(Record, frozen=True, omit_defaults=False):
    """`retry` is advice to whoever chooses the next step. The runtime repeats nothing because of it."""

    kind: SignalKind
    strategy: Strategy | None = None
    detail: str = ""  # the advice, the question for a person, or the lesson
    version: int = SIGNAL_VERSION


class Case(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What is known about an error code. With a `signal` it is a rule; without, a hint for the reflecting model."""

    code: str
    advice: str
    tool: str = "*"
    signal: SignalKind | None = None
    strategy: Strategy | None = None


class Reflection(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    cases: tuple[Case, ...] = ()
    slow_s: Annotated[float, Meta(gt=0)] = 3.0  # a step this slow or this large is worth a second look
    large_tokens: Annotated[int, Meta(ge=1)] = 2000
    confirm_below: Annotated[float, Meta(le=0)] | None = -0.8  # a tool choice's log-probability; None asks for none
    review_below: Annotated[float, Meta(le=0)] | None = None  # a whole run's; it then goes to a person afterwards
    freeze_below: Annotated[float, Meta(gt=0, le=1)] | None = None  # tool efficiency, for `freeze_after` runs in a row
    freeze_after: Annotated[int, Meta(ge=1)] = 3
    gap_after: Annotated[int, Meta(ge=1)] = 3  # hand-offs on one topic that make it a knowledge gap


LIBRARY = (
    Case(code="bad_arguments", signal="retry", strategy="change_arguments", advice="Mend what the error names."),
    Case(code="precondition_failed", signal="retry", strategy="other_tool", advice="Meet the condition first."),
    Case(code="constraint_violated", signal="retry", strategy="change_arguments", advice="Choose an option that fits."),
    Case(code="breaker_open", signal="retry", strategy="other_tool", advice="This tool is down. Do without it."),
    Case(code="quota_exhausted", signal="retry", strategy="other_tool", advice="This tool is spent for today."),
    Case(code="rate_limited", signal="retry", strategy="wait", advice="Do something else first."),
    Case(code="timeout", advice="Retries have been made already. A narrower request may be quicker."),
)
