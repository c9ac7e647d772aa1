"""The tools that the memory service gives an agent. None takes an entity: the runtime chooses that."""

from heptad.core.definition import Contract, Definition, Effect, Retry
from heptad.core.memory_policy import FACT, PREFERENCE
from heptad.core.values import Json

MAX_NAME_CHARS = 200
MAX_OBJECT_CHARS = 2000


def _text(description: str, longest: int = MAX_NAME_CHARS) -> Json:
    return {"type": "string", "maxLength": longest, "description": description}


_FACT = {
    "subject": _text('"user", or a name or id'),
    "predicate": _text("such as lives_in"),
    "object": _text("the value", MAX_OBJECT_CHARS),
}
_QUERY = {"query": _text("words to search for", MAX_OBJECT_CHARS)}
_DAYS = {"days": {"type": "number", "exclusiveMinimum": 0, "maximum": 36500, "description": "how far back"}}


def _contract(
    name: str, description: str, effect: Effect, properties: Json, *required: str, timeout_s: float = 30.0
) -> Contract:
    return Contract(
        name=name,
        description=description,
        effect=effect,
        input_schema={
            "type": "object",
            "properties": properties,
            "required": list(required),
            "additionalProperties": False,
        },
        timeout_s=timeout_s,
        retry=Retry(retries=2),
        served_by="service",
        service="memory",
    )


def memory_contracts(definition: Definition) -> tuple[Contract, ...]:
    if (memory := definition.memory) is None:
        return ()
    contracts = []
    if memory.long_term:
        meanings = f"{PREFERENCE}: lasting, about the user. {FACT}: lasting, true for everyone. Others expire."
        written = _FACT | {
            "category": {"type": "string", "enum": list(memory.lifetimes), "description": meanings},
            "replace": {"type": "boolean", "description": "earlier values are no longer true"},
        }
        finds = "Find what was remembered, by exact subject, predicate or object, or by query."
        contracts += [
            _contract("remember", "Keep a fact for later conversations.", "idempotent", written, *_FACT, "category"),
            _contract("recall", finds, "read", _FACT | _QUERY | _DAYS),
            _contract("forget", "Delete what was remembered.", "idempotent", _FACT, "subject", "predicate"),
        ]
    if memory.analysis:
        analyses = "Counts and trends over all that was ever remembered, expired too. Slow: try recall first."
        wanted = {name: _FACT[name] for name in ("subject", "predicate")} | _QUERY | _DAYS
        contracts.append(_contract("analyze_history", analyses, "read", wanted, timeout_s=300.0))
    if memory.knowledge:
        searches = "Search the documents. Cite the source of each passage that you use."
        contracts.append(_contract("search_knowledge", searches, "read", _QUERY, "query"))
    return tuple(contracts)
