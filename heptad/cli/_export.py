"""A run as the source of a pytest test, which plays it again on the harness with no servers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from keyword import iskeyword
from pprint import pformat
from typing import Any

import msgspec

from heptad.agent import Agent
from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.preview import masked
from heptad.core.redaction import ALWAYS, Redactor
from heptad.core.transcript import parse_arguments
from heptad.core.values import Json, Outcome, as_text
from heptad.core.view import child_id
from heptad.errors import BadRequest
from heptad.runtime.prompts import sensitive_values, without
from heptad.testing.performer import code_of

_TEST = '''"""A recorded run, played again with the same replies from the model, results from tools and decisions.

It fails if the agent, as it is now, makes other calls or ends another way. Take a tool out of RESULTS to run its real
code. Sensitive values read ***: where a schema or a condition looks at one, put in a value that will do.
"""

from heptad import {imports}
from heptad.apps import choose_agent, load_app
from heptad.testing import Harness, ScriptedModel, call

APP = {app!r}
REPLIES = {replies}
RESULTS = {results}
DECISIONS = {decisions}
CALLS = {calls}


def in_turn(results):
    left = list(results)

    def stand_in():
        result = left.pop(0)
        if isinstance(result, Exception):
            raise result
        return result

    return stand_in


def test_run_{name}():
    harness = Harness(
        choose_agent(load_app(APP), {agent!r}),
        model={{name: ScriptedModel(*replies) for name, replies in REPLIES.items()}},
        tools={{name: in_turn(results) for name, results in RESULTS.items()}},
        now={now!r},
    )
    run = harness.run_sync({request})
    for decision, options in DECISIONS:
        run = run.reviews[0].decide_sync(decision, **options)

    assert harness.calls == CALLS
    {ending}
'''
_OUTSIDE_CAUSES = ("cancelled", "superseded", "timeout", "crashed_owner")


class _Source(str):
    """Code, where every other value is written as a literal."""

    def __repr__(self) -> str:
        return str(self)


def as_test(
    run: str, app: str, agent: Agent, journal_of: Callable[[str], list[e.Event]], redactor: Redactor = ALWAYS
) -> str:
    family = [each.name for each in agent.family()]
    code = {name for each in agent.family() for name in code_of(each)}
    journal = journal_of(run)
    state = fold(journal)
    if state.stop and state.stop.reason in _OUTSIDE_CAUSES:
        raise BadRequest(f"Run {run} ended with {state.stop.reason}, which no replay brings about. Export another.")
    if not state.stop and state.status != "waiting":
        raise BadRequest(f"Run {run} is still {state.status}. Export it once it ends or waits.")
    recording = _Recording(code, journal_of, redactor)
    recording.add(journal)
    request, hide = state.request, recording.hide
    options = {name: getattr(request, name) for name in ("user", "context", "conversation", "task", "timezone")}
    goal = request.goal and _call_text("Goal", **hide(msgspec.to_builtins(request.goal)))
    arguments = [goal or repr(hide(request.input)), *(f"{k}={v!r}" for k, v in hide(options).items() if v)]
    ending = f"assert run.status == {state.status!r}"
    if state.stop:
        ending += f"\n    assert run.stop.reason == {state.stop.reason!r}"
    if state.status == "succeeded":
        ending += f"\n    assert run.view.output == {hide(state.output)!r}"
    replies = {name: [*map(recording.reply, recording.replies[name])] or ["Not asked."] for name in family}
    return _TEST.format(
        imports="Goal, ToolError, TransientError" if goal else "ToolError, TransientError",
        app=app,
        replies=_literal(replies),
        results=_literal({tool: [*map(recording.result, each)] for tool, each in recording.results.items()}),
        decisions=_literal([(decision, hide(options)) for decision, options in recording.decisions]),
        calls=_literal([(tool, hide(arguments)) for tool, arguments in recording.calls]),
        name=re.sub(r"\W", "_", run),
        agent=request.agent,
        now=datetime.fromtimestamp(request.at / 1000, UTC).isoformat(),
        request=", ".join(arguments),
        ending=ending,
    )


class _Recording:
    def __init__(self, code: set[str], journal_of: Callable[[str], list[e.Event]], redactor: Redactor) -> None:
        self._code, self._journal_of, self._redactor = code, journal_of, redactor
        self._names: set[str] = set()
        self._values: set[str] = set()
        self.replies: dict[str, list[e.Replied | e.AskFailed]] = defaultdict(list)
        self.results: dict[str, list[Outcome]] = defaultdict(list)
        self.calls: list[tuple[str, Json]] = []
        self.decisions: list[tuple[str, Json]] = []

    def add(self, journal: list[e.Event]) -> None:
        state = fold(journal)
        if state.request.agent in self.replies:
            raise BadRequest(f"Agent {state.request.agent} ran twice in this run, and a test has one script for each.")
        self._names.update(state.began.sensitive if state.began else ())
        self._values |= sensitive_values([as_text(journal)], self._names)
        replies = self.replies[state.request.agent]
        returned = {event.call: event.outcome for event in journal[::-1] if isinstance(event, e.Returned)}
        for position, event in enumerate(journal):
            if isinstance(event, e.Replied | e.AskFailed):
                replies.append(event)
            elif isinstance(event, e.Spawned):
                self.add(self._journal_of(child_id(state.request.id, position)))
            elif isinstance(event, e.Reviewed):
                options = {"arguments": event.arguments, "result": event.result, "note": event.note}
                self.decisions.append((event.decision, {name: value for name, value in options.items() if value}))
            elif isinstance(event, e.Called) and event.tool in self._code and position in returned:
                self.results[event.tool].append(returned[position])
                step = state.steps[event.step]
                if event.purpose == "run" and step.is_action:
                    self.calls.append((event.tool, step.arguments))

    def hide(self, data: Any) -> Any:
        return self._redactor.value(without(self._values, masked(data, self._names)))

    def reply(self, event: e.Replied | e.AskFailed) -> Any:
        if isinstance(event, e.AskFailed):
            return self.result(Outcome(error=event.error))
        calls = [*self._calls_in(event.reply.message)]
        return calls[0] if len(calls) == 1 else calls or self.hide(event.reply.message.get("content") or "")

    def result(self, outcome: Outcome) -> Any:
        if (error := outcome.error) is None:
            return self.hide(outcome.value)
        message = self.hide(error.message)
        if error.kind == "fault":
            return _call_text("RuntimeError", message)
        kind = "TransientError" if error.kind == "transient" else "ToolError"
        return _call_text(kind, message, code=error.code, unapplied=error.unapplied)

    def _calls_in(self, message: Json) -> Iterator[_Source]:
        for each in message.get("tool_calls") or ():
            name, text = each["function"]["name"], each["function"]["arguments"]
            arguments = parse_arguments(text)
            if arguments is not None and all(key.isidentifier() and not iskeyword(key) for key in arguments):
                yield _call_text("call", name, **self.hide(arguments))
            else:
                yield _call_text("call", name, self.hide(text) if arguments is None else as_text(self.hide(arguments)))


def _call_text(function: str, /, *given: Any, **named: Any) -> _Source:
    return _Source(f"{function}({', '.join([*map(repr, given), *(f'{k}={v!r}' for k, v in named.items())])})")


def _literal(value: Any) -> str:
    return pformat(value, width=110, sort_dicts=False)
