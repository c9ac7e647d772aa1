"""Checks of a deployment, each of which says what to mend. They start no server and change no record."""

import asyncio
import os
import shutil
import sys
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from importlib.resources import files
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
import psycopg
from redis.exceptions import RedisError

from heptad import stack
from heptad.agent import Agent
from heptad.errors import HeptadError
from heptad.pipelines.batch_files import locate
from heptad.pipelines.doctor_probe import Node, Probe, reach
from heptad.settings import Settings
from heptad.store.durability import check_durable
from heptad.store.partition import Partition

_RAY_PATIENCE_S = 120
_SHORTEST_KEY = 20
_LEAST_DISK_BYTES = 1_000_000_000
_MOST_UNARCHIVED = 5000
_MOST_SKEW_S = 1.0


class Finding(NamedTuple):
    level: Literal["ok", "warn", "fail"]
    subject: str
    text: str


async def examine(settings: Settings, agents: Sequence[Agent]) -> AsyncIterator[Finding]:
    status = stack.status(settings)
    own = status.endpoints if status else None
    redis_urls = tuple(filter(None, map(str.strip, (settings.redis_url or "").split(",")))) or (own and own.redis_urls)
    postgres_url = settings.postgres_url or (own and own.postgres_url)
    for finding in (*_settings(settings), *_local_stack(settings, status)):
        yield finding
    for number, url in enumerate(redis_urls or ()):
        async for finding in _redis(settings, url, number, len(redis_urls or ())):
            yield finding
    if postgres_url:
        async for finding in _postgres(postgres_url):
            yield finding
    try:
        with _blob_marker(settings) as marker:
            if marker:
                yield Finding("ok", "blobs", "can be written")
            if settings.ray_address:
                external = list(redis_urls or ()) if settings.redis_url else []
                async for finding in _cluster(settings, Probe(external, settings.postgres_url, settings.blobs, marker)):
                    yield finding
    except (OSError, HeptadError) as error:
        yield Finding("fail", "blobs", f"cannot be written: {error}. Mend HEPTAD_BLOB_URL.")
    for agent in dict.fromkeys(member for each in agents for member in each.family()):
        for finding in _agent(agent):
            yield finding


def _settings(settings: Settings) -> Iterator[Finding]:
    yield Finding("ok", "heptad", f"{version('heptad')} on Python {sys.version.split()[0]}, Ray {version('ray')}")
    if settings.api_key and len(settings.api_key) < _SHORTEST_KEY:
        yield Finding("warn", "key", f"HEPTAD_API_KEY has under {_SHORTEST_KEY} characters. Use a longer, random one.")
    if settings.redis_url and not settings.postgres_url:
        yield Finding("warn", "settings", "Redis is shared, but the archive is local. Set HEPTAD_POSTGRES_URL.")
    if settings.redis_url and not settings.blob_url:
        yield Finding("warn", "blobs", "are kept in HEPTAD_HOME, and lost with it. Set HEPTAD_BLOB_URL.")


