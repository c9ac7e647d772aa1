"""What every actor starts from, and how the supervisor talks to it."""

import asyncio
import gc
import json
import logging
import os
import resource
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from heptad.core.values import Record, digest
from heptad.mailbox import spawn
from heptad.observe.logs import start_logging
from heptad.runtime.deployment import Deployment
from heptad.runtime.masking import hide, hide_environment, mask
from heptad.store.store import Addresses, Store

log = logging.getLogger(__name__)

SUPERVISOR = "supervisor"
REFUSAL = "HEPTAD_EXECUTOR_REFUSAL"  # a variable: why Ray could not set up the executor that this one stands in for
_OPEN_FILES = 60_000  # macOS may allow little more, whatever its hard limit says


class Site(Record, frozen=True, kw_only=True):
    """One Heptad's addresses and settings."""

    addresses: Addresses
    lease_s: float
    idle_s: float
    drain_s: float
    max_queued_runs: int
    service_replicas: int
    otlp_url: str | None
    otlp_headers: str

    def __repr__(self) -> str:
        return f"Site({self.namespace})"  # the rest may be secret

    @property
    def namespace(self) -> str:
        return f"heptad-{digest(self.addresses.redis_urls)[:8]}"


class Health(NamedTuple):
    load: int = 0
    idle_s: float = 0.0
    spent: bool = False


class Actor:
    """Ray restarts a dead actor by running `__init__` again, so nothing that matters may live only here."""

    def __init__(self, site: Site, name: str) -> None:
        hide_environment()
        start_logging(name, mask)
        log.info("Started as process %d", os.getpid())
        gc.set_threshold(50_000, 20, 100)  # the default would walk every run in flight several times a second
        _allow_many_sockets()
        self.site, self.name = site, name
        self.store = Store(site.addresses)

    def __repr__(self) -> str:
        return getattr(self, "name", type(self).__name__)

    def keep_running(self, work: Coroutine[Any, Any, None]) -> None:
        """An actor whose main loop has failed is of no use, so it dies and is restarted."""

        def die(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                log.critical("%s is restarting", self.name, exc_info=error)
                os._exit(1)

        spawn(work).add_done_callback(die)

    async def deployment(self, name: str) -> tuple[Deployment, bool]:
        """Also takes on the environment of the process that deployed it, if that was on this machine, and says so."""
        deployment = await self.store.get("deployments", name, Deployment, patience_s=None)
        assert deployment is not None, f"deployment {name} is no longer registered"
        file = Path(deployment.environment)
        if same_machine := file.exists():
            os.environ.update(json.loads(file.read_bytes()))
            hide_environment()
        hide(deployment.model_keys.values())
        return deployment, same_machine

    async def health(self) -> Health:
        return Health()

    async def drain(self) -> None:
        """Finish what is under way. The supervisor kills the actor when this returns, or after `drain_s`."""


def _allow_many_sockets() -> None:
    """Shells start with 1,024 files, and each open stream and model call takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
