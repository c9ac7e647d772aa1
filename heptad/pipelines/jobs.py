"""The entry point of the Ray jobs that the supervisor submits.

Its command line and environment show in the dashboard, so it learns the stores' addresses from the supervisor.
"""

import asyncio
import pkgutil
import sys
import traceback
from typing import cast

import ray

from heptad.actors.base import SUPERVISOR, Site
from heptad.errors import HeptadError
from heptad.store.jobs import Ending, Job, end_job
from heptad.store.store import Store


def find_site(namespace: str) -> Site:
    ray.init(namespace=namespace, log_to_driver=False)
    return cast(Site, ray.get(ray.get_actor(SUPERVISOR).describe.remote()))


async def _run(site: Site, name: str) -> bool:
    store, loop = Store(site.addresses), asyncio.get_running_loop()

    def progress(text: str) -> None:
        print(text, flush=True)
        op = {"op": "report_job", "id": name, "field": "progress", "value": text}
        loop.call_soon_threadsafe(store.partitions[0].post, op)

    try:
        job = await store.get("jobs", name, Job, patience_s=None)
        ending = Ending(job and await pkgutil.resolve_name(job.function)(store, progress, **job.arguments))
    except Exception as error:
        traceback.print_exception(error)
        ending = Ending(error=str(error) if isinstance(error, HeptadError) else f"Job {name} failed: {error!r}")
    await end_job(store, name, ending)
    await store.close()
    return ending.error is None


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(_run(find_site(sys.argv[1]), sys.argv[2])) else 1)
