"""Retries, uncertain writes, fallbacks, handlers and undo."""

import pytest
from core_shop import LOOK, REFUND, called, events, in_turn, reader, shop, told, writer

from heptad import Agent, Handler, Limits, Retry, RunContext, ToolError, TransientError
from heptad.core import events as e
from heptad.testing import Harness, ScriptedModel, call

DOWN = TransientError("It is down.")
NEVER_SENT = TransientError("It is down.", unapplied=True)


def test_a_transient_fault_is_retried_three_times_with_growing_waits():
    harness = shop(LOOK, "Sorry.", replace={"get_order": DOWN})
    run = harness.run_sync("Go")
    waits = [retry.delay_ms for retry in events(harness, run, e.Retrying)]
    assert len(harness.calls) == 4 and "It is down." in told(harness)[0]
    assert all(most / 2 <= wait <= most for wait, most in zip(waits, (500, 1000, 2000), strict=True))


def test_retry_after_is_honoured():
    harness = shop(LOOK, "Done.", replace={"get_order": in_turn(TransientError("Busy.", retry_after_s=7), {})})
    view = harness.run_sync("Go").view
    assert view.ended_at - view.created_at == 7


@pytest.mark.parametrize("error", [ToolError("No such order."), KeyError("bug")])
def test_other_errors_of_a_read_are_not_retried(error):
    harness = shop(LOOK, "Sorry.", replace={"get_order": error})
    assert harness.run_sync("Go").output == "Sorry." and len(harness.calls) == 1


def test_an_idempotent_call_keeps_its_key_through_retries_and_when_the_model_asks_again():
    keys = []

    def fail(ctx: RunContext):
        keys.append(ctx.key)
        raise DOWN

    shop(REFUND, REFUND, "Sorry.", tools=[writer(effect="idempotent")], replace={"refund": fail}).run_sync("Go")
    assert len(keys) == 8 and len(set(keys)) == 1


def test_a_write_is_retried_when_it_was_provably_never_sent():
    harness = shop(REFUND, "Done.", replace={"refund": in_turn(NEVER_SENT, {})})
    assert harness.run_sync("Go").output == "Done." and len(harness.calls) == 2


@pytest.mark.parametrize("error", [DOWN, KeyError("bug"), ToolError("Half done.", unapplied=False)])
@pytest.mark.parametrize("then", ["retry", "fallback", "skip"])
def test_no_handler_or_fallback_repeats_an_uncertain_write(error, then):
    handlers = [Handler(name=level, level=level, then=then) for level in ("protocol", "business")]
    tools = [writer(fallback=writer(name="spare"))]
    harness = shop(REFUND, "Done.", tools=tools, handlers=handlers, replace={"refund": error})
    assert [review.kind for review in harness.run_sync("Go").reviews] == ["uncertain"]
    assert called(harness) == ["refund"]


@pytest.mark.parametrize(("decision", "calls"), [("done", 1), ("not_done", 2)])
def test_a_person_settles_an_uncertain_write(decision, calls):
    harness = shop(REFUND, "Done.", replace={"refund": in_turn(DOWN, {})})
    assert harness.run_sync("Go").reviews[0].decide_sync(decision).output == "Done."
    assert len(harness.calls) == calls


def test_a_write_that_nobody_could_settle_needs_approval_to_run_again_even_in_the_next_turn():
    harness = shop(REFUND, "Not sure.", REFUND, "Done.", replace={"refund": in_turn(DOWN, {})})
    harness.run_sync("Go", conversation="c").reviews[0].decide_sync("reject")
    assert [review.kind for review in harness.run_sync("Again", conversation="c").reviews] == ["approval"]
    assert len(harness.calls) == 1


@pytest.mark.parametrize(
    ("found", "calls"),
    [({"refunded": 10}, ["refund", "refund.lookup"]), (None, ["refund", "refund.lookup", "refund.lookup", "refund"])],
)
def test_a_lookup_settles_it_and_not_done_counts_only_once_nothing_can_still_land(found, calls):
    harness = shop(REFUND, "Done.", tools=[writer(lookup=lambda: found)], replace={"refund": in_turn(DOWN, {})})
    assert harness.run_sync("Go").output == "Done." and called(harness) == calls


def test_a_write_that_outlives_its_timeout_is_settled_by_its_late_result():
    harness = shop(REFUND, "Done.", replace={"refund": lambda: harness.spend(60) or {"late": True}})
    run = harness.run_sync("Go")
    assert run.reviews[0].kind == "uncertain"
    harness.advance_sync(60)
    assert (harness.get(run).output, told(harness), len(harness.calls)) == ("Done.", ['{"late":true}'], 1)


@pytest.mark.parametrize(("status", "reviews"), [("shipped", []), ("refunded", ["uncertain"])])
def test_a_verifying_read_comes_before_any_other_effect(status, reviews):
    tools = [writer(verify=reader(), verify_that=f"result.status == '{status}'")]
    harness = shop([REFUND, call("refund", order_id="B", amount=1)], "Done.", tools=tools)
    assert [review.kind for review in harness.run_sync("Go").reviews] == reviews
    assert called(harness) == ["refund", "get_order"] * (1 if reviews else 2)


