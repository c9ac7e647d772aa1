"""Choose memory: what the model is shown of the conversation, and what a run leaves to it."""

from collections.abc import Iterator, Sequence

from heptad.core import routing
from heptad.core.decisions.tools import offer
from heptad.core.events import Asked, Event, Sought
from heptad.core.rules import Rules
from heptad.core.state import Advice, RunState, Turn
from heptad.core.values import Json, Message, Prompt, as_text


def prompt(state: RunState, rules: Rules, history: Sequence[Turn], row: Asked | None = None) -> Prompt:
    instructions = _instructions(state, rules)
    messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
    for turn in history:
        messages += turn.messages
    messages += state.messages
    reflection = rules.definition.reflection
    logprobs = reflection is not None and (reflection.confirm_below, reflection.review_below) != (None, None)
    return Prompt(messages, offer(state, rules), logprobs, row.temperature if row else None)


def _instructions(state: RunState, rules: Rules) -> str:
    definition = rules.definition
    if not (definition.role or definition.output_schema):
        return definition.instructions
    parts = [definition.instructions]
    if role := definition.role:
        parts.append(role.states[role.locate(state.standing).state].instructions)
    if definition.output_schema:
        parts.append(f"Your final answer must be JSON alone, and fit this schema: {as_text(definition.output_schema)}")
    return "\n\n".join(filter(None, parts))


def as_turn(state: RunState) -> Turn:
    """A guard passes from turn to turn, until a person has approved a call of its tool and that call went well."""
    cleared = {
        step.via
        for step in state.steps.values()
        if "approval" in step.passed and step.succeeded and step.via in (state.began.guarded if state.began else ())
    }
    cleared -= {step.via for step in state.steps.values() if step.in_doubt}
    notes = {"router": carried} if (carried := routing.carry(state)) else {}
    return Turn(state.messages, tuple(sorted(state.guarded - cleared)), state.standing, notes)


def applies(rules: Rules) -> bool:
    return False


def seek(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    yield from ()


def question(state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
    return row.about


def heed(state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]:
    yield from ()


def relevance(state: RunState) -> float | None:
    return None