def _local_stack(settings: Settings, status: stack.StackStatus | None) -> Iterator[Finding]:
    folder = next(each for each in (settings.home, *settings.home.parents) if each.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        yield Finding("fail", "home", f"{folder} is not a folder that you can write to. Set HEPTAD_HOME.")
    elif (free := shutil.disk_usage(folder).free) < _LEAST_DISK_BYTES:
        yield Finding("warn", "home", f"{folder} has {free / 1e6:,.0f} MB free. Make room, or move HEPTAD_HOME.")
    else:
        state = "its stack is up" if status else "its stack is down, and starts when it is needed"
        yield Finding("ok", "home", f"{settings.home}; {state}")
    for service in status.services if status else ():
        see = f"See {settings.home}/logs/{service.name}.log."
        if not service.pid:
            yield Finding("fail", service.name, f"is not running. {see}")
        elif service.restarts:
            yield Finding("warn", service.name, f"has been restarted {service.restarts} times. {see}")


async def _redis(settings: Settings, url: str, number: int, servers: int) -> AsyncIterator[Finding]:
    name = f"redis {number + 1}" if servers > 1 else "redis"
    try:
        partition = Partition(url, number)
    except ValueError as error:
        yield Finding("fail", name, f"{error}. Write HEPTAD_REDIS_URL like redis://:PASSWORD@HOST:6379.")
        return
    try:
        info = await partition.redis.info()
        if int(str(info["redis_version"]).partition(".")[0]) < 7 or info.get("cluster_enabled"):
            yield Finding("fail", name, "must be version 7 or later, and not in cluster mode.")
            return
        if info["role"] != "master":
            yield Finding("fail", name, "is a replica. Point HEPTAD_REDIS_URL at the primary.")
            return
        try:
            await check_durable(partition)
            yield Finding("ok", name, f"{info['redis_version']}; syncs every write and evicts none")
        except HeptadError as error:
            yield Finding("warn" if settings.allow_lossy_redis else "fail", name, str(error))
        if info["maxmemory"] and (used := info["used_memory"] / info["maxmemory"]) > 0.7:
            yield Finding("warn", name, f"is {used:.0%} full, and refuses runs from 80%. Raise its maxmemory.")
        recorded = await partition.call({"op": "get", "table": "layout", "key": "partitions"})
        if recorded and int(recorded) != servers:
            yield Finding("fail", name, f"was set up as one of {recorded} servers. Restore HEPTAD_REDIS_URL's list.")
        _, _, backlog, unarchived = await partition.call({"op": "survey"})
        if unarchived > _MOST_UNARCHIVED:
            yield Finding("warn", "archive", f"is {unarchived:,} runs behind. Check PostgreSQL and the archiver's log.")
        supervised = number or await partition.call({"op": "say", "channel": "deployed", "text": ""})
        if not supervised and (queued := sum(count for *_, count in backlog)):
            yield Finding("warn", "actors", f"are not running, and {queued:,} runs wait. Start `heptad serve`.")
    except (RedisError, OSError, HeptadError) as error:
        yield Finding("fail", name, f"cannot be used: {error} Check HEPTAD_REDIS_URL.")
    finally:
        await partition.close()


async def _postgres(url: str) -> AsyncIterator[Finding]:
    facts = (
        "SELECT current_setting('fsync'), current_setting('synchronous_commit'), current_setting('server_encoding'),"
        " pg_is_in_recovery(), to_regclass('heptad.migrations') IS NOT NULL,"
        " has_database_privilege(current_database(), 'CREATE'),"
        " EXISTS (SELECT FROM pg_available_extensions WHERE name = 'vector')"
    )
    try:
        async with await psycopg.AsyncConnection.connect(url, connect_timeout=3, autocommit=True) as connection:
            [row] = await (await connection.execute(facts)).fetchall()
            fsync, synchronous, encoding, is_replica, migrated, may_create, has_vectors = row
            names = (
                await (await connection.execute("SELECT name FROM heptad.migrations")).fetchall() if migrated else []
            )
            major = connection.info.server_version // 10_000
    except psycopg.Error as error:
        yield Finding("fail", "postgres", f"cannot be used: {error} Check HEPTAD_POSTGRES_URL.")
        return
    unknown = {name for (name,) in names} - {
        each.name for each in files("heptad.store").joinpath("migrations").iterdir()
    }
    faults = {
        f"is version {major}. Use 15 or later.": major < 15,
        "can lose archived runs. Turn fsync and synchronous_commit on.": "off" in (fsync, synchronous),
        f"is encoded in {encoding}. Create the database in UTF8.": encoding != "UTF8",
        "is a replica. Point HEPTAD_POSTGRES_URL at the primary.": is_replica,
        "does not let this user create Heptad's schema. Grant CREATE on the database.": not (migrated or may_create),
        f"was migrated by a newer Heptad ({', '.join(sorted(unknown))}). Upgrade this one.": unknown,
    }
    found = [Finding("fail", "postgres", text) for text, holds in faults.items() if holds]
    for finding in found or [Finding("ok", "postgres", f"{major}; commits are durable")]:
        yield finding
    if not has_vectors:
        yield Finding("warn", "postgres", "has no pgvector, so documents are searched by BM25 alone. Install it.")


@contextmanager
def _blob_marker(settings: Settings) -> Iterator[str | None]:
    """A file for each node to look for."""
    if not settings.blob_url:
        yield None
        return
    system, root = locate(settings.blobs)
    if system.type_name == "local":
        system.create_dir(root)
    marker = f"doctor-{uuid.uuid4().hex}"
    system.open_output_stream(f"{root}/{marker}").close()
    try:
        yield marker
    finally:
        system.delete_file(f"{root}/{marker}")


async def _cluster(settings: Settings, probe: Probe) -> AsyncIterator[Finding]:
    """In a process of its own, since a Ray driver that cannot connect hangs or exits."""
    address = settings.ray_address or ""
    if "://" in address:
        yield Finding("fail", "ray", "RAY_ADDRESS must be the head's HOST:PORT or auto, and not a URL.")
        return
    if address != "auto" and (fault := await asyncio.to_thread(reach, f"ray://{address}", 6379)):
        yield Finding("fail", "ray", f"cannot be reached at {address}: {fault}. Check RAY_ADDRESS.")
        return
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "heptad.pipelines.doctor_probe"),
        env=os.environ | stack.ray_environment(settings) | {"RAY_ADDRESS": address},
        **dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE),  # type: ignore[arg-type]
    )
    try:
        out, errors = await asyncio.wait_for(process.communicate(msgspec.json.encode(probe)), _RAY_PATIENCE_S)
    except TimeoutError:
        process.kill()
        await process.wait()
        out, errors = b"", f"no answer in {_RAY_PATIENCE_S} s".encode()
    if process.returncode:
        last = errors.decode(errors="replace").strip().rpartition("\n")[2][:300]
        cure = "This machine must be a node (`ray start --address`), with the cluster's RAY_AUTH_TOKEN and Ray version."
        yield Finding("fail", "ray", f"cannot be joined: {last}. {cure}")
        return
    nodes = msgspec.json.decode(out.splitlines()[-1], type=list[Node])
    yield Finding("ok", "ray", f"nodes: {len(nodes)}; CPUs: {sum(node.cpus for node in nodes):g}")
    for finding in judge_nodes(settings, nodes):
        yield finding


