"""Keys and guards, from one turn to the next and between parents and children."""

import pytest
from core_shop import LOOK, REFUND, called, events, reader, shop, writer

from heptad import (
    Agent,
    Goal,
    Handler,
    Memory,
    PlanStep,
    Playbook,
    Reflection,
    Role,
    RoleState,
    RunContext,
    Transition,
    tool,
)
from heptad.core import events as e
from heptad.core.values import Reply
from heptad.testing import Harness, ScriptedModel, call

BILL = call("billing", goal="Refund A")
CLOSE = tool(lambda: "closed", effect="write", name="close", description="Close.", approval=True)


def payer(keys, failures=1, **options):
    async def refund(ctx: RunContext, order_id: str, amount: float) -> str:
        """Give money back."""
        keys.append(ctx.key)
        if len(keys) <= failures:
            raise TimeoutError
        return "paid"

    return tool(refund, effect="idempotent", retry=0, **options)


def billing(*script, tools=None):
    return Agent("billing", description="Refunds.", model=ScriptedModel(*script), tools=tools or [reader(), writer()])


def pattern(keys):
    return [keys.index(key) for key in keys]


def test_an_unfinished_call_keeps_its_key_in_later_turns_until_it_succeeds():
    keys, again = [], call("refund", amount=10.0, order_id="A")
    h = shop(REFUND, "Later.", "Hi.", again, "Paid.", REFUND, "Paid.", tools=[payer(keys)], history_turns=1)
    runs = [h.run_sync(text, conversation="c") for text in ("Pay", "Hello", "Try again", "Pay once more")]
    assert pattern(keys) == [0, 0, 2]
    assert not any("unfinished" in event for event in runs[2].events_sync())


def test_a_playbook_that_is_run_again_keeps_the_key():
    keys, step = [], PlanStep("pay", "refund", {"order_id": "A", "amount": 10})
    h = shop("No.", tools=[payer(keys)], playbooks=[Playbook(name="p", when="true", steps=[step], answer="Paid.")])
    assert [h.run_sync("Pay", conversation="c").status for _ in "12"] == ["failed", "succeeded"]
    assert pattern(keys) == [0, 0]


@pytest.mark.parametrize("script", [([REFUND, REFUND], REFUND), (REFUND, Reply(REFUND, confidence=-2), REFUND)])
def test_a_merged_or_refused_call_in_between_does_not_lose_the_key(script):
    keys = []
    shop(*script, "Paid.", tools=[payer(keys)], reflection=Reflection()).run_sync("Pay")
    assert pattern(keys) == [0, 0]


def test_two_unfinished_calls_that_are_alike_keep_a_key_each():
    keys, twice = [], [REFUND, call("other", order_id="B", amount=1), REFUND]
    shop(twice, twice, "Paid.", tools=[payer(keys, 2), writer(name="other")]).run_sync("Pay")
    assert pattern(keys) == [0, 1, 0, 1]


def test_a_key_passes_from_one_child_to_the_next():
    keys = []
    h = shop(BILL, "Done.", repeat=True, tools=[billing(REFUND, "Tried.", tools=[payer(keys)])])
    for _ in range(3):
        h.run_sync("Pay", conversation="c")
    assert pattern(keys) == [0, 0, 2]


def test_the_idempotent_tools_of_a_cancelled_child_are_guarded():
    keys = []
    child = billing(REFUND, call("close"), tools=[payer(keys), CLOSE])
    h = shop(BILL, repeat=True, tools=[child])
    h.run_sync("Pay", conversation="c").cancel_sync()
    assert [review.tool for review in h.run_sync("Pay", conversation="c").reviews] == ["refund"]
    assert len(keys) == 1


@pytest.mark.parametrize("history_turns", [100, 1])
def test_a_run_that_was_overtaken_wipes_no_guard(history_turns):
    settings = {"replace": {"refund": TimeoutError()}, "overtake_reviews": True, "history_turns": history_turns}
    h = shop(call("close"), REFUND, "Unknown.", "Closed.", REFUND, tools=[writer(), CLOSE], **settings)
    slow = h.run_sync("Close", conversation="c")
    h.run_sync("Refund", conversation="c").reviews[0].decide_sync("reject")
    slow.reviews[0].decide_sync("approve")
    assert [review.kind for review in h.run_sync("Refund", conversation="c").reviews] == ["approval"]
    assert called(h) == ["refund", "close"]


@pytest.mark.parametrize("failed_before", [True, False])
def test_a_run_that_was_overtaken_brings_back_no_finished_key(failed_before):
    keys, pay, close = [], (REFUND, "Tried."), call("close")
    start = (*pay, close) if failed_before else (close, *pay)
    h = shop(*start, *pay, "Closed.", *pay, tools=[payer(keys), CLOSE], overtake_reviews=True)
    [review] = [review for _ in "123" for review in h.run_sync("Go", conversation="c").reviews]
    review.decide_sync("approve")
    h.run_sync("Pay once more", conversation="c")
    assert pattern(keys) == [0, 0, 2]


