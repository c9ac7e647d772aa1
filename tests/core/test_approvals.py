import pytest
from core_shop import LOOK, REFUND, called, events, reader, shop, told, writer

from heptad import Limits, ask_user
from heptad.core import events as e
from heptad.errors import BadRequest, Conflict
from heptad.testing import call


def gated(*script, approval=True, **settings):
    return shop(*script, "Done.", tools=[reader(), writer(approval=approval, approval_ttl_s=3600)], **settings)


def test_one_free_and_two_gated_calls_each_get_one_result_across_a_restart():
    harness = gated([LOOK, REFUND, call("refund", order_id="B", amount=20)])
    first, second = harness.run_sync("Go").reviews
    second.decide_sync("reject", note="Not B.")
    harness.restart()
    assert first.decide_sync("approve").output == "Done."
    assert harness.calls == [("get_order", {"order_id": "A"}), ("refund", {"order_id": "A", "amount": 10})]
    assert len(told(harness)) == 3 and "Not B." in told(harness)[2]


def test_an_approval_is_for_the_arguments_shown_and_counts_once():
    harness = gated(REFUND, call("refund", order_id="A", amount=99))
    [review] = harness.run_sync("Go").reviews
    run = review.decide_sync("approve", by="ann")
    with pytest.raises(Conflict):
        review.decide_sync("approve")
    assert harness.calls == [("refund", {"order_id": "A", "amount": 10})]
    assert run.reviews[0].arguments["amount"] == 99
    assert events(harness, run, e.Reviewed)[0].by.startswith("ann")


def test_a_reviewer_may_edit_arguments_within_the_schema():
    harness = gated(REFUND)
    [review] = harness.run_sync("Go").reviews
    with pytest.raises(BadRequest, match="amount"):
        review.decide_sync("approve", arguments={"amount": "five"})
    review.decide_sync("approve", arguments={"amount": 5})
    assert harness.calls == [("refund", {"order_id": "A", "amount": 5})]
    assert "A reviewer changed" in told(harness)[0]


@pytest.mark.parametrize(
    ("condition", "status"),
    [("args.amount > 100", "succeeded"), ("args.amount > 5", "waiting"), ("context.trust < 1", "waiting")],
)
def test_a_condition_asks_unless_it_is_known_to_be_false(condition, status):
    assert gated(REFUND, approval=condition).run_sync("Go").status == status


def test_an_approval_that_expires_is_a_refusal():
    harness = gated(REFUND)
    run = harness.run_sync("Go")
    harness.advance_sync(3599)
    assert harness.get(run).status == "waiting"
    harness.advance_sync(1)
    assert harness.get(run).status == "succeeded" and not harness.calls
    assert "Nobody answered in time" in told(harness)[0]


def test_a_run_may_trouble_people_only_so_often():
    harness = gated(REFUND, REFUND, limits=Limits(max_reviews=1))
    assert harness.run_sync("Go").reviews[0].decide_sync("approve").stop.reason == "review_limit"
    assert called(harness) == ["refund"]


def test_the_next_message_answers_a_question_to_the_user():
    harness = shop(call("ask_user", question="Which order?"), "Done.", tools=[ask_user])
    asking = harness.run_sync("Refund it", conversation="c")
    assert asking.reviews[0].question == "Which order?"
    answered = harness.run_sync("A", conversation="c")
    assert (answered.id, answered.output, told(harness)) == (asking.id, "Done.", ["A"])
