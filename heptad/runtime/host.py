"""The work of an agent instance: claim runs, step them in turn, and commit what they decide."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.step import wake_at
from heptad.core.stops import stop
from heptad.mailbox import spawn
from heptad.runtime.calling import Caller, LiveRun
from heptad.runtime.debugging import Narrated
from heptad.runtime.deployment import Deployment
from heptad.runtime.dispatch import Locate
from heptad.runtime.ownership import Ownership
from heptad.runtime.process import new_owner, now_ms
from heptad.runtime.reservations import release
from heptad.runtime.rulebook import Rulebook
from heptad.runtime.scheduler import Capacity, Scheduler
from heptad.store import codec
from heptad.store.blobs import outlasting
from heptad.store.partition import Op, Partition
from heptad.store.store import Store

log = logging.getLogger(__name__)

OVERBOOKING = 8  # an instance takes up to this many times the runs at which another is asked for
_CLAIM_BATCH = 128
_WATCH_EVERY_S = 0.25
_RETRY_ABANDONED_MS = 2000
_BEGIN = 0  # the task that loads a conversation has no row, so it takes a position that no row can have


class Host:
    def __init__(
        self, store: Store, deployment: Deployment, locate: Locate, lease_s: float, pool: str, alone: bool
    ) -> None:
        """A host that is `alone` takes one run, and no other after it."""
        self._store, self._deployment, self._lease_s, self._pool, self._alone = store, deployment, lease_s, pool, alone
        self._owner, self._loop = new_owner(), asyncio.get_running_loop()
        self._rulebook = Rulebook(store, deployment.target.definition)
        self._caller = Caller(store, deployment, locate)
        self._scheduler: Scheduler[LiveRun] = Scheduler(self._step)
        usual = deployment.scaling.runs_per_instance
        self._capacity = Capacity(1, 1) if alone else Capacity(usual, OVERBOOKING * usual)
        self._tokens: dict[str, str] = {}  # of every run claimed, loaded or not
        self._runs: dict[str, LiveRun] = {}
        self._wakes = [asyncio.Event() for _ in store.partitions]
        self._claiming = 0
        self._one_claim = asyncio.Lock()
        self._draining = False
        self._on_trial = pool != deployment.target.pool
        self._own: Callable[..., Ownership] = partial(Narrated, self._say) if deployment.debug else Ownership
        self.claimed = 0

    @property
    def load(self) -> int:
        return len(self._tokens)

    @property
    def spent(self) -> bool:
        return self._alone and self.claimed > 0 and not self._tokens

    async def serve(self) -> None:
        await asyncio.gather(self._watch(), *map(self._claim_from, self._store.partitions, self._wakes))

    async def drain(self) -> None:
        """Finish the calls under way, start no more, and hand every run back to the queue."""
        self._draining = True
        while self._tokens or self._claiming:
            for run in self._runs.values():
                self._scheduler.wake(run)
            await asyncio.sleep(0.05)
        await self._caller.close()

    async def _claim_from(self, partition: Partition, wake: asyncio.Event) -> None:
        partition.channels.listen(f"wake:{self._deployment.target.pool}", lambda _: wake.set())
        for turn in itertools.count():
            wake.clear()
            if self._alone:
                async with self._one_claim:
                    more = await self._claim(partition, turn)
            else:
                more = await self._claim(partition, turn)
            if not more:
                heartbeat = self._loop.call_later(self._lease_s / 4, wake.set)
                await wake.wait()
                heartbeat.cancel()

    async def _claim(self, partition: Partition, turn: int) -> bool:
        """Whether the queue may hold more that there is room for."""
        closed = self._draining or (self._alone and self.claimed > 0)
        room = 0 if closed else max(0, min(_CLAIM_BATCH, self._capacity.runs - self.load))
        token = f"{self._owner[-8:]}.{turn}"
        op = {
            "op": "claim",
            "owner": self._owner,
            "token": token,
            "lease_ms": int(1000 * self._lease_s),
            "pool": self._pool,
            "deployment": self._deployment.target.deployment,
            "room": room,
            "urgent": not closed,
            "turn": turn,
        }
        self._claiming += room > 0
        try:
            claimed, letters, config = await partition.call(op, None)
        finally:
            self._claiming -= room > 0
        self.claimed += len(claimed)
        for key, *record in claimed:
            if stale := self._runs.get(key):
                self._drop(stale)
            self._tokens[key] = token
            spawn(self._load(partition, key, token, config, *record))
        for key, first, mail in letters:
            if (run := self._runs.get(key)) and not run.owned.released:
                self._guarded(run, partial(run.owned.take_mail, first, mail, now_ms()))
                self._scheduler.wake(run)
        return room > 0 and len(claimed) >= room

    async def _load(self, partition: Partition, key: str, token: str, config: int, *record: Any) -> None:
        journal, deaths, conversation, mail_read, mail = record
        try:
            state = fold(await codec.load_events(self._store.blobs, key.partition(":")[0], journal))
            config = state.began.config if state.began else config
            rules = await self._rulebook.rules(state.request.definition, config, state.request.task)
        except Exception:
            log.exception("Run %s cannot be loaded, and will be tried again", key)
            self._abandon(partition, key, token, None)
            return
        if self._tokens.get(key) != token:
            return
        run = self._runs[key] = LiveRun(self._own(state, rules, token, conversation or None, mail_read), partition)
        self._guarded(run, partial(self._start, run, deaths, mail, config))
        self._scheduler.wake(run)

    def _start(self, run: LiveRun, deaths: int, mail: list[str], config: int) -> None:
        owned, now = run.owned, now_ms()
        owned.resume(deaths, now)
        owned.take_mail(owned.mail_read, mail, now)
        if owned.state.began or owned.state.stopping:
            owned.feed(e.Tick(now))
        elif run.has_history:
            owned.begin(now, config, (0, 0))
        else:
            run.tasks[_BEGIN] = spawn(self._begin_conversation(run, config))

    async def _begin_conversation(self, run: LiveRun, config: int) -> None:
        try:
            last = await self._caller.load_history(run, run.owned.rules.definition.history_turns)
            if not run.owned.released:
                run.owned.begin(now_ms(), config, (last - len(run.owned.history), last))
        except Exception as error:
            self._fail(run, error)
        run.tasks.pop(_BEGIN, None)
        self._scheduler.wake(run)

    def _step(self, run: LiveRun) -> None:
        if self._runs.get(run.owned.key) is run and not run.owned.released:
            try:
                self._advance(run)
            except Exception as error:
                self._fail(run, error)

    def _advance(self, run: LiveRun) -> None:
        owned = run.owned
        if run.inputs:
            owned.feed(run.inputs.popleft())
            if run.inputs:
                self._scheduler.wake(run)
        pending = owned.state.pending
        for position in run.tasks.keys() - pending.keys() - {_BEGIN} if run.tasks else ():
            run.tasks.pop(position).cancel()
            run.dispatches.pop(position, None)
        if owned.state.stopping and (dispatch := run.dispatches.get(position := owned.effect())):
            row = pending[position]
            if isinstance(row, e.Called) and (veto := owned.veto(row)):
                dispatch.stop(veto)
        if not self._draining:
            for position, row in owned.rows_to_start():
                run.tasks[position] = self._loop.create_task(self._perform(run, position, row))
        hand_over = self._draining and not run.tasks and not run.inputs
        if not run.committing and (op := owned.commit(now_ms(), self._deployment.children, hand_over)):
            run.committing = True
            self._draining |= self._on_trial and op["progress"]  # cleared, so other suspects may have their turn
            if codec.too_large(op["journal"]) or codec.too_large(op.get("turn", "")) or op.get("children"):
                spawn(self._commit_large(run, op))
            else:
                run.partition.post(op, partial(self._committed, run, op["version"]))

    async def _perform(self, run: LiveRun, position: int, row: e.Work) -> None:
        try:
            happened = await self._caller.perform(run, position, row)
        except Exception as error:
            self._fail(run, error)
            return
        run.tasks.pop(position, None)
        run.dispatches.pop(position, None)
        if happened:
            run.inputs.append(happened)
            self._scheduler.wake(run)
        elif run.owned.state.pending.get(position) is row:
            self._drop(run)  # the store no longer knows this owner

    async def _commit_large(self, run: LiveRun, op: Op) -> None:
        try:
            for holder in (op, *op.get("children", ())):
                for field in holder.keys() & {"journal", "turn"}:
                    holder[field] = await outlasting(partial(codec.spill, self._store.blobs, run.tenant, holder[field]))
        except Exception as error:
            self._fail(run, error)
        else:
            run.partition.post(op, partial(self._committed, run, op["version"]))

    def _committed(self, run: LiveRun, version: int, reply: Any) -> None:
        run.committing = False
        if isinstance(reply, Exception):
            self._fail(run, reply)
        elif not reply or run.owned.released:
            if reply and run.owned.state.stop:
                release(self._store, run.owned.state)
            self._drop(run)
        else:
            owned = run.owned
            owned.saved = version
            if owned.unsaved or owned.effect() or owned.mail_read or self._draining:
                self._scheduler.wake(run)

    async def _watch(self) -> None:
        while True:
            due_at = time.monotonic() + _WATCH_EVERY_S
            await asyncio.sleep(_WATCH_EVERY_S)
            now, clock = now_ms(), time.monotonic()
            was_full = self.load >= self._capacity.runs
            self._capacity.fit(self.load, clock - due_at)
            if was_full and self.load < self._capacity.runs:
                self._claim_again()
            for run in list(self._runs.values()):
                if (due := wake_at(run.owned.state, run.owned.rules)) and due <= now:
                    run.inputs.append(e.Tick(now))
                    self._scheduler.wake(run)
                for dispatch in list(run.dispatches.values()):
                    dispatch.give_up_if_overdue(clock)

    def _claim_again(self) -> None:
        for wake in self._wakes:
            wake.set()

    def _say(self, text: str) -> None:
        channel = f"output:{self._deployment.target.deployment}"
        self._store.partitions[0].post({"op": "say", "channel": channel, "text": text})

    def _guarded(self, run: LiveRun, work: partial[None]) -> None:
        try:
            work()
        except Exception as error:
            self._fail(run, error)

    def _fail(self, run: LiveRun, error: Exception) -> None:
        """The state in memory cannot be trusted now. The next owner folds the journal afresh, and stops the run."""
        log.error("Run %s met an internal error", run.owned.key, exc_info=error)
        stopping = e.Stopping(now_ms(), stop("internal_error", f"{type(error).__name__}: {error}"[:500]), force=True)
        self._drop(run)
        self._abandon(run.partition, run.owned.key, run.owned.token, codec.encode(stopping))

    def _abandon(self, partition: Partition, key: str, token: str, event: str | None) -> None:
        partition.post({"op": "abandon", "run": key, "token": token, "event": event, "wake_in_ms": _RETRY_ABANDONED_MS})
        self._forget(key, token)

    def _drop(self, run: LiveRun) -> None:
        for task in run.tasks.values():
            task.cancel()
        run.tasks.clear()
        if self._runs.get(run.owned.key) is run:
            del self._runs[run.owned.key]
        self._forget(run.owned.key, run.owned.token)

    def _forget(self, key: str, token: str) -> None:
        if self._tokens.get(key) == token:
            if self.load == self._capacity.runs:
                self._claim_again()
            del self._tokens[key]
