"""The shadow stage: an instance of each version rehearses a sample of real runs, and tallies where it differs."""

import asyncio
import logging
from functools import partial

from heptad.core import events as e
from heptad.core.config import Config
from heptad.core.rehearsal import Rehearsal, can_be_rehearsed, fresh_start
from heptad.core.state import RunState
from heptad.runtime.calling import Caller, LiveRun
from heptad.runtime.deployment import Deployment
from heptad.runtime.dispatch import Locate
from heptad.runtime.ownership import Ownership
from heptad.runtime.process import now_ms
from heptad.runtime.rulebook import Rulebook
from heptad.store import codec
from heptad.store.store import Store, run_key

log = logging.getLogger(__name__)


def offer_to_shadow(store: Store, config: Config, state: RunState) -> None:
    """For a run that is in the archive."""
    request, release = state.request, config.release_of(state.request.app, state.request.agent)
    if release and release.stage == "shadow" and can_be_rehearsed(state):
        store.partitions[0].post(
            {
                "op": "offer_shadow",
                "run": run_key(request.tenant, request.id),
                "deployments": [release.new.deployment, release.old.deployment],
                "per_hour": release.pace.shadow_runs_per_hour,
            }
        )


class Shadow:
    def __init__(self, store: Store, deployment: Deployment, locate: Locate) -> None:
        self._store, self._target = store, deployment.target
        self._caller, self._rulebook = Caller(store, deployment, locate), Rulebook(store)

    async def serve(self) -> None:
        partition, offered = self._store.partitions[0], asyncio.Event()
        partition.channels.listen(f"shadow:{self._target.deployment}", lambda _: offered.set())
        while True:
            offered.clear()
            while key := await partition.call({"op": "take_shadow", "deployment": self._target.deployment}, None):
                try:
                    await self._rehearse(*key.split(":", 1))
                except Exception:
                    log.exception("Run %s could not be rehearsed", key)
            await offered.wait()

    async def _rehearse(self, tenant: str, id: str) -> None:
        from heptad.store.recording import add_to_tallies  # psycopg is slow to import

        sql = "SELECT journal FROM heptad.runs WHERE tenant = %s AND id = %s"
        if not (rows := await self._store.archive.query(sql, [tenant, id])):
            return  # it was erased
        journal = await codec.load_events(self._store.blobs, tenant, rows[0][0].decode())
        state, began = fresh_start(journal), journal[1]
        assert isinstance(began, e.Began)
        rules = await self._rulebook.rules(self._target.definition, began.config, state.request.task)
        run = LiveRun(Ownership(state, rules, "", None, 0), self._store.partitions[0])
        if not run.has_history:
            await self._caller.load_history(run, began.history[1] - began.history[0], began.history[1])
        decisions, difference = await Rehearsal(journal, run.owned).play(partial(self._caller.perform, run))
        if difference:
            log.info("Version %s differs from run %s. %s", rules.definition.version, id, difference)
        counts = {("shadow_decisions", ""): float(decisions), ("shadow_differences", ""): float(bool(difference))}
        async with self._store.archive.connection() as connection:
            await add_to_tallies(
                connection, {(tenant, now_ms() // 1000, self._target.agent, rules.definition.version): counts}
            )
