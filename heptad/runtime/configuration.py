"""Changing the central configuration. PostgreSQL keeps its versions, and Redis says which is current."""

import asyncio
from contextlib import suppress

import msgspec

from heptad.core.config import Config
from heptad.errors import Unavailable
from heptad.store import codec
from heptad.store.store import Store


async def current_config(store: Store) -> tuple[int, Config]:
    version = await store.get("config", "current", int) or 0
    return version, await store.config(version)


async def publish_config(store: Store, config: Config, author: str) -> int:
    """Runs that begin from now on use it. Runs under way keep theirs."""
    sql = (
        "INSERT INTO heptad.configs (version, author, config) SELECT coalesce(max(version), 0) + 1, %s, %s"
        " FROM heptad.configs ON CONFLICT DO NOTHING RETURNING version"
    )
    while not (added := await store.archive.query(sql, [author, msgspec.json.encode(config)])):
        pass  # someone else took that number
    version: int = added[0][0]
    await _announce(store, version, config)
    return version


async def restore_config(store: Store) -> None:
    """Brings Redis up to date, in case it is new or a publisher died halfway."""
    while True:
        with suppress(Unavailable):
            sql = "SELECT version, config FROM heptad.configs ORDER BY version DESC LIMIT 1"
            for version, data in await store.archive.query(sql):
                await _announce(store, version, msgspec.json.decode(data, type=Config))
            return
        await asyncio.sleep(1)


async def _announce(store: Store, version: int, config: Config) -> None:
    tenants = sorted({webhook.tenant for webhook in config.webhooks})
    await store.everywhere(
        {"op": "set_config", "version": version, "config": codec.encode(config), "webhook_tenants": tenants}
    )
