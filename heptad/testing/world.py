"""Runs in simulated time. Code executes one call at a time, and each result arrives when its call would have ended."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from heptad.agent import Agent
from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.rules import Rules
from heptad.core.state import Turn
from heptad.core.step import wake_at
from heptad.core.values import Failure, Outcome, Prompt, Reply
from heptad.runtime.deployment import Target
from heptad.runtime.ownership import Ownership
from heptad.runtime.paging import read_result
from heptad.store import codec
from heptad.store.partition import Op
from heptad.store.store import conversation_key
from heptad.testing.performer import Performer, Service, ToolCall, consult
from heptad.testing.reservations import Reservations

_CANCEL_GRACE_MS = 1000
_LOCK_POLL_MS = 500


@dataclass
class Conversation:
    turns: list[Turn] = field(default_factory=list)
    line: "list[Hosted]" = field(default_factory=list)  # the first is the one whose turn it is


@dataclass(eq=False)
class Hosted:
    agent: Agent
    journal: list[e.Event]
    owned: Ownership
    conversation: Conversation | None
    ended: bool = False
    effect: tuple[int, int] = (0, 0)  # the last that reached its tool: its position, and when it ends


class _Due(NamedTuple):
    at: int
    order: int
    run: Hosted
    what: e.Event | int  # an input, or the position of a row to carry out


class World:
    def __init__(
        self,
        now: int,
        rules_of: Callable[[Agent, str], Rules],
        performer_of: Callable[[Agent], Performer],
        services: Mapping[str, Service],
    ) -> None:
        self.now = now
        self.spent_ms: int | None = None  # by the call that is executing, if one is
        self.runs: dict[str, Hosted] = {}
        self._conversations: dict[str, Conversation] = defaultdict(Conversation)
        self.calls: list[ToolCall] = []
        self.prompts: list[Prompt] = []
        self._rules_of, self._performer_of, self._services = rules_of, performer_of, services
        self._reservations = Reservations()
        self._agenda: list[_Due] = []
        self._order = itertools.count()

    def admit(self, agent: Agent, journal: list[e.Event], rules: Rules | None = None) -> Hosted:
        state = fold(journal)
        request, talk = state.request, None
        owned = Ownership(state, rules or self._rules_of(agent, request.task), "", request.conversation, 0)
        if request.conversation and state.began:  # a fork reads its conversation, and adds nothing to it
            owned.history = self.conversation_of(request).turns[slice(*state.began.history)]
        elif request.conversation:
            talk = self.conversation_of(request)
        run = self.runs[request.id] = Hosted(agent, journal, owned, talk)
        if talk:
            talk.line.append(run)
        if not talk or talk.line[0] is run:
            self._begin(run)
        return run

    def conversation_of(self, request: e.Admitted) -> Conversation:
        assert request.conversation
        return self._conversations[conversation_key(request.tenant, request.user, request.conversation)]

    def feed(self, run: Hosted, happened: e.Event) -> None:
        """An input travels as JSON, as it does between actors."""
        received = happened if isinstance(happened, e.Tick) else codec.decode_event(codec.encode(happened))
        run.owned.feed(msgspec.structs.replace(received, at=self.now))
        self._commit(run)

    def restart(self) -> None:
        """Give each run a new owner, which knows only the journal. Calls under way are still heard from."""
        for run in list(self.runs.values()):
            old = run.owned
            run.owned = Ownership(fold(run.journal), old.rules, "", old.conversation, 0)
            run.owned.history, run.owned.started = old.history, old.started
            run.owned.resume(0, self.now)
            self._commit(run)

    async def run_until(self, done: Callable[[], bool], latest: int | None = None) -> None:
        """All that is due now happens in any case. Then time jumps from one event to the next."""
        while self._agenda and (self._agenda[0].at <= self.now or not done()):
            if latest is not None and self._agenda[0].at > latest:
                return
            at, _, run, what = heapq.heappop(self._agenda)
            if isinstance(what, e.Tick) and wake_at(run.owned.state, run.owned.rules) != at:
                continue
            self.now = max(self.now, at)
            if isinstance(what, e.Event):
                self.feed(run, what)
            elif isinstance(row := run.owned.state.pending.get(what), e.Work):
                self.spent_ms = 0
                try:
                    await self._perform(run, what, row)
                finally:
                    self.spent_ms = None

    def _schedule(self, run: Hosted, what: e.Event | int, after_ms: int = 0) -> None:
        heapq.heappush(self._agenda, _Due(self.now + after_ms, next(self._order), run, what))

    def _begin(self, run: Hosted) -> None:
        owned, turns = run.owned, run.conversation.turns if run.conversation else []
        if not owned.state.began:
            owned.history = turns[-owned.rules.definition.history_turns :]
            owned.begin(self.now, 0, (len(turns) - len(owned.history), len(turns)))
        self.feed(run, e.Tick(0))

    def _commit(self, run: Hosted) -> None:
        owned, children = run.owned, run.agent.parts.children
        if op := owned.commit(self.now, {name: target_of(child) for name, child in children.items()}):
            run.journal += codec.decode_events(op["journal"]) or ()
            owned.saved = op["version"]
            for child in op.get("children", ()):
                self.admit(children[child["agent"]], codec.decode_events(child["journal"]) or [])
            for letter in op.get("letters", ()):
                self._schedule(self.runs[letter["run"].partition(":")[2]], codec.decode_event(letter["event"]))
            self._release(run, op)
        for position, row in owned.rows_to_start():
            self._schedule(run, position, 0 if isinstance(row, e.Sought) else row.delay_ms)
        if owned.state.stopping:
            self._stop_effect(run)
        if (due := wake_at(owned.state, owned.rules)) is not None:
            self._schedule(run, e.Tick(0), due - self.now)

    def _release(self, run: Hosted, op: Op) -> None:
        talk = run.conversation
        if run.owned.state.stop and not run.ended:
            run.ended = True
            self._reservations.release(run.owned.state.request.id)
            if talk and "turn" in op:
                talk.turns.append(msgspec.json.decode(op["turn"], type=Turn))
        if talk and op.get("leave") and run in talk.line:
            had_turn = talk.line[0] is run
            talk.line.remove(run)
            if had_turn and talk.line:
                self._begin(talk.line[0])

    def _stop_effect(self, run: Hosted) -> None:
        position = run.owned.effect()
        row = run.owned.state.pending.get(position)
        if not (isinstance(row, e.Called) and (veto := run.owned.veto(row))):
            return
        if run.effect[0] != position:
            self._schedule(run, e.Returned(0, position, Outcome(error=veto)))
        elif run.effect[1] > self.now + _CANCEL_GRACE_MS:
            interrupted = Failure("transient", "cancelled", "It was interrupted because the run stopped.")
            self._schedule(run, e.Returned(0, position, Outcome(error=interrupted)), _CANCEL_GRACE_MS)

    async def _perform(self, run: Hosted, position: int, row: e.Work) -> None:
        owned = run.owned
        if isinstance(row, e.Sought):
            advice = await consult(self._services, row.service, owned.call(position, row))
            self._schedule(run, e.Advised(0, position, advice.value, advice.error), self.spent_ms or 0)
        elif isinstance(row, e.Asked):
            await self._ask(run, position, row)
        elif outcome := await self._call(run, position, row):
            took_ms, timeout_s = self.spent_ms or 0, owned.rules.contracts[row.tool].timeout_s
            if took_ms > 1000 * timeout_s:
                self._schedule(run, e.Returned(0, position, Outcome(error=_timeout(timeout_s))), int(1000 * timeout_s))
            if row.effect != "read":
                run.effect = (position, self.now + took_ms)
            late = row.effect != "read" and took_ms > min(1000 * timeout_s, _CANCEL_GRACE_MS)
            if late or took_ms <= 1000 * timeout_s:
                self._schedule(run, e.Returned(0, position, outcome, late), took_ms)
        else:
            self._schedule(run, position, _LOCK_POLL_MS)

    async def _ask(self, run: Hosted, position: int, row: e.Asked) -> None:
        prompt, timeout_s = run.owned.prompt(row), run.owned.rules.models[row.model].timeout_s
        self.prompts.append(prompt)
        reply = await self._performer_of(run.agent).ask(row.model, run.owned.call(position, row), prompt)
        if (took_ms := self.spent_ms or 0) > 1000 * timeout_s:
            reply, took_ms = _timeout(timeout_s), int(1000 * timeout_s)
        answer = e.Replied(0, position, reply) if isinstance(reply, Reply) else e.AskFailed(0, position, reply)
        self._schedule(run, answer, took_ms)

    async def _call(self, run: Hosted, position: int, row: e.Called) -> Outcome | None:
        """None while it waits for a lock."""
        owned = run.owned
        contract, call = owned.rules.contracts[row.tool], owned.call(position, row)
        if veto := owned.veto(row):
            return Outcome(error=veto)
        if contract.served_by == "pager":
            return await read_result(owned.state, call.arguments, _no_blob)
        if contract.served_by == "store":
            return self._reservations.reserve(call.run, call.arguments, self.now)
        if spent := self._reservations.draw(call.run, row.tool, owned.rules.policy(row.tool).quota_per_day, self.now):
            return spent
        self.calls.append(ToolCall(row.tool, call.arguments))
        if contract.service:
            return await consult(self._services, contract.service, call)
        return await self._performer_of(run.agent).call(call)


def target_of(agent: Agent) -> Target:
    schema = agent.definition.context_schema
    return Target(app="test", agent=agent.name, pool="", deployment="", definition="", context_schema=schema)


def _timeout(timeout_s: float) -> Failure:
    return Failure("transient", "timeout", f"It took over {timeout_s:g} s.")


async def _no_blob(tenant: str, name: str) -> None:
    raise AssertionError("The harness keeps every result whole.")
