"""Choose memory: what is recalled for a request, what the model is shown, and what a run leaves to the next."""

from collections.abc import Iterator, Sequence

import msgspec

from heptad.core import recall, routing, tokens
from heptad.core.context import Context, with_recalled
from heptad.core.decisions.tools import offer
from heptad.core.events import Asked, Event, Sought
from heptad.core.memory_policy import FACT
from heptad.core.rules import Rules
from heptad.core.shortening import stretch_of
from heptad.core.state import Advice, RunState, Turn
from heptad.core.values import Json, Message, Prompt, as_text
from heptad.core.words import best_matches, terms

_SQUEEZES = (1.0, 0.6, 0.25, 0.06)  # what is left of a conversation that its server keeps refusing
_LEAST_ROOM = 200
_MOST_UNFINISHED = 100
_EXCERPTS, _EXCERPT_CHARS = 2, 500
_UNAVAILABLE = {"source": "runtime", "text": "Memory and documents could not be read just now. Do not guess at them."}


def prompt(state: RunState, rules: Rules, history: Sequence[Turn], row: Asked | None = None) -> Prompt:
    system, tools = instructions(state, rules), offer(state, rules)
    messages: list[Message] = [{"role": "system", "content": system}] if system else []
    tended = rules.memory and (history or rules.memory.budget_tokens or recalled(state))
    if tended or rules.models[row.model if row else 0].window or (row and row.squeeze):
        messages += _context(state, rules, history, row, Prompt(messages, tools)).messages()
    else:
        for turn in history[_skipped(state, rules) :] if history else ():
            messages += turn.messages
        messages += state.messages
    reflection = rules.definition.reflection
    logprobs = reflection is not None and (reflection.confirm_below, reflection.review_below) != (None, None)
    return Prompt(messages, tools, logprobs, row.temperature if row else None)


def _context(state: RunState, rules: Rules, history: Sequence[Turn], row: Asked | None, fixed: Prompt) -> Context:
    spec, memory, skipped = rules.models[row.model if row else 0], rules.memory, _skipped(state, rules)
    context = Context([stretch_of(turn) for turn in history[skipped:]], state.messages, recalled(state), memory)
    if memory and not spec.append_only:
        context.keep_window(memory.window_turns, skipped + (state.began.history[0] if state.began else 0))
    budget = min(filter(None, (tokens.budget(spec), memory.budget_tokens if memory else None)), default=None)
    room = None if budget is None else max(_LEAST_ROOM, budget - tokens.of_prompt(fixed))
    if row and row.squeeze:
        size = context.size()
        room = max(_LEAST_ROOM, int(min(size, room or size) * _SQUEEZES[min(row.squeeze, len(_SQUEEZES) - 1)]))
    if room is not None:
        context.fit(room, state.request.at)
    return context


def _skipped(state: RunState, rules: Rules) -> int:
    """Past `history_turns`, turns go a fifth at a time, so that the prompt does not begin anew with each."""
    step = rules.definition.history_turns // 5
    if step < 4 or state.began is None:
        return 0
    first, last = state.began.history
    return -first % step if last - first == rules.definition.history_turns else 0


def instructions(state: RunState, rules: Rules) -> str:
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
    messages, leanings = state.messages, _leanings(state)
    for advice in state.advice.get("memory", ()):
        leanings = recall.adapted(leanings, advice.about["cues"], advice.value and advice.value["found_in"])
        if advice.about.get("keep"):
            messages = [with_recalled(messages[0], recalled(state)), *messages[1:]]
    if leanings:
        notes["memory"] = leanings
    began = state.began if state.request.app else None  # an imported turn never ran
    return Turn(
        messages,
        tuple(sorted(state.guarded - cleared)),
        state.standing,
        notes,
        state.ended_at or 0,
        state.unfinished[-_MOST_UNFINISHED:],
        began.history[1] if began else None,
        began is not None and began.standing != state.standing,
        state.finished(began.unfinished) if began else (),
    )


def applies(rules: Rules) -> bool:
    return rules.memory is not None


