"""The terminator actor's work. A run names the version that it wants, so a promotion needs no message to this actor."""

from functools import partial
from typing import Any

import numpy as np

from heptad.core.calls import Call
from heptad.core.values import Json
from heptad.mailbox import Batches
from heptad.models.serving import Shelf, load_version, scored_together
from heptad.models.termination.features import Watch
from heptad.models.termination.model import Terminator
from heptad.store.store import Store

_MODELS_KEPT, _RUNS_KEPT = 32, 4096
Row = tuple[float, ...]


class TerminatorService:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._models: Shelf[Batches[Row, Any]] = Shelf(_MODELS_KEPT)
        self._watches: dict[tuple[str, str, int], tuple[Watch, int]] = {}  # each with how many messages it has read

    async def serve(self) -> None:
        """It has no work of its own."""

    async def answer(self, call: Call) -> Json | None:
        version = call.arguments["model"]
        model = await self._models.get((call.tenant, version), partial(self._model, call.tenant, version))
        if (watch := self._watch(call)) is None:
            return None
        risk, threshold = await model.ask(watch.row())
        return {"risk": risk, "threshold": threshold, "signs": watch.signs()}

    def _watch(self, call: Call) -> Watch | None:
        """A question has only the messages that are new. If the rest were lost, the run asks again with all."""
        asked = call.arguments
        key = (call.tenant, call.run, asked["admitted_at"])
        watch, read = self._watches.pop(key) if asked["read"] and key in self._watches else (Watch(), 0)
        if read != asked["read"]:
            return None
        for message in asked["messages"]:
            watch.read(message)
        self._watches[key] = watch, read + len(asked["messages"])
        if len(self._watches) > _RUNS_KEPT:
            del self._watches[next(iter(self._watches))]
        return watch

    async def _model(self, tenant: str, version: int) -> Batches[Row, Any]:
        return scored_together(
            partial(_judge, await load_version(self._store, tenant, "termination", version, Terminator.load))
        )


async def _judge(model: Terminator, rows: list[Row]) -> list[tuple[float, float]]:
    risks, thresholds = model.judge(np.array(rows, np.float32))
    return list(zip(risks.tolist(), thresholds.tolist(), strict=True))
