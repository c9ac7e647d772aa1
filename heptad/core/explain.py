"""A journal in plain words: what was decided at each step, and why. It reads masked events only."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from heptad.core.values import Json, as_text

_MOST_QUOTED = 160
_PURPOSES = {
    "parse": "Rules had not found every input, so the model was asked to mark the request",
    "plan": "The model was asked for a plan",
    "reflect": "The reflecting model was asked",
}
_POINTS = {"before": "before", "after": "after", "end": "at the end"}
_JUDGES = {"rule": "rules", "model": "the reflecting model"}
_DECIDED = {
    "approve": "approved",
    "reject": "refused",
    "answer": "answered",
    "done": "said that it took effect",
    "not_done": "said that it did not take effect",
}
_SIDE_CALLS = {
    "lookup": "{step} may have taken effect, so {tool} was asked whether it had.",
    "verify": "{tool} was read to verify {step}.",
    "consult": "{tool} was read afresh, for the conditions on {step}.",
}


class Line(NamedTuple):
    position: int
    seconds: float  # since admission; 0 for what a fork took over from before that
    text: str


def explain(events: Sequence[Json]) -> Iterator[Line]:
    for event in events:
        if line := line_for(event, events):
            yield line


def line_for(event: Json, events: Sequence[Json]) -> Line | None:
    """`events` need only reach as far as this one, so a run can be told as it goes."""
    say = _SAY.get(event["type"])
    text = say(event, events) if say else ""
    return Line(event["position"], max(0, event["at"] - events[0]["at"]), _sentence(text)) if text else None


def as_call(tool: str, arguments: Json) -> str:
    return f"{tool}({', '.join(f'{name}={_json(value)}' for name, value in arguments.items())})"


def _json(value: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _short(text: str) -> str:
    text = " ".join(text[: 4 * _MOST_QUOTED].split())
    return text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "…"


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def _sentence(text: str) -> str:
    return text if text.rstrip("”").endswith((".", "!", "?", "。", "！", "？", "…")) else f"{text}."


def _quote(value: Any) -> str:
    return f"“{_short(value)}”" if isinstance(value, str) else _short(_json(value))


def _tool(events: Sequence[Json], step: int) -> str:
    return str(events[step]["tool"])


def _admitted(event: Json, _: Sequence[Json]) -> str:
    source = f" from run {event['parent']['run']}" if "parent" in event else ""
    source = f", as a fork of run {event['origin']['run']}" if "origin" in event else source
    return f"{event['agent']} accepted {_quote(event['input'])}{source}"


def _began(event: Json, _: Sequence[Json]) -> str:
    first, last = event.get("history", (0, 0))
    parts = [
        f"{_count(last - first, 'earlier turn')} of the conversation" if last > first else "",
        f"configuration {event['config']}" if "config" in event else "",
        f"role {event['standing']['role']} in state {event['standing']['state']}" if "standing" in event else "",
    ]
    return f"It began with {', '.join(filter(None, parts))}." if any(parts) else ""


def _resumed(event: Json, events: Sequence[Json]) -> str:
    """A run that waits is let go, so being picked up again is news only if a call was under way."""
    before = events[: event["position"]]
    closed = {each.get("call") for each in before}
    if any(each["type"] in ("asked", "called", "sought") and each["position"] not in closed for each in before):
        return "Its instance was lost. Another took over from the journal."
    return ""


def _understood(event: Json, _: Sequence[Json]) -> str:
    spans, where = (
        event.get("spans", {}),
        {"request": "the request", "model": "the model's marks", "user": "the answer"},
    )
    found = [
        f"{name} is {_short(as_text(value))}"
        + (f" (from {_quote(spans[name])})" if as_text(spans.get(name, value)) != as_text(value) else "")
        for name, value in event.get("inputs", {}).items()
        if value is not None
    ]
    found += [f"{name} is unclear: {fault}" for name, fault in event.get("faults", {}).items()]
    return f"Rules read {where[event['source']]}: {'; '.join(found)}" if found else ""


def _assessed(event: Json, _: Sequence[Json]) -> str:
    risks = f" Risks: {' '.join(event['risks'])}" if event.get("risks") else ""
    return (
        f"Still missing: {', '.join(event['missing'])}."
        if event.get("missing")
        else "The goal is complete, and frozen."
    ) + risks


def _asked(event: Json, _: Sequence[Json]) -> str:
    if event.get("attempt", 1) > 1:
        return f"The fault may pass, so the model was asked again after {event.get('delay_ms', 0)} ms."
    if event.get("faults"):
        return f"The reply was refused, and the model asked again: {event['faults'][-1]}"
    if "purpose" in event:
        return _PURPOSES[event["purpose"]] + (f" (cause: {event['cause']})." if "cause" in event else ".")
    return f"Model {event['model'] + 1} of the chain took over." if "model" in event else ""


def _opens_turn(event: Json) -> bool:
    return event["type"] == "asked" and not event.keys() & {"purpose", "model", "attempt", "squeeze"}


def _replied(event: Json, events: Sequence[Json]) -> str:
    asked, reply = events[event["call"]], event["reply"]
    if "purpose" in asked:
        return ""
    usage = reply.get("usage", {})
    tokens = usage.get("input_tokens", 0) + usage.get("output_tokens", 0)
    cost = f"{event['at'] - asked['at']:.2f} s" + (f" and {_count(tokens, 'token')}" if tokens else "")
    aside = reply["message"]["content"] if reply.get("finish") == "tool_calls" else None
    cut = f" It was cut off ({reply['finish']})." if reply.get("finish") in ("length", "content_filter") else ""
    turn = sum(map(_opens_turn, events[: event["position"]]))
    return f"Turn {turn}: the model replied, taking {cost}.{cut}" + (f" It said {_quote(aside)}" if aside else "")


def _advised(event: Json, events: Sequence[Json]) -> str:
    service = events[event["call"]]["service"]
    if error := event.get("error"):
        return f"The {service} service gave no advice ({error['code']}), so the run went on without it."
    about, value = events[event["call"]].get("about", {}), event.get("value")
    if not value:
        return ""
    if service == "router":
        return f"The router offered {', '.join(value)} (cause: {about['why']})"
    if service == "terminator":
        return f"Termination model {about['model']} put the chance of failing at {value['risk']:.0%}"
    where = {"short": "this conversation first", "long": "long-term memory first", "both": "all memory"}[about["first"]]
    clues = ", ".join(map(_quote, about["ids"] or about["cues"]))
    items = [item for item in value["items"] if isinstance(item, dict)]  # unless a tool has that name masked
    sources = ", ".join(dict.fromkeys(item["source"] for item in items))
    return (
        f"Recall searched {where}{f' because of {clues}' if clues else ''} (confidence {about['confidence']:g}), "
        f"and found {_count(len(items), 'item')}{f', from {_short(sources)}' if sources else ''}"
    )


def _review_opened(event: Json, _: Sequence[Json]) -> str:
    cause = f", by the rule {event['cause']}" if "cause" in event else ""
    return f"A person was asked ({event['kind']}{cause}): {event['question']}"


def _reviewed(event: Json, _: Sequence[Json]) -> str:
    if event["decision"] == "expired":
        return "Nobody answered in time."
    said = f"{event['by']} {_DECIDED.get(event['decision'], event['decision'])}"
    if "result" in event:
        said += f": {_quote(event['result'])}"
    if "arguments" in event:
        said += f", with the arguments {_quote(event['arguments'])}"
    return f"{_sentence(said)} {event.get('note', '')}".strip()


def _retrying(event: Json, events: Sequence[Json]) -> str:
    how = "again" if event["tool"] == _tool(events, event["step"]) else f"in place of {_tool(events, event['step'])}"
    wait = f" after {event['delay_ms']} ms" if "delay_ms" in event else ""
    return f"{event['tool']} is tried {how}{wait} (cause: {event['reason']})."


def _planned(event: Json, events: Sequence[Json]) -> str:
    call = _short(as_call(event["tool"], event["arguments"]))
    if "about" in event:
        return f"The run is stopping, so {event['tool']} is run" + (
            f" to undo {_tool(events, event['about'])}." if event["about"] else "."
        )
    if (event["tool"], event.get("by")) == ("_reserve", "runtime"):
        wanted = [f"the lock {_quote(name)}" for name in event["arguments"]["locks"]]
        wanted += [f"{_count(n, 'call')} of {tool}" for tool, (n, _) in event["arguments"]["quotas"].items()]
        return f"The plan first reserves {', '.join(wanted)}"
    if event.get("by") == "runtime":
        return f"The answer goes to validator {event['tool']}."
    if event.get("by") == "plan":
        if event.get("fallback"):
            return f"Step {event['name']} failed, so its fallback is {call}"
        plan = next(each for each in reversed(events[: event["position"]]) if each["type"] == "plan_made")
        when = next((step.get("when") for step in plan["steps"] if step["id"] == event["name"]), None)
        merged = " (it repeats an earlier step, so the two are merged)" if "same_as" in event else ""
        return f"Step {event['name']} is ready{f', because {when}' if when else ''}: {call}{merged}"
    return f"The model chose {call}." + (
        " It repeats a call of this turn, so the two are merged." if "same_as" in event else ""
    )


def _called(event: Json, events: Sequence[Json]) -> str:
    return _SIDE_CALLS.get(event.get("purpose", ""), "").format(tool=event["tool"], step=_tool(events, event["step"]))


def _ending(outcome: Json) -> str:
    if error := outcome.get("error"):
        return f"failed with {error['code']}: {_quote(error['message'])}"
    cached = (
        f" from the cache, where it was {outcome['age_s']:.0f} s old and fresh enough" if "age_s" in outcome else ""
    )
    return f"gave {_quote(outcome.get('value'))}{cached}"


def _returned(event: Json, events: Sequence[Json]) -> str:
    tool = events[event["call"]]["tool"]
    if tool == "_reserve":
        return f"The reservation {_ending(event['outcome'])}" if "error" in event["outcome"] else ""
    return f"{tool} {_ending(event['outcome'])}{', late' if event.get('late') else ''}"


def _settled(event: Json, events: Sequence[Json]) -> str:
    tool, reason = _tool(events, event["step"]), event.get("reason")
    if reason in ("firewall", "reflection"):
        error = event["outcome"]["error"]
        return f"{tool} was refused before it ran ({error['code']}): {error['message']}"
    if reason == "stopping":
        return f"{tool} goes no further, because the run is stopping."
    return f"{tool} is settled: {reason}" if reason and reason != "merged" and " decided: " not in reason else ""


def _plan_made(event: Json, _: Sequence[Json]) -> str:
    source = (
        f"Playbook {event['playbook']} is followed"
        if "playbook" in event
        else "The model's plan passed its checks, and is followed"
    )
    return f"{source}, because {event['reason']}: {', '.join(step['id'] for step in event['steps']) or 'no steps'}."


def _reflected(event: Json, events: Sequence[Json]) -> str:
    about = f"{_POINTS[event['point']]} {_tool(events, event['step']) if event['step'] else ''}".strip()
    found = f"{event.get('code', 'nothing')}{' again' if event.get('recurring') else ''}"
    signal = event.get("signal")
    signalled = f", and signalled {signal['kind']}: {signal['detail']}" if signal else ", and gave no signal"
    return f"Reflection {about} (cause: {event['cause']}): {_JUDGES[event['by']]} found {found}{signalled}"


def _checked(event: Json, _: Sequence[Json]) -> str:
    checks = event["checks"]
    tally = (
        f"{checks['ran']} of {checks['required']} checks ran, and {checks['passed']} passed."
        if checks["required"]
        else "The answer was not accepted." * ("faults" in event)
    )
    return " ".join(filter(None, [tally, *map(_sentence, event.get("faults", ()))]))


def _stopped(event: Json, _: Sequence[Json]) -> str:
    stop = event["stop"]
    answer = f" The output is {_quote(event['output'])}" if "output" in event else ""
    return f"The run ended: {stop['reason']} ({stop['code']}). {_sentence(stop['message'])}{answer}"


_SAY: dict[str, Callable[[Json, Sequence[Json]], str]] = {
    "admitted": _admitted,
    "began": _began,
    "resumed": _resumed,
    "understood": _understood,
    "assessed": _assessed,
    "asked": _asked,
    "ask_failed": lambda event, _: f"The model call failed with {event['error']['code']}: {event['error']['message']}",
    "replied": _replied,
    "advised": _advised,
    "planned": _planned,
    "called": _called,
    "spawned": lambda event, _: f"Agent {event['tool']} was started as a run of its own.",
    "returned": _returned,
    "retrying": _retrying,
    "settled": _settled,
    "review_opened": _review_opened,
    "reviewed": _reviewed,
    "guarded": lambda event, _: f"{event['tool']} needs approval from now on: {event['reason']}.",
    "warned": lambda event, _: f"The model was told: {event['message']}",
    "moved": lambda event, _: f"The role moved to {event['standing']['state']}, because {event['reason']}.",
    "plan_made": _plan_made,
    "skipped": lambda event, _: f"Step {event['name']} is skipped, because {event['reason']}.",
    "reflected": _reflected,
    "drafted": lambda event, _: f"The {event.get('by', 'model')} offered the answer {_quote(event['output'])}",
    "checked": _checked,
    "stopping": lambda event, _: f"The run must stop ({event['stop']['reason']}).",
    "stopped": _stopped,
}