def judge_nodes(settings: Settings, nodes: Sequence[Node]) -> Iterator[Finding]:
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        yield Finding("warn", "ray", "lets anyone who reaches it run code. Set RAY_AUTH_MODE=token on every node.")
    for setting in ("redis_url", "postgres_url", "blob_url") if len(nodes) > 1 else ():
        if not getattr(settings, setting):
            yield Finding("fail", "ray", f"has several nodes, which all need one HEPTAD_{setting.upper()}. Set it.")
    for node in nodes:
        faults = list(node.faults)
        if node.version not in (None, version("heptad")):
            faults.append(f"has Heptad {node.version}. Install {version('heptad')} on every node.")
        if abs(node.skew_s) > _MOST_SKEW_S:
            faults.append(f"has a clock {abs(node.skew_s):.1f} s off this one. Run NTP.")
        name = f"node {node.address}"
        yield from [Finding("fail", name, fault) for fault in faults] or [Finding("ok", name, "reaches the stores")]


def _agent(agent: Agent) -> Iterator[Finding]:
    faults = []
    for model in agent.models:
        try:
            model.key()
        except HeptadError as error:
            faults.append(str(error))
            continue
        url = model.spec.base_url
        if url and (fault := reach(url, 443 if urlsplit(url).scheme == "https" else 80)):
            faults.append(f"Its model cannot be reached at {url}: {fault}. Start it, or mend base_url.")
    if not shutil.which("bwrap") and any(t.sandbox and not t.sandbox.image for t in agent.parts.code.values()):
        faults.append("Its sandboxed tools need bubblewrap. Install it.")
    name = f"agent {agent.name}"
    yield from [Finding("fail", name, fault) for fault in faults] or [
        Finding("ok", name, "loads, and its models are reachable")
    ]
