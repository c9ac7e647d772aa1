"""The work of the archiver: copy ended runs to PostgreSQL in bulk, and only then let Redis forget them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from heptad.core.config import Config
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
    """It holds a run's state only if something is to be done with it, so that a batch stays small."""

    entry: Entry
    version: int
    afterwards: Callable[[], Awaitable[None]] | None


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
        ended = await partition.call({"op": "take_ended", "most": _BATCH_RUNS, "most_bytes": _BATCH_BYTES})
        if not ended:
            return 0
        _, config = await current_config(self._store)
        batch: dict[str, _Ended] = {}
        for key, *stored in ended:
            try:
                batch[key] = await self._read(config, key, *stored)
            except Exception as error:
                _set_aside(partition, key, "read", error)
        if batch:
            await self._recorder.record([each.entry for each in batch.values()])
            copied = []
            for key, each in batch.items():
                try:
                    if each.afterwards:
                        await each.afterwards()
                except Exception as error:
                    _set_aside(partition, key, "followed up", error)
                    continue
                if (home := self._store.partition_of(key)) is not partition:
                    home.post({"op": "unreserve", "run": key})
                copied.append((key, each.version))
            await partition.call({"op": "archived", "runs": copied})
        return len(batch)

    async def _read(
        self, config: Config, key: str, lines: str, digest: str, conversation: str | None, turn: int | None
    ) -> _Ended:
        conversation, turn = conversation or None, None if turn is False else turn
        journal = await codec.load_events(self._store.blobs, key.partition(":")[0], lines)
        state = fold(journal)
        if releasing := release(self._store, state):
            await releasing
        name, found = state.request.definition, report(state)
        definition = self._definitions.get(name) or await self._keep_definition(name)
        stored = {"journal": lines.encode(), "request": digest, "conversation": conversation, "turn": turn}
        entry = Entry(
            run_row(state, found, agent_version=definition.version, **stored),
            audit_row(journal, state, definition.version, conversation),
            counts(journal, state, found, turn),
        )
        if self._trace or config.releases or needs_follow_up(state, found, definition):
            return _Ended(entry, state.version, partial(self._finish, config, journal, state, found, definition))
        return _Ended(entry, state.version, None)

    async def _finish(
        self, config: Config, journal: list[Event], state: RunState, found: RunReport, definition: Definition
    ) -> None:
        if needs_follow_up(state, found, definition):
            await follow_up(self._store, state, found, definition)
        if self._trace and not state.request.notice:
            self._trace(journal, state, definition)
        offer_to_shadow(self._store, config, state)

    async def _keep_definition(self, name: str) -> Definition:
        definition = await self._store.definition(name)
        sql = "INSERT INTO heptad.definitions VALUES (%s, %s) ON CONFLICT DO NOTHING"
        await self._store.archive.query(sql, [name, msgspec.json.encode(definition)])
        return self._definitions.setdefault(name, definition)


def _set_aside(partition: Partition, key: str, what: str, error: Exception) -> None:
    """One run must not hold back all those behind it. An outage is not that run's fault."""
    if isinstance(error, Unavailable):
        raise error
    log.error("Run %s cannot be %s, and stays in Redis", key, what, exc_info=error)
    partition.post({"op": "archive_later", "run": key})
