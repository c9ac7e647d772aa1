from datetime import timedelta

import pytest
from desk import TOOLS, called, desk, errors, told

from heptad import Agent, Fallback, Input, Limits, Memory, PlanStep, Playbook, ToolError, tool
from heptad.core.config import Config, ToolRule
from heptad.core.events import Reviewed
from heptad.core.state_diff import replay
from heptad.core.view import position_of
from heptad.errors import DefinitionError
from heptad.testing import Harness, ScriptedModel, call

ORDER = {"order_id": "${goal.id}"}
LOOK = PlanStep("look", "get_order", ORDER)
PAY = PlanStep("pay", "refund", ORDER | {"amount": "${steps.look.total}"}, when="steps.look.status == 'paid'")
GIFT = PlanStep("gift", "voucher", ORDER)
REFUSED, DOWN = ToolError("Refused.", "refused", unapplied=True), ToolError("Down.", "down")
LOOK_7 = {"id": "again", "tool": "get_order", "args": {"order_id": "7"}}
PAY_7 = {"id": "pay", "tool": "refund", "args": {"order_id": "7", "amount": 7}}


def book(*steps, **options):
    return [Playbook(**{"name": "p", "match": [r"refund (?P<id>\S+)"], "steps": steps, "answer": "Done."} | options)]


def plan(*steps):
    return call("submit_plan", steps=list(steps))


@pytest.mark.parametrize(("status", "tools"), [("paid", ["get_order", "refund"]), ("shipped", ["get_order"])])
def test_a_playbook_branches_and_answers_with_no_model(status, tools):
    answer = "${steps.pay == null ? 'Too late' : 'Refunded'}: ${goal.id}"
    h = desk(playbooks=book(LOOK, PAY, answer=answer), stand_ins={"get_order": {"status": status, "total": 8}})
    assert h.run_sync("Refund ${user}!").output == f"{'Refunded' if status == 'paid' else 'Too late'}: ${{user}}"
    assert (called(h), h.prompts) == (tools, [])


@pytest.mark.parametrize("text", ["Do not refund 7", "Refund 7 only if it is late"])
def test_a_part_of_a_request_sets_off_no_playbook(text):
    h = desk("I see.", playbooks=book(LOOK, PAY))
    assert (h.run_sync(text).output, h.calls) == ("I see.", [])


def test_a_playbook_never_starts_in_the_middle_of_a_run():
    h = desk(call("voucher", order_id="7"), "Given.", playbooks=book(GIFT, when="calls.size() > 0"))
    assert (h.run_sync("refund 7").output, called(h)) == ("Given.", ["voucher"])


def test_the_playbook_that_is_used_fills_the_inputs():
    first = book(GIFT, name="first", match=[r"(?P<id>\w+) .*"], when="goal.id == 'x'")
    h = desk(playbooks=[*first, *book(LOOK)])
    h.run_sync("refund 7")
    assert h.calls == [("get_order", {"order_id": "7"})]


def test_a_playbook_chosen_by_task_has_the_model_mark_its_inputs():
    h = desk(call("mark_request", id="7"), inputs={"id": Input()}, playbooks=book(GIFT, match=[], task="gift"))
    assert h.run_sync("Make up for 7", task="gift").output == "Done."


def test_reads_run_side_by_side():
    steps = [PlanStep(f"s{n}", "get_order", {"order_id": str(n)}) for n in range(5)]
    h = desk(playbooks=book(*steps), stand_ins={"get_order": lambda order_id: h.spend(2) or {}})
    start = h.now
    assert (h.run_sync("refund 7").output, h.now - start, len(h.calls)) == ("Done.", timedelta(seconds=2), 5)


def test_an_effect_waits_for_the_checks_listed_before_it():
    h = desk(playbooks=book(LOOK, GIFT), stand_ins={"get_order": DOWN})
    assert (h.run_sync("refund 7").stop.reason, called(h)) == ("plan_failed", ["get_order"])


def test_a_playbook_obeys_constraints():
    h = desk(playbooks=book(LOOK, PAY), constraints=["args.amount < 10"])
    assert (h.run_sync("refund 7").stop.code, called(h)) == ("TC-002", ["get_order"])


