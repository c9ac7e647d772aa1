import json

import pytest
from desk import called, desk, errors, told

from heptad import Case, Reflection, ToolError, tool
from heptad.core.values import Reply
from heptad.testing import ScriptedModel, call

LOOK, PAY = call("get_order", order_id="1"), call("pay")
LOST = {"get_order": ToolError("No such order.", "not_found")}
pay = tool(lambda: {"ok": False}, effect="write", name="pay", description="Pay.", critical=True, expect="result.ok")


def signal(code="fine", kind="none", **more):
    return call("signal", code=code, signal=kind, **more)


def reflecting(*replies, judge=(), reflection=None, **options):
    model = ScriptedModel(*judge) if judge else None
    return desk(*replies, reflection=reflection or Reflection(), reflection_model=model, **options)


def findings(h, run):
    return [(each.point, each.cause, each.by) for each in h.state(run).pursuit.findings]


def test_with_no_cause_there_is_no_reflection():
    h = reflecting(LOOK, "Done.", judge=[signal()])
    assert (findings(h, h.run_sync("Go")), len(h.prompts)) == ([], 2)


@pytest.mark.parametrize(
    ("seconds", "text", "cause"), [(4, "", "slow"), (0, "x" * 10_000, "large"), (0, "单" * 2000, "large")], ids="slz"
)
def test_slow_and_large_steps_are_causes(seconds, text, cause):
    h = reflecting(LOOK, "Done.", stand_ins={"get_order": lambda order_id: h.spend(seconds) or {"text": text}})
    assert findings(h, h.run_sync("Go")) == [("after", cause, "rule")]


def test_a_critical_tool_is_looked_at_before_after_and_at_the_end():
    more = signal("gap", "retry", strategy="other_tool", detail="Give the receipt.")
    h = reflecting(PAY, "Paid.", "Paid, R1.", tools=[pay], judge=[signal(), signal("unexpected_result"), more])
    run = h.run_sync("Pay")
    assert [point for point, _, _ in findings(h, run)] == ["before", "after", "end"]
    assert (run.output, called(h)) == ("Paid, R1.", ["pay"]) and "Give the receipt." in told(h)


def test_a_doubt_before_an_action_stops_it_or_asks():
    doubt = signal("odd", "retry", strategy="ask_user", detail="Wrong payee.")
    h = reflecting(PAY, "Not paid.", tools=[pay], judge=[doubt, signal()])
    assert (errors(h, h.run_sync("Pay")), h.calls) == (["reconsider"], [])
    h = reflecting(PAY, tools=[pay], judge=[signal("odd", "escalate", detail="Large sum.")])
    assert (h.run_sync("Pay").reviews[0].question, h.calls) == ("Large sum. Run pay?", [])


def test_rules_answer_first_and_a_finding_that_recurs_is_said():
    rule = Reflection(cases=[Case(code="not_found", signal="retry", strategy="ask_user", advice="Ask for the id.")])
    h = reflecting(LOOK, call("get_order", order_id="2"), "Which?", reflection=rule, stand_ins=LOST, judge=[signal()])
    assert findings(h, h.run_sync("Go"))[:2] == [("after", "failure", "rule")] * 2
    assert "Ask for the id. not_found has now come up more than once" in h.prompts[2].messages[-1]["content"]


def test_the_model_gets_the_evidence_and_must_deal_with_the_code():
    hint = Reflection(cases=[Case(code="not_found", advice="Ids begin with ORD-.")])
    judge = [signal(), signal("not_found", "learn", detail="People leave out ORD-."), signal()]
    h = reflecting(LOOK, "Which?", reflection=hint, stand_ins=LOST, judge=judge)
    run = h.run_sync("Go")
    evidence = json.loads(h.prompts[1].messages[-1]["content"])
    assert (evidence["input"], evidence["error"]) == ({"order_id": "1"}, "No such order.")
    assert evidence["cases"] == ["Ids begin with ORD-."]
    assert "code is not_found" in h.prompts[2].messages[-1]["content"]
    assert (run.status, [review.kind for review in run.reviews]) == ("succeeded", ["lesson"])


def test_an_escalation_holds_back_the_next_effect():
    rule = Reflection(cases=[Case(code="not_found", signal="escalate", advice="Possible fraud.")])
    h = reflecting([LOOK, call("voucher", order_id="1")], reflection=rule, stand_ins=LOST)
    assert (h.run_sync("Go").reviews[0].decide_sync("reject").status, called(h)) == ("cancelled", ["get_order"])


def test_nothing_advises_repeating_a_write_that_took_effect():
    again = signal("unexpected_result", "retry", strategy="wait", detail="Pay again.")
    h = reflecting(PAY, PAY, tools=[pay], judge=[signal(), again, signal()])
    assert ([review.kind for review in h.run_sync("Pay").reviews], called(h)) == (["approval"], ["pay"])


def test_a_reflecting_model_that_is_down_holds_nothing_up():
    h = reflecting(LOOK, "Which?", stand_ins=LOST, judge=[ToolError("Down.")])
    assert h.run_sync("Go").output == "Which?"


def test_an_unsure_choice_is_confirmed_cold_and_the_run_is_reviewed():
    unsure = Reply(LOOK, confidence=-1.5)
    h = reflecting(unsure, unsure, "Done.", reflection=Reflection(review_below=-1))
    run = h.run_sync("Go")
    assert errors(h, run) == ["unconfirmed", None]
    assert [(prompt.logprobs, prompt.temperature) for prompt in h.prompts] == [(True, None), (True, 0), (True, None)]
    assert [review.kind for review in run.reviews] == ["outcome"]
