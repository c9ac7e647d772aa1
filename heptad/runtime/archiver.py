"""The work of the archiver: copy ended runs to PostgreSQL in bulk, and only then let Redis forget them."""

import asyncio
import logging

import msgspec

from heptad.core.definition import Definition
from heptad.core.fold import fold
from heptad.core.report import report
from heptad.errors import Unavailable
from heptad.runtime.follow_up import follow_up, needs_follow_up
from heptad.runtime.reservations import release
from heptad.store import codec
from heptad.store.archive import Row
from heptad.store.partition import Partition
from heptad.store.run_rows import run_row
from heptad.store.store import Store

log = logging.getLogger(__name__)

_BATCH_RUNS = 500
_BATCH_BYTES = 8_000_000
_PAUSE_S = 0.25


class Archiver:
    def __init__(self, store: Store) -> None:
        self._store = store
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
        rows: list[Row] = []
        copied, notable = [], []
        for key, journal, digest, conversation, turn in ended:
            try:
                state = fold(await codec.load_events(self._store.blobs, key.partition(":")[0], journal))
            except Exception:
                log.exception("Run %s cannot be read, and stays in Redis", key)
                partition.post({"op": "archive_later", "run": key})
                continue
            if releasing := release(self._store, state):
                await releasing
            name, found = state.request.definition, report(state)
            definition = self._definitions.get(name) or await self._keep_definition(name)
            stored = {"journal": journal.encode(), "request": digest, "conversation": conversation or None}
            rows.append(
                run_row(state, found, agent_version=definition.version, turn=None if turn is False else turn, **stored)
            )
            if needs_follow_up(state, found, definition):
                notable.append((state, found, definition))
            copied.append((key, state.version))
        if rows:
            await self._store.archive.add_runs(rows)
            for each in notable:
                await follow_up(self._store, *each)
            for key, _ in copied:
                if (home := self._store.partition_of(key)) is not partition:
                    home.post({"op": "unreserve", "run": key})
            await partition.call({"op": "archived", "runs": copied})
        return len(rows)

    async def _keep_definition(self, name: str) -> Definition:
        definition = await self._store.definition(name)
        sql = "INSERT INTO heptad.definitions VALUES (%s, %s) ON CONFLICT DO NOTHING"
        await self._store.archive.query(sql, [name, msgspec.json.encode(definition)])
        return self._definitions.setdefault(name, definition)
