"""The built-in tool with which a model reads on in a result that was cut short."""

from collections.abc import Awaitable, Callable
from typing import Any

from heptad.core.decisions.tools import refused
from heptad.core.preview import page
from heptad.core.state import RunState
from heptad.core.values import Json, Outcome


async def read_result(state: RunState, arguments: Json, load_blob: Callable[[str, str], Awaitable[Any]]) -> Outcome:
    cut = {step.ref: step.outcome for step in state.steps.values() if step.outcome and step.outcome.shown}
    outcome = cut.get(arguments["call_id"])
    if outcome is None:
        return Outcome(error=refused("bad_arguments", f"The results that were cut short are: {', '.join(cut)}."))
    whole = await load_blob(state.request.tenant, outcome.blob) if outcome.blob else outcome.value
    try:
        return Outcome(page(whole, arguments.get("path", ""), int(arguments.get("offset", 0))))
    except ValueError as error:
        return Outcome(error=refused("bad_arguments", str(error)))
