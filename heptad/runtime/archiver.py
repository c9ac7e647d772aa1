"""The work of the archiver: copy ended runs to PostgreSQL in bulk, and only then let Redis forget them."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from heptad.core.definition import Definition
from heptad.core.events import Event
from heptad.core.fold import fold
from heptad.core.report import RunReport, report
from heptad.core.state import RunState
from heptad.errors import Unavailable
from heptad.observe.audit import audit_row
from heptad.observe.counting import counts
from heptad.runtime.configuration import current_config
from heptad.runtime.follow_up import follow_up, needs_follow_up
from heptad.runtime.reservations import release
from heptad.runtime.shadow import offer_to_shadow
from heptad.store import codec
from heptad.store.partition import Partition
from heptad.store.recording import Entry, Recorder
from heptad.store.run_rows import run_row
from heptad.store.store import Store

log = logging.getLogger(__name__)

Trace = Callable[[Sequence[Event], RunState, Definition], None]
_BATCH_RUNS = 500
_BATCH_BYTES = 8_000_000
_PAUSE_S = 0.25


class _Ended(NamedTuple):
    journal: list[Event]
    report: RunReport
    definition: Definition
    entry: Entry


class Archiver:
    def __init__(self, store: Store, trace: Trace | None = None) -> None:
        self._store, self._trace, self._recorder = store, trace, Recorder(store.archive)
        self._definitions: dict[str, Definition] = {}

    async def serve(self) -> None:
        await asyncio.gather(*map(self._follow, self._store.partitions))

    async def _follow(self, partition: Partition) -> None:
        while True:
            try:
                if await self.copy_batch(partition) < _BATCH_RUNS:
                    await asyncio.sleep(_PAUSE_S)
            except Exception as error:
                log.warning("Runs stay in Redis for now: %s", error, exc_info=not isinstance(error, Unavailable))
                await asyncio.sleep(1)

    async def copy_batch(self, partition: Partition) -> int:
        batch: dict[str, _Ended] = {}
        for key, *stored in await partition.call({"op": "take_ended", "most": _BATCH_RUNS, "most_bytes": _BATCH_BYTES}):
            try:
                batch[key] = await self._read(key, *stored)
            except Unavailable:
                raise
            except Exception:
                log.exception("Run %s cannot be read, and stays in Redis", key)
                partition.post({"op": "archive_later", "run": key})
        if batch:
            await self._recorder.record([each.entry for each in batch.values()])
            _, config = await current_config(self._store)
            copied = []
            for key, each in batch.items():
                try:
                    await self._finish(partition, key, each)
                except Unavailable:
                    raise
                except Exception:  # one run must not hold back all those behind it
                    log.exception("Run %s cannot be followed up, and stays in Redis", key)
                    partition.post({"op": "archive_later", "run": key})
                    continue
                copied.append((key, each.entry.state.version))
                if config.releases:
                    offer_to_shadow(self._store, config, each.entry.state)
            await partition.call({"op": "archived", "runs": copied})
        return len(batch)

    async def _read(self, key: str, lines: str, digest: str, conversation: str | None, turn: int | None) -> _Ended:
        conversation, turn = conversation or None, None if turn is False else turn
        journal = await codec.load_events(self._store.blobs, key.partition(":")[0], lines)
        state = fold(journal)
        if releasing := release(self._store, state):
            await releasing
        name, found = state.request.definition, report(state)
        definition = self._definitions.get(name) or await self._keep_definition(name)
        stored = {"journal": lines.encode(), "request": digest, "conversation": conversation, "turn": turn}
        entry = Entry(
            state,
            definition.version,
            run_row(state, found, agent_version=definition.version, **stored),
            audit_row(journal, state, definition.version, conversation),
            counts(journal, state, found, turn),
        )
        return _Ended(journal, found, definition, entry)

    async def _finish(self, partition: Partition, key: str, ended: _Ended) -> None:
        state = ended.entry.state
        if needs_follow_up(state, ended.report, ended.definition):
            await follow_up(self._store, state, ended.report, ended.definition)
        if self._trace and not state.request.notice:
            self._trace(ended.journal, state, ended.definition)
        if (home := self._store.partition_of(key)) is not partition:
            home.post({"op": "unreserve", "run": key})

    async def _keep_definition(self, name: str) -> Definition:
        definition = await self._store.definition(name)
        sql = "INSERT INTO heptad.definitions VALUES (%s, %s) ON CONFLICT DO NOTHING"
        await self._store.archive.query(sql, [name, msgspec.json.encode(definition)])
        return self._definitions.setdefault(name, definition)
