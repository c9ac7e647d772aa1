"""When to ask the termination model, and what follows from its score."""

from collections.abc import Iterator, Sequence

from heptad.core.events import Event, Sought, Stopping
from heptad.core.learned_policy import version_in_service
from heptad.core.people import ask_person
from heptad.core.rules import Rules
from heptad.core.state import Advice, RunState, Turn
from heptad.core.stops import stop
from heptad.core.values import Json, Message, digest
from heptad.core.verify import criteria_hold


def applies(rules: Rules) -> bool:
    return rules.definition.termination.enabled and any(each.kind == "termination" for each in rules.config.models)


def seek(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    """Once after each reply that made calls. A run that the model has let down goes on under the rules alone."""
    if not state.turns or not state.turns[-1] or sum(map(len, state.turns)) < rules.definition.termination.first_step:
        return
    last = state.advice["terminator"][-1] if "terminator" in state.advice else None
    if last and (last.error or (last.turn == len(state.turns) and (last.value or not last.about["read"]))):
        return
    version = version_in_service(rules.config.models, "termination", state.request.tenant, rules.definition.name)
    if version and not criteria_hold(state, rules):
        messages = seen_by_model(state, rules)
        reply = next(at for at in reversed(range(len(messages))) if messages[at]["role"] == "assistant")
        read = last.about["until"] if last and last.value else 0
        yield Sought(now, "terminator", {"model": version, "read": read, "until": reply + 1})


def question(state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
    """It is judged as of its last reply, as recorded runs are. An actor that lacks the rest answers None."""
    messages = seen_by_model(state, rules)[row.about["read"] : row.about["until"]]
    return row.about | {"admitted_at": state.request.at, "messages": messages}


def seen_by_model(state: RunState, rules: Rules) -> list[Message]:
    return [{"role": "system", "content": rules.definition.instructions}, *state.messages]


def heed(state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]:
    if not advice.value or is_exempt(state, rules) or state.stopping:
        return
    policy, risk = rules.definition.termination, advice.value["risk"]
    finding = f"Termination model {advice.about['model']} gives this run a {risk:.0%} chance of failing."
    finding += f" {advice.value['signs']}"
    if is_futile(advice, rules):
        yield Stopping(now, stop("futile", finding))
    elif policy.review and risk >= policy.ask_above and state.reviews_opened < rules.limits.max_reviews:
        earlier = state.advice["terminator"][:-1]
        if not any(each.value and each.value["risk"] >= policy.ask_above for each in earlier):
            yield ask_person(state, rules, None, "escalation", f"{finding} Go on?", now)


def is_futile(advice: Advice, rules: Rules) -> bool:
    floor = rules.definition.termination.stop_above or 0
    return bool(advice.value and advice.value["risk"] > max(advice.value["threshold"], floor))


def is_exempt(state: RunState, rules: Rules) -> bool:
    draw = int(digest((state.request.tenant, state.request.id))[:8], 16) / 16**8
    return draw < rules.definition.termination.exempt
