"""Choose memory: what the model is shown of the conversation, and what a run leaves to it."""

from collections.abc import Sequence

from heptad.core.decisions.tools import offer
from heptad.core.rules import Rules
from heptad.core.state import RunState, Turn
from heptad.core.values import Message, Prompt


def prompt(state: RunState, rules: Rules, history: Sequence[Turn]) -> Prompt:
    instructions = rules.definition.instructions
    messages: list[Message] = [{"role": "system", "content": instructions}] if instructions else []
    for turn in history:
        messages += turn.messages
    messages += state.messages
    return Prompt(messages, offer(state, rules))


def as_turn(state: RunState) -> Turn:
    """A guard passes from turn to turn, until a person has approved a call of its tool and that call went well."""
    cleared = {
        step.via
        for step in state.steps.values()
        if "approval" in step.passed and step.succeeded and step.via in (state.began.guarded if state.began else ())
    }
    cleared -= {step.via for step in state.steps.values() if step.in_doubt}
    return Turn(state.messages, tuple(sorted(state.guarded - cleared)))
