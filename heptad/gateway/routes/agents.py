"""The agents that are served here, and their conversations."""

from heptad.errors import NotFound
from heptad.gateway.routing import Call, PageSize, Query, Route
from heptad.runtime.operations import AgentView, ConversationView, Items, ToolView, TurnView
from heptad.runtime.requests import Label
from heptad.store.history import read_turns
from heptad.store.store import conversation_key


class ConversationQuery(Query, frozen=True):
    user: Label | None = None
    limit: PageSize = 100


async def list_agents(call: Call, _: None) -> Items[AgentView]:
    """The agents that are served here."""
    return Items([await _agent(call, name) for name in call.served.plan.agents])


async def get_agent(call: Call, _: None) -> AgentView:
    """An agent's version, tools and types."""
    return await _agent(call, call.path["agent"])


async def get_conversation(call: Call, query: ConversationQuery) -> ConversationView:
    """A conversation's latest turns, oldest first. Give the `user` that its runs had."""
    name, redactor = call.path["conversation"], await call.served.runs.redactor()
    total, turns = await read_turns(call.store, conversation_key(call.tenant, query.user, name), query.limit)
    if not total:
        raise NotFound(f"No run of conversation {name!r} has ended. If its runs had a `user`, give that too.")
    shown = []
    for number, turn in enumerate(turns, total - len(turns)):
        first, last = turn.messages[0], turn.messages[-1]
        answer = last.get("content") if last["role"] == "assistant" and not last.get("tool_calls") else None
        asked = first["content"].partition("\n\n[Runtime]")[0]
        shown.append(TurnView(number, redactor.text(asked), redactor.value(answer)))
    return ConversationView(name, query.user, total, shown)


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
