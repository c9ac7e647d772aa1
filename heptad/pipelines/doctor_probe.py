"""Asks every node of a Ray cluster what it has and reaches. As a program: a `Probe` in, and a list of `Node` out."""

import json
import socket
import sys
import time
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

_NODE_PATIENCE_S = 60


class Probe(NamedTuple):
    redis_urls: list[str]
    postgres_url: str | None
    blob_url: str
    marker: str | None


class Node(NamedTuple):
    address: str
    cpus: float
    version: str | None  # Heptad's
    skew_s: float
    faults: list[str]


def reach(url: str, usual_port: int) -> str | None:
    """Why no connection can be made, if none can. Nothing is sent."""
    try:
        parts = urlsplit(url)
        socket.create_connection((parts.hostname, parts.port or usual_port), timeout=3).close()
    except (OSError, ValueError) as error:
        return str(error)
    return None


def inspect_here(probe: Probe) -> tuple[str, list[str]]:
    import psycopg
    import redis

    from heptad.errors import BadRequest
    from heptad.pipelines.batch_files import locate

    faults = []
    for url in probe.redis_urls:
        try:
            redis.Redis.from_url(url, socket_connect_timeout=3, socket_timeout=3).ping()
        except (redis.RedisError, ValueError) as error:
            faults.append(f"cannot reach Redis: {error} Use an address that every node reaches.")
    try:
        if probe.postgres_url:
            psycopg.connect(probe.postgres_url, connect_timeout=3).close()
    except psycopg.Error as error:
        faults.append(f"cannot reach PostgreSQL: {error} Use an address that every node reaches.")
    try:
        if probe.marker:
            files, root = locate(probe.blob_url)
            files.open_input_stream(f"{root}/{probe.marker}").close()
    except (OSError, BadRequest):
        faults.append("does not see the same HEPTAD_BLOB_URL. Mount that folder there, or use S3.")
    return version("heptad"), faults


def inspect_nodes(probe: Probe) -> list[Node]:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    class Inspector:  # sent by value, so that a node without Heptad says so
        def inspect(self, given: bytes) -> tuple[str, list[str]]:
            from heptad.pipelines import doctor_probe

            return doctor_probe.inspect_here(doctor_probe.Probe(*json.loads(given)))

        def clock(self) -> float:
            return time.time()

    ray.init(log_to_driver=False)
    asked, nodes, deadline = [], [], time.monotonic() + _NODE_PATIENCE_S
    for node in (node for node in ray.nodes() if node["Alive"]):  # type: ignore[no-untyped-call]
        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        inspector: Any = ray.remote(Inspector).options(num_cpus=0, scheduling_strategy=there).remote()
        asked.append((node, inspector, inspector.inspect.remote(msgspec.json.encode(probe))))
    for node, inspector, answer in asked:
        installed, skew_s = None, 0.0
        try:
            installed, faults = ray.get(answer, timeout=max(0, deadline - time.monotonic()))
            before, theirs, after = time.time(), ray.get(inspector.clock.remote(), timeout=10), time.time()
            skew_s = theirs - min(max(theirs, before), after)
        except ray.exceptions.GetTimeoutError:
            faults = ["does not answer. Check its load, and that the nodes can reach one another's ports."]
        except ray.exceptions.RayError as error:
            cause = str(error).strip().rpartition("\n")[2]
            faults = [f"cannot run Heptad: {cause}. Install it in the Python that starts Ray there."]
        nodes.append(Node(node["NodeManagerAddress"], node["Resources"].get("CPU", 0), installed, skew_s, faults))
    return nodes


if __name__ == "__main__":
    found = inspect_nodes(msgspec.json.decode(sys.stdin.read(), type=Probe))
    print(f"\n{msgspec.json.encode(found).decode()}")
