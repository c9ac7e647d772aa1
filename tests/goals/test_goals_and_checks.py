import pytest
from desk import TOOLS, called, desk, errors, told
from pydantic import BaseModel, field_validator

from heptad import Goal, Input, Limits, Preference, Risk, tool
from heptad.errors import BadRequest, DefinitionError
from heptad.testing import call

INPUTS = {"day": Input("the day", "date"), "city": Input(terms={"PEK": ("Beijing", "北京")}, question="Which city?")}
PREFERENCES = {"cheap": Preference("offers", "-item.amount"), "fast": Preference("offers", "-item.days")}
LOOK, REFUND = call("get_order", order_id="1"), call("refund", order_id="1", amount=50)
DOUBLING = "['a']" + ".map(a, a + a + a + a)" * 12 + ".size() > 0"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"constraints": ["args.amont < 5"]}, r"input.constraints\[0\]"),
        ({"constraints": ["__import__('os')"]}, r"input.constraints\[0\]"),
        ({"success": ["true", "1 + 1"]}, r"input.success\[1\]"),
        ({"success": [DOUBLING]}, "too often"),
        ({"success": [r"user.matches(r'^u\d+$')", "user.matches('(a|b){900}')"]}, r"quoted pattern.*success\[1\]"),
        ({"success": ["calls.all(c, c.tool.matches('a'))"]}, "outside any loop"),
        ({"preferences": {"cheap": 0.5}}, "sum to 1"),
        ({"preferences": {"red": 1}}, "input.preferences.red"),
        ({"inputs": {"day": "soon"}}, "input.inputs.day"),
    ],
)
def test_a_bad_goal_is_refused_with_its_field(fields, named):
    with pytest.raises(BadRequest, match=named):
        desk(inputs=INPUTS, preferences=PREFERENCES).run_sync(Goal("Go", **fields))


@pytest.mark.parametrize("condition", ["contxt.tier == 1", "has(results.get_ordr)", "goal.day > today", "role.x"])
def test_an_unknown_name_fails_at_load(condition):
    with pytest.raises(DefinitionError, match=r"success\[0\]"):
        desk(success=[condition])


@pytest.mark.parametrize(
    ("zone", "tomorrow"),
    [("America/Los_Angeles", "2027-01-01"), ("Asia/Shanghai", "2027-01-02"), ("Pacific/Kiritimati", "2027-01-02")],
)
def test_the_model_marks_words_and_rules_read_them_in_the_users_zone(zone, tomorrow):
    h = desk(call("mark_request", day="明天", city="北京"), "好", inputs=INPUTS, now="2026-12-31T17:00Z")
    assert h.run_sync("明天去北京", timezone=zone).output == "好"
    assert f'Inputs: {{"day":"{tomorrow}","city":"PEK"}}' in told(h)


def test_words_that_the_model_made_up_or_cut_short_are_refused():
    marks = [call("mark_request", day=day, city="北京") for day in ("2026-12-23", "周三", "上周三")]
    h = desk(*marks, "好", inputs=INPUTS)
    assert h.state(h.run_sync("上周三在北京")).pursuit.inputs["day"] == "2026-12-23"
    assert len(h.prompts) == 4


def test_what_is_missing_or_unclear_is_asked_for():
    h = desk(call("mark_request", day="next Friday"), "Booked.", inputs=INPUTS)
    run = h.run_sync("Go next Friday", conversation="c")
    assert "2027-01-01 or 2027-01-08" in run.reviews[0].question
    h.restart()
    assert h.run_sync("Jan 8", conversation="c").reviews[0].question == "Which city?"
    assert h.run_sync("beijing", conversation="c").output == "Booked."
    assert h.state(run).pursuit.inputs == {"day": "2027-01-08", "city": "PEK"}


def test_a_relative_answer_counts_from_the_day_it_is_given():
    h = desk(call("mark_request", city="Beijing"), "Booked.", inputs=INPUTS)
    run = h.run_sync("Go to Beijing", conversation="c")
    h.advance_sync(2 * 86400)
    h.run_sync("tomorrow", conversation="c")
    assert h.state(run).pursuit.inputs["day"] == "2026-12-31"


def test_an_input_that_stays_empty_stops_the_run():
    h = desk(call("mark_request"), inputs=INPUTS)
    runs = [h.run_sync(text, conversation="c") for text in ("Go", "dunno", "whenever")]
    assert (runs[-1].stop.code, h.calls) == ("EC-001", [])


def test_risks_are_noted_or_put_to_a_person_or_stop_the_run():
    risks = [Risk(f"context.size > {n}", f"Over {n}.", then) for n, then in enumerate(["note", "escalate", "refuse"])]
    h = desk("Done.", risks=risks)
    assert h.run_sync("Go", context={"size": 1}).output == "Done." and "Over 0." in told(h)
    assert h.run_sync("Go", context={"size": 2}).reviews[0].decide_sync("approve").output == "Done."
    assert h.run_sync("Go", context={"size": 2}).reviews[0].decide_sync("reject").status == "cancelled"
    assert h.run_sync("Go", context={"size": 3}).stop.reason == "infeasible"
    assert "could not be ruled out" in h.run_sync("Go").reviews[0].question


