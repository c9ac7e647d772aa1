"""Which of many tools are on offer, and when to ask the router for more."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from heptad.core.definition import Contract
from heptad.core.events import Event, Sought
from heptad.core.learned_policy import version_in_service
from heptad.core.routing_tools import FIND, find, matching
from heptad.core.rules import Rules
from heptad.core.situation import MAX_MESSAGES, situation_of
from heptad.core.state import Advice, RunState, Step, Turn
from heptad.core.values import Json

_MOST_CARRIED = 40  # from one turn of a conversation to the next
_MOST_SHOWN = 100  # servers refuse over 128 tools


class Choice(NamedTuple):
    """The tools that a role's state permits."""

    fixed: list[str]  # always on offer
    routed: dict[str, Contract]  # empty where there are few enough to offer whole


def role_state(state: RunState, rules: Rules) -> str:
    return role.locate(state.standing).state if (role := rules.definition.role) else ""


@lru_cache(maxsize=1024)
def choice_of(rules: Rules, at: str) -> Choice:
    role = rules.definition.role
    permitted = [name for name in rules.offered if role is None or role.allows(at, name)]
    routed = {name: rules.contracts[name] for name in permitted if name in rules.routes}
    if len(routed) <= (rules.definition.routing.above or 0):
        return Choice(permitted, {})
    return Choice([name for name in permitted if name not in routed], routed)


def on_offer(state: RunState, rules: Rules) -> list[str]:
    fixed, routed = choice_of(rules, role_state(state, rules))
    if not routed:
        return fixed
    names = kept(state)
    if any(advice.error for advice in state.advice.get("router", ())):
        names += matching(state.request.input, list(routed.values()))[: rules.definition.routing.offer]
    return [*fixed, FIND, *[name for name in dict.fromkeys(names) if name in routed][-_MOST_SHOWN:]]


def search(state: RunState, rules: Rules, step: Step) -> Json:
    routed = choice_of(rules, role_state(state, rules)).routed
    if not routed:
        return {"now_offered": [], "note": "Every tool that may be used now is on offer."}
    return find(step.arguments, routed, rules.routes, on_offer(state, rules), rules.definition.routing.above or 0)


def carry(state: RunState) -> Json:
    """What was on offer stays on offer in the conversation's next turn."""
    routed = "router" in state.advice or _carried(state) or any(step.via == FIND for step in state.steps.values())
    return {"offered": list(dict.fromkeys(kept(state)))[-_MOST_CARRIED:]} if routed else {}


def _carried(state: RunState) -> list[str]:
    return list(state.began.notes.get("router", {}).get("offered", ())) if state.began else []


def kept(state: RunState) -> list[str]:
    names = _carried(state)
    for advice in state.advice.get("router", ()):
        names += advice.value or ()
    for step in state.steps.values():
        if step.outcome and step.succeeded and step.via == FIND and isinstance(step.outcome.value, dict):
            names += step.outcome.value.get("now_offered", ())
        elif step.is_action and step.error_code != "unknown_tool":
            names.append(step.plan.tool)
    return names


def applies(rules: Rules) -> bool:
    return bool(rules.routes)


def seek(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    """Where people have placed every tool in the tree and no ranker is trained, the model names a path instead."""
    at = role_state(state, rules)
    version = version_in_service(rules.config.models, "router", state.request.tenant, rules.definition.name)
    if choice_of(rules, at).routed and (version or not all(rules.routes.values())) and (why := _why_rank(state, at)):
        yield Sought(now, "router", {"why": why, "model": version, "state": at})


def _why_rank(state: RunState, at: str) -> str | None:
    if "router" not in state.advice:
        return "a new request"
    last = state.advice["router"][-1]
    if last.error:
        return None
    if last.about["state"] != at:
        return "the role moved on"
    steps = [step for turn in state.turns[last.turn :] for step in turn if step.via != FIND]
    if any(not step.succeeded for step in steps):
        return "a call failed"
    used = {step.plan.tool for turn in state.turns[: last.turn] for step in turn}
    return "a new tool was used" if any(step.plan.tool not in used for step in steps) else None


def question(state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
    earlier = [message for turn in history[-MAX_MESSAGES // 2 :] for message in turn.messages]
    return row.about | {"situation": msgspec.to_builtins(situation_of(earlier + state.messages))}


def heed(state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]:
    yield from ()