def seek(state: RunState, rules: Rules, now: int) -> Iterator[Event]:
    """Once a run. For more, the model has tools."""
    memory = rules.memory
    if memory is None or "memory" in state.advice or any(_is_recall(row) for row in state.pending.values()):
        return
    if memory.long_term or memory.knowledge or (state.began and state.began.history[1]):
        choice = recall.choose(recall.query_of(state.request.input), memory.cues, _leanings(state))
        keep = {"keep": True} if any(model.append_only for model in rules.definition.models) else {}
        yield Sought(now, "memory", msgspec.structs.asdict(choice) | keep)


def question(state: RunState, rules: Rules, history: Sequence[Turn], row: Sought) -> Json:
    """The conversation is searched here, where it is at hand. Turns that the model sees whole need no excerpt."""
    query = recall.query_of(state.request.input)
    wanted = terms(recall.without_cues(query, row.about["cues"]))
    turns = [stretch_of(turn) for turn in history[_skipped(state, rules) :]]
    matches = [len(turns) - 1 - i for i in best_matches(wanted, [turn.terms for turn in reversed(turns)])]
    excerpts = []
    if matches:
        fixed = Prompt([{"role": "system", "content": instructions(state, rules)}], offer(state, rules))
        context = _context(state, rules, history, None, fixed)
        excerpts = [turns[i].excerpt(wanted, _EXCERPT_CHARS) for i in matches[:_EXCERPTS] if not context.is_whole(i)]
    in_conversation = bool(matches or (turns and not wanted))
    return row.about | {"query": query, "terms": wanted, "in_conversation": in_conversation, "excerpts": excerpts}


def heed(state: RunState, rules: Rules, advice: Advice, now: int) -> Iterator[Event]:
    yield from ()


def relevance(state: RunState) -> float | None:
    """The share of recalled items that bore on the goal: the answer or a call uses a term that the item brought."""
    items = [item for advice in state.advice.get("memory", ()) if advice.value for item in advice.value["items"]]
    if not items:
        return None
    calls = [step.arguments for step in state.steps.values() if step.is_action]
    used = set(terms(as_text(state.output or "")[:20_000])) | set(terms(as_text(calls)[:20_000]))
    used -= {"user", *terms(recall.query_of(state.request.input))}
    brought = [set(terms(item["text"])) for item in items]
    return sum(len(used & each) >= 1 + len(each) // 25 for each in brought) / len(items)


def cited_facts(state: RunState) -> list[tuple[str, str, str]]:
    """The entity's own lasting facts that the run stated, or was shown and used: its answer has their object."""
    if "memory" not in state.advice or state.status != "succeeded":
        return []
    seen = [fact for advice in state.advice["memory"] if advice.value for fact in advice.value.get("facts", ())]
    stated = []
    for step in state.steps.values():
        if step.outcome and step.succeeded and step.via in ("remember", "recall"):
            stated += [step.outcome.value] if step.via == "remember" else []
            seen += step.outcome.value if step.via == "recall" and isinstance(step.outcome.value, list) else []
    answer = set(terms(as_text(state.output or "")[:20_000])) if seen else set()
    used = [fact for fact in filter(_is_lasting, seen) if set() < set(terms(fact["object"])) <= answer]
    facts = [*filter(_is_lasting, stated), *used]
    return list(dict.fromkeys((fact["subject"], fact["predicate"], fact["object"]) for fact in facts))


def _is_lasting(result: object) -> bool:
    """A handler or a person may have put anything in a result's place."""
    parts = ("subject", "predicate", "object")
    return isinstance(result, dict) and result.get("source") == FACT and all(type(result.get(p)) is str for p in parts)


def recalled(state: RunState) -> list[Json]:
    for advice in state.advice.get("memory", ()):
        if not advice.value:
            return [_UNAVAILABLE]
        return [_UNAVAILABLE] * ("unread" in advice.value) + list(advice.value["items"])
    return []


def _leanings(state: RunState) -> Json:
    return state.began.notes.get("memory", {}) if state.began else {}


def _is_recall(row: Event) -> bool:
    return isinstance(row, Sought) and row.service == "memory"