def test_a_fallback_takes_the_last_attempt_and_its_result_is_marked():
    harness = shop(LOOK, "Done.", tools=[reader(fallback=reader(name="spare"))], replace={"get_order": DOWN})
    harness.run_sync("Go")
    assert called(harness) == ["get_order"] * 3 + ["spare"] and "Degraded" in told(harness)[0]


def test_an_approval_does_not_carry_over_to_a_fallback():
    tools = [writer(approval=True, retry=1, fallback=writer(name="spare", approval=True))]
    harness = shop(REFUND, "Done.", tools=tools, replace={"refund": NEVER_SENT})
    assert harness.run_sync("Go").reviews[0].decide_sync("approve").reviews[0].tool == "spare"


@pytest.mark.parametrize(
    ("then", "calls", "status"),
    [
        ("retry", ["get_order"] * 4, "succeeded"),
        ("fallback", ["get_order", "spare"], "succeeded"),
        ("skip", ["get_order"], "succeeded"),
        ("escalate", ["get_order"], "waiting"),
        ("fail", ["get_order"], "failed"),
    ],
)
def test_a_handler_decides_what_follows_odd_data(then, calls, status):
    handler = Handler(name="empty", level="business", when="result == {}", then=then)
    tools = [reader(fallback=reader(name="spare"))]
    harness = shop(LOOK, "Done.", tools=tools, handlers=[handler], replace={"get_order": {}})
    assert (harness.run_sync("Go").status, called(harness)) == (status, calls)
    assert "{}" not in told(harness)


def test_a_handler_that_doubts_a_finished_write_asks_a_person():
    harness = shop(REFUND, "Done.", handlers=[Handler(name="odd", level="meaning", then="retry")])
    run = harness.run_sync("Go").reviews[0].decide_sync("reject")
    assert (run.stop.reason, called(harness)) == ("rejected", ["refund"])


def undoable(**settings):
    script = [call("refund", order_id="A", amount=amount) for amount in (1, 2)]
    tools = [writer(undo=lambda: None), writer(name="mail")]
    return shop(*script, call("mail", order_id="A", amount=3), tools=tools, limits=Limits(max_turns=3), **settings)


@pytest.mark.parametrize(("rollback", "undone"), [(True, [2, 1]), (False, [])])
def test_a_failed_run_undoes_in_reverse_order_if_the_agent_asks(rollback, undone):
    harness = undoable(rollback=rollback)
    assert harness.run_sync("Go").stop.reason == "turn_limit"
    assert harness.calls[3:] == [("refund.undo", {"order_id": "A", "amount": amount}) for amount in undone]


def test_an_undo_that_fails_is_a_persons_to_finish_before_the_next():
    harness = undoable(rollback=True, replace={"refund.undo": in_turn(ToolError("Too late."), None)})
    [review] = harness.run_sync("Go").reviews
    assert called(harness).count("refund.undo") == 1
    assert review.decide_sync("done").stop.reason == "turn_limit"
    assert called(harness).count("refund.undo") == 2


@pytest.mark.parametrize(("force", "calls"), [(False, ["refund", "refund.undo"]), (True, ["refund"])])
def test_a_cancel_undoes_unless_it_is_forced(force, calls):
    tools = [writer(undo=lambda: None), reader(approval=True)]
    harness = shop(REFUND, LOOK, tools=tools, rollback=True)
    run = harness.run_sync("Go").cancel_sync(force)
    assert (run.status, run.reviews, called(harness)) == ("cancelled", [], calls)


def test_a_write_that_a_cancel_interrupts_is_reported_as_uncertain():
    harness = shop(REFUND, replace={"refund": lambda: harness.spend(10) or {}})
    run = harness.start_sync("Go").cancel_sync()
    assert (run.status, run.partial[0].uncertain, run.reviews[0].kind) == ("cancelled", True, "uncertain")


def test_a_cancel_keeps_a_retry_from_starting():
    harness = shop(REFUND, replace={"refund": NEVER_SENT}, tools=[writer(retry=Retry(backoff_s=20))])
    run = harness.start_sync("Go").cancel_sync()
    harness.advance_sync(60)
    assert (run.status, run.reviews, len(harness.calls)) == ("cancelled", [], 1)


def test_a_failing_model_is_retried_and_then_the_next_takes_over():
    harness = Harness(Agent("a", model=[ScriptedModel(DOWN, repeat=True), ScriptedModel("Spare here.")]))
    assert harness.run_sync("Go").output == "Spare here." and len(harness.prompts) == 5


def test_with_no_model_left_the_run_says_why():
    stop = shop(DOWN, repeat=True).run_sync("Go").stop
    assert stop.reason == "model_error" and "It is down." in stop.message


def test_a_prompt_refused_as_too_long_is_asked_again_smaller_and_then_given_up():
    harness = shop(ToolError("Too long.", "context_overflow"), repeat=True)
    run = harness.run_sync("Go")
    assert [row.squeeze for row in events(harness, run, e.Asked)] == [0, 1, 2, 3]
    assert run.stop.reason == "context_overflow"
