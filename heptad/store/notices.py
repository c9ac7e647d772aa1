"""Questions about an agent rather than a run. Each is a run that does nothing else, so it has the usual review."""

import time

from heptad.core import events as e
from heptad.core.values import digest
from heptad.store import codec
from heptad.store.store import Store, pool_of, run_key

NOTICE_TASK = "notice"


async def raise_notice(store: Store, tenant: str, app: str, agent: str, definition: str, notice: e.Notice) -> str:
    """Returns the id of its run. A notice with the kind and subject of an earlier one is that one."""
    run = f"{notice.kind}-{digest((app, agent, notice.subject))[:20]}"
    if await store.archive.query("SELECT 1 FROM heptad.runs WHERE tenant = %s AND id = %s", [tenant, run]):
        return run
    admitted = e.Admitted(
        time.time_ns() // 1_000_000,
        format=e.JOURNAL_FORMAT,
        tenant=tenant,
        id=run,
        app=app,
        agent=agent,
        definition=definition,
        input=notice.question,
        task=NOTICE_TASK,
        notice=notice,
    )
    key, pool = run_key(tenant, run), pool_of(app, agent)
    op = {"run": key, "journal": codec.encode_lines([admitted]), "agent": agent, "pool": pool}
    await store.partition_of(key).call({"op": "admit_notice"} | op)
    return run
