"""Changing the central configuration. PostgreSQL keeps its versions, and Redis says which is current."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec

from heptad.core.config import Config
from heptad.core.tenancy import running_caps
from heptad.errors import Unavailable
from heptad.store import codec
from heptad.store.store import Store


async def current_config(store: Store) -> tuple[int, Config]:
    version = await store.get("config", "current", int) or 0
    return version, await store.config(version)


async def change_config(store: Store, change: Callable[[Config], Config], author: str) -> int:
    """Runs that begin from now on use the result, and runs under way keep their own. Returns its version."""
    add = "INSERT INTO heptad.configs (version, author, config) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING RETURNING 1"
    while True:  # until nobody else has changed it meanwhile
        version, latest = await _latest(store)
        changed = change(latest)
        if changed == latest:
            break
        if await store.archive.query(add, [version + 1, author, msgspec.json.encode(changed)]):
            version += 1
            break
    await _announce(store, version, changed)
    return version


async def publish_config(store: Store, config: Config, author: str) -> int:
    """Replaces all that a file can set."""

    def replace(latest: Config) -> Config:
        return msgspec.structs.replace(config, **{field: getattr(latest, field) for field in Config.MANAGED})

    return await change_config(store, replace, author)


async def restore_config(store: Store) -> None:
    """Brings Redis up to date, in case it is new or a publisher died halfway."""
    while True:
        with suppress(Unavailable):
            return await _announce(store, *await _latest(store))
        await asyncio.sleep(1)


async def _latest(store: Store) -> tuple[int, Config]:
    for version, data in await store.archive.query(
        "SELECT version, config FROM heptad.configs ORDER BY 1 DESC LIMIT 1"
    ):
        return version, msgspec.json.decode(data, type=Config)
    return 0, Config()


async def _announce(store: Store, version: int, config: Config) -> None:
    tenants = sorted({webhook.tenant for webhook in config.webhooks})
    op = {"op": "set_config", "version": version, "config": codec.encode(config), "webhook_tenants": tenants}
    await store.everywhere(op | {"running_caps": running_caps(config.quotas, len(store.partitions))})
