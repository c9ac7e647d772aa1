"""What a new version must keep, so that it can share conversations and callers with the old one."""

from collections.abc import Iterator

from heptad.core.definition import Contract, Definition
from heptad.core.values import Json
from heptad.tools.compat import incompatibility


def obstacles(old: Definition, new: Definition) -> Iterator[str]:
    if old.version == new.version:
        yield f"Both are version {old.version}. Give the new one another version=, under which its signals are counted."
    contracts = {contract.name: contract for contract in new.contracts if contract.offered}
    for contract in old.contracts:
        if not contract.offered:
            continue
        if contract.name not in contracts:
            if not contract.service:  # Heptad's own come and go with the agent's settings
                yield f"Tool {contract.name} is gone, yet conversations may call it again. Keep it, or use --now."
        elif why := incompatibility(contract, contracts[contract.name]):
            yield f"Tool {contract.name} no longer serves its old calls: {why}."
    if (old.output_schema is None) != (new.output_schema is None):
        yield "One answers with text, and the other with an output type."
    elif why := incompatibility(_as_contract(old), _as_contract(new)):
        yield f"Its context or output type would break callers: {why}."
    for name in old.inputs.keys() - new.inputs.keys() if new.inputs else ():
        yield f"It no longer takes the input {name}."
    if old.memory and old.memory.long_term:
        kept = new.memory.lifetimes if new.memory and new.memory.long_term else {}
        if lost := sorted(old.memory.lifetimes.keys() - kept.keys()):
            yield f"It no longer knows what was remembered as: {', '.join(lost)}."


def _as_contract(definition: Definition) -> Contract:
    """To its callers an agent is a tool, which takes a context and gives an output."""
    context: Json = definition.context_schema or {"type": "object"}
    return Contract(
        name="", description="", effect="read", input_schema=context, output_schema=definition.output_schema
    )
