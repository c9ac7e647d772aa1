"""From what a user lists as an agent's tools to its contracts, with every mistake found before anything runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from heptad.core.calls import model_tool
from heptad.core.conditions import AFTER_CALL, BEFORE_CALL, compiled
from heptad.core.definition import Contract, Handler
from heptad.core.rules import PAGER
from heptad.core.values import Json
from heptad.errors import DefinitionError
from heptad.llm.function import FunctionModel
from heptad.llm.model import Model
from heptad.tools import AnyTool, Tool, Toolset, tool

if TYPE_CHECKING:
    from heptad.agent import Agent

T = TypeVar("T")
ToolLike: TypeAlias = "AnyTool | Toolset | Agent | Contract | Iterable[AnyTool]"


def _one_text(name: str, description: str) -> Json:
    properties = {name: {"type": "string", "minLength": 1, "description": description}}
    return {"type": "object", "properties": properties, "required": [name], "additionalProperties": False}


ask_user = Contract(
    name="ask_user",
    description="Ask the user for something that you need, and wait for the answer.",
    effect="read",
    input_schema=_one_text("question", "What to ask."),
    served_by="person",
)


class Parts(NamedTuple):
    contracts: tuple[Contract, ...]
    code: dict[str, AnyTool]  # by name; hooks go with their tools
    children: "dict[str, Agent]"
    cleanup: tuple[str, ...]


def assemble(
    models: Sequence[Model],
    tools: Iterable[ToolLike],
    cleanup: Iterable[Callable[..., Any]],
    handlers: Sequence[Handler],
) -> Parts:
    from heptad.agent import Agent

    if not models:
        raise DefinitionError("model= is empty. Give a Model.")
    contracts: dict[str, Contract] = {PAGER.name: PAGER}
    code: dict[str, AnyTool] = {}
    children: dict[str, Agent] = {}

    def add(contract: Contract) -> None:
        if contract.name in contracts:
            raise DefinitionError(f"two tools are named {contract.name}. Rename one with name=.")
        contracts[contract.name] = contract

    def add_code(each: AnyTool, offered: bool) -> None:
        if code.get(each.name) is not each:
            code[each.name] = each
            add(msgspec.structs.replace(each.contract, offered=offered))
            for hook in each.hooks:
                add(hook.contract)

    for each in _flattened(tools):
        if isinstance(each, Tool):
            add_code(each, offered=True)
        elif isinstance(each, Agent):
            children[each.name] = each
            add(_as_contract(each))
        else:
            add(each)
    hooks = [_cleanup_tool(index, function) for index, function in enumerate(cleanup)]
    for each in (*hooks, *(m.as_tool(model_tool(i)) for i, m in enumerate(models) if isinstance(m, FunctionModel))):
        add_code(each, offered=False)
    while needed := [need for each in code.values() for need in each.needs if code.get(need.name) is not need]:
        add_code(needed[0], offered=False)

    del contracts[PAGER.name]
    for contract in contracts.values():
        _check_contract(contract, contracts)
    check_handlers(handlers)
    _check_executors(code.values())
    return Parts(tuple(contracts.values()), code, children, tuple(hook.name for hook in hooks))


def checked(record: T) -> T:
    """Records check their fields only when they are read, so write this one out and read it back."""
    try:
        return msgspec.json.decode(msgspec.json.encode(record), type=type(record))
    except (msgspec.ValidationError, TypeError, UnicodeEncodeError) as error:
        raise DefinitionError(f"a setting is wrong: {error}") from None


def check_handlers(handlers: Iterable[Handler]) -> None:
    for handler in handlers:
        if not isinstance(handler, Handler):
            raise DefinitionError(f"handlers= takes Handler objects, not {handler!r}.")
        compiled(handler.when, AFTER_CALL)


def _flattened(tools: Iterable[ToolLike]) -> "Iterator[AnyTool | Agent | Contract]":
    from heptad.agent import Agent

    for each in [tools] if isinstance(tools, Tool | Agent) else tools:
        if isinstance(each, Tool | Agent) or each is ask_user:
            yield each
        elif isinstance(each, Toolset | list | tuple):
            yield from _flattened(each)
        else:
            name = getattr(each, "__name__", repr(each))
            raise DefinitionError(f'{name} is not a tool. Put @tool(effect="read"), "idempotent" or "write" above it.')


def _as_contract(child: "Agent") -> Contract:
    description = child.description or child.definition.instructions.strip().partition("\n")[0]
    if not description or not child.name.isascii():
        raise DefinitionError(f"to be a tool, agent {child.name} needs a description= and a name in ASCII.")
    schema = _one_text("goal", "The whole task. The agent sees nothing else of this conversation.")
    return Contract(name=child.name, description=description, effect="read", input_schema=schema, served_by="agent")


def _cleanup_tool(index: int, function: Callable[..., Any]) -> AnyTool:
    if not isinstance(function, Tool):
        function = tool(function, effect="idempotent", name=f"_cleanup_{index}", description="Clean up after a run.")
    if function.contract.input_schema.get("required") or function.contract.effect == "write":
        raise DefinitionError("a cleanup hook takes only `ctx: RunContext`, and must be safe to repeat.")
    return function


def _check_contract(contract: Contract, contracts: dict[str, Contract]) -> None:
    for condition in (contract.precondition, contract.approval):
        if isinstance(condition, str):
            compiled(condition, BEFORE_CALL)
    if contract.verify_that:
        compiled(contract.verify_that, (*BEFORE_CALL, "result"))
    if contract.fallback and contracts[contract.fallback].effect != contract.effect:
        raise DefinitionError(f"{contract.name} and its fallback {contract.fallback} must have the same effect.")


def _check_executors(tools: Iterable[AnyTool]) -> None:
    homes: dict[str, object] = {}
    for each in tools:
        if homes.setdefault(each.executor, each.toolset or each) is not (each.toolset or each):
            raise DefinitionError(f"two toolsets, or a toolset and a tool, are named {each.executor}. Rename one.")
