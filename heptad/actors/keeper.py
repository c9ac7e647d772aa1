"""A Ray driver, run by the launcher, that keeps the supervisor alive and clears up when the stack stops."""

import json
import os
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ActorDiedError, GetTimeoutError, RayError

from heptad.actors.base import SUPERVISOR, Site
from heptad.actors.fleet import start_actor
from heptad.actors.supervisor import Supervisor
from heptad.settings import Settings
from heptad.store.store import Addresses

_CHECK_EVERY_S = 2.0
_HUNG_AFTER_S = 30
_DRAIN_S = 7  # within the launcher's patience


def main() -> None:
    stack = json.loads(Path(os.environ["HEPTAD_STACK_FILE"]).read_text())
    settings = Settings(**stack["settings"])
    site = Site(
        addresses=Addresses(
            tuple(stack["redis_urls"]), stack["postgres_url"], settings.blobs, settings.postgres_replica_url
        ),
        lease_s=settings.lease_s,
        idle_s=settings.idle_s,
        drain_s=settings.drain_s,
        max_queued_runs=settings.max_queued_runs,
        service_replicas=settings.service_replicas,
        otlp_url=settings.otlp_url,
        otlp_headers=settings.otlp_headers,
    )
    ray.init(namespace=site.namespace, log_to_driver=False)
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    supervisor = _keep(site, stopping)
    with suppress(RayError):
        # Where the cluster and Redis go on, so do the actors, for as long as any process or run needs them.
        if not (settings.ray_address and settings.redis_url and ray.get(supervisor.needed.remote(), timeout=2)):
            _shut_down(supervisor)
    ray.shutdown()


def _keep(site: Site, stopping: threading.Event) -> Any:
    supervisor = start_actor(Supervisor, site, SUPERVISOR)
    asked, asked_at = supervisor.health.remote(), time.monotonic()
    while not stopping.wait(_CHECK_EVERY_S):
        try:
            ray.get(asked, timeout=0.01)
        except GetTimeoutError:
            if time.monotonic() - asked_at < _HUNG_AFTER_S:
                continue
            ray.kill(supervisor, no_restart=False)
        except ActorDiedError:
            supervisor = start_actor(Supervisor, site, SUPERVISOR)
        except RayError:  # Ray is restarting it
            pass
        asked, asked_at = supervisor.health.remote(), time.monotonic()
    return supervisor


def _shut_down(supervisor: Any) -> None:
    with suppress(RayError):
        ray.get(supervisor.drain.remote(), timeout=_DRAIN_S)
    for name in sorted(ray.util.list_named_actors(), key=lambda name: name != SUPERVISOR):
        with suppress(ValueError):
            ray.kill(ray.get_actor(name))


if __name__ == "__main__":
    main()
