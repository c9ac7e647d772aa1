"""Asking for a function to be run as a Ray job. The supervisor submits it, so whoever asks needs no Ray.

A job that its cluster took down with it starts again, so its function must be safe to repeat.
"""

import asyncio
import uuid
from collections.abc import Callable
from typing import Any

import msgspec

from heptad.core.values import Json, Record
from heptad.errors import HeptadError, NotFound
from heptad.store import codec
from heptad.store.store import Store

_LOOK_EVERY_S = 0.2


class Job(Record, frozen=True):
    function: str  # "module:name" of `async def name(store, progress, **arguments)`
    arguments: Json


class Ending(Record, frozen=True):
    result: Any = None
    error: str | None = None


async def start_job(store: Store, function: str, arguments: Json, key: str | None = None) -> str:
    """Returns its id, which is also its name in the Ray dashboard. One `key` gives one job."""
    job = f"heptad-{function.rpartition(':')[2]}-{key or uuid.uuid4().hex[:12]}"
    await store.partitions[0].call({"op": "start_job", "id": job, "job": codec.encode(Job(function, arguments))})
    return job


async def job_state(store: Store, job: str) -> tuple[str | None, Ending | None]:
    """Its latest word of progress, and how it ended."""
    listed, progress, ending = await store.partitions[0].call({"op": "job", "id": job})
    if not (listed or ending):
        raise NotFound(f"There is no job {job[:200]!r}. A job is forgotten a week after it ends.")
    return progress or None, msgspec.json.decode(ending, type=Ending) if ending else None


async def run_job(store: Store, function: str, arguments: Json, tell: Callable[[str], None] | None = None) -> Any:
    job, told = await start_job(store, function, arguments), None
    if tell:
        tell(f"Starting Ray job {job}")
    while True:
        progress, ending = await job_state(store, job)
        if tell and progress and progress != told:
            tell(told := progress)
        if ending and ending.error is not None:
            raise HeptadError(ending.error)
        if ending:
            return ending.result
        await asyncio.sleep(_LOOK_EVERY_S)


async def end_job(store: Store, job: str, ending: Ending) -> None:
    await store.partitions[0].call(
        {"op": "report_job", "id": job, "field": "ending", "value": codec.encode(ending)}, None
    )
