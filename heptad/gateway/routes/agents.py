"""The agents that are served here, and their conversations."""

from heptad.gateway.routing import Call, Route
from heptad.runtime.conversations import ConversationQuery, read_conversation
from heptad.runtime.operations import AgentView, ConversationView, Items, ToolView


async def list_agents(call: Call, _: None) -> Items[AgentView]:
    """The agents that are served here."""
    return Items([await _agent(call, name) for name in call.served.plan.agents])


async def get_agent(call: Call, _: None) -> AgentView:
    """An agent's version, tools and types."""
    return await _agent(call, call.path["agent"])


async def get_conversation(call: Call, query: ConversationQuery) -> ConversationView:
    """A conversation's latest turns, oldest first. Give the `user` that its runs had."""
    return await read_conversation(call.served.runs, call.tenant, call.path["conversation"], query.user, query.limit)


async def _agent(call: Call, name: str) -> AgentView:
    definition = await call.store.definition(call.served.target(name).definition)
    tools = [
        ToolView(each.name, each.description, each.effect, bool(each.approval))
        for each in definition.contracts
        if each.offered
    ]
    return AgentView(name, definition.version, tools, definition.context_schema, definition.output_schema)


ROUTES = [
    Route("GET", "/v1/agents", "run", list_agents, None, Items[AgentView]),
    Route("GET", "/v1/agents/{agent}", "run", get_agent, None, AgentView),
    Route("GET", "/v1/conversations/{conversation}", "run", get_conversation, ConversationQuery, ConversationView),
]
