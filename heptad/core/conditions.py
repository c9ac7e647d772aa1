"""The one expression language: CEL, which has no side effects and a budget of 10,000 iterations."""

from functools import lru_cache
from typing import Any

from cel_expr_python import cel

from heptad.core.values import Json
from heptad.errors import DefinitionError

BEFORE_CALL = ("tool", "args", "user", "context", "results")
AFTER_CALL = (*BEFORE_CALL, "result", "error", "attempt")


@lru_cache(maxsize=4096)
def compiled(source: str, names: tuple[str, ...]) -> Any:
    environment = cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN))
    try:
        expression = environment.compile(source)
    except RuntimeError as error:
        cause = str(error).removeprefix("INVALID_ARGUMENT: ERROR: <input>:").splitlines()[0]
        raise DefinitionError(f"Mend the condition {source!r}: {cause}. It may use {', '.join(names)}.") from None
    if expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
        raise DefinitionError(f"The condition {source!r} must be true or false. Compare it with something.")
    return expression


def holds(source: str, facts: Json) -> bool | None:
    """None when it cannot be told, as with a missing field. Each caller then takes its own safe side."""
    expression = compiled(source, tuple(facts))
    try:
        verdict = expression.eval(data=facts).value()
    except (RuntimeError, OverflowError):
        return None
    return verdict if isinstance(verdict, bool) else None
