"""How replies and outcomes read as messages, such that any server accepts them back."""

import msgspec

from heptad.core.events import Planned
from heptad.core.preview import MASK
from heptad.core.state import RunState, Step
from heptad.core.values import Json, Message, as_text

MAX_ARGUMENT_NESTING = 64


def parse_arguments(text: str) -> Json | None:
    """None when the text is not a JSON object. Nothing is repaired; servers send no text for no arguments."""
    try:
        arguments = msgspec.json.decode(text) if text.strip() else {}
    except (msgspec.DecodeError, RecursionError):
        return None
    if not isinstance(arguments, dict):
        return None
    return None if text.count("{") + text.count("[") > MAX_ARGUMENT_NESTING and too_deep(arguments) else arguments


def too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_ARGUMENT_NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return bool(level)


def assistant_message(state: RunState, reply: Message) -> Message:
    """The reply as it was, but with call ids that are unique and arguments that parse."""
    if "tool_calls" not in reply:
        return reply if reply.get("content") else {**reply, "content": "(empty)"}
    used = {step.ref for step in state.steps.values()}
    calls = []
    for index, call in enumerate(reply["tool_calls"]):
        if not call["id"] or call["id"] in used:
            call = {**call, "id": f"call_{state.version}_{index}"}
        used.add(call["id"])
        function = call["function"]
        if not function["arguments"].strip() or parse_arguments(function["arguments"]) is None:
            call = {**call, "function": {**function, "arguments": "{}"}}
        calls.append(call)
    return {**reply, "tool_calls": calls}


def exchange(steps: list[Step]) -> list[Message]:
    """The results of some settled steps. A plan's steps had no reply that asked for them, so they are given one."""
    results = [
        {"role": "tool", "tool_call_id": step.ref, "content": _content(step)} for step in steps if step.is_action
    ]
    calls = [
        {"id": step.ref, "type": "function", "function": {"name": step.plan.tool, "arguments": _arguments(step)}}
        for step in steps
        if step.plan.by == "plan"
    ]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results] if calls else results


def without_context(plan: Planned, arguments: Json) -> Json:
    """A validator or a playbook's step may take the run's context, which is never shown."""
    if plan.by == "runtime" and "context" in arguments:
        arguments = arguments | {"context": MASK}
    return arguments | dict.fromkeys(plan.from_context, MASK) if plan.from_context else arguments


def _arguments(step: Step) -> str:
    return as_text(without_context(step.plan, step.arguments))


def tell(state: RunState, note: str) -> None:
    last = state.messages[-1]
    if last["role"] == "assistant":
        state.messages.append({"role": "user", "content": annotated("", note)})
    else:  # some chat templates accept only the assistant after a tool
        state.messages[-1] = {**last, "content": annotated(last["content"], note)}


def _content(step: Step) -> str:
    outcome = step.outcome
    assert outcome is not None
    notes = []
    if outcome.error is None:
        text = outcome.shown or as_text(outcome.value)
    else:
        text = as_text({"error": {"code": outcome.error.code, "message": outcome.error.message}})
        if step.in_doubt:
            notes.append("This may or may not have taken effect. Do not try it again.")
        elif step.touched and step.effect == "idempotent":
            notes.append("This may have taken effect. It is safe to try again, with exactly the same arguments.")
    if outcome.degraded:
        notes.append(f"Degraded: {outcome.degraded}")
    if outcome.age_s:
        notes.append(f"This result is {outcome.age_s:.0f} s old.")
    if step.plan.same_as:
        notes.append("This call was identical to an earlier one of the same turn, so the two ran once.")
    if step.arguments is not step.plan.arguments:
        notes.append(f"A reviewer changed the arguments to {_arguments(step)}.")
    return annotated(text, " ".join(notes)) if notes else text


def annotated(text: str, note: str) -> str:
    return f"{text}\n\n[Runtime] {note}".lstrip()
