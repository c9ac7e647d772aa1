"""Runs in every kind of wait, and then one kill of Redis, PostgreSQL, Ray and all the actors."""

from types import SimpleNamespace

import pytest
from helpers import until
from puppet import Case, call, error_codes, events, results, script, turn
from stack_faults import Faults

from heptad import Agent


@pytest.fixture(scope="module")
def after(stack, clerk, model, tmp_path_factory):
    """A restart takes long, so the tests share one. Each gets its own ledger and a run that was caught by it."""
    manager = Agent("manager", model=model, tools=[clerk], description="Delegate.")
    director = Agent("director", model=model, tools=[manager])
    names = ("family", "approvals", "loop", "rollback", "write")
    cases = SimpleNamespace(**{name: Case(tmp_path_factory.mktemp(name), clerk) for name in names})

    errand = script(call("pay", label="deposit"), call("refund", amount=5))
    cases.family.caught = cases.family.run(call("manager", goal=script(call("clerk", goal=errand))), agent=director)

    gated = turn(call("pay", label="free"), call("refund", amount=1), call("refund", amount=2))
    cases.approvals.caught = cases.approvals.run(gated).reviews[0].decide_sync("approve")

    same, gate = call("look", label="same"), cases.loop.gate()
    cases.loop.caught = cases.loop.start(same, same, turn(same, gate=gate), *[same] * 10)
    gate.reached()
    until(lambda: events(cases.loop.caught, "warned"))

    undoing, thinking = cases.rollback.gate(), cases.rollback.gate()
    bookings = call("book", label="a"), call("pay", label="kept"), call("book", label="b", undo_gate=undoing)
    cases.rollback.caught = cases.rollback.start(*bookings, call("book", label="c"), turn(gate=thinking))
    thinking.reached()
    stack.call(stack.runs.cancel("default", cases.rollback.caught.id))
    undoing.reached()

    gate = cases.write.gate()
    cases.write.caught = cases.write.start(call("pay", label="a", gate=gate))
    gate.reached()

    Faults(stack).restart_everything()
    for case in vars(cases).values():
        case.open_gates()
    return cases


def test_a_grandchild_that_wrote_and_then_asked_has_one_line_and_one_review(after, clerk):
    run = after.family.caught.wait_sync()
    [review] = run.reviews
    assert [each.id for each in clerk.reviews_sync() if each.run.startswith(run.id)] == [review.id]

    assert "refunded 5" in review.decide_sync("approve").output
    assert after.family.lines() == ["deposit", "refund 5"]


def test_one_call_approved_before_and_one_rejected_after_give_one_result_each(after):
    [left] = after.approvals.caught.wait_sync().reviews
    run = left.decide_sync("reject")

    assert results(run)[:2] == ["paid free", "refunded 1"]
    assert error_codes(run) == [None, None, "rejected"]
    assert after.approvals.lines() == ["free", "refund 1"]


def test_the_count_of_repeats_survives(after):
    run = after.loop.caught.wait_sync()
    assert run.stop.reason == "no_progress"
    assert len(events(run, "warned")) == 1
    assert after.loop.lines() == ["same"] * 3


def test_a_rollback_goes_on_in_reverse_order_and_repeats_no_undo(after):
    [doubt] = after.rollback.caught.wait_sync().reviews
    assert doubt.decide_sync("done").status == "cancelled"
    undone = ["return ticket c", "return ticket b", "return ticket a"]
    assert after.rollback.lines() == ["book a", "kept", "book b", "book c", *undone]


def test_a_write_under_way_becomes_uncertain(after):
    [doubt] = after.write.caught.wait_sync().reviews
    assert doubt.kind == "uncertain"
    assert doubt.decide_sync("done").status == "succeeded"
    assert after.write.lines() == ["a"]