def test_a_constraint_blocks_the_call_and_the_model_may_find_another_way():
    h = desk(call("refund", order_id="1", amount=500), REFUND, "Done.")
    assert h.run_sync(Goal("Refund", constraints=["args.amount <= 100"])).status == "succeeded"
    assert h.calls == [("refund", {"order_id": "1", "amount": 50})]


@pytest.mark.parametrize(
    "constraint",
    ["args.amount <= results.get_order.total", "tool != 'refund' || results.get_order.status == 'paid'"],
)
def test_a_constraint_is_not_passed_by_leaving_out_the_read_that_it_needs(constraint):
    h = desk(REFUND, LOOK, REFUND, "Done.", constraints=[constraint])
    assert errors(h, h.run_sync("Refund")) == ["constraint_violated", None, None]


def test_a_goal_that_its_constraint_blocked_does_not_succeed():
    h = desk(REFUND, "Refunded!")
    assert h.run_sync(Goal("Refund", constraints=["args.amount < 10"])).stop.code == "TC-002"
    assert h.calls == []


def test_a_reviewers_edit_is_checked_again():
    pay = tool(lambda amount: 1, effect="write", name="pay", description="Pay.", approval=True)
    h = desk(call("pay", amount=5), "Sorry.", tools=[pay], constraints=["args.amount < 10"])
    h.run_sync("Pay").reviews[0].decide_sync("approve", arguments={"amount": 50})
    assert h.calls == []


def test_a_broken_constraint_on_a_result_blocks_all_but_reading_it_again_and_fails_the_run():
    h = desk(LOOK, REFUND, LOOK, "Done.", constraints=["results.get_order.total < 50"])
    assert (h.run_sync("Go").stop.code, called(h)) == ("TC-002", ["get_order", "get_order"])


@pytest.mark.parametrize(("weights", "first"), [({"cheap": 0.9, "fast": 0.1}, 100), ({"fast": 1}, 300)])
def test_preferences_rank_what_the_constraints_leave(weights, first):
    h = desk(call("offers"), "Done.", preferences=PREFERENCES, constraints=["args.amount < 500"])
    ranked = h.state(h.run_sync(Goal("Buy", preferences=weights))).facts()["results"]["offers"]
    assert ranked[0]["amount"] == first and len(ranked) == 2


def test_a_claim_of_success_goes_back_until_the_criteria_hold():
    h = desk("Refunded!", REFUND, "Refunded.", success=["has(results.refund)"])
    run = h.run_sync("Refund")
    assert (run.output, run.verified, run.checks.ran) == ("Refunded.", True, 1)
    assert "The goal is met" in told(h)
    assert desk("Yes!", "Yes!", success=["has(results.refund)"]).run_sync("Refund").stop.reason == "unverified"


def test_a_constraint_on_the_request_alone_verifies_nothing():
    assert not desk("Refunded!", constraints=["user != 'banned'"]).run_sync("Refund", user="u").verified


@pytest.mark.parametrize(
    ("verdict", "code", "ran"),
    [(True, "OK-000", 1), ("No.", "EC-006", 1), (None, "EC-005", 0), (1, "EC-005", 0), (OSError(), "EC-005", 0)],
)
def test_validators_are_awaited(verdict, code, ran):
    def check(output: str):
        if isinstance(verdict, Exception):
            raise verdict
        return verdict

    run = desk("A", "B", validators=[check]).run_sync("Go")
    assert (run.stop.code, run.checks.required, run.checks.ran, run.verified) == (code, 1, ran, verdict is True)


class Total(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def round(cls, cents):
        assert cents % 100 == 0
        return cents


def test_typed_output():
    h = desk("Five.", '{"cents": 501}', '```json\n{"cents": 500}\n```', output_type=Total, tools=TOOLS)
    assert h.run_sync("Sum").output == Total(cents=500)


@pytest.mark.parametrize("false", ["It has shipped.", "订单已发货。", "您的会员订单已发货", "没有延误但已发货"])
def test_an_answer_that_contradicts_a_status_goes_back(false):
    h = desk(LOOK, false, "It has not shipped.")
    assert h.run_sync("Where is it?").output == "It has not shipped."
    assert "get_order gave status paid" in told(h)


@pytest.mark.parametrize("hedged", ["会员订单还不是已发货", "明天会显示已发货", "如果已发货就无法取消"])
def test_a_denial_or_a_condition_in_chinese_claims_nothing(hedged):
    assert desk(LOOK, hedged).run_sync("Where is it?").output == hedged


def test_a_review_of_a_whole_run_lasts_as_long_as_its_limits_say():
    h = desk(inputs={"day": Input(required=True)}, limits=Limits(review_ttl_s=90))
    [review] = h.run_sync(Goal("Book")).view.reviews
    assert review.expires_at - review.created_at == 90
