"""A stub model for load tests, and an agent to go with it, so that the runtime can be measured by itself."""

import copy
from collections.abc import Sequence

import msgspec

from heptad.agent import Agent
from heptad.core.values import Json, Message
from heptad.llm.model import Model
from heptad.testing.model_server import ModelServer
from heptad.testing.models import call
from heptad.tools import Toolset

Calls = Sequence[tuple[str, Json]]
SAMPLE_CALLS: Calls = [("get_order", {"order_id": "ORD-1"}), ("open_ticket", {"order_id": "ORD-1"})]

_tools = Toolset("sample")


@_tools.tool(effect="read")
async def get_order(order_id: str) -> Json:
    """Look up an order."""
    return {"order_id": order_id, "status": "shipped", "days_late": 3}


@_tools.tool(effect="write")
async def open_ticket(order_id: str) -> Json:
    """Open a support ticket. This one is thrown away."""
    return {"ticket": f"T-{order_id}"}


def sample_agent(stub_url: str) -> Agent:
    return Agent("loadtest", model=Model("stub", base_url=stub_url), instructions="Chase late orders.", tools=[_tools])


def stub_model(calls: Calls, latency_s: float, port: int = 0) -> ModelServer:
    """It makes those of the calls whose tool it is offered, one a turn, and then answers."""

    def respond(body: Json) -> str | Message:
        offered = {tool["function"]["name"] for tool in body.get("tools") or ()}
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        for name, arguments in [each for each in calls if each[0] in offered][turn : turn + 1]:
            return call(name, **arguments)
        return "This is the stub model's answer."

    return ModelServer(respond, latency_s=latency_s, port=port, record=False)


def with_stub(agent: Agent, stub_url: str) -> Agent:
    """A copy in which every model, its children's too, is the stub. Being another app, it takes no real run over."""
    stub, stubbed = Model("stub", base_url=stub_url), copy.copy(agent)
    reflector = stub.spec if agent.definition.reflection_model else None
    stubbed.models, stubbed.origin = [stub], agent.origin.with_name(f"{agent.origin.stem}-stubbed")
    stubbed.definition = msgspec.structs.replace(agent.definition, models=(stub.spec,), reflection_model=reflector)
    children = {name: with_stub(child, stub_url) for name, child in agent.parts.children.items()}
    stubbed.parts = agent.parts._replace(children=children)
    return stubbed