@pytest.mark.parametrize(("decision", "state"), [("reject", "paid"), ("approve", "closed")])
def test_a_run_that_was_overtaken_moves_the_role_only_by_its_own_calls(decision, state):
    moves = [Transition(event="refund", to="paid"), Transition(event="close", to="closed")]
    states = {"new": RoleState(transitions=moves), "paid": RoleState(), "closed": RoleState()}
    settings = {"role": Role(name="clerk", initial="new", states=states), "overtake_reviews": True}
    h = shop(call("close"), REFUND, "Paid.", "Over.", "Hi.", tools=[writer(), CLOSE], **settings)
    slow = h.run_sync("Close", conversation="c")
    h.run_sync("Refund", conversation="c")
    slow.reviews[0].decide_sync(decision)
    assert h.state(h.run_sync("Hello", conversation="c")).standing.state == state


def test_a_write_that_a_handler_escalated_is_still_verified():
    checked = writer(verify=reader(), verify_that="result.status == 'refunded'")
    h = shop(REFUND, "Done.", tools=[checked], handlers=[Handler(name="odd", level="meaning", then="escalate")])
    run = h.run_sync("Refund").reviews[0].decide_sync("approve")
    assert (called(h), [review.kind for review in run.reviews]) == (["refund", "get_order"], ["uncertain"])


@pytest.mark.parametrize(
    ("constraint", "refunds"),
    [
        ("args.amount <= 5", 0),
        ("tool != 'refund'", 0),
        ("args.amount <= goal.most", 1),
        ("args.amount < goal.most", 0),
        ("args.amount <= 10 && args.order_id == results.get_order.id || tool != 'refund'", 1),
    ],
)
def test_a_callers_constraints_on_calls_bind_every_agent_below(constraint, refunds):
    middle = Agent("middle", description="Pass on.", model=ScriptedModel(BILL, "Ok."), tools=[billing(REFUND, "Ok.")])
    h = shop(LOOK, call("middle", goal="Refund A"), "Ok.", tools=[reader(), writer(), middle])
    run = h.run_sync(Goal("Refund A", constraints=[constraint], inputs={"most": 10}))
    assert (called(h).count("refund"), run.stop.reason) == (refunds, "completed" if refunds else "constraint_violated")


@pytest.mark.parametrize(
    ("then", "tools", "status", "error"),
    [
        ("fail", [writer()], "failed", None),
        ("retry", [reader()], "waiting", None),
        ("skip", [writer()], "waiting", None),
        ("skip", [reader()], "succeeded", "skipped"),
    ],
)
def test_a_handler_sees_a_childs_result_and_never_runs_it_again(then, tools, status, error):
    handler = Handler(name="poor", level="business", tool="billing", when="result == 'No.'", then=then)
    h = shop(BILL, "Done.", tools=[billing("No.", tools=tools)], handlers=[handler])
    run = h.run_sync("Refund")
    assert (run.status, h.state(run).turns[0][0].error_code, len(events(h, run, e.Spawned))) == (status, error, 1)


def test_a_child_that_failed_is_not_retried_by_a_handler():
    handler = Handler(name="again", level="protocol", then="retry")
    h = shop(BILL, "Sorry.", tools=[billing(REFUND)], handlers=[handler])
    assert (h.run_sync("Refund").output, called(h)) == ("Sorry.", ["refund"])


@pytest.mark.parametrize("cancelled", [True, False])
def test_a_tenant_is_charged_once_for_each_run_of_a_family(cancelled, monkeypatch):
    h, charged = shop(BILL, "Done.", tools=[billing(call("close"), "Closed.", tools=[CLOSE])]), {}
    release = h._world._release

    def charge(run, op):
        charged[op["run"]] = op.get("spent", (0, 0))[0]
        release(run, op)

    monkeypatch.setattr(h._world, "_release", charge)
    run = h.run_sync("Close")
    [review] = run.reviews
    run.cancel_sync() if cancelled else review.decide_sync("approve")
    used = [each.reply.usage.tokens for name in (run, review.run) for each in events(h, name, e.Replied)]
    assert sum(charged.values()) == sum(used) > 0


def test_a_childs_tools_and_memory_serve_its_parents_conversation():
    scopes = []

    def memory(call):
        scopes.append(call.conversation)
        return {"items": [], "found_in": None}

    child = Agent("billing", description="Refunds.", model=ScriptedModel("Ok."), memory=Memory())
    desk = Agent("desk", model=ScriptedModel(BILL, "Done.", repeat=True), tools=[child])
    h = Harness(desk, services={"memory": memory})
    runs = [h.run_sync("Go", conversation="c") for _ in "12"]
    assert scopes == ["c", "c"]
    assert all(step.succeeded for run in runs for step in h.state(run).steps.values())


@pytest.mark.parametrize("planning", ["stepwise", "planned"])
def test_a_fork_may_lack_a_tool_that_the_original_used(planning):
    steps = [{"id": "look", "tool": "get_order", "args": {"order_id": "A"}}]
    script = [call("submit_plan", steps=steps)] if planning == "planned" else []
    h = shop(*script, LOOK, "Shipped.", planning=planning)
    other = Agent("other", model=ScriptedModel("Sent."), tools=[writer()], success=["true"], planning=planning)
    assert h.run_sync("Where is A?").fork_sync(2, agent=other).output == "Sent."
