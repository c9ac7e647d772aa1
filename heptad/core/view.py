"""What is shown of a run. Journals hold real values; everything here is masked."""

from collections.abc import Sequence
from typing import Any

import msgspec

from heptad.core import events as e
from heptad.core.goals import Checks
from heptad.core.preview import masked
from heptad.core.redaction import ALWAYS, Redactor
from heptad.core.state import RunState, Step
from heptad.core.stops import Status
from heptad.core.transcript import without_context
from heptad.core.values import Json, Stop

_NO_CHECKS = Checks()
_RECORDS = {"reply", "outcome", "error", "stop"}
_NAMES = {  # Heptad's own words, and ids that callers send back
    *("type", "id", "tenant", "app", "agent", "definition", "user", "conversation", "parent", "origin", "reviews"),
    *("tool", "effect", "kind", "code", "purpose", "decision", "finish", "blob", "traceparent"),
}


class RunUsage(msgspec.Struct, frozen=True):
    input_tokens: int
    output_tokens: int
    total_tokens: int
    cost: float
    turns: int
    calls: int


class StepView(msgspec.Struct, frozen=True):
    tool: str
    arguments: Json
    result: Any
    error: str | None
    uncertain: bool


class RunView(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    agent: str
    status: Status
    output: Any  # text, or JSON of the agent's output type
    verified: bool  # there were checks, and the run passed them all
    checks: Checks
    stop: Stop | None
    usage: RunUsage
    reviews: tuple[e.Review, ...]
    partial: tuple[StepView, ...]  # what a run that did not succeed got done
    blocked_by: str | None = None  # an earlier run of the conversation that waits for a person
    user: str | None
    conversation: str | None
    parent: str | None
    created_at: float
    ended_at: float | None


def run_view(state: RunState) -> RunView:
    request, usage, status = state.request, state.usage, state.status
    unsuccessful = state.stop and status != "succeeded"
    checks = state.pursued.verdicts[-1].checks if state.pursued and state.pursued.verdicts else _NO_CHECKS
    return RunView(
        id=request.id,
        agent=request.agent,
        status=status,
        output=ALWAYS.value(state.output),
        verified=status == "succeeded" and 0 < checks.required == checks.passed,
        checks=checks,
        stop=_redacted_stop(state.stop, ALWAYS),
        usage=RunUsage(
            usage.input_tokens, usage.output_tokens, usage.tokens, usage.cost, len(state.turns), len(state.steps)
        ),
        reviews=open_reviews(state),
        partial=tuple(_step_view(state, step) for step in state.steps.values()) if unsuccessful else (),
        user=request.user,
        conversation=request.conversation,
        parent=request.parent.run if request.parent else None,
        created_at=request.at / 1000,
        ended_at=state.ended_at / 1000 if state.ended_at else None,
    )


def redacted_run(view: RunView, redactor: Redactor) -> RunView:
    """Also hides what the configuration asks for, which may have changed since the run."""
    if redactor is ALWAYS:
        return view
    return msgspec.structs.replace(
        view,
        output=redactor.value(view.output),
        stop=_redacted_stop(view.stop, redactor),
        reviews=tuple(redacted_review(each, redactor) for each in view.reviews),
        partial=tuple(StepView(**_redacted(msgspec.structs.asdict(step), redactor)) for step in view.partial),
    )


def redacted_review(asked: e.Review, redactor: Redactor) -> e.Review:
    """Its arguments keep their phone numbers and listed words, since a reviewer must see what is being approved."""
    return msgspec.structs.replace(asked, question=redactor.text(asked.question))


def open_reviews(state: RunState) -> tuple[e.Review, ...]:
    """The run's own, then those of the runs below it."""
    own = (review(state, at, row) for at, row in state.pending.items() if isinstance(row, e.ReviewOpened))
    return (*own, *(theirs for reviews in state.child_reviews.values() for theirs in reviews))


def questions(reviews: Sequence[e.Review]) -> list[e.Review]:
    """Those put to the user, in the order in which the conversation's next messages answer them."""
    return [each for each in reversed(reviews) if each.kind == "input"]


def review(state: RunState, position: int, row: e.ReviewOpened) -> e.Review:
    step, request = state.steps.get(row.step), state.request
    return e.Review(
        id=review_id(request.id, position),
        run=request.id,
        agent=request.agent,
        kind=row.kind,
        question=ALWAYS.text(row.question),
        decisions=e.DECISIONS[row.kind],
        tool=step.via if step else "",
        arguments=_mask(state, step.arguments if step else state.pursuit.inputs),
        key=state.key(state.steps[step.plan.about] if step.plan.about else step) if step else "",
        user=request.user,
        created_at=row.at / 1000,
        expires_at=row.expires_at / 1000 if row.expires_at else None,
    )


def review_id(run: str, position: int) -> str:
    return f"{run}~r{position}"  # callers' own ids cannot hold a tilde


def position_of(review: str) -> int:
    return int(review.rpartition("~r")[2])


def child_id(run: str, position: int) -> str:
    return f"{run}~c{position}"


def root_of(id: str) -> str:
    """The run at the top, from its own id or that of any child or review below it."""
    return id.partition("~")[0]


def shown_events(journal: Sequence[e.Event], redactor: Redactor = ALWAYS) -> list[Json]:
    sensitive = sensitive_in(journal)
    return [shown_event(position, event, sensitive, redactor) for position, event in enumerate(journal)]


def sensitive_in(journal: Sequence[e.Event]) -> tuple[str, ...]:
    """Until the run has begun they are not known, so any of its goal's inputs may be one."""
    for event in journal:
        if isinstance(event, e.Began):
            return event.sensitive
    request = journal[0]
    return tuple(request.goal.inputs) if isinstance(request, e.Admitted) and request.goal else ()


def shown_event(position: int, event: e.Event, sensitive: tuple[str, ...], redactor: Redactor = ALWAYS) -> Json:
    fields: Json = msgspec.to_builtins(event)
    fields.pop("unfinished", None)  # a short secret can be guessed from the digest of its call
    if isinstance(event, e.Admitted):
        fields.pop("context", None)
        fields.pop("history", None)
        fields.pop("known", None)
    elif isinstance(event, e.Planned):
        fields["arguments"] = without_context(event, fields["arguments"])
    elif isinstance(event, e.ChildWaiting):
        fields["reviews"] = msgspec.to_builtins([redacted_review(each, redactor) for each in event.reviews])
    elif isinstance(event, e.Replied):
        # Its calls hold their arguments as text, which cannot be masked. The steps that follow show them.
        fields["reply"]["message"] = {"role": "assistant", "content": event.reply.message.get("content")}
    for holder in (fields, fields.get("outcome", {})):
        holder.pop("shown", None)
        holder.pop("brief", None)
        for name in holder.keys() & {"arguments", "result", "value", "inputs", "spans", "goal", "standing", "steps"}:
            holder[name] = masked(holder[name], sensitive)
    return {"position": position, **_redacted(fields, redactor), "at": event.at / 1000}


def _redacted(fields: Json, redactor: Redactor) -> Json:
    for name in fields.keys() - _NAMES:
        is_record = name in _RECORDS and isinstance(fields[name], dict)
        fields[name] = _redacted(fields[name], redactor) if is_record else redactor.value(fields[name])
    return fields


def _redacted_stop(stop: Stop | None, redactor: Redactor) -> Stop | None:
    return stop and Stop(stop.code, stop.reason, redactor.text(stop.message))


def _step_view(state: RunState, step: Step) -> StepView:
    outcome = step.outcome
    result = outcome and _mask(state, outcome.value)
    error = ALWAYS.text(outcome.error.message) if outcome and outcome.error else None
    return StepView(step.via, _mask(state, without_context(step.plan, step.arguments)), result, error, step.in_doubt)


def _mask(state: RunState, value: Any) -> Any:
    return ALWAYS.value(masked(value, state.began.sensitive) if state.began else value)
