"""An agent instance: what `Host`, `Caller` and `Dispatch` do around the production `Ownership`."""

import itertools
from functools import partial

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.step import wake_at
from heptad.core.stops import stop
from heptad.core.values import Failure, Outcome
from heptad.runtime import effects
from heptad.store import codec
from simulation import invariants
from simulation.executor import Message
from simulation.process import UNTIL_LAPSED_MS, Process, Signal
from simulation.workload import DEPLOYMENT, LOOKUP, TIMEOUT_MS, rules_of

PATIENCE_MS = 2 * TIMEOUT_MS + 5000
_TRACE_EVERY_MS = 700
_BEGIN = 0
_UNSENT = Failure("transient", "executor_lost", "No executor took it up.", unapplied=True)
_OVERLOADED = Failure("transient", "http_503", "Overloaded.")


class LiveRun:
    def __init__(self, owned):
        self.owned = owned
        self.inherited = owned.saved
        self.tasks = {}
        self.dispatches = {}
        self.committing = False
        self.alarm = None


class Dispatch:
    def __init__(self, veto):
        self.veto = veto
        self.message = None
        self.answered = Signal()


class Instance(Process):
    def __init__(self, world, name, pool):
        super().__init__(world, name)
        self.pool = pool
        self._runs = {}
        self._room = self.schedule.pick((1, 4, 4))
        self._draining = False
        self._woken, self._idle = False, Signal()
        self.spawn(self._claim_runs())

    def wake(self):
        self._woken = True
        self._idle.fire()

    def _claim_runs(self):
        claim = {"op": "claim", "owner": self.name, "lease_ms": UNTIL_LAPSED_MS, "pool": self.pool}
        for turn in itertools.count():
            self._woken, token, room = False, f"{self.name}.{turn}", 0 if self._draining else self._room
            claimed, letters, _ = yield claim | {"deployment": DEPLOYMENT, "token": token, "room": room, "turn": turn}
            for key, *record in claimed:
                if stale := self._runs.get(key):
                    self._drop(stale)
                self._load(token, *record)
            for key, first, mail in letters:
                if (run := self._runs.get(key)) and not run.owned.released:
                    run.owned.take_mail(first, mail, self.schedule.now)
                    self._advance(run)
            if not (self._woken or len(claimed) >= room > 0):
                yield self._idle

    def _load(self, token, journal, deaths, conversation, mail_read, mail):
        state, now = fold(codec.decode_events(journal)), self.schedule.now
        owned = self.world.ownership(state, rules_of(state.request.definition), token, conversation or None, mail_read)
        run = self._runs[owned.key] = LiveRun(owned)
        owned.resume(deaths, now)
        owned.take_mail(mail_read, mail, now)
        if state.began or state.stopping:
            owned.feed(e.Tick(now))
        elif conversation:
            run.tasks[_BEGIN] = self.spawn(self._begin_conversation(run))
        else:
            owned.begin(now, 0, (0, 0))
        self._advance(run)

    def _begin_conversation(self, run):
        last, turns = yield {"op": "turns", "conversation": run.owned.conversation, "most": 100, "seed": 0}
        del run.tasks[_BEGIN]
        if not run.owned.released:
            run.owned.history = [invariants.decode_turn(turn) for turn in turns]
            run.owned.begin(self.schedule.now, 0, (0, last))
            self._advance(run)

    def _feed(self, run, happened):
        if self._holds(run):
            run.owned.feed(happened)
            self._advance(run)

    def _holds(self, run):
        return self._runs.get(run.owned.key) is run and not run.owned.released

    def _advance(self, run):
        owned, schedule = run.owned, self.schedule
        if not self._holds(run):
            return
        if schedule.fault("internal error", self.name):
            self._abandon(run)
            return
        if not self._draining and schedule.fault("drain", self.name):
            self._drain()
        self._match_tasks_to_rows(run)
        hand_over = self._draining and not run.tasks
        if not run.committing and (op := owned.commit(schedule.now, {"delegate": self.world.agent}, hand_over)):
            run.committing = True
            self.post(op, partial(self._committed, run, op["version"]))
        if not owned.released and (due := wake_at(owned.state, owned.rules)) and due != run.alarm:
            run.alarm = due
            self.later(max(0, due - schedule.now) + 100, self._tick, run)

    def _match_tasks_to_rows(self, run):
        owned, pending = run.owned, run.owned.state.pending
        for position in [position for position in run.tasks if position not in pending and position != _BEGIN]:
            run.tasks.pop(position).close()
        dispatch = owned.state.stopping and run.dispatches.get(owned.effect())
        if dispatch and not dispatch.veto and (veto := owned.veto(pending[owned.effect()])):
            dispatch.veto = veto
            if dispatch.message:
                dispatch.message.withdraw()
            self.later(0, dispatch.answered.fire)
        if not self._draining:
            for position, row in owned.rows_to_start():
                run.tasks[position] = self.spawn(self._perform(run, position, row))

    def _tick(self, run):
        self._feed(run, e.Tick(self.schedule.now))

    def _committed(self, run, version, accepted):
        owned, run.committing = run.owned, False
        if accepted and owned.released:
            invariants.journal_refolds(self.world, owned)
        if not accepted or owned.released:
            self._drop(run)
        else:
            owned.saved = version
            if owned.unsaved or owned.effect() or owned.mail_read or self._draining:
                self._advance(run)

    def _perform(self, run, position, row):
        schedule = self.schedule
        if type(row) is e.Asked:
            yield row.at + row.delay_ms - schedule.now + schedule.latency("model")
            if schedule.fault("model failure", "model"):
                happened = e.AskFailed(schedule.now, position, _OVERLOADED)
            else:
                happened = e.Replied(schedule.now, position, self.world.model.reply(run.owned.state))
        else:
            outcome = yield from (self._read if row.effect == "read" else self._effect)(run, position, row)
            happened = outcome and e.Returned(schedule.now, position, outcome)
        del run.tasks[position]
        run.dispatches.pop(position, None)
        if happened:
            self._feed(run, happened)
        else:
            self._drop(run)

    def _read(self, run, position, row):
        schedule = self.schedule
        yield max(0, row.at + row.delay_ms - schedule.now) + schedule.latency(row.tool)
        if schedule.fault("tool failure", row.tool):
            return Outcome(error=_OVERLOADED)
        if row.tool != LOOKUP:
            return Outcome(schedule.now)
        found = self.world.ledger.has(run.owned.call(position, row).key)
        schedule.note(LOOKUP, f"finds {'it' if found else 'nothing'}")
        yield schedule.latency(row.tool)
        return Outcome("found" if found else None)

    def _effect(self, run, position, row):
        owned, schedule = run.owned, self.schedule
        call = owned.call(position, row)
        dispatch = run.dispatches[position] = Dispatch(owned.veto(row))
        if row.delay_ms:
            yield row.at + row.delay_ms - schedule.now
        began, send = schedule.now, position >= run.inherited
        while True:
            if send and not dispatch.veto:
                began, dispatch.answered = schedule.now, Signal()
                dispatch.message = Message(self.world, call, owned.token, dispatch.answered.fire)
                self.later(PATIENCE_MS + 1, dispatch.answered.fire)
                answer = yield dispatch.answered
                if type(answer) is Outcome:
                    return answer
                dispatch.veto = dispatch.veto or answer
            overdue = schedule.now - began > PATIENCE_MS
            veto = dispatch.veto or (_UNSENT if overdue else None)
            reply = yield effects.trace(owned.key, owned.token, position, veto, overdue)
            verdict = effects.traced(reply, self.world.has_ended)
            if type(verdict) is Outcome or verdict == "gone":
                return None if verdict == "gone" else verdict
            if send or verdict == "running":
                yield _TRACE_EVERY_MS
            send = verdict == "unclaimed"

    def _drain(self):
        self._draining = True
        self.world.replace(self)
        for run in self._runs.values():
            self.later(50, self._advance, run)

    def _abandon(self, run):
        self._drop(run)
        stopping = codec.encode(e.Stopping(self.schedule.now, stop("internal_error", "A bug."), force=True))
        self.post({"op": "abandon", "run": run.owned.key, "token": run.owned.token, "event": stopping, "wake_in_ms": 9})

    def _drop(self, run):
        while run.tasks:
            run.tasks.popitem()[1].close()
        if self._runs.get(run.owned.key) is run:
            del self._runs[run.owned.key]
