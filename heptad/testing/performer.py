"""Makes an agent's calls in this process: to its models, its tools or their stand-ins, and services."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from heptad.agent import Agent
from heptad.core.calls import Call, model_tool
from heptad.core.values import Failure, Json, Outcome, Prompt, Reply
from heptad.llm.function import FunctionModel
from heptad.llm.model import Model
from heptad.tools import AnyTool, Tool, Toolbox
from heptad.tools.results import plain
from heptad.tools.signature import Signature

Service = Callable[[Call], Any]


class ToolCall(NamedTuple):
    """A call that passed every guard and reached its tool. It equals the tuple `(tool, arguments)`."""

    tool: str
    arguments: Json


class Performer:
    def __init__(self, agent: Agent, models: Sequence[Model], stand_ins: Mapping[str, Any]) -> None:
        """The last of `models` also replaces any further ones that the agent has."""
        own = {id(model): copy.copy(model) for model in models or agent.models}
        chain = [own[id(model)] for model in models or agent.models]
        self._models = [chain[min(index, len(chain) - 1)] for index in range(len(agent.models))]
        coded = [m.as_tool(model_tool(i)) for i, m in enumerate(self._models) if isinstance(m, FunctionModel)]
        replaced = [_stand_in(tool, stand_ins[name]) for name, tool in code_of(agent).items() if name in stand_ins]
        self._toolbox = Toolbox([*agent.parts.code.values(), *coded, *replaced], agent.context_type)

    async def ask(self, index: int, call: Call, prompt: Prompt) -> Reply | Failure:
        model = self._models[index]
        if isinstance(model, FunctionModel):
            outcome = await self._toolbox.call(call)
            return outcome.error or msgspec.convert(outcome.value, Reply)
        from heptad.llm.clients import client_for

        client = client_for(model.spec, model.key())
        try:
            return await client.complete(prompt)
        finally:
            await client.close()

    async def call(self, call: Call) -> Outcome:
        """The tool gets its own copy of the arguments, as it does from another process."""
        return await self._toolbox.call(msgspec.json.decode(msgspec.json.encode(call), type=Call))

    async def close(self) -> None:
        await self._toolbox.close()


def code_of(agent: Agent) -> dict[str, AnyTool]:
    return {each.name: each for tool in agent.parts.code.values() for each in (tool, *tool.hooks)}


async def consult(services: Mapping[str, Service], name: str, call: Call) -> Outcome:
    if name not in services:
        return Outcome(error=Failure("transient", "unavailable", f"The harness was given no {name} in services=."))
    value = services[name](call)
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, Failure):
        return Outcome(error=value)
    return value if isinstance(value, Outcome) else Outcome(plain(value))


def _stand_in(tool: AnyTool, given: Any) -> AnyTool:
    """It keeps the tool's contract, and leaves out its resources and sandbox."""

    def constant() -> Any:
        if isinstance(given, Exception):
            raise given
        return given

    function = given.function if isinstance(given, Tool) else given if callable(given) else constant
    names = list(tool.contract.input_schema.get("properties", ()))
    made = Tool(function, tool.signature.for_hook(Signature.of(function), names), tool.contract)
    made.error_rule = tool.error_rule
    if tool.owner is not tool:
        made.owner = Tool(tool.owner.function, tool.owner.signature, tool.owner.contract)
    return made
