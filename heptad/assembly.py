"""From what a user lists as an agent's tools to its contracts, with every mistake found before anything runs."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import msgspec
from pydantic import PydanticUserError, TypeAdapter, ValidationError

from heptad.core.calls import model_tool
from heptad.core.conditions import OF_RUN
from heptad.core.definition import Contract, Definition
from heptad.core.memory_tools import memory_contracts
from heptad.core.routing_tools import routing_contracts
from heptad.core.rules import PAGER, RESERVE
from heptad.core.values import Json
from heptad.core.verify import TYPE_CHECK
from heptad.errors import DefinitionError
from heptad.llm.function import FunctionModel
from heptad.llm.model import Model
from heptad.tools import AnyTool, Tool, Toolset, tool
from heptad.tools.options import valid_name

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
    validators: tuple[str, ...]


def assemble(
    models: Sequence[Model],
    tools: Iterable[ToolLike],
    cleanup: Iterable[Callable[..., Any]],
    validators: Iterable[Callable[..., Any]],
    output_type: Any,
) -> Parts:
    from heptad.agent import Agent

    contracts: dict[str, Contract] = {PAGER.name: PAGER, RESERVE.name: RESERVE}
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
    checks = _validator_tools(validators, output_type)
    for each in (
        *hooks,
        *checks,
        *(m.as_tool(model_tool(i)) for i, m in enumerate(models) if isinstance(m, FunctionModel)),
    ):
        add_code(each, offered=False)
    while needed := [need for each in code.values() for need in each.needs if code.get(need.name) is not need]:
        add_code(needed[0], offered=False)

    del contracts[PAGER.name], contracts[RESERVE.name]
    _check_executors(code.values())
    return Parts(tuple(contracts.values()), code, children, tuple(h.name for h in hooks), tuple(c.name for c in checks))


def with_service_tools(definition: Definition) -> Definition:
    added = (*memory_contracts(definition), *routing_contracts(definition))
    for name in {each.name for each in added} & {each.name for each in definition.contracts}:
        raise DefinitionError(f"{name} is the name of a built-in tool of this agent. Rename yours with name=.")
    return msgspec.structs.replace(definition, contracts=(*definition.contracts, *added))


def output_schema(output_type: Any) -> Json:
    try:
        return TypeAdapter(output_type).json_schema()
    except PydanticUserError as error:
        raise DefinitionError(f"output_type must be a pydantic model, or a type that pydantic knows: {error}") from None


def checked(record: T) -> T:
    """Records check their fields only when they are read, so write this one out and read it back."""
    try:
        return msgspec.json.decode(msgspec.json.encode(record), type=type(record))
    except (msgspec.ValidationError, TypeError, UnicodeEncodeError) as error:
        raise DefinitionError(f"a setting is wrong: {error}") from None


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
    below = child.definition.contracts
    own = {each.name for each in below if each.offered and each.effect != "read" and each.served_by == "code"}
    writes = own.union(*(each.writes for each in below))
    return Contract(
        name=child.name,
        description=description,
        effect="read",
        input_schema=schema,
        served_by="agent",
        writes=tuple(sorted(writes)),
    )


def _cleanup_tool(index: int, function: Callable[..., Any]) -> AnyTool:
    if not isinstance(function, Tool):
        function = tool(function, effect="idempotent", name=f"_cleanup_{index}", description="Clean up after a run.")
    if function.contract.input_schema.get("required") or function.contract.effect == "write":
        raise DefinitionError("a cleanup hook takes only `ctx: RunContext`, and must be safe to repeat.")
    return function


def _validator_tools(validators: Iterable[Callable[..., Any]], output_type: Any) -> list[AnyTool]:
    """Those given as plain functions share one executor."""
    shared, checks = Toolset("_checks"), []
    if output_type is not None and "'function-" in repr(TypeAdapter(output_type).core_schema):
        checks.append(shared.add(tool(_type_check(output_type), effect="read", name=TYPE_CHECK, description="Check.")))
    for index, function in enumerate(validators):
        if not isinstance(function, Tool):
            name = valid_name(getattr(function, "__name__", "")).strip("_")
            name = f"validator_{index}" if name in ("", "lambda") else name
            function = shared.add(tool(function, effect="read", name=name, description="Check.", output_schema=None))
        for name in function.contract.input_schema.get("properties", {}).keys() - {"output", *OF_RUN}:
            raise DefinitionError(
                f"validator {function.name} takes {name}. It may take ctx, output, {', '.join(OF_RUN)}."
            )
        if function.contract.effect != "read":
            raise DefinitionError(f'validator {function.name} must have effect="read".')
        checks.append(function)
    return checks


def _type_check(output_type: Any) -> Callable[[Any], bool | str]:
    """A JSON Schema cannot say what a type's own validators do."""

    def check(output: Any) -> bool | str:
        try:
            TypeAdapter(output_type).validate_json(msgspec.json.encode(output))
        except ValidationError as error:
            return "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        return True

    return check


def _check_executors(tools: Iterable[AnyTool]) -> None:
    homes: dict[str, object] = {}
    for each in tools:
        if homes.setdefault(each.executor, each.toolset or each) is not (each.toolset or each):
            raise DefinitionError(f"two toolsets, or a toolset and a tool, are named {each.executor}. Rename one.")