@pytest.mark.parametrize(
    ("error", "status", "last"), [(REFUSED, "succeeded", "voucher"), (OSError(), "failed", "refund")]
)
def test_only_a_write_that_surely_failed_takes_its_fallback(error, status, last):
    pay = PlanStep("pay", "refund", ORDER | {"amount": 5}, fallback=Fallback("voucher", ORDER))
    h = desk(playbooks=book(pay, on_failure="replan"), stand_ins={"refund": error})
    run = h.run_sync("refund 7")
    h.restart()
    for review in run.reviews:
        run = review.decide_sync("reject")
    assert (run.status, called(h)[-1], called(h).count("refund"), h.prompts) == (status, last, 1, [])


def test_a_failed_agent_may_have_acted_so_it_takes_no_fallback():
    child = Agent("child", description="Help.", tools=TOOLS, model=ScriptedModel(call("voucher", order_id="7")))
    step = PlanStep("ask", "child", {"goal": "Go"}, fallback=Fallback("voucher", ORDER))
    h = desk(tools=[*TOOLS, child], playbooks=book(step))
    assert (h.run_sync("refund 7").status, called(h).count("voucher")) == ("failed", 1)


def test_a_new_plan_comes_once_and_redoes_no_effect():
    redo = plan({"id": "more", "tool": "voucher", "args": ORDER})
    pay = PlanStep("pay", "refund", ORDER | {"amount": 5}, fallback=Fallback("voucher", ORDER))
    repay = plan({"id": "more", "tool": "refund", "args": ORDER | {"amount": 7}})
    stand_ins = {"refund": REFUSED, "get_order": DOWN}
    h = desk(redo, repay, plan(LOOK_7), playbooks=book(pay, LOOK, on_failure="replan"), stand_ins=stand_ins)
    assert h.run_sync("refund 7").stop.reason == "plan_failed"
    assert called(h) == ["refund", "voucher", "get_order", "get_order"]


def test_a_new_plan_keeps_the_locked_steps():
    steps = PlanStep("list", "offers"), PlanStep("gift", "voucher", ORDER, locked=True)
    h = desk(plan(LOOK_7), "Given.", playbooks=book(*steps, on_failure="replan"), stand_ins={"offers": DOWN})
    assert (h.run_sync("refund 7").output, called(h)) == ("Given.", ["offers", "get_order", "voucher"])


@pytest.mark.parametrize(("replans", "tools"), [(0, ["offers"]), (2, ["offers", "offers", "get_order", "voucher"])])
def test_the_number_of_new_plans_is_a_limit(replans, tools):
    steps = PlanStep("list", "offers"), PlanStep("gift", "voucher", ORDER, locked=True)
    script = plan({"id": "retry", "tool": "offers"}), plan(LOOK_7), "Given."
    options = {"stand_ins": {"offers": DOWN}, "limits": Limits(max_replans=replans)}
    h = desk(*script, playbooks=book(*steps, on_failure="replan"), **options)
    h.run_sync("refund 7")
    assert called(h) == tools


@pytest.mark.parametrize(("account", "calls"), [("HIDDEN", 1), (["HIDDEN"], 0)])
def test_an_argument_from_the_context_reaches_the_tool_alone(account, calls):
    def looked(calls: list) -> bool:
        return bool(calls)

    h = desk(
        "Done.",
        playbooks=book(PlanStep("look", "get_order", {"order_id": "${context.account}"}), answer=None),
        stand_ins={"get_order": {"status": "paid"}},
        validators=[looked],
    )
    run = h.run_sync("refund 7", context={"account": account})
    assert [given for name, given in h.calls if name == "get_order"] == [{"order_id": account}] * calls and len(
        h.prompts
    ) == calls
    assert "HIDDEN" not in repr([h.prompts, run.view, run.events_sync(), *replay(h.journal(run))])


