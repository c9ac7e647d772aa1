"""Choose tools: what the model is offered, and which of its calls become steps."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from heptad.core.events import Event, Planned, Settled
from heptad.core.routing import on_offer
from heptad.core.routing_tools import FIND
from heptad.core.rules import PAGER, Rules, as_function
from heptad.core.state import RunState
from heptad.core.transcript import parse_arguments
from heptad.core.values import Failure, Json, Outcome, Reply, call_digest, digest

CUT_OFF = ("length", "content_filter")
_CALL_MARKUP = re.compile(r"<tool_call>|<function=|<\|python_tag\|>|\[TOOL_CALLS\]|<｜tool▁call|<｜DSML｜")
_QUOTED_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_MAX_NAMES_LISTED = 40


def offer(state: RunState, rules: Rules) -> list[Json]:
    if rules.routes or rules.definition.role:
        tools = [rules.offered.get(name) or as_function(rules.contracts[name]) for name in on_offer(state, rules)]
    else:
        tools = list(rules.offered.values())
    return [*tools, as_function(PAGER)] if state.truncated else tools


def fault_in_answer(reply: Reply, rules: Rules) -> str | None:
    """Why a reply with no calls is not an answer, if it is not."""
    text = reply.message.get("content") or ""
    if reply.finish in CUT_OFF:
        return f"The reply was cut off ({reply.finish}). Answer again, more briefly."
    if not text.strip():
        return "The reply was empty. Call a tool or answer the user."
    markup = _CALL_MARKUP.search(text) and _CALL_MARKUP.search(_QUOTED_CODE.sub("", text))
    if markup and any(name in markup.string[markup.end() :] for name in rules.offered):
        return (
            "A tool call arrived as plain text and was not run. Use the tool-calling interface. If this goes on, the "
            "server lacks its tool parser (vLLM: --enable-auto-tool-choice --tool-call-parser; llama.cpp: --jinja)."
        )
    return None


def plan(state: RunState, rules: Rules, reply: Reply, now: int) -> Iterator[Event]:
    """Every call becomes a step, so that each gets a result. Those that fail a firewall are settled at once."""
    since_effect: dict[str, int] = {}  # calls may merge only when nothing could have changed between them
    several = len(reply.message["tool_calls"]) > 1
    doubt = None if reply.confidence is None else _unconfirmed(state, rules, reply)
    for call in reply.message["tool_calls"]:
        name, text = call["function"]["name"], call["function"]["arguments"]
        arguments = None if reply.finish in CUT_OFF else parse_arguments(text)
        step = state.version
        if refusal := _refusal(state, rules, name, arguments, text, reply.finish) or doubt:
            yield Planned(now, name, arguments or {})
            yield Settled(now, step, Outcome(error=refusal), "firewall")
            continue
        assert arguments is not None
        effect = rules.contracts[name].effect
        action = digest((name, arguments)) if several else ""
        twin = since_effect.get(action)
        if twin is None:
            if effect != "read":
                since_effect.clear()
            since_effect[action] = step
        planned = Planned(now, name, arguments, effect, handoff=rules.contracts[name].handoff, same_as=twin)
        yield under_earlier_key(state, rules, planned) if state.unfinished else planned


def refused(code: str, message: str) -> Failure:
    return Failure("refused", code, message, unapplied=True)


def _refusal(
    state: RunState, rules: Rules, name: str, arguments: Json | None, text: str, finish: str
) -> Failure | None:
    if finish in CUT_OFF:
        return refused("malformed_arguments", f"The reply was cut off ({finish}), so no call was run. Be briefer.")
    if (
        name not in rules.offered
        and not (name == PAGER.name and state.truncated)
        and not (name == FIND and rules.routes)
    ):
        names = ", ".join(tool["function"]["name"] for tool in offer(state, rules)[:_MAX_NAMES_LISTED]) or "none"
        return refused("unknown_tool", f"There is no tool named {name[:100]!r}. The tools are: {names}.")
    if arguments is None:
        quoted = "" if rules.sensitive else f" Received: {text[:200]}"
        return refused("malformed_arguments", f"The arguments must be one complete JSON object.{quoted}")
    if fault := rules.check_arguments(name, arguments):
        return refused("bad_arguments", fault)
    return None


def _unconfirmed(state: RunState, rules: Rules, reply: Reply) -> Failure | None:
    """A choice that the model was unsure of runs only once it has made that choice twice."""
    floor = rules.definition.reflection.confirm_below if rules.definition.reflection else None
    if floor is None or reply.confidence is None or reply.confidence >= floor:
        return None
    before = {step.plan.tool for turn in state.turns[-2:-1] for step in turn if step.error_code == "unconfirmed"}
    if before.issuperset(call["function"]["name"] for call in reply.message["tool_calls"]):
        return None
    return refused("unconfirmed", "Not run yet. Check that this is the right tool. If it is, call it again.")


def under_earlier_key(state: RunState, rules: Rules, planned: Planned) -> Planned:
    """A call that repeats an unfinished one takes over its key, unless another step is doing so."""
    if planned.effect != "idempotent" or planned.same_as:
        return planned
    call = call_digest(planned.tool, planned.arguments)
    taken = {step.plan.key for step in state.open_steps if step.phase != "settled"}
    for each in state.unfinished:
        if call in each.calls and each.key not in taken:
            fell_back = each.via != planned.tool and each.via in rules.contracts
            return replace(planned, key=each.key, via=each.via if fell_back else None)
    return planned
