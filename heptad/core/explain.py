"""A journal in plain words: what was decided at each step, and why. It reads masked events only."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from heptad.core.values import Json, as_text

_MOST_QUOTED = 160
_PURPOSES = {
    "parse": "Rules had not found every input, so the model was asked to mark the request",
    "plan": "The model was asked for a plan",
    "reflect": "The reflecting model was asked",
}
_POINTS = {"before": "before", "after": "after", "end": "at the end"}
_SIDE_CALLS = {
    "lookup": "{step} may have taken effect, so {tool} was asked whether it had.",
    "verify": "{tool} was read to verify {step}.",
    "consult": "{tool} was read afresh, for the conditions on {step}.",
}


class Line(NamedTuple):
    position: int
    seconds: float  # since admission
    text: str


def explain(events: Sequence[Json]) -> Iterator[Line]:
    for event in events:
        say = _SAY.get(event["type"])
        if say and (text := say(event, events)):
            yield Line(event["position"], event["at"] - events[0]["at"], text)


def _quote(value: Any) -> str:
    text = " ".join(as_text(value).split())
    text = text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + "…"
    return f"“{text}”" if isinstance(value, str) else text


def _tool(events: Sequence[Json], step: int) -> str:
    return str(events[step]["tool"])


def _admitted(event: Json, _: Sequence[Json]) -> str:
    source = f" from run {event['parent']['run']}" if "parent" in event else ""
    source = f", as a fork of run {event['origin']['run']}" if "origin" in event else source
    return f"{event['agent']} accepted {_quote(event['input'])}{source}."


def _began(event: Json, _: Sequence[Json]) -> str:
    first, last = event.get("history", (0, 0))
    parts = [
        f"{last - first} earlier turns of the conversation" if last > first else "",
        f"configuration {event['config']}" if "config" in event else "",
        f"role {event['standing']['role']} in state {event['standing']['state']}" if "standing" in event else "",
    ]
    return f"It began with {', '.join(filter(None, parts))}." if any(parts) else ""


def _understood(event: Json, _: Sequence[Json]) -> str:
    spans, where = (
        event.get("spans", {}),
        {"request": "the request", "model": "the model's marks", "user": "the answer"},
    )
    found = [
        f"{name} is {as_text(value)}" + (f" (from {_quote(spans[name])})" if spans.get(name, value) != value else "")
        for name, value in event.get("inputs", {}).items()
        if value is not None
    ]
    found += [f"{name} is unclear: {fault}" for name, fault in event.get("faults", {}).items()]
    return f"Rules read {where[event['source']]}: {'; '.join(found)}." if found else ""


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


def _planned(event: Json, events: Sequence[Json]) -> str:
    call = f"{event['tool']} {_quote(event['arguments'])}"
    if "about" in event:
        return f"The run is stopping, so {event['tool']} is run" + (
            f" to undo {_tool(events, event['about'])}." if event["about"] else "."
        )
    if event["tool"] == "_reserve":
        return f"The plan's locks and quotas are reserved first: {_quote(event['arguments'])}."
    if event.get("by") == "runtime":
        return f"The answer goes to validator {event['tool']}."
    if event.get("by") == "plan":
        return (
            f"Step {event['name']} failed, so its fallback is {call}."
            if event.get("fallback")
            else f"Step {event['name']} is ready: {call}."
        )
    return f"The model chose {call}." + (
        " It repeats a call of this turn, so the two are merged." if "same_as" in event else ""
    )


def _called(event: Json, events: Sequence[Json]) -> str:
    return _SIDE_CALLS.get(event.get("purpose", ""), "").format(tool=event["tool"], step=_tool(events, event["step"]))


def _ending(outcome: Json) -> str:
    if error := outcome.get("error"):
        return f"failed with {error['code']}: {_quote(error['message'])}"
    return f"gave {_quote(outcome.get('value'))}" + (" from the cache" if "age_s" in outcome else "")


def _returned(event: Json, events: Sequence[Json]) -> str:
    tool = events[event["call"]]["tool"]
    return (
        ""
        if tool == "_reserve" and "error" not in event["outcome"]
        else f"{tool} {_ending(event['outcome'])}{', late' if event.get('late') else ''}."
    )


def _settled(event: Json, events: Sequence[Json]) -> str:
    tool, reason = _tool(events, event["step"]), event.get("reason")
    if reason in ("firewall", "reflection"):
        error = event["outcome"]["error"]
        return f"{tool} was refused before it ran ({error['code']}): {error['message']}"
    return f"{tool} is settled: {reason}." if reason and reason != "merged" and " decided: " not in reason else ""


def _plan_made(event: Json, _: Sequence[Json]) -> str:
    source = (
        f"Playbook {event['playbook']} is followed"
        if "playbook" in event
        else "The model's plan passed its checks, and is followed"
    )
    return f"{source}, because {event['reason']}: {', '.join(step['id'] for step in event['steps']) or 'no steps'}."


def _reflected(event: Json, events: Sequence[Json]) -> str:
    about = f"{_POINTS[event['point']]} {_tool(events, event['step']) if event['step'] else ''}".strip()
    found = (
        f"found {event['code']}" + (" again" if event.get("recurring") else "")
        if event.get("code")
        else "found nothing"
    )
    signal = event.get("signal")
    signalled = f", and signalled {signal['kind']}: {signal['detail']}" if signal else "."
    return f"Reflection {about} (cause: {event['cause']}): a {event['by']} {found}{signalled}"


def _checked(event: Json, _: Sequence[Json]) -> str:
    checks = event["checks"]
    tally = (
        f"{checks['ran']} of {checks['required']} checks ran, and {checks['passed']} passed."
        if checks["required"]
        else ""
    )
    return " ".join(filter(None, [tally, *event.get("faults", ())]))


def _stopped(event: Json, _: Sequence[Json]) -> str:
    stop = event["stop"]
    answer = f" The output is {_quote(event['output'])}." if "output" in event else ""
    return f"It ended: {stop['reason']} ({stop['code']}). {stop['message']}{answer}"


_SAY: dict[str, Callable[[Json, Sequence[Json]], str]] = {
    "admitted": _admitted,
    "began": _began,
    "resumed": lambda event, _: "Another owner took the run over, and went on from its journal.",
    "understood": _understood,
    "assessed": _assessed,
    "asked": _asked,
    "ask_failed": lambda event, _: f"The model call failed with {event['error']['code']}: {event['error']['message']}",
    "planned": _planned,
    "called": _called,
    "spawned": lambda event, _: f"Agent {event['tool']} was started as a run of its own.",
    "returned": _returned,
    "retrying": lambda event, _: (
        f"{event['tool']} is tried after {event.get('delay_ms', 0)} ms, because of: {event['reason']}."
    ),
    "settled": _settled,
    "review_opened": lambda event, _: f"A person was asked ({event['kind']}): {event['question']}",
    "reviewed": lambda event, _: f"{event['by']} decided: {event['decision']}. {event.get('note', '')}".strip(),
    "guarded": lambda event, _: f"{event['tool']} needs approval from now on: {event['reason']}.",
    "warned": lambda event, _: f"The model was told: {event['message']}",
    "moved": lambda event, _: f"The role moved to {event['standing']['state']}, because {event['reason']}.",
    "plan_made": _plan_made,
    "skipped": lambda event, _: f"Step {event['name']} is skipped, because {event['reason']}.",
    "reflected": _reflected,
    "drafted": lambda event, _: f"The {event.get('by', 'model')} offered the answer {_quote(event['output'])}.",
    "checked": _checked,
    "stopping": lambda event, _: f"The run must stop ({event['stop']['reason']}).",
    "stopped": _stopped,
}
