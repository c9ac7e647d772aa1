"""The archiver, which also does the rounds that need the archive: releases, alerts, metrics and retention."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable

from ray.util.metrics import Gauge

from heptad.actors.base import Actor, Site
from heptad.core.config import Config
from heptad.errors import Unavailable
from heptad.memory.cold import move_down
from heptad.observe.metrics import gather
from heptad.observe.retention import expire
from heptad.runtime import archiver
from heptad.runtime.alerts import check_alerts
from heptad.runtime.configuration import current_config, restore_config
from heptad.runtime.masking import hide_words
from heptad.runtime.releases import tend_releases
from heptad.runtime.webhooks import announce_reviews

log = logging.getLogger(__name__)


class Archiver(Actor):
    """Holds nothing. A batch that was copied and not yet released is copied again, to no effect."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._tracer = None
        if site.otlp_url:
            from heptad.observe.spans import Tracer

            self._tracer = Tracer(site.otlp_url, site.otlp_headers)
        self._archiver = archiver.Archiver(self.store, self._tracer.trace if self._tracer else None)
        self._gauges: dict[str, Gauge] = {}
        self.keep_running(restore_config(self.store))
        self.keep_running(self._archiver.serve())
        self.keep_running(announce_reviews(self.store))
        self.keep_running(self._every(3, lambda config: tend_releases(self.store, config)))
        self.keep_running(self._every(5, lambda config: check_alerts(self.store, config)))
        self.keep_running(self._every(10, self._export_metrics))
        self.keep_running(self._every(60, lambda _: move_down(self.store)))
        self.keep_running(self._every(600, lambda config: expire(self.store, config.monitoring)))

    async def drain(self) -> None:
        for partition in self.store.partitions:
            while await self._archiver.copy_batch(partition):
                pass
        if self._tracer:
            await asyncio.to_thread(self._tracer.flush)

    async def _every(self, seconds: float, work: Callable[[Config], Awaitable[None]]) -> None:
        """The pause comes first, so that a Redis that is new has had its configuration restored."""
        while True:
            await asyncio.sleep(seconds)
            try:
                _, config = await current_config(self.store)
                hide_words(config.redaction)
                await work(config)
            except Exception as error:
                log.warning("A round was skipped: %s", error, exc_info=not isinstance(error, Unavailable))

    async def _export_metrics(self, config: Config) -> None:
        """Ray puts `ray_` before each name."""
        for name, labels, value, meaning in await gather(self.store, config.monitoring, None):
            if name not in self._gauges:
                self._gauges[name] = Gauge(name, meaning, tuple(labels))
            if not math.isnan(value):
                self._gauges[name].set(float(value), labels)
