"""The tools that the router gives an agent."""

from heptad.core.definition import Contract, Definition


def routing_contracts(definition: Definition) -> tuple[Contract, ...]:
    return ()
