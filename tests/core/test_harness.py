"""The harness as a user's tests meet it."""

import asyncio
from datetime import UTC, datetime

import pytest
from core_shop import LOOK, REFUND, called, reader, shop, told, writer

from heptad import Agent, Model, PlanStep, Playbook, RunContext, ask_user, tool
from heptad.errors import BadRequest, Conflict, DefinitionError
from heptad.testing import Harness, RecordedModel, ScriptedModel, call
from heptad.testing.model_server import ModelServer


async def test_it_serves_many_async_callers_and_sync_ones_inside_a_running_loop():
    harness = shop(LOOK, "Done.", replace={"get_order": lambda: asyncio.sleep(0, {})})
    runs = await asyncio.gather(*(harness.run("Go") for _ in range(5)))
    assert {run.output for run in (*runs, harness.run_sync("Go"))} == {"Done."}
    assert len({run.id for run in runs}) == 5 and len(harness.calls) == 6


def test_a_replaced_tool_needs_none_of_its_resources_and_a_real_one_has_them_torn_down():
    log = []

    def database():
        log.append("open")
        yield {"A": "shipped"}
        log.append("close")

    @tool(effect="read", resources={"db": database})
    def get_order(ctx: RunContext, order_id: str) -> str:
        """Look up an order."""
        return ctx.resources.db[order_id]

    for replace, result, expected in [
        ({"get_order": lambda order_id: order_id}, "A", []),
        ({}, "shipped", ["open", "close"]),
    ]:
        with shop(LOOK, "Done.", tools=[get_order], replace=replace) as harness:
            harness.run_sync("Go")
        assert (told(harness), log) == ([result], expected)


def test_mistakes_in_a_test_are_named():
    with pytest.raises(DefinitionError, match="There are: get_order, refund"):
        shop("Hi.", replace={"get_orders": {}})
    with pytest.raises(BadRequest, match="advance"):
        shop("Hi.").spend(1)
    with pytest.raises(BadRequest, match="only goes forward"):
        shop("Hi.").advance_sync(-1)
    assert "its script has 1" in shop(LOOK).run_sync("Go").stop.message


def test_replacing_one_agents_model_never_leaves_a_childs_real_one_to_be_called():
    parent = Agent("boss", model="openai:x", tools=[Agent("clerk", model="openai:x", description="Refunds.")])
    with pytest.raises(DefinitionError, match="clerk would call its real model"):
        Harness(parent, model=ScriptedModel("Hi."))


def test_a_childs_review_is_decided_through_its_parent_and_a_cancel_flows_down():
    clerk = Agent("clerk", model="openai:x", description="Refunds.", tools=[writer(approval=True)])
    models = {"boss": ScriptedModel(call("clerk", goal="Refund A"), "Done."), "clerk": ScriptedModel(REFUND, "Paid.")}
    harness = Harness(Agent("boss", model="openai:x", tools=[clerk]), model=models)
    first, second = harness.run_sync("Go"), harness.run_sync("Go")
    assert [review.agent for review in harness.reviews()] == ["clerk", "clerk"]
    assert first.reviews[0].decide_sync("approve").output == "Done." and told(harness) == ["Paid."]
    second.cancel_sync()
    assert harness.get(second.reviews[0].run).status == "cancelled" and called(harness) == ["refund"]


def test_the_next_message_answers_a_childs_question():
    clerk = Agent("clerk", model="openai:x", description="Refunds.", tools=[ask_user])
    asking = ScriptedModel(call("ask_user", question="Which order?"), "Paid.")
    models = {"boss": ScriptedModel(call("clerk", goal="Refund"), "Done."), "clerk": asking}
    harness = Harness(Agent("boss", model="openai:x", tools=[clerk]), model=models)
    waiting, answered = (harness.run_sync(text, conversation="c") for text in ("Go", "ORD-7"))
    assert (answered.id, answered.output) == (waiting.id, "Done.")
    assert harness.prompts[-2].messages[-1]["content"] == "ORD-7"


