"""Understand the goal: fill its inputs, ask for what is missing, check that it is feasible, and freeze it.

A model only ever marks words of the request. Rules turn words into values.
"""

import re
from collections.abc import Iterator
from datetime import date

import msgspec

from heptad.core import constraints, spans
from heptad.core import events as e
from heptad.core.conditions import fields_named, holds
from heptad.core.dates import local_date
from heptad.core.goals import Input, Risk
from heptad.core.people import ask_person
from heptad.core.plans import Playbook
from heptad.core.preferences import weights
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.stops import stop
from heptad.core.values import Json, as_text

_ENDINGS = " .!?。！？"
MAX_MATCHED_CHARS = 4000  # a longer request is no common goal, and patterns can be slow on one


def understand(state: RunState, rules: Rules, now: int) -> Iterator[e.Event]:
    pursuit, declared = state.pursuit, rules.definition.inputs
    if pursuit.frozen or state.pending:
        return
    if not pursuit.readings:
        yield _read_request(state, rules, now)
        playbook = choose_playbook(state, rules)
        unread = {name for name in declared if pursuit.inputs[name] is None} - pursuit.readings[0].faults.keys()
        if unread and (playbook is None or (not playbook.match and unread & inputs_of(playbook))):
            yield e.Asked(now, purpose="parse")
            return
    missing = _missing(state, rules)
    today = _day(state, now if pursuit.questions else state.request.at).isoformat()
    risks = list(_risks(rules, state.facts() | {"today": today}))
    messages = tuple(risk.message for risk in risks)
    yield e.Assessed(now, today, missing, messages, "" if missing else _brief(state, rules, messages))
    if fatal := [risk.message for risk in risks if risk.then == "refuse"]:
        yield e.Stopping(now, stop("infeasible", " ".join(fatal)))
    elif missing:
        yield _ask_for(state, rules, missing[0], now)
    elif broken := [constraint for constraint, kept in constraints.on_outcome(state, rules) if not kept]:
        yield e.Stopping(now, stop("constraint_violated", f"The goal breaks its own constraint: {broken[0]}"))
    elif doubts := [risk.message for risk in risks if risk.then == "escalate"]:
        yield ask_person(state, rules, None, "escalation", f"{' '.join(doubts)} Go on?", now)


def _risks(rules: Rules, facts: Json) -> Iterator[Risk]:
    """A grave one that cannot be told goes to a person, unless it is about an input that this goal does not have."""
    for risk in rules.definition.risks:
        if verdict := holds(risk.when, facts):
            yield risk
        elif verdict is None and risk.then != "note" and not constraints.lacks_input(risk.when, facts):
            yield Risk(risk.when, f"This could not be ruled out: {risk.message}", "escalate")


def after_review(state: RunState, rules: Rules, row: e.ReviewOpened, answer: e.Reviewed, now: int) -> Iterator[e.Event]:
    """For a review of the run as a whole."""
    if answer.decision == "answer":
        yield _resolved(state, rules, "user", {row.subject: answer.result}, now)
    elif row.kind == "input":
        yield e.Stopping(now, stop("missing_input", f"{row.subject} is required, and the question went unanswered."))
    elif row.kind == "escalation" and answer.decision != "approve":
        yield e.Stopping(now, stop("rejected", f"A review ended with: {answer.decision}. {answer.note}".strip()))


def read_marks(state: RunState, rules: Rules, marks: Json, now: int) -> e.Understood | str:
    """The model's marks as inputs, or what is wrong with them."""
    declared, pursuit, request = rules.definition.inputs, state.pursuit, state.request.input
    settled = {*pursuit.readings[0].faults, *(name for name, value in pursuit.inputs.items() if value is not None)}
    marks = {name: words for name, words in marks.items() if words and name not in settled}
    if invented := [name for name, words in marks.items() if not spans.occurs(declared[name], words, request)]:
        return f"The words for {', '.join(invented)} are not in the request. Copy them whole, or leave them out."
    return _resolved(state, rules, "model", marks, now)


def choose_playbook(state: RunState, rules: Rules, standby: bool = False) -> Playbook | None:
    """Never one whose groups were not read as the goal's inputs."""
    words = state.pursuit.readings[0].spans if state.pursuit.readings else {}
    given = state.request.goal.inputs if state.request.goal else {}
    for playbook, groups in _matching(state, rules):
        if any(name not in given and words.get(name) != each for name, each in groups.items()):
            continue
        if playbook.standby == standby and (not playbook.when or holds(playbook.when, state.facts())):
            return playbook
    return None


def inputs_of(playbook: Playbook) -> set[str]:
    return {name for each in playbook.expressions() for name in fields_named(each, "goal")}


