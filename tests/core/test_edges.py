"""Where mechanisms meet each other, or meet odd data."""

import gc

import pytest
from core_shop import LOOK, REFUND, called, in_turn, reader, shop, writer

from heptad import Agent, RunContext, ToolError, tool
from heptad.core import events as e
from heptad.core.conditions import holds, render
from heptad.core.definition import Handler
from heptad.core.explain import explain
from heptad.core.plans import Fallback, PlanStep, Playbook
from heptad.core.redaction import ALWAYS
from heptad.core.state_diff import replay
from heptad.core.values import Reply, Usage
from heptad.runtime.forks import turn_position
from heptad.runtime.requests import ForkRequest
from heptad.testing import Harness, ScriptedModel, call


def test_a_write_that_a_cancelled_child_left_in_doubt_is_not_repeated():
    clerk = Agent("clerk", description="Refunds.", model=ScriptedModel(REFUND, "Done."), tools=[writer()])
    desk = Agent("desk", model=ScriptedModel(call("clerk", goal="Refund A"), repeat=True), tools=[clerk])
    harness = Harness(desk, tools={"refund": RuntimeError("lost")})
    first = harness.run_sync("Refund A", conversation="c")
    assert first.reviews[0].kind == "uncertain"
    second = harness.run_sync("Refund A, I said", conversation="c", if_busy="supersede")
    assert called(harness) == ["refund"]
    assert [(review.kind, review.tool) for review in second.reviews] == [("approval", "refund")]
    assert "may have done" in harness.get(first).view.partial[0].error


def test_a_failed_child_tells_of_what_the_agents_below_it_did():
    clerk = Agent("clerk", description="Refunds.", model=ScriptedModel(REFUND, "Refunded."), tools=[writer()])
    middle = Agent("middle", description="Passes on.", model=ScriptedModel(call("clerk", goal="A")), tools=[clerk])
    harness = Harness(Agent("desk", model=ScriptedModel(call("middle", goal="A"), "Sorry."), tools=[middle]))
    harness.run_sync("Refund A")
    assert "Do not repeat" in (told := harness.prompts[-1].messages[-1]["content"]) and "Refunded." in told


def test_a_write_left_in_doubt_by_its_fallback_is_not_repeated_by_the_first_tool():
    handlers = [Handler(name="other", level="business", tool="refund", when="error != null", then="fallback")]
    tools = [writer(fallback=writer(name="by_post"))]
    replace = {"refund": in_turn(ToolError("closed"), {}), "by_post": RuntimeError("lost")}
    harness = shop(REFUND, REFUND, "Done.", tools=tools, replace=replace, handlers=handlers)
    run = harness.call(harness.run_sync("Refund A").reviews[0].decide("reject"))
    assert called(harness) == ["refund", "by_post"]
    assert run.reviews[0].kind == "approval"


@pytest.mark.parametrize("code", ["rejected", "forbidden", "contract_changed", "constraint_violated"])
def test_a_tools_own_code_is_not_taken_for_one_of_the_runtimes(code):
    replace = {"get_order": ToolError("No.", code)}
    assert shop(LOOK, repeat=True, replace=replace).run_sync("A?").stop.reason == "repeated_failure"
    step = PlanStep("look", "get_order", {"order_id": "A"}, fallback=Fallback("get_order", {"order_id": "B"}))
    harness = shop("Unused.", replace=replace, playbooks=[Playbook(name="look", when="true", steps=(step,))])
    assert harness.run_sync("A?").stop.reason == "plan_failed"
    assert len(harness.calls) == 2


def test_conditions_and_templates_see_all_of_a_text_with_a_nul():
    facts = {"args": {"account": "mine\0theirs", "path": "a\\u0000"}}
    assert holds("args.account == 'mine'", facts) is False
    assert holds("args.account.endsWith('theirs') && size(args.account) == 11", facts)
    assert render("${args}", facts) == facts["args"]


def test_a_card_that_is_a_key_is_hidden_too():
    hidden = ALWAYS.value({"4111111111111111": 1, "5555555555554444": 2, "order 1234567890123": 3})
    assert hidden == {"***#0": 1, "***#1": 2, "order 1234567890123": 3}


def test_a_validator_does_not_show_the_context():
    def allowed(context: dict) -> bool:
        return context["token"] != "hush"

    harness = shop("Done.", repeat=True, validators=[allowed])
    run = harness.run_sync("Hello", context={"token": "hush"})
    assert run.stop.reason == "unverified"
    assert "hush" not in repr((run.view, harness.call(harness.shown_events(run.id)), *replay(harness.journal(run))))


def test_a_fork_is_not_charged_for_the_turns_that_it_took_over():
    harness = shop(Reply(LOOK, "tool_calls", Usage(100)), Reply({"content": "Done."}, usage=Usage(7)))
    run = harness.run_sync("A?")
    fork = harness.state(harness.call(harness.fork(harness.agent, run.id, ForkRequest(turn=2))))
    assert fork.usage.tokens - fork.own_usage.tokens == 100


def test_a_prompt_that_is_shortened_and_sent_again_is_no_new_turn():
    assert turn_position([e.Asked(0), e.Asked(0, squeeze=1), e.Asked(0)], 2) == 2


def test_a_harness_that_nobody_closed_tears_down_its_resources():
    closed = []

    def pool():
        yield "pool"
        closed.append("pool")

    @tool(effect="read", resources={"pool": pool})
    async def ping(ctx: RunContext) -> str:
        """Ping."""
        return "pong"

    assert shop(call("ping"), "Done.", tools=[ping, reader()]).run_sync("Ping").output == "Done."
    gc.collect()
    assert closed == ["pool"]


def test_no_message_overtakes_a_write_in_doubt():
    harness = shop(REFUND, repeat=True, replace={"refund": RuntimeError("lost")}, overtake_reviews=True)
    first = harness.run_sync("Refund A", conversation="c")
    assert harness.run_sync("Refund A, please", conversation="c").view.blocked_by == first.id
    assert called(harness) == ["refund"]


def test_a_model_that_calls_the_reservation_by_name_has_only_called_an_unknown_tool():
    playbook = Playbook(name="look", when="true", steps=(PlanStep("look", "get_order", {"order_id": "A"}),))
    harness = shop(call("_reserve"), "Done.", playbooks=[playbook])
    run = harness.run_sync("A?")
    assert run.output == "Done."
    assert any("unknown_tool" in line.text for line in explain(harness.call(harness.shown_events(run.id))))
