"""The message that asks an executor for one attempt at a tool."""

from typing import Any

from heptad.core.values import Json, Record


class Call(Record, frozen=True):
    tool: str
    arguments: Json
    tenant: str
    run: str
    position: int  # in the run's journal; with tenant and run, the attempt's id
    key: str  # the same for every attempt at one step, and for that step's hooks
    user: str | None = None
    conversation: str | None = None
    context: Json | None = None
    ref: str = ""  # the model's own id for the call: not unique, so only a label
    result: Any = None  # for an undo hook, what the step gave
    fresh: bool = False  # no cached result will do
    config: int = 0  # the version that the run began with
    definition: str = ""  # this and the next two are for services, which serve every agent
    app: str = ""
    deployment: str = ""


def model_tool(index: int) -> str:
    """The hidden tool that serves an agent's model, where that is Python code."""
    return f"_model_{index}"
