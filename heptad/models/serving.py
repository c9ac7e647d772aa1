"""What the router and terminator actors share: models loaded by version, and questions answered in batches."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

from heptad.core.learned_policy import Kind
from heptad.mailbox import Batches, spawn
from heptad.models.registry import model_file, title
from heptad.store.store import Store

log = logging.getLogger(__name__)
T = TypeVar("T")
Q = TypeVar("Q")
_RETRY_S = 5.0


class Shelf(Generic[T]):
    """Things that are slow to make. Each is made once however many ask, and the least used go first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._made: dict[Hashable, tuple[asyncio.Task[T], float]] = {}

    async def get(self, key: Hashable, make: Callable[[], Awaitable[T]]) -> T:
        entry = self._made.pop(key, None)
        if entry is None or (entry[0].done() and entry[0].exception() and time.monotonic() > entry[1] + _RETRY_S):
            entry = spawn(_logged(make)), time.monotonic()
        self._made[key] = entry
        if len(self._made) > self._size:
            del self._made[next(iter(self._made))]
        return entry[0].result() if entry[0].done() else await asyncio.shield(entry[0])


async def _logged(make: Callable[[], Awaitable[T]]) -> T:
    try:
        return await make()
    except Exception as error:
        log.warning("Runs go on without a learned model: %s", error)
        raise


async def load_version(store: Store, tenant: str, kind: Kind, version: int, load: Callable[[bytes, str], T]) -> T:
    return await asyncio.to_thread(load, await model_file(store, tenant, kind, version), title(kind, version))


def scored_together(score: Callable[[list[Q]], Awaitable[Sequence[Any]]]) -> Batches[Q, Any]:
    """Questions that arrive together are scored in one call, since a tree library's cost is mostly per call."""
    return Batches(score, most=128, window=1)
