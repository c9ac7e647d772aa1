"""Events become state. Nothing is decided here, so recovery never decides history a second time."""

from collections.abc import Callable, Sequence
from typing import Any

from heptad.core import events as e
from heptad.core.fold_pursuit import APPLY_PURSUIT
from heptad.core.state import Advice, RunState, Step
from heptad.core.transcript import annotated, assistant_message, exchange, tell
from heptad.core.values import Stop, call_digest
from heptad.errors import StackError


def fold(journal: Sequence[e.Event]) -> RunState:
    request = journal[0]
    assert isinstance(request, e.Admitted)
    if request.format > e.JOURNAL_FORMAT:
        raise StackError(f"Run {request.id} has journal format {request.format}. Upgrade Heptad to read it.")
    state = RunState(request, request.at, [{"role": "user", "content": request.input}], set(request.guarded))
    state.unfinished = request.unfinished
    for event in journal[1:]:
        apply(state, event)
    return state


def apply(state: RunState, event: e.Event) -> None:
    if event.at > state.at and type(event) is not e.Resumed and state.working:
        state.elapsed_ms += event.at - state.at
    state.at = event.at
    _APPLY[type(event)](state, event)
    state.version += 1


def _began(state: RunState, event: e.Began) -> None:
    state.began = event
    state.guarded.update(event.guarded)
    state.standing = event.standing
    state.unfinished += event.unfinished


def _asked(state: RunState, event: e.Asked) -> None:
    state.pending[state.version] = event
    if event.point == "before":
        state.steps[event.step].phase = "busy"
    if event.purpose == "step" and state.pursued and state.pursued.advice:
        tell(state, " ".join(state.pursued.advice))
        state.pursued.advice = []


def _replied(state: RunState, event: e.Replied) -> None:
    row = state.pending.pop(event.call)
    state.usage += event.reply.usage
    if event.reply.sent_tokens:
        state.cut_reply = event.reply
    if isinstance(row, e.Asked) and row.purpose != "step":
        return
    if event.reply.confidence is not None:
        state.pursuit.confidences.append(event.reply.confidence)
    message = assistant_message(state, event.reply.message)
    state.messages.append(message)
    state.refs = [call["id"] for call in reversed(message.get("tool_calls", ()))]
    state.turns.append([])


def _sought(state: RunState, event: e.Sought) -> None:
    state.pending[state.version] = event
    state.sought_turn = len(state.turns)


def _advised(state: RunState, event: e.Advised) -> None:
    row = state.pending.pop(event.call)
    assert isinstance(row, e.Sought)
    state.advice.setdefault(row.service, []).append(Advice(len(state.turns), row.about, event.value, event.error))


def _planned(state: RunState, event: e.Planned) -> None:
    asked_by_model = event.by == "model" and event.about is None
    ref = state.refs.pop() if asked_by_model else f"plan_{state.version}"
    step = state.steps[state.version] = Step(state.version, event, event.arguments, event.tool, event.effect, ref)
    state.open_steps.append(step)
    if event.key:
        step.via, step.touched = event.via or event.tool, True
    elif event.key_of:
        step.via, step.touched = state.steps[event.key_of].via, True
    if state.standing:
        step.stage = state.standing.state
    if asked_by_model:
        state.turns[-1].append(step)
    elif event.name:
        state.pursuit.named[event.name] = step


def _occupy(state: RunState, row: e.Called | e.Spawned | e.ReviewOpened) -> Step:
    state.pending[state.version] = row
    step = state.steps[row.step]
    step.phase = "busy"
    return step


def _called(state: RunState, event: e.Called) -> None:
    step = _occupy(state, event)
    if event.purpose == "run":
        step.attempts += 1
        step.effect, step.last_call = event.effect, state.version


def _spawned(state: RunState, event: e.Spawned) -> None:
    _occupy(state, event).elapsed_at_start_ms = state.elapsed_ms


def _review_opened(state: RunState, event: e.ReviewOpened) -> None:
    state.reviews_opened += 1
    if event.step:
        _occupy(state, event)
    else:
        state.pending[state.version] = event
    if event.subject:
        state.pursuit.questions.append(event.subject)


def _returned(state: RunState, event: e.Returned) -> None:
    row = state.pending.pop(event.call, None)
    if row is None:
        step = state.doubts.pop(event.call)
        if step.last_call == event.call and step.phase == "busy" and step.in_doubt:
            step.outcome, step.returned_at = event.outcome, event.at
        return
    assert isinstance(row, e.Called | e.Spawned)
    step = state.steps[row.step]
    if isinstance(row, e.Spawned):
        _child_returned(state, step, event)
    elif row.purpose == "consult":
        step.phase, step.consulted[row.tool] = "ready", event.outcome
        return
    elif row.purpose != "run":
        return
    step.outcome, step.returned_at, step.took_ms = event.outcome, event.at, event.at - row.at
    if (error := event.outcome.error) and not error.unapplied:
        step.touched = True
        if step.in_doubt:
            state.doubts[event.call] = step


