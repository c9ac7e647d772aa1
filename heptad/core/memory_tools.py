"""The tools that the memory service gives an agent."""

from heptad.core.definition import Contract, Definition


def memory_contracts(definition: Definition) -> tuple[Contract, ...]:
    return ()
