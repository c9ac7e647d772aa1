"""What the `support` benchmarks share: the stub model, a served stack, a load, and the cost of each kind of process."""

import asyncio
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil
import uvloop

from heptad import Agent, stack
from heptad.serving import Service, free_port
from heptad.session import Session
from heptad.settings import Settings

WARM_UP_S = 5
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
KINDS = re.compile(r"ray::(Instance|ToolExecutor|Gateway|Archiver|Service)|\S*(redis-server|postgres)")
TABLE_BYTES = """
    SELECT sum(pg_total_relation_size(class.oid))::int8 FROM pg_class class
    WHERE relnamespace = %s::regnamespace AND relkind = 'r'
"""
orders = itertools.count()


@contextmanager
def stub_model(bench: Path, python: str | None, latency_s: float = 0) -> Iterator[str]:
    port = free_port("127.0.0.1", 0)
    with subprocess.Popen([python or sys.executable, bench / "stub_llm.py", str(port), str(latency_s)]) as stub:
        try:
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            stub.terminate()


class Connection(asyncio.Protocol):
    """One request at a time. It is a bare protocol because it shares the cores under test."""

    def __init__(self, head: bytes) -> None:
        self.head, self.buffer = head, b""

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def post(self, request: dict[str, Any]) -> asyncio.Future[tuple[int, Any]]:
        body, self.reply = msgspec.json.encode(request), asyncio.get_running_loop().create_future()
        self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (self.head, len(body), body))
        return self.reply

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, found, body = self.buffer.partition(b"\r\n\r\n")
        if found and len(body) >= int(CONTENT_LENGTH.search(head)[1]):
            self.buffer = b""
            self.reply.set_result((int(head[9:12]), msgspec.json.decode(body)))

    def connection_lost(self, error: Exception | None) -> None:
        if not self.reply.done():
            self.reply.set_exception(ConnectionError("the gateway hung up"))


def by_kind(measured: Counter[tuple[str, int]]) -> Counter[str]:
    return sum((Counter({kind: value}) for (kind, _), value in measured.items()), Counter())


class Served:
    def __init__(self, session: Session) -> None:
        self.session, self.service = session, Service(session)
        self.launcher = psutil.Process(stack.status(session.settings).launcher_pid)

    def offer(self, *agents: Agent) -> None:
        self.session.call(self.service.offer(agents))

    def value(self, sql: str, *parameters: object) -> Any:
        return self.session.call(self.session.store.archive.query(sql, parameters))[0][0]

    def archived(self) -> int:
        return self.value("SELECT count(*) FROM heptad.runs")

    def each_process(self, measure: Callable[[psutil.Process], float]) -> Counter[tuple[str, int]]:
        found: Counter[tuple[str, int]] = Counter()
        for process in (self.launcher, *self.launcher.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                kind = KINDS.match(" ".join(process.cmdline()))
                found[kind[kind.lastindex].lower() if kind else "ray", process.pid] = measure(process)
        return found

    def cpu_meter(self) -> Callable[[], Counter[str]]:
        """Gives the seconds used from now on. It goes by process, since one may retire meanwhile."""

        def read() -> Counter[tuple[str, int]]:
            me = psutil.Process()
            outside = sum(sum(each.cpu_times()[:2]) for each in (me, *me.children()) if each != self.launcher)
            return self.each_process(lambda each: sum(each.cpu_times()[:2])) + Counter({("load and stub", 0): outside})

        before = read()
        return lambda: by_kind(read() - before)

    def memory_bytes(self) -> Counter[str]:
        """Proportional set sizes, so that shared pages count once."""
        return by_kind(self.each_process(lambda process: process.memory_full_info().pss))

    async def connect(self) -> Connection:
        head = f"POST /v1/runs HTTP/1.1\r\nhost: bench\r\nauthorization: Bearer {self.service.key}\r\n".encode()
        connect = asyncio.get_running_loop().create_connection
        return (await connect(lambda: Connection(head), "127.0.0.1", self.service.port))[1]

    def closed_loop(
        self, agent: str, clients: int, seconds: float, warm_up_s: float = WARM_UP_S, **fields: Any
    ) -> dict:
        """Checks every answer, and that the archive has every run a second after the last."""
        before, began = self.archived(), next(orders)
        latencies, cpu, memory = uvloop.run(self._closed_loop(agent, clients, seconds, warm_up_s, fields))
        sent = next(orders) - began - 1
        time.sleep(1)
        assert self.archived() - before == sent, f"the archive has {self.archived() - before} of {sent} runs"
        return {
            "concurrency": clients,
            "runs_per_s": round(len(latencies) / seconds, 1),
            "p50_ms": round(1000 * statistics.median(latencies), 1),
            "p99_ms": round(1000 * sorted(latencies)[int(0.99 * len(latencies))], 1),
            "cpu_us_per_run": {kind: round(1e6 * used / len(latencies)) for kind, used in cpu.most_common()},
            "memory_mb": {kind: round(used / 1e6) for kind, used in memory.most_common()},
        }

    async def _closed_loop(
        self, agent: str, clients: int, seconds: float, warm_up_s: float, fields: dict[str, Any]
    ) -> tuple[list[float], Counter[str], Counter[str]]:
        start, latencies = time.monotonic() + warm_up_s, []

        async def client(number: int) -> None:
            await asyncio.sleep(number / clients * warm_up_s / 4)  # users do not all arrive at one instant
            connection = await self.connect()
            while (began := time.monotonic()) < start + seconds:
                order = f"ORD-{next(orders)}"
                request = {"agent": agent, "input": f"Where is my order {order}?", "wait": True, **fields}
                if "user" in fields:
                    request["user"] = f"{fields['user']}{number}"
                _, run = await connection.post(request)
                assert run.get("output") == f"A ticket is open for {order}.", run
                if start <= (now := time.monotonic()) <= start + seconds:
                    latencies.append(now - began)
            connection.transport.close()

        everyone = asyncio.gather(*map(client, range(clients)))
        await asyncio.sleep(warm_up_s)
        cpu_used = self.cpu_meter()
        await asyncio.sleep(start + seconds - time.monotonic())
        cpu, memory = cpu_used(), await asyncio.to_thread(self.memory_bytes)
        await everyone
        return latencies, cpu, memory


@contextmanager
def fresh_stack() -> Iterator[Served]:
    with tempfile.TemporaryDirectory() as home:
        os.environ["HEPTAD_HOME"] = home
        with Session(Settings()) as session:
            yield Served(session)
