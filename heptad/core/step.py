"""The step function: take one input, and decide all that follows from it.

Its effects are the rows that it leaves in `state.pending`. Whoever drives a run starts the rows that have appeared
and abandons those that have gone, so carrying on after a crash needs no logic of its own.
"""

from collections.abc import Iterator

from heptad.core import asides, failure, planning, verify
from heptad.core import events as e
from heptad.core.advisers import ADVISERS, advisers_of
from heptad.core.decisions import branch, goal, reflection, role, stop, tools
from heptad.core.fold import apply
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.stops import stop as stop_for
from heptad.core.wind_down import wind_down


def decide(state: RunState, rules: Rules, happened: e.Event) -> list[e.Event]:
    """The events to journal, already applied to `state`. A repeated or outdated input gives none."""
    events: list[e.Event] = []
    _record(state, rules, _consequences(state, rules, happened, happened.at), events)
    return events


def wake_at(state: RunState, rules: Rules) -> int | None:
    """When the run next needs a `Tick`."""
    times = [row.expires_at for row in state.pending.values() if isinstance(row, e.ReviewOpened)]
    return min(filter(None, (*times, stop.deadline(state, rules))), default=None)


def _record(state: RunState, rules: Rules, decided: Iterator[e.Event], events: list[e.Event]) -> None:
    for event in decided:
        apply(state, event)  # each decision sees the ones before it
        events.append(event)
        if rules.watches_steps:
            _record(state, rules, _observe(state, rules, event), events)


def _observe(state: RunState, rules: Rules, event: e.Event) -> Iterator[e.Event]:
    """A step settles in many ways, and its role and reflection must see them all."""
    if isinstance(event, e.Settled) and (step := state.steps[event.step]).is_action and step.plan.same_as is None:
        yield from role.after_step(state, rules, step, event.at)
        if not (state.stopping or state.stop):
            yield from reflection.after_step(state, rules, step, event.at)
    elif isinstance(event, e.Stopped):
        yield from reflection.after_run(state, rules, event.at)


def _consequences(state: RunState, rules: Rules, happened: e.Event, now: int) -> Iterator[e.Event]:
    yield from _react(state, rules, happened, now)
    if state.stop or not (state.began or state.stopping):
        return
    if not state.stopping:
        yield from _go_on(state, rules, now)
    if state.stopping:
        yield from wind_down(state, rules, now)


