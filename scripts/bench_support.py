"""The `support` workload through POST /v1/runs with default settings, beside the peers, in one run.

Usage: uv run scripts/bench_support.py BENCH_DIR [--peers-python PYTHON] [--peers NAME...] [--concurrency N...]
BENCH_DIR holds stub_llm.py and peers.py. PYTHON is an interpreter with the peers installed.
"""

import argparse
import asyncio
import itertools
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import msgspec
import psutil
import psycopg
import uvloop

from heptad import stack
from heptad.serving import Service, free_port
from heptad.session import Session
from heptad.settings import Settings

WARM_UP_S = 5
PEER_CONCURRENCY = (8, 32, 128)
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)


class Client(asyncio.Protocol):
    """One connection's closed loop. It is a bare protocol because it shares the cores under test."""

    def __init__(self, load: "Load") -> None:
        self.load, self.buffer = load, b""
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.send()

    def send(self) -> None:
        self.began, self.order = time.monotonic(), f"ORD-{next(self.load.orders)}"
        if self.began > self.load.end:
            self.transport.close()
            return self.done.set_result(None)
        body = msgspec.json.encode({"agent": "support", "input": f"Where is my order {self.order}?", "wait": True})
        return self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (self.load.head, len(body), body))

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if not found or len(body) < int(CONTENT_LENGTH.search(head)[1]):
            return
        self.buffer = b""
        if msgspec.json.decode(body).get("output") != f"A ticket is open for {self.order}.":
            self.done.set_exception(AssertionError(body))
            return
        self.load.answered += 1
        if self.load.start <= (now := time.monotonic()) <= self.load.end:
            self.load.latencies.append(now - self.began)
        self.send()

    def connection_lost(self, error: Exception | None) -> None:
        if not self.done.done():
            self.done.set_exception(ConnectionError("the gateway hung up"))


class Load:
    def __init__(self, service: Service, seconds: int) -> None:
        self.port, self.orders, self.latencies, self.answered = service.port, itertools.count(), [], 0
        self.head = f"POST /v1/runs HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {service.key}\r\n".encode()
        self.start = time.monotonic() + WARM_UP_S
        self.end = self.start + seconds

    async def run(self, concurrency: int, launcher: psutil.Process) -> Counter[str]:
        """Returns the CPU seconds of each kind of process over the measured time."""
        connect = asyncio.get_running_loop().create_connection
        clients = [(await connect(lambda: Client(self), "127.0.0.1", self.port))[1] for _ in range(concurrency)]
        await asyncio.sleep(self.start - time.monotonic())
        before = cpu_seconds(launcher)
        await asyncio.sleep(self.end - time.monotonic())
        used = cpu_seconds(launcher) - before
        await asyncio.gather(*(client.done for client in clients))
        return used


def cpu_seconds(launcher: psutil.Process) -> Counter[str]:
    me = psutil.Process()
    used = Counter({"load and stub": sum(sum(p.cpu_times()[:2]) for p in (me, *me.children()) if p != launcher)})
    for process in launcher.children(recursive=True):
        kind = re.match(r"ray::(Instance|ToolExecutor|Gateway|Archiver)|.*(redis|postgres)", process.name() + " ")
        kind = kind or re.match(r"ray::(Instance|ToolExecutor|Gateway|Archiver)", " ".join(process.cmdline()))
        used[kind[kind.lastindex].lower() if kind else "ray"] += sum(process.cpu_times()[:2])
    return used


def measure_heptad(session: Session, concurrencies: list[int], seconds: int) -> list[dict]:
    from support_app import support

    service = Service(session)
    session.call(service.offer([support]))
    launcher, results, answered = psutil.Process(stack.status(session.settings).launcher_pid), [], 0
    for concurrency in concurrencies:
        load = Load(service, seconds)
        cpu = uvloop.run(load.run(concurrency, launcher))
        answered += load.answered
        time.sleep(1)
        [(archived, size)] = session.call(
            session.store.archive.query("SELECT count(*), pg_total_relation_size('heptad.runs') FROM heptad.runs")
        )
        assert archived == answered, f"a second after the load, the archive has {archived} of {answered} runs"
        latencies = sorted(load.latencies)
        results.append(
            {
                "peer": "heptad",
                "concurrency": concurrency,
                "runs_per_s": round(len(latencies) / seconds, 1),
                "p50_ms": round(1000 * statistics.median(latencies), 1),
                "p99_ms": round(1000 * latencies[int(0.99 * len(latencies))], 1),
                "archive_bytes_per_run": size // archived,
                "cpu_us_per_run": {kind: round(1e6 * used / len(latencies)) for kind, used in cpu.most_common()},
            }
        )
        print(json.dumps(results[-1]), flush=True)
    return results


def measure_peers(arguments: argparse.Namespace, model_url: str, postgres_url: str) -> list[dict]:
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE DATABASE peers")
    results = []
    for peer in arguments.peers:
        for concurrency, processes in ((1, 1), *((each, 2) for each in PEER_CONCURRENCY)):
            urls = [model_url, postgres_url.replace("/postgres?", "/peers?")]
            command = [arguments.peers_python, arguments.bench / "peers.py", peer, *urls]
            command += map(str, (concurrency, arguments.seconds, processes))
            results.append(json.loads(subprocess.check_output(command).splitlines()[-1]))
            print(json.dumps(results[-1]), flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--peers-python")
    parser.add_argument("--peers", nargs="+", default=["langgraph-postgres", "agno"])
    parser.add_argument("--concurrency", nargs="+", type=int, default=[1, 32, 256, 512, 1024])
    parser.add_argument("--seconds", type=int, default=10)
    arguments = parser.parse_args()

    port = free_port("127.0.0.1", 0)
    os.environ["SUPPORT_MODEL_URL"] = model_url = f"http://127.0.0.1:{port}/v1"
    stub = subprocess.Popen([arguments.peers_python or sys.executable, arguments.bench / "stub_llm.py", str(port)])
    try:
        with tempfile.TemporaryDirectory() as home:
            with Session(Settings(home=home)) as session:
                results = measure_heptad(session, arguments.concurrency, arguments.seconds)
            if arguments.peers_python:
                with stack.attach(Settings(home=home), ray=False) as servers:  # Ray would take CPU from the peers
                    results += measure_peers(arguments, model_url, servers.endpoints.postgres_url)
    finally:
        stub.terminate()
    best = {peer: max(r["runs_per_s"] for r in results if r["peer"] == peer) for peer in {r["peer"] for r in results}}
    for peer, rate in sorted(best.items(), key=lambda item: -item[1]):
        print(f"{peer:20} {rate:8.1f} runs/s   Heptad is {best['heptad'] / rate:.1f} times that")


if __name__ == "__main__":
    main()
