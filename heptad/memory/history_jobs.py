"""Ray jobs over all that a scope ever held, which is the only way to read the cold tier.

A job leaves its result in the scope's own folder, and not in its report, so that an erasure finds it.
"""

import asyncio
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from heptad.core.values import Json
from heptad.core.words import folded
from heptad.memory import cold
from heptad.memory.facts import Entry, Fact, Wanted
from heptad.memory.tiers import Tiers
from heptad.store.jobs import run_job
from heptad.store.store import Store

_PERIODS = {"last day": 1, "2 to 7 days ago": 7, "8 to 30 days ago": 30, "31 to 90 days ago": 90, "earlier": 1e9}
_MOST_GROUPS, _MOST_VALUES = 20, 5


async def analysis(store: Store, scope: str, wanted: Wanted) -> Any:
    return await _result_of(store, scope, wanted, summarised=True)


async def everything(store: Store, scope: str) -> list[Fact]:
    if await asyncio.to_thread(cold.files_of, store, scope):
        return msgspec.convert(await _result_of(store, scope, Wanted(), summarised=False), list[Fact])
    return [entry.shown() for entry in await Tiers(store).warm(scope, expired=True)]


async def read_history(
    store: Store, progress: Callable[[str], None], scope: str, wanted: Json, summarised: bool, out: str
) -> None:
    """Warm is read first, so a fact that moves down meanwhile is still seen."""
    entries = {*await Tiers(store).warm(scope, expired=True), *cold.read(store, scope)}
    found = msgspec.convert(wanted, Wanted).among(entries)
    result = summary(found, time.time()) if summarised else [entry.shown() for entry in found]
    store.blobs.write_file(out, msgspec.json.encode(result))


def summary(entries: list[Entry], now: float) -> Json:
    """Times are given as periods, since the model never sees a timestamp."""
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: -entry.created_at):
        groups[folded(entry.subject), folded(entry.predicate)].append(entry)
    largest = sorted(groups.values(), key=len, reverse=True)[:_MOST_GROUPS]
    return {"source": "history", "count": len(entries), "groups": [_group(each, now) for each in largest]}


def _group(entries: list[Entry], now: float) -> Json:
    periods = (next(name for name, days in _PERIODS.items() if now - e.created_at <= days * 86400) for e in entries)
    return {
        "subject": entries[0].subject,
        "predicate": entries[0].predicate,
        "count": len(entries),
        "when": dict(Counter(periods)),
        "commonest": dict(Counter(entry.object[:200] for entry in entries).most_common(_MOST_VALUES)),
        "latest": entries[0].object,
    }


async def _result_of(store: Store, scope: str, wanted: Wanted, summarised: bool) -> Any:
    out = f"{cold.folder_of(scope)}/{uuid.uuid4().hex}.json"
    arguments = {"scope": scope, "wanted": wanted, "summarised": summarised, "out": out}
    await run_job(store, f"{__name__}:read_history", arguments)
    data = await asyncio.to_thread(store.blobs.read_file, out)
    await asyncio.to_thread(store.blobs.delete_file, out)
    return msgspec.json.decode(data)
