"""The built-in tool with which a model reads on in a result that was cut short."""

from collections.abc import Awaitable, Callable
from typing import Any

from heptad.core.decisions.tools import refused
from heptad.core.preview import CAP, page, steps_of
from heptad.core.state import RunState
from heptad.core.values import Json, Outcome


async def read_result(state: RunState, arguments: Json, load_blob: Callable[[str, str], Awaitable[Any]]) -> Outcome:
    cut = {step.ref: step.outcome for step in state.steps.values() if step.outcome and step.outcome.shown}
    outcome = cut.get(arguments["call_id"])
    if outcome is None:
        return Outcome(error=refused("bad_arguments", f"The results that were cut short are: {', '.join(cut)}."))
    whole = await load_blob(state.request.tenant, outcome.blob) if outcome.blob else outcome.value
    path = arguments.get("path", "")
    try:
        found = page(whole, path, int(arguments.get("offset", 0)), outcome.cap or CAP)
    except ValueError as error:
        return Outcome(error=refused("bad_arguments", str(error)))
    # Masking goes by name, so what lies within a sensitive field must stay under that name.
    sensitive = state.began.sensitive if state.began else ()
    name = next((each for each in steps_of(path) if each in sensitive), None)
    return Outcome(found if name is None else found | {"value": {name: found["value"]}})