def test_a_conversation_takes_turns_and_belongs_to_its_user_and_tenant():
    harness = shop(REFUND, "Paid.", "Bye.", tools=[writer(approval=True)])
    first, second = (harness.run_sync(text, user="ann", conversation="c") for text in ("Refund", "Thanks"))
    assert second.blocked_by == first.id
    with pytest.raises(Conflict):
        harness.run_sync("Now", user="ann", conversation="c", if_busy="refuse")
    first.reviews[0].decide_sync("approve")
    assert second.wait_sync().output == "Bye." and harness.prompts[-1].messages[0]["content"] == "Refund"
    for other in {"user": "bob"}, {"user": "ann", "tenant": "acme"}:
        harness.run_sync("Hello", conversation="c", **other)
        assert len(harness.prompts[-1].messages) == 1


def test_a_new_message_may_supersede_the_one_before():
    harness = shop(REFUND, "Dropped it.", tools=[writer(approval=True)])
    first = harness.run_sync("Refund", conversation="c")
    assert harness.run_sync("Never mind", conversation="c", if_busy="supersede").output == "Dropped it."
    assert harness.get(first).stop.reason == "superseded"


def test_an_id_names_one_request():
    harness = shop(REFUND, "Done.")
    assert harness.run_sync("Go", id="x").output == harness.run_sync("Go", id="x").output
    assert len(harness.calls) == 1
    with pytest.raises(Conflict):
        harness.run_sync("Other", id="x")


@pytest.mark.parametrize(("zone", "status"), [("UTC", "succeeded"), ("Pacific/Kiritimati", "waiting")])
def test_conditions_see_the_harness_clock_in_the_users_zone(zone, status):
    harness = shop(REFUND, "Done.", tools=[writer(approval="today != '2026-12-24'")])
    harness.advance_sync(datetime(2026, 12, 24, 12, tzinfo=UTC))
    assert harness.run_sync("Go", timezone=zone).status == status


def test_a_daily_quota_binds_until_the_next_day():
    harness = shop(LOOK, "Done.", tools=[reader(quota_per_day=1)])
    harness.run_sync("Go")
    harness.run_sync("Go")
    assert "quota_exhausted" in told(harness)[0]
    harness.advance_sync(86400)
    harness.run_sync("Go")
    assert len(harness.calls) == 2


def test_a_fork_asks_before_it_repeats_a_write():
    harness = shop(REFUND, "Done.")
    fork = harness.run_sync("Go").fork_sync(instructions="Be kind.")
    assert fork.reviews[0].kind == "approval" and harness.prompts[-1].messages[0]["content"] == "Be kind."


def test_a_fork_tells_no_time_before_its_own_admission():
    harness = shop(LOOK, "Shipped.")
    original = harness.run_sync("Go")
    harness.advance_sync(60)
    assert {line.split()[0] for line in original.fork_sync(turn=2).explain_sync().splitlines()} == {"0.00"}


def test_a_recorded_model_says_what_a_run_once_said():
    first = shop(LOOK, "Shipped.")
    messages = first.state(first.run_sync("Go")).messages
    again = Harness(first.agent, model=RecordedModel(messages))
    assert (again.run_sync("Go").output, again.calls) == ("Shipped.", first.calls)


def test_a_real_model_is_called_when_nothing_replaces_it():
    with ModelServer(lambda body: f"You said {body['messages'][-1]['content']}") as server:
        assert Harness(Agent("a", model=Model("m", base_url=server.url))).run_sync("hi").output == "You said hi"


def test_a_plan_waits_for_a_lock_that_another_run_holds():
    steps = (PlanStep("look", "get_order", {"order_id": "A"}),)
    playbook = Playbook(name="look", match=("Go",), steps=steps, locks=("order-A",), answer="Done.")
    harness = shop("Unused.", playbooks=[playbook], replace={"get_order": lambda: harness.spend(5) or {}})
    first, second = harness.start_sync("Go"), harness.start_sync("Go")
    assert len(harness.calls) == 1
    assert second.wait_sync().view.ended_at >= harness.get(first).view.ended_at + 5
