"""PostgreSQL: every run that has ended, with the definitions and configurations that runs have used."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any, LiteralString

import psycopg
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from heptad.errors import Unavailable

_MIGRATION_LOCK = 0x68657074
Row = tuple[Any, ...]
Parameters = Sequence[Any] | dict[str, Any]


class Archive:
    def __init__(self, url: str, writable: bool = True) -> None:
        self._pool = AsyncConnectionPool(
            url,
            min_size=1,
            max_size=5,
            open=False,
            timeout=3,
            reconnect_timeout=1,  # its back-off would otherwise outlast a restart by far
            kwargs={"autocommit": True, "connect_timeout": 3, "application_name": "heptad"},
            configure=_migrate if writable else None,
        )

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[psycopg.AsyncConnection[Row]]:
        """In autocommit mode."""
        await self._pool.open()
        try:
            async with self._pool.connection() as connection:
                yield connection
        except psycopg.OperationalError as error:
            await self._pool.drain()  # the others are probably broken too
            raise Unavailable(f"PostgreSQL cannot be reached: {error}. Try again.") from error

    async def query(self, sql: LiteralString, parameters: Parameters = (), prepare: bool | None = None) -> list[Row]:
        """For statements that may be repeated: one is, if its connection had been closed."""
        try:
            return await self._query(sql, parameters, prepare)
        except Unavailable as error:
            if isinstance(error.__cause__, PoolTimeout):
                raise
            return await self._query(sql, parameters, prepare)

    async def _query(self, sql: LiteralString, parameters: Parameters, prepare: bool | None) -> list[Row]:
        async with self.connection() as connection:
            cursor = await connection.execute(sql, parameters, prepare=prepare, binary=True)
            return await cursor.fetchall() if cursor.description else []

    async def close(self) -> None:
        await self._pool.close()


async def _migrate(connection: psycopg.AsyncConnection[Row]) -> None:
    """Apply the numbered files that this database has not had, all or none."""
    migrations = sorted(files("heptad.store").joinpath("migrations").iterdir(), key=lambda file: file.name)
    async with connection.transaction():
        await connection.execute("SELECT pg_advisory_xact_lock(%s)", [_MIGRATION_LOCK])
        if await (await connection.execute("SELECT to_regclass('heptad.migrations')")).fetchone() == (None,):
            await connection.execute("CREATE SCHEMA IF NOT EXISTS heptad")
            await connection.execute(
                "CREATE TABLE heptad.migrations (name text PRIMARY KEY, at timestamptz DEFAULT now())"
            )
        applied = {
            name for (name,) in await (await connection.execute("SELECT name FROM heptad.migrations")).fetchall()
        }
        for migration in migrations:
            if migration.name not in applied:
                await connection.execute(migration.read_bytes())
                await connection.execute("INSERT INTO heptad.migrations VALUES (%s)", [migration.name])