def _matching(state: RunState, rules: Rules) -> Iterator[tuple[Playbook, Json]]:
    """The playbooks whose task and patterns fit the request, each with the words that its groups caught.

    A pattern must fit the whole, or "do not cancel ORD-1" would cancel it.
    """
    request = state.request
    text = request.input.strip()
    texts = dict.fromkeys((text.rstrip(_ENDINGS), text)) if len(text) <= MAX_MATCHED_CHARS else {}
    for playbook in rules.definition.playbooks:
        if playbook.task not in (None, request.task):
            continue
        fits = (re.fullmatch(pattern, each, re.IGNORECASE) for pattern in playbook.match for each in texts)
        if (found := next(filter(None, fits), None)) or not playbook.match:
            yield playbook, {name: words for name, words in found.groupdict().items() if words} if found else {}


def _read_request(state: RunState, rules: Rules, now: int) -> e.Understood:
    """With the groups of the playbook that will be used, else those of a standby, else none."""
    for playbook, groups in sorted(_matching(state, rules), key=lambda each: each[0].standby):
        read = _read_with(state, rules, groups, now)
        unused = dict.fromkeys(name for pattern in playbook.match for name in re.compile(pattern).groupindex)
        read = msgspec.structs.replace(read, inputs=unused | read.inputs)
        if not playbook.when or holds(playbook.when, state.facts() | {"goal": read.inputs}) is not False:
            return read
    return _read_with(state, rules, {}, now)


def _read_with(state: RunState, rules: Rules, groups: Json, now: int) -> e.Understood:
    """What the caller gave wins over a playbook's groups, and those over the inputs' own patterns."""
    declared, request = rules.definition.inputs, state.request
    text = request.input if len(request.input) <= MAX_MATCHED_CHARS else ""
    words: Json = {name: found for name, each in declared.items() if (found := spans.find(each, text))} | groups
    given = {name: value for name, value in request.goal.inputs.items() if value is not None} if request.goal else {}
    read = _resolved(state, rules, "request", words | {n: v for n, v in given.items() if n in declared}, now)
    undeclared = {name: value for name, value in given.items() if name not in declared}
    return e.Understood(now, "request", dict.fromkeys(declared) | read.inputs | undeclared, read.spans, read.faults)


def _resolved(state: RunState, rules: Rules, source: str, words: Json, now: int) -> e.Understood:
    """Words such as "tomorrow" count from the day on which they were said."""
    inputs, faults, today = {}, {}, _day(state, now if source == "user" else state.request.at)
    for name, span in words.items():
        try:
            inputs[name] = spans.resolve(rules.definition.inputs.get(name, Input()), span, today)
        except ValueError as error:
            faults[name] = "That is not valid." if name in rules.sensitive else str(error)
    return e.Understood(now, source, inputs, words, faults)  # type: ignore[arg-type]


def _missing(state: RunState, rules: Rules) -> tuple[str, ...]:
    """Under a playbook, only what it uses. An optional input is missing if it was given and made no sense."""
    pursuit, playbook = state.pursuit, choose_playbook(state, rules)
    unclear = {name for reading in pursuit.readings for name in reading.faults}
    return tuple(
        name
        for name, each in rules.definition.inputs.items()
        if pursuit.inputs.get(name) is None
        and (each.required or name in unclear)
        and (playbook is None or name in inputs_of(playbook))
    )


def _ask_for(state: RunState, rules: Rules, name: str, now: int) -> e.Event:
    pursuit, wanted = state.pursuit, rules.definition.inputs[name]
    fault = next((reading.faults[name] for reading in reversed(pursuit.readings) if name in reading.faults), "")
    if pursuit.questions.count(name) >= rules.limits.max_questions or state.reviews_opened >= rules.limits.max_reviews:
        return e.Stopping(now, stop("missing_input", f"{name} is required, and is still empty. {fault}".strip()))
    question = wanted.question or f"Please give {wanted.description or name.replace('_', ' ')}."
    return ask_person(state, rules, None, "input", f"{fault} {question}".strip(), now, subject=name)


def _brief(state: RunState, rules: Rules, risks: tuple[str, ...]) -> str:
    goal = state.request.goal
    parts = {
        "Inputs": {name: value for name, value in state.pursuit.inputs.items() if value is not None},
        "Hard constraints": constraints.of_run(state, rules),
        "Preferences": {name: weight for name, weight in weights(state, rules).items() if weight},
        "Done when": (*rules.definition.success, *(goal.success if goal else ())),
        "Risks": risks,
    }
    return " ".join(f"{title}: {as_text(part)}" for title, part in parts.items() if part)


def _day(state: RunState, at: int) -> date:
    return local_date(at, state.request.timezone or "UTC")
