"""A process's connections to everything that is stored, and the records that never change once written."""

import asyncio
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from heptad.core.config import Config
from heptad.core.definition import Definition
from heptad.core.values import Record, digest
from heptad.errors import NotFound, StackError
from heptad.store import codec
from heptad.store.blobs import Blobs
from heptad.store.partition import PATIENCE_S, Op, Partition

if TYPE_CHECKING:
    from heptad.store.archive import Archive

T = TypeVar("T")


class Addresses(Record, frozen=True):
    redis_urls: tuple[str, ...]
    postgres_url: str
    blob_url: str
    replica_url: str | None = None

    def __repr__(self) -> str:
        return "Addresses(...)"  # they hold passwords


class Store:
    def __init__(self, addresses: Addresses) -> None:
        self.addresses = addresses
        self.partitions = [Partition(url, number) for number, url in enumerate(addresses.redis_urls)]
        self.blobs = Blobs(addresses.blob_url)
        self._definitions: dict[str, Definition] = {}
        self._configs = {0: Config()}

    @cached_property
    def archive(self) -> "Archive":
        from heptad.store.archive import Archive  # psycopg is slow to import, and most processes never need it

        return Archive(self.addresses.postgres_url)

    @cached_property
    def replica(self) -> "Archive":
        from heptad.store.archive import Archive

        assert self.addresses.replica_url is not None
        return Archive(self.addresses.replica_url, writable=False)

    def partition_of(self, name: str) -> Partition:
        return self.partitions[zlib.crc32(name.encode()) % len(self.partitions)]

    async def everywhere(self, op: Op, patience_s: float = PATIENCE_S) -> list[Any]:
        return await asyncio.gather(*(partition.call(op, patience_s) for partition in self.partitions))

    async def scan(self, op: Op) -> list[Any]:
        """For an operation that goes through the keys a page at a time, and gives its cursor and what it found."""
        found = []
        for partition in self.partitions:
            cursor = None
            while cursor != "0":
                cursor, page = await partition.call(op | {"cursor": cursor or "0"})
                found += page
        return found

    async def find(self, op: Op) -> tuple[Partition, Any] | None:
        """Ask every partition, since a run's id does not tell which conversation it is in."""
        replies = await asyncio.gather(*(partition.call(op) for partition in self.partitions), return_exceptions=True)
        for partition, reply in zip(self.partitions, replies, strict=True):
            if reply and not isinstance(reply, BaseException):
                return partition, reply
        for reply in replies:
            if isinstance(reply, BaseException):
                raise reply
        return None

    async def put(self, table: str, key: str, value: object) -> None:
        await self.everywhere({"op": "put", "table": table, "key": key, "value": codec.encode(value)})

    async def get(self, table: str, key: str, kind: type[T], patience_s: float | None = PATIENCE_S) -> T | None:
        text = await self.partitions[0].call({"op": "get", "table": table, "key": key}, patience_s)
        return msgspec.json.decode(text, type=kind) if text else None

    async def latest(self, pool: str) -> str:
        """The deployment that takes over the runs which the pool's other ones leave. Empty if it never had one."""
        return await self.partitions[0].call({"op": "get", "table": "latest", "key": pool}) or ""

    async def set_latest(self, pool: str, deployment: str) -> None:
        await self.everywhere({"op": "put", "table": "latest", "key": pool, "value": deployment})

    async def add_definition(self, definition: Definition) -> str:
        name = definition_id(definition)
        if name not in self._definitions:
            await self.put("definitions", name, definition)
            self._definitions[name] = definition
        return name

    async def definition(self, name: str) -> Definition:
        if name not in self._definitions:
            found = await self.get("definitions", name, Definition)
            sql = "SELECT definition FROM heptad.definitions WHERE id = %s"
            self._definitions[name] = found or await self._archived(sql, name, Definition)
        return self._definitions[name]

    async def config(self, version: int) -> Config:
        if version not in self._configs:
            found = await self.get("config", str(version), Config)
            sql = "SELECT config FROM heptad.configs WHERE version = %s"
            self._configs[version] = found or await self._archived(sql, version, Config)
        return self._configs[version]

    async def _archived(self, sql: Any, key: object, kind: type[T]) -> T:
        for (data,) in await self.archive.query(sql, [key]):
            return msgspec.json.decode(data, type=kind)
        raise NotFound(f"There is no {kind.__name__.lower()} {key}.")

    async def check_partitions(self) -> None:
        """A conversation's partition follows from how many there are, so that number must not change under it."""
        recorded = await self.get("layout", "partitions", int)
        if recorded is None:
            await self.put("layout", "partitions", len(self.partitions))
        elif recorded != len(self.partitions):
            raise StackError(
                f"HEPTAD_REDIS_URL names {len(self.partitions)} servers, but this Redis was set up as one of "
                f"{recorded}. Restore the list, or let every run end and be archived, then start on empty servers."
            )

    async def close(self) -> None:
        for partition in self.partitions:
            await partition.close()
        for opened in vars(self).keys() & {"archive", "replica"}:
            await getattr(self, opened).close()


def definition_id(definition: Definition) -> str:
    return digest(definition)


def pool_of(app: str, agent: str) -> str:
    return digest((app, agent))[:12]


def run_key(tenant: str, run: str) -> str:
    return f"{tenant}:{run}"


def conversation_key(tenant: str, user: str | None, conversation: str) -> str:
    """Another user's conversation of the same name is another conversation."""
    return f"{tenant}:{digest((user, conversation))}"