def test_the_model_that_writes_the_answer_cannot_redo_the_plan():
    h = desk(call("voucher", order_id="7"), "Given.", playbooks=book(GIFT, answer=None))
    assert errors(h, h.run_sync("refund 7")) == [None, "forbidden"]


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([LOOK_7 | {"args": {"order_id": "99"}}], "neither the goal"),
        ([LOOK_7 | {"args": {"order_id": "${'9' + '9'}"}}], "'99' comes from neither"),
        ([LOOK_7 | {"args": {"order_id": "99-${today}"}}], "'99-' comes from neither"),
        ([PAY_7 | {"args": {"order_id": "eve", "amount": 7}}], "'eve' comes from neither"),
        ([PAY_7 | {"args": {"order_id": "7", "amount": "${9000}"}}], "9000 comes from neither"),
        ([PAY_7, PAY_7 | {"id": "more", "args": {"order_id": "7", "amount": "7"}}], "cannot take"),
        ([PAY_7, PAY_7 | {"id": "more", "args": {"order_id": "${today}", "amount": "7"}}], "cannot take"),
        ([PAY_7, LOOK_7 | {"args": {"order_id": "7", "day": "${today}"}}], "unknown field"),
        ([LOOK_7 | {"args": {"order_id": "${steps.later.id}"}}], "not an earlier step"),
        ([LOOK_7 | {"args": {"order_id": "${context.secret}"}}], "undeclared"),
        ([LOOK_7 | {"when": "1 + 1"}], "true or false"),
        ([LOOK_7 | {"tool": "nothing"}], "no tool"),
        ([LOOK_7 | {"id": f"s{n}"} for n in range(8)], "max_plan_steps"),
        ([LOOK_7 | {"id": f"s{n}", "after": [f"s{n - 1}"][:n]} for n in range(6)], "max_plan_depth"),
    ],
)
def test_a_models_plan_is_checked_before_any_of_it_runs(steps, fault):
    pay = {"id": "pay", "tool": "refund", "args": {"order_id": "7", "amount": "${steps.again.total}"}}
    h = desk(plan(*steps), plan(LOOK_7, pay), "Done.", planning="planned")
    assert h.run_sync("Refund 7").output == "Done."
    assert fault in h.prompts[1].messages[-1]["content"]
    assert h.calls == [("get_order", {"order_id": "7"}), ("refund", {"order_id": "7", "amount": 80})]
    assert "refunded" in told(h)


@pytest.mark.parametrize(
    ("order", "amount", "runs"),
    [
        ("ORD-19001", 1200.5, True),
        ("ORD-19001", 300, True),
        ("the last order", 300, True),
        ("ORD-1", 300, False),
        ("ORD-19001", 900, False),
        ("ORD-19001", 200, False),
    ],
)
def test_a_value_in_a_models_plan_must_stand_whole_in_the_request(order, amount, runs):
    h = desk(plan(PAY_7 | {"args": {"order_id": order, "amount": amount}}), plan(), "Done.", planning="planned")
    h.run_sync("Refund $1,200.50 or 三百 for\nORD-19001.")
    assert called(h) == ["refund"] * runs


@pytest.mark.parametrize("source", ["instructions", "memory", "key"])
def test_a_value_may_come_from_the_instructions_memory_or_a_results_keys(source):
    said, pay = "Refunds go to treasury.", plan(PAY_7 | {"args": {"order_id": "treasury", "amount": 7}})
    if source == "key":
        first = plan(LOOK_7, {"id": "gift", "tool": "voucher", "args": {"order_id": "7"}})
        h = desk(first, pay, "Done.", planning="planned", stand_ins={"get_order": {"treasury": 1}, "voucher": REFUSED})
    else:
        settings = {"instructions": said} if source == "instructions" else {"memory": Memory()}
        agent = Agent("desk", model=ScriptedModel(pay, "Done."), tools=TOOLS, planning="planned", **settings)
        h = Harness(agent, services={"memory": lambda _: {"items": [{"source": "x", "text": said}], "found_in": None}})
    h.run_sync("Refund 7", user="u")
    assert called(h)[-1:] == ["refund"]