def _go_on(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    if spent := stop.over_budget(state, rules, now):
        yield e.Stopping(now, spent)
        return
    if state.request.notice:
        yield from _serve_notice(state, state.request.notice, now)
        return
    if rules.has_goals or state.request.goal:
        yield from goal.understand(state, rules, now)
        if not state.pursuit.frozen:
            return
    yield from _start_steps(state, rules, now)
    if state.pursued and state.pursued.draft and not (state.pending or state.stopping):
        yield from verify.judge(state, rules, now)
    if state.pending or state.stopping or state.stop:
        return
    unjudged = state.turns and state.turns[-1] and state.sought_turn < len(state.turns)
    if unjudged and (verdict := stop.after_turn(state, rules, now)):
        yield verify.named_for_constraint(state, verdict)
    for adviser in advisers_of(rules):
        if not state.stopping:
            yield from adviser.seek(state, rules, now)
    if not (state.pending or state.stopping):
        yield from verify.nudge(state, rules, now)
        yield e.Asked(now, temperature=reflection.temperature(state, rules))


def _start_steps(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    """A plan's step may settle as soon as it starts, and so let others begin."""
    version = 0
    while version != state.version and not state.stopping:
        version = state.version
        if rules.has_plans:
            yield from planning.follow(state, rules, now)
        yield from branch.start_steps(state, rules, now)
        if not rules.has_plans:
            return


def _serve_notice(state: RunState, notice: e.Notice, now: int) -> Iterator[e.Event]:
    if not state.reviews_opened:
        yield e.ReviewOpened(now, 0, notice.kind, notice.question)
    elif not state.pending:
        yield e.Stopped(now, stop_for("completed", "A person has seen it."), "")


def _react(state: RunState, rules: Rules, happened: e.Event, now: int) -> Iterator[e.Event]:
    row = state.pending.get(getattr(happened, "call", 0))
    match happened, row:
        case e.Replied() as replied, e.Asked(purpose="step"):
            yield replied
            yield from _read_reply(state, rules, replied, now)
        case e.Replied() as replied, e.Asked() as asked:
            yield replied
            yield from asides.read(state, rules, asked, replied.reply, now)
        case e.Returned() as returned, e.Called() | e.Spawned() as call:
            yield returned
            yield from _read_outcome(state, rules, call, returned, now)
        case e.Advised(), e.Sought(service=service):
            yield happened
            yield from ADVISERS[service].heed(state, rules, state.advice[service][-1], now)
        case e.Began(), _ if not state.began and not state.stopping:
            yield happened
        case e.AskFailed(error=error), e.Asked() as asked:
            yield happened
            if again := failure.after_model_failure(state, rules, asked, error, now):
                yield again
            else:
                yield from asides.do_without(state, rules, asked, failure.model_stop(asked, error), now)
        case e.Returned(late=True) as returned, None if returned.call in state.doubts:
            yield from _read_late_outcome(state, rules, returned, now)
        case e.Reviewed() as answer, e.ReviewOpened() as review:
            yield answer
            if review.step:
                yield from failure.after_review(state, rules, review, answer, now)
            elif not state.stop:
                yield from goal.after_review(state, rules, review, answer, now)
        case e.ChildWaiting(call=call, reviews=reviews), e.Spawned() if reviews != state.child_reviews.get(call, ()):
            yield happened
        case e.Stopping(force=force), _ if not state.stop and (not state.stopping or force > state.stopping.force):
            yield happened
        case e.Resumed(), _ if state.working:
            yield happened
        case e.Tick(), _:
            for position, wait in list(state.pending.items()):
                if isinstance(wait, e.ReviewOpened) and wait.expires_at and wait.expires_at <= now:
                    yield from _react(state, rules, e.Reviewed(now, position, "expired", "the clock"), now)


def _read_reply(state: RunState, rules: Rules, replied: e.Replied, now: int) -> Iterator[e.Event]:
    reply = replied.reply
    if "tool_calls" in reply.message:
        yield from tools.plan(state, rules, reply, now)
    elif fault := tools.fault_in_answer(reply, rules):
        yield stop.after_invalid_answer(state, rules, fault, now)
    elif rules.checks_answers or state.request.goal:
        yield from verify.read_answer(state, rules, reply.message["content"], now)
    else:
        yield e.Stopped(now, stop_for("completed", "The model answered."), reply.message["content"])


def _read_outcome(
    state: RunState, rules: Rules, row: e.Called | e.Spawned, returned: e.Returned, now: int
) -> Iterator[e.Event]:
    step = state.steps[row.step]
    if isinstance(row, e.Spawned):
        yield failure.after_child(state, rules, step, now)
    elif row.purpose == "run":
        yield from failure.after_attempt(state, rules, step, now)
    elif row.purpose == "lookup":
        yield failure.after_lookup(state, rules, row, returned.outcome, now)
    elif row.purpose == "verify":
        yield failure.after_verification(state, rules, step, returned.outcome, now)


def _read_late_outcome(state: RunState, rules: Rules, returned: e.Returned, now: int) -> Iterator[e.Event]:
    """It is always recorded, and it takes the place of a lookup or a review that is still open."""
    step = state.doubts[returned.call]
    still_open = step.last_call == returned.call and step.phase == "busy" and step.in_doubt
    yield returned
    if not still_open or (state.stop and step.in_doubt):
        return
    if step.in_doubt and not rules.contracts[step.via].lookup:
        return
    for position, row in list(state.pending.items()):
        if not isinstance(row, e.Asked) and row.step == step.id:
            yield e.Withdrawn(now, position)
    if state.stop:
        yield e.Settled(now, step.id)
    else:
        yield from failure.after_attempt(state, rules, step, now)
