import json
from contextlib import ExitStack
from pathlib import Path

import pytest
from desk import MONDAY, called, errors, offered

from heptad import Goal
from heptad.apps import load_app
from heptad.core.explain import explain
from heptad.testing import Harness, ScriptedModel, call

EXAMPLES = Path(__file__).parents[2] / "examples"
MOVE = "Move booking 1001 to tomorrow"
OPEN = ExitStack()


@pytest.fixture(autouse=True)
def close_harnesses():
    with OPEN:
        yield


def harness(app, *replies):
    [agent] = load_app(EXAMPLES / app)
    model = ScriptedModel(*replies or [AssertionError("no model was to be asked")])
    return OPEN.enter_context(Harness(agent, model=model, now=MONDAY))


def airline(*replies):
    return harness("flight_rebooking/rebooking.py", *replies)


def bank(application, *replies):
    reads = [call(tool, application=application) for tool in ("get_application", "credit_report")]
    return harness("loan_review/agent.yaml", *reads, *replies)


def decide(tool, application):
    return call(tool, application=application, reason="Policy.")


def report(application, decision):
    return json.dumps({"application": application, "decision": decision, "reason": "Policy."})


def story(run):
    return "\n".join(line.text for line in explain(run.events_sync()))


@pytest.mark.parametrize(
    ("goal", "flight"),
    [
        (MOVE, "HP205"),
        (Goal(MOVE, preferences={"cheap": 1}), "HP317"),
        (Goal(MOVE, preferences={"fast": 1}), "HP101"),  # the fastest of all is over the agent's own limit
        (Goal(MOVE, preferences={"fast": 1}, constraints=["args.fee <= 200"]), "HP205"),
    ],
)
def test_the_flight_is_the_most_preferred_that_the_constraints_leave(goal, flight):
    run = airline().run_sync(goal, user="li")
    assert (run.output, run.verified, run.usage.turns) == (f"You are on {flight} on 2026-12-29.", True, 0)
    assert "Step voucher is skipped" in story(run)


def test_a_chinese_request_after_a_delay_earns_a_voucher():
    run = airline().run_sync("请把订单1002改签到下周三", user="li")
    assert run.output == "2027-01-06 已改签至 HP205。航班延误，补偿餐券 MEAL-1002。"
    assert "booking is 1002; day is 2027-01-06 (from “下周三”)." in story(run)
    assert "3 of 4 candidates meet the constraints, and are ranked by cheap (0.6), fast (0.4)." in story(run)
    assert "Step voucher is ready, because steps.moved != null && steps.current.delay_minutes >= 180" in story(run)


def test_a_missing_day_is_asked_for():
    h = airline()
    assert h.run_sync("Rebook my booking 1001", user="li", conversation="c").status == "waiting"
    h.restart()
    assert h.run_sync("Friday", user="li", conversation="c").output == "You are on HP205 on 2027-01-01."


@pytest.mark.parametrize(
    ("goal", "user", "words"),
    [
        (Goal(MOVE, constraints=["args.fee < 50"]), "li", "No flight fits"),
        ("Move booking 1001 to yesterday", "li", "That day has passed"),
        (MOVE, "someone else", "no booking 1001"),
    ],
)
def test_what_cannot_be_rebooked_fails_and_says_why(goal, user, words):
    h = airline()
    run = h.run_sync(goal, user=user)
    assert run.status == "failed" and words in run.stop.message and "rebook" not in called(h)


def test_a_model_handles_other_words_under_the_same_rules():
    def rebook(flight, fee):
        return call("rebook", booking=1001, flight=flight, day="2026-12-29", fee=fee)

    marks = call("mark_request", booking="1001", day="tomorrow")
    search = call("search_flights", route="PEK-SHA", day="2026-12-29")
    h = airline(marks, search, rebook("HP900", 0), call("give_voucher", booking=1001), rebook("HP205", 180), "Done.")
    run = h.run_sync("I can't fly today on 1001, is tomorrow possible?", user="li")
    assert run.verified and called(h) == ["search_flights", "rebook"]


def test_a_sound_small_loan_passes_through_each_state():
    h = bank("L-1", decide("approve_loan", "L-1"), call("pay_out", application="L-1"), report("L-1", "approved"))
    run = h.run_sync("Review L-1")
    assert (run.output.decision, run.verified, errors(h, run)[-1]) == ("approved", True, "forbidden")
    assert [*map(offered, h.prompts[:4])] == [
        ["get_application"],
        ["credit_report"],
        ["approve_loan", "decline_loan"],
        [],
    ]
    assert "000-00" not in story(run)


def test_a_large_loan_waits_for_an_officer():
    h = bank("L-2", decide("approve_loan", "L-2"), report("L-2", "approved"))
    [review] = h.run_sync("Review L-2").reviews
    assert "approve_loan" not in called(h)
    assert "(approval, by the rule role.amount > 20000)" in story(h.get(review.run))
    h.restart()
    assert review.decide_sync("approve", by="officer").output.decision == "approved"


def test_an_officers_refusal_leaves_only_declining():
    approve = decide("approve_loan", "L-2")
    h = bank("L-2", approve, approve, decide("decline_loan", "L-2"), report("L-2", "declined"))
    run = h.run_sync("Review L-2").reviews[0].decide_sync("reject")
    assert (run.output.decision, errors(h, run)[2:]) == ("declined", ["rejected", "forbidden", None])


def test_the_validator_catches_a_false_success():
    claim = report("L-3", "approved")
    h = bank("L-3", decide("approve_loan", "L-3"), claim, decide("decline_loan", "L-3"), claim)
    run = h.run_sync("Review L-3")
    assert "outside the lending policy" in h.prompts[3].messages[-1]["content"]
    assert "No decision is recorded" in h.prompts[4].messages[-1]["content"]
    assert (run.stop.reason, run.verified) == ("unverified", False) and "L-3 was declined" in run.stop.message


def test_one_applicants_credit_cannot_approve_another():
    h = bank("L-1", decide("approve_loan", "L-3"), decide("decline_loan", "L-1"), report("L-1", "declined"))
    assert errors(h, h.run_sync("Review L-1"))[2] == "constraint_violated"