def _child_returned(state: RunState, step: Step, event: e.Returned) -> None:
    state.child_reviews.pop(event.call, None)
    state.elapsed_ms = max(state.elapsed_ms, step.elapsed_at_start_ms + event.elapsed_ms)
    state.guarded.update(event.guarded)
    _update_unfinished(state, event.unfinished, event.finished)
    if event.usage:
        state.usage += event.usage
        if not state.request.origin or state.version > state.request.origin.position:
            state.children_usage += event.usage


def _update_unfinished(state: RunState, added: Sequence[e.Unfinished], finished: Sequence[str] = ()) -> None:
    by_key = {each.key: each for each in (*state.unfinished, *added)}
    state.unfinished = tuple(each for key, each in by_key.items() if key not in finished)


def _reviewed(state: RunState, event: e.Reviewed) -> None:
    row = state.pending.pop(event.call)
    assert isinstance(row, e.ReviewOpened)
    if row.kind == "lesson" and event.decision == "approve":
        state.lessons += (row.question,)
    if (row.kind == "outcome" or state.request.notice) and event.decision != "expired":
        state.reviewed_outcome = event.decision == "approve"
    elif event.decision == "approve" and row.step:
        step = state.steps[row.step]
        step.phase, step.passed, step.consulted = "ready", (*step.passed, row.kind), {}
        if event.arguments is not None:
            step.arguments = event.arguments


def _dropped(state: RunState, event: e.AskFailed | e.Withdrawn) -> None:
    del state.pending[event.call]
    if event.usage:
        state.usage += event.usage
    state.child_reviews.pop(event.call, None)


def _child_waiting(state: RunState, event: e.ChildWaiting) -> None:
    if event.reviews:
        state.child_reviews[event.call] = event.reviews
    else:
        state.child_reviews.pop(event.call, None)


def _retrying(state: RunState, event: e.Retrying) -> None:
    step = state.steps[event.step]
    if event.tool != step.via:
        step.passed = ()  # an approval is for one tool
    step.phase, step.via, step.delay_ms, step.outcome = "ready", event.tool, event.delay_ms, None
    step.consulted = {}


def _settled(state: RunState, event: e.Settled) -> None:
    step = state.steps[event.step]
    step.phase, step.outcome = "settled", event.outcome or step.outcome
    if step.outcome and step.outcome.shown:
        state.truncated = True
    if step.touched and step.effect == "idempotent" and step.is_action:
        calls = dict.fromkeys(call_digest(step.plan.tool, each) for each in (step.plan.arguments, step.arguments))
        call = e.Unfinished(state.key(step), step.via, tuple(calls))
        _update_unfinished(state, [call], [call.key] if step.succeeded else [])
    if not state.refs and all(other.phase == "settled" for other in state.open_steps):
        _close_steps(state)


def _close_steps(state: RunState) -> None:
    state.messages += exchange(state.open_steps)
    state.open_steps = []


def _guarded(state: RunState, event: e.Guarded) -> None:
    state.guarded.add(event.tool)


def _warned(state: RunState, event: e.Warned) -> None:
    state.warnings.add((event.fuse, event.subject))
    tell(state, event.message)


def _stopping(state: RunState, event: e.Stopping) -> None:
    state.stopping = event


def _stopped(state: RunState, event: e.Stopped) -> None:
    state.stop, state.output, state.ended_at = event.stop, event.output, event.at
    if cut := state.cut_reply:
        remark = (
            f" The model's server read only {cut.usage.input_tokens} of about {cut.sent_tokens} tokens."
            " Enlarge its context, and set Model(window=)."
        )
        state.stop = Stop(event.stop.code, event.stop.reason, event.stop.message + remark)
    _close_steps(state)
    if state.messages[-1]["role"] != "assistant":
        state.messages.append({"role": "assistant", "content": annotated("", f"Stopped: {event.stop.message}")})


_APPLY: dict[type[e.Event], Callable[[RunState, Any], None]] = {
    e.Began: _began,
    e.Resumed: lambda state, event: None,
    e.Asked: _asked,
    e.Replied: _replied,
    e.AskFailed: _dropped,
    e.Sought: _sought,
    e.Advised: _advised,
    e.Planned: _planned,
    e.Called: _called,
    e.Spawned: _spawned,
    e.ChildWaiting: _child_waiting,
    e.Returned: _returned,
    e.ReviewOpened: _review_opened,
    e.Reviewed: _reviewed,
    e.Withdrawn: _dropped,
    e.Retrying: _retrying,
    e.Settled: _settled,
    e.Guarded: _guarded,
    e.Warned: _warned,
    e.Stopping: _stopping,
    e.Stopped: _stopped,
    **APPLY_PURSUIT,
}
