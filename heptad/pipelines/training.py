"""The Ray job that trains a model from the archive, and adds it to the registry."""

import asyncio
from collections.abc import Callable

import msgspec

from heptad.core.learned_policy import EVERY_AGENT, Kind
from heptad.core.values import Json
from heptad.models.archived import Selection, archived_decisions, archived_runs
from heptad.models.kinds import TrainingOptions, train
from heptad.models.registry import add_version
from heptad.models.splitting import TooLittleData
from heptad.runtime.learned_models import rival_of
from heptad.store.store import Store

_LABELS = "Only runs with a known outcome count: from feedback, validators or the user's next message."


async def train_model(
    store: Store, progress: Callable[[str], None], kind: Kind, selection: Json, options: Json, author: str
) -> Json:
    """Gives `version`, or else `too_little_data`, which is no failure of the job."""
    chosen = msgspec.convert(selection, Selection)
    agent = chosen.agent or EVERY_AGENT
    progress("Reading the archive")
    examples = await (archived_decisions if kind == "router" else archived_runs)(store, chosen)
    version, rival = await rival_of(store, chosen.tenant, kind, agent)
    try:
        trained = await asyncio.to_thread(
            train, kind, examples, rival, msgspec.convert(options, TrainingOptions), progress
        )
    except TooLittleData as error:
        return {"too_little_data": f"{error} {_LABELS}"}
    return {"version": await add_version(store, chosen.tenant, agent, trained, version, author)}
