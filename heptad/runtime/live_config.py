"""The current configuration as a caller's process knows it, at no cost to each request."""

import asyncio
import time

from heptad.core.config import Config
from heptad.core.redaction import ALWAYS, Redactor
from heptad.core.tenancy import Quota, quota_for
from heptad.mailbox import spawn
from heptad.runtime.configuration import current_config
from heptad.runtime.masking import hide_words
from heptad.store.store import Store

_FRESH_S = 1.0


class LiveConfig:
    """Admission names the version that it went by, and is told if that is stale. Readers lag by a second at most."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.version, self.config, self.redactor = 0, Config(), ALWAYS
        self._quotas: dict[str, Quota] = {}
        self._fresh_until = 0.0
        self._asking: asyncio.Task[None] | None = None

    def quota(self, tenant: str) -> Quota:
        if tenant not in self._quotas:
            self._quotas[tenant] = quota_for(self.config.quotas, tenant)
        return self._quotas[tenant]

    async def refresh(self) -> None:
        if time.monotonic() > self._fresh_until:
            if self._asking is None or self._asking.done():
                self._asking = spawn(self._ask())
            await asyncio.shield(self._asking)

    async def _ask(self) -> None:
        await self.catch_up((await current_config(self._store))[0])
        self._fresh_until = time.monotonic() + _FRESH_S

    async def catch_up(self, version: int) -> None:
        config = await self._store.config(version)
        if version > self.version:
            self.version, self.config, self._quotas = version, config, {}
            if config.redaction != self.redactor.settings:
                self.redactor = ALWAYS if config.redaction == ALWAYS.settings else Redactor(config.redaction)
                hide_words(config.redaction)
