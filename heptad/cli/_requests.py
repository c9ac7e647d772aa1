"""From a command's options to the agent and the request that they mean."""

from pathlib import Path

import msgspec

from heptad.agent import Agent
from heptad.cli._shared import read_fields
from heptad.core.goals import Goal
from heptad.core.values import Json
from heptad.errors import BadRequest
from heptad.runtime.requests import from_python


def context_for(agent: Agent, given: list[str] | None) -> Json | None:
    declared = (agent.definition.context_schema or {}).get("properties", {})
    texts = [
        name
        for name, schema in declared.items()
        if any(choice.get("type") == "string" for choice in (schema, *schema.get("anyOf", ())))
    ]
    return read_fields(given, texts) if given else None


def goal_for(
    agent: Agent,
    text: str | None,
    file: Path | None,
    constraints: list[str],
    success: list[str],
    preferences: list[str],
    inputs: list[str],
) -> str | Goal:
    """The text and the options add to the file, and win over it."""
    if not (file or (text and text.strip())):
        raise BadRequest('Say what to do: heptad run APP "Where is my order?", or give --goal FILE.')
    if text and not (file or constraints or success or preferences or inputs):
        return text
    if file:
        from heptad.yaml_files import read_yaml

        goal = read_yaml(file, Goal)
    else:
        goal = Goal(text or "")
    texts = [name for name, each in agent.definition.inputs.items() if each.type in ("text", "date")]
    goal = Goal(
        text or goal.objective,
        (*goal.constraints, *constraints),
        read_fields(preferences) or goal.preferences,
        (*goal.success, *success),
        goal.inputs | read_fields(inputs, texts),
    )
    return from_python(Goal, **msgspec.structs.asdict(goal))