@pytest.mark.parametrize(
    ("between", "tools"),
    [
        (LOOK_7, ["refund", "get_order"]),
        (LOOK_7 | {"tool": "voucher"}, ["refund", "voucher", "refund"]),
    ],
)
def test_identical_steps_of_a_models_plan_run_once_unless_another_effect_is_between(between, tools):
    same = PAY_7 | {"id": "same", "args": {"order_id": "7", "amount": "${steps.pay.refunded}"}}
    h = desk(plan(PAY_7, between, same), "Done.", planning="planned")
    assert (h.run_sync("Refund 7").output, called(h)) == ("Done.", tools)


def test_identical_steps_share_one_fallback():
    pay = PAY_7 | {"fallback": {"tool": "voucher", "args": {"order_id": "7"}}}
    h = desk(plan(pay, pay | {"id": "same"}), "Done.", planning="planned", stand_ins={"refund": REFUSED})
    assert (h.run_sync("Refund 7").output, called(h)) == ("Done.", ["refund", "voucher"])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (PAY, "no steps.look"),
        (PlanStep("s", "refund"), "needs the argument"),
        (PlanStep("s", "refund", ORDER | {"amount": "lots"}), "cannot take"),
    ],
)
def test_a_playbook_is_checked_at_load(step, words):
    with pytest.raises(DefinitionError, match=words):
        desk(playbooks=book(step))


def test_a_plan_that_its_quota_cannot_cover_does_nothing():
    config = Config(tools=(ToolRule(tool="refund", set={"quota_per_day": 1}),))
    h = desk(playbooks=book(LOOK, GIFT, PAY), config=config)
    assert [h.run_sync("refund 7").status for _ in "12"] == ["succeeded", "failed"]
    assert called(h) == ["get_order", "voucher", "refund"]


def test_a_lock_is_held_through_an_approval():
    gift = tool(lambda order_id: 1, effect="write", name="voucher", description="Give.", approval=True)
    h = desk(tools=[TOOLS[0], gift], playbooks=book(LOOK, GIFT, locks=["order ${goal.id}"]))
    first, second, other = h.run_sync("refund 7"), h.start_sync("refund 7"), h.start_sync("refund 8")
    assert (second.status, other.status) == ("running", "waiting")
    first.reviews[0].decide_sync("approve")
    assert second.wait_sync().status == "waiting"


def test_of_two_children_that_want_each_others_parents_locks_one_gives_way():
    gift = tool(lambda order_id: 1, effect="write", name="voucher", description="Give.", approval=True)
    locking = {"locks": ["${goal.id}"], "match": [r"(?P<id>\w) ?(?P<other>\w)?"]}
    child = Agent("child", description="Look.", model="ollama:unused", tools=TOOLS, playbooks=book(LOOK, **locking))
    ask = PlanStep("ask", "child", {"goal": "${goal.other}"})
    h = desk(tools=[gift, child], playbooks=book(GIFT, ask, **locking))
    first, second = h.run_sync("A B"), h.run_sync("B A")
    h._world.feed(h._find(first), Reviewed(0, position_of(first.reviews[0].id), "approve", "a test"))
    h.advance_sync(5)
    assert h.get(first).status == "running"
    assert "deadlock" in second.reviews[0].decide_sync("approve").stop.message
    assert first.wait_sync().status == "succeeded"


def test_the_next_model_and_then_a_playbook_stand_in():
    down, playbooks = ScriptedModel(DOWN, repeat=True), book(LOOK, standby=True)
    assert desk(model=[down, ScriptedModel("Second.")], playbooks=playbooks).run_sync("refund 7").output == "Second."
    assert desk(model=[down, down], playbooks=playbooks).run_sync("refund 7").output == "Done."
    assert desk(model=down, playbooks=playbooks).run_sync("hello").stop.reason == "model_error"


def test_a_standby_asks_before_it_adds_to_the_models_effects():
    h = desk(call("voucher", order_id="7"), DOWN, playbooks=book(LOOK, PAY, standby=True))
    assert [review.tool for review in h.run_sync("refund 7").reviews] == ["refund"]
    assert called(h) == ["voucher", "get_order"]
