"""A plan's locks and quotas. They belong to the run, whoever owns it, until it ends."""

import asyncio

from heptad.core.rules import RESERVE
from heptad.core.state import RunState
from heptad.core.values import Failure, Json, Outcome
from heptad.store.store import Store, run_key

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.5
DEADLOCK = Outcome(
    error=Failure(
        "business",
        "deadlock",
        "The run that holds one of its locks waits for a lock of its parent's. List both in the parent's playbook.",
        unapplied=True,
    )
)


async def reserve(store: Store, state: RunState, wanted: Json) -> Outcome:
    """Waits for locks, holding none meanwhile, until the run's own timeout withdraws the call."""
    request = state.request
    op = {
        "op": "reserve_plan",
        "run": run_key(request.tenant, request.id),
        "plan": wanted["plan"],
        "locks": wanted["locks"],
        "quotas": [(f"{request.app}:{tool}", count, per_day) for tool, (count, per_day) in wanted["quotas"].items()],
    }
    pause_s = _FIRST_PAUSE_S
    while (reply := await store.partition_of(request.app).call(op, None))[0] == "locked":
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    if reply[0] == "deadlock":
        return DEADLOCK
    if reply[0] == "spent":
        message = f"{reply[1].rpartition(':')[2]} has too few calls left today (UTC) for the whole plan."
        return Outcome(error=Failure("business", "quota_exhausted", message, unapplied=True))
    return Outcome("reserved")


def release(store: Store, state: RunState) -> asyncio.Future[object] | None:
    """For a run whose end is saved. Its owner does this at once, and the archiver again in case the owner died."""
    if not (state.pursued and any(step.via == RESERVE.name for step in state.steps.values())):
        return None
    op = {"op": "release_plan", "run": run_key(state.request.tenant, state.request.id)}
    return store.partition_of(state.request.app).call(op, None)
