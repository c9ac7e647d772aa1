"""What flows down from an agent to those that it calls."""

from dataclasses import dataclass

from heptad import Agent, Limits, RunContext, tool
from heptad.core.values import Reply, Usage
from heptad.testing import Harness, ScriptedModel, call


@dataclass
class Shop:
    region: str


@tool(effect="read", timeout_s=100)
async def whoami(ctx: RunContext[Shop], number: int = 0) -> str:
    """Say who is asking."""
    return f"{ctx.user} in {ctx.context.region}"


def echo(prompt):
    return prompt.messages[-1]["content"]


def worker(*replies):
    return Agent("worker", model=ScriptedModel(*replies), tools=[whoami], description="Work.", context_type=Shop)


def boss(child, *errands, name="boss", **options):
    calls = [call(child.name, goal=errand) for errand in errands or ["Work."]]
    return Agent(name, model=ScriptedModel(calls, echo), tools=[child], description="Lead.", **options)


def children(harness, run):
    spawned = [event["position"] for event in run.events_sync() if event["type"] == "spawned"]
    return [harness.get(f"{run.id}~c{position}") for position in spawned]


def test_a_grandchild_s_tools_get_the_user_and_the_context_and_no_model_does():
    harness = Harness(boss(boss(worker(call("whoami"), echo), name="middle")))
    assert harness.run_sync("I am u1.", user="u42", context={"region": "north"}).output == "u42 in north"
    before_any_result = [prompt for prompt in harness.prompts if prompt.messages[-1]["role"] == "user"]
    assert len(before_any_result) == 3
    assert not any("u42" in str(prompt) or "north" in str(prompt) for prompt in before_any_result)


def test_a_call_past_the_top_agent_s_depth_is_refused():
    harness = Harness(boss(boss(worker("Done."), name="middle"), limits=Limits(max_depth=1)))
    assert "too_deep" in harness.run_sync("Go.", context={"region": "north"}).output


def test_children_share_their_parent_s_token_budget():
    costly = [Reply(call("whoami", number=n), "tool_calls", usage=Usage(input_tokens=1000)) for n in range(10)]
    harness = Harness(boss(worker(*costly), "One.", "Two.", limits=Limits(max_tokens=6000)))
    run = harness.run_sync("Go.", context={"region": "north"})

    spent = [(child.stop.reason, child.usage.input_tokens) for child in children(harness, run)]
    assert spent == [("token_budget", 3000)] * 2
    assert run.stop.reason == "token_budget"


def test_a_child_ends_by_its_parent_s_deadline():
    def slowly():
        harness.spend(20)
        return "somebody"

    child = worker(*(call("whoami", number=n) for n in range(10)))
    harness = Harness(boss(child, limits=Limits(timeout_s=50)), tools={"whoami": slowly})
    run = harness.run_sync("Go.", context={"region": "north"})

    assert run.stop.reason == "timeout"
    assert [each.status in ("failed", "cancelled") for each in children(harness, run)] == [True]
    assert len(harness.calls) <= 4
