"""Putting a question to a person."""

from heptad.core.events import Asked, Event, ReviewKind, ReviewOpened, Stopping
from heptad.core.rules import Rules
from heptad.core.state import RunState, Step
from heptad.core.stops import stop


def ask_person(
    state: RunState, rules: Rules, step: Step | None, kind: ReviewKind, question: str, now: int, **about: str
) -> Event:
    allowed = rules.limits.max_reviews
    if state.reviews_opened >= allowed and not state.stopping:
        return Stopping(now, stop("review_limit", f"A person was needed again, and max_reviews is {allowed}."))
    ttl_ms = int(1000 * (rules.contracts[step.via].approval_ttl_s if step else rules.limits.review_ttl_s))
    return ReviewOpened(now, step.id if step else 0, kind, question, now + ttl_ms, **about)


def in_question(state: RunState) -> bool:
    """Whether a model or a person is judging how the run is going. No effect starts meanwhile."""
    return any(type(row) is Asked or not row.step for row in state.pending.values())
