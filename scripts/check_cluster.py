"""A Ray cluster of three nodes, under load while one node is cut off and comes back, and another is lost.

Usage, as root, with iproute2 and nftables: uv run scripts/check_cluster.py [--cut-s SECONDS] [--home DIR]
Each node has its own network and process namespaces, joined by a bridge with no route out, so nothing can reach the
cluster or outlive this script. The judge is the tool's ledger, as in chaos.py. Exits with 1 on any violation.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress
from functools import partial
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import redis
from chaos import Client, Violation, audit, connect, pay, pay_then_answer, seconds_until_moving, settle, until

from heptad import Agent, Model, RunContext, stack, tool
from heptad.core.values import Json
from heptad.runtime.process import machine
from heptad.serving import Service
from heptad.session import Session
from heptad.settings import Settings
from heptad.stack.layout import write_private
from heptad.stack.ray_head import THRIFT
from heptad.store.partition import key_prefix
from heptad.testing.model_server import ModelServer

UNSHARE = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
HEAD = "10.77.0.1"
RAY_PORT, REDIS_PORT, POSTGRES_PORT, MODEL_PORT = 6300, 6379, 5432, 8000
RUNS_PER_S = 30
MOST_IN_FLIGHT = 400
SPELL_S = 5  # of undisturbed load, before and after each fault
BLACK_HOLE = """table inet cut {
    chain in { type filter hook input priority 0; iifname "eth0" drop; }
    chain out { type filter hook output priority 0; oifname "eth0" drop; }
}"""


def run(*commands: str, inside: tuple[str, ...] = ()) -> None:
    for command in commands:
        subprocess.run([*inside, *command.split()], check=True)


def ray_start(home: Path, address: str, *options: str) -> list[str]:
    """Without the file in HOME and the count of TPUs, Ray would ask cloud metadata addresses where it is."""
    write_private(home / "ray_bootstrap_config.yaml", "{}\n")
    return [
        *("env", f"HOME={home}", sys.executable, "-P", "-m", "ray.scripts.scripts", "start", "--block"),
        *(f"--node-ip-address={address}", "--num-cpus=1", "--object-store-memory=100000000"),
        *('--resources={"TPU": 0}', *options),
    ]


class Worker:
    """A node beside the head."""

    def __init__(self, number: int, home: Path) -> None:
        self.name, address = f"node {number}", f"10.77.0.{number}"
        holder = psutil.Popen([*UNSHARE, "sleep", "infinity"])
        while not holder.children():
            time.sleep(0.01)
        [self._init] = holder.children()
        while self._init.name() != "sleep":
            time.sleep(0.01)
        self._inside = ("nsenter", f"--target={self._init.pid}", "--net", "--pid", "--mount")
        self.machine = f"{machine().rpartition('-')[0]}-{Path(f'/proc/{self._init.pid}/ns/pid').stat().st_ino}"
        run(
            f"ip link add node{number} type veth peer name eth0 netns {self._init.pid}",
            f"ip link set node{number} master hub up",
        )
        run("ip link set lo up", f"ip addr add {address}/24 dev eth0", "ip link set eth0 up", inside=self._inside)
        with (home / f"node{number}.log").open("w") as log:
            command = ray_start(home, address, f"--address={HEAD}:{RAY_PORT}")
            subprocess.Popen([*self._inside, *command], stdout=log, stderr=log)

    def cut_off(self) -> None:
        subprocess.run([*self._inside, "nft", "-f", "-"], input=BLACK_HOLE, text=True, check=True)

    def heal(self) -> None:
        run("nft delete table inet cut", inside=self._inside)

    def lose(self) -> None:
        """As in a power cut, its peers are told nothing."""
        self.cut_off()
        self._init.kill()


async def pay_here(ledger: Path, ctx: RunContext) -> str:
    with ledger.with_name("places").open("a") as file:
        file.write(f"{machine()}\n")
    return await pay(ledger, ctx)


async def relay(port: int, target: str | tuple[str, int]) -> asyncio.Server:
    """The servers listen on loopback or in files. The nodes must reach them over the network that gets cut."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()
        writer.close()

    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        opening = asyncio.open_unix_connection(target) if isinstance(target, str) else asyncio.open_connection(*target)
        with suppress(asyncio.CancelledError):
            far_reader, far_writer = await opening
            await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return await asyncio.start_server(join, HEAD, port, backlog=1024)


class Trial:
    def __init__(self, home: Path, redis_url: str, workers: list[Worker]) -> None:
        self.ledger, self._places, self._workers = home / "ledger", home / "places", workers
        self.ledger.touch()
        self._places.touch()
        self._redis = redis.Redis.from_url(redis_url, decode_responses=True)
        self._names = {machine(): "node 1"} | {worker.machine: worker.name for worker in workers}
        self._model_calls: Counter[str] = Counter()
        self._runs: list[asyncio.Task[None]] = []

    async def respond(self, body: Json) -> str | Json:
        run = "run-" + body["messages"][0]["content"].replace(" ", "-")
        await asyncio.sleep(random.uniform(0.2, 0.8))
        if owner := self._redis.hget(f"{key_prefix(0)}run:default:{run}", "owner"):
            self._model_calls[self._names[owner.partition("/")[0]]] += 1
        return pay_then_answer(body)

    async def spell(self, seconds: float) -> Json:
        """What each node does in that time."""
        self._model_calls, earlier = Counter(), len(self._places.read_text().split())
        await asyncio.sleep(seconds)
        writes = Counter(self._names[place] for place in self._places.read_text().split()[earlier:])
        return {"model calls": dict(sorted(self._model_calls.items())), "writes": dict(sorted(writes.items()))}

    async def until_working(self, nodes: set[str]) -> Json:
        for _ in range(24):
            work = await self.spell(SPELL_S)
            if all(nodes <= done.keys() for done in work.values()):
                return work
        raise Violation(f"Not all of {sorted(nodes)} do both kinds of work: {work}")

    async def load(self, client: Client) -> None:
        room = asyncio.Semaphore(MOST_IN_FLIGHT)
        for number in itertools.count():
            await room.acquire()
            self._runs.append(asyncio.create_task(client.run(0, number, 0)))
            self._runs[-1].add_done_callback(lambda _: room.release())
            await asyncio.sleep(1 / RUNS_PER_S)

    async def moved(self, worker: Worker) -> float:
        if (seconds := await seconds_until_moving([self._redis], f"{worker.machine}/*")) is None:
            raise Violation(f"{worker.name} had no runs when it was struck, so nothing was shown.")
        return round(seconds, 1)

    def _instances(self) -> int:
        now_ms = 1000 * time.time()
        return sum(self._redis.zcount(key, now_ms, "+inf") for key in self._redis.keys(f"{key_prefix(0)}instances:*"))

    async def judge(self, session: Session, service: Service, cut_s: float) -> Json:
        cut, lost = self._workers
        async with connect(service) as http, AsyncExitStack() as on_exit:
            client = Client(http)
            loading = asyncio.create_task(self.load(client))
            on_exit.callback(lambda: [task.cancel() for task in (loading, *self._runs)])
            report: Json = {"at first": await self.until_working(set(self._names.values()))}

            cut.cut_off()
            began = time.monotonic()
            report[f"seconds until the runs of {cut.name} moved, once it was cut off"] = await self.moved(cut)
            report["while it was cut off"] = await self.spell(max(1, began + cut_s - time.monotonic()))
            cut.heal()
            report["once it had healed"] = await self.until_working(set(self._names.values()))

            lost.lose()
            began, caught = time.monotonic(), list(self._runs)
            report[f"seconds until the runs of {lost.name} moved, once it was lost"] = await self.moved(lost)
            report["without it"] = await self.until_working({"node 1", cut.name})
            loading.cancel()
            await asyncio.gather(*caught)
            await asyncio.gather(*self._runs)
            report["seconds from that loss until every run had ended or asked"] = round(time.monotonic() - began)
            await until(lambda: self._instances() == 3, "the lost node's instance to start elsewhere")
            report["seconds from that loss until its instance was replaced"] = round(time.monotonic() - began)
            report |= {"runs": len(self._runs), "uncertain calls settled": await settle(client, self.ledger)}
        faults = await audit(session, client, self.ledger, len(self._runs))
        faults["no work during the cut"] = not all(report["while it was cut off"].values())
        return report | {"violations": {name: found for name, found in faults.items() if found}}


async def check(home: Path, cut_s: float, held: ExitStack) -> Json:
    run("ip link set lo up", "ip link add hub type bridge", f"ip addr add {HEAD}/24 dev hub", "ip link set hub up")
    settings = Settings(
        home=home,
        redis_url=f"redis://{HEAD}:{REDIS_PORT}",
        postgres_url=f"postgresql://heptad@{HEAD}:{POSTGRES_PORT}/postgres",
        ray_address=f"{HEAD}:{RAY_PORT}",
    )
    os.environ |= stack.ray_environment(settings) | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    ray_temp = held.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))
    os.environ |= THRIFT | {"RAY_TMPDIR": ray_temp, "RAY_START_HOOK": "heptad.stack.ray_hook.omit_client_server"}
    with (home / "node1.log").open("w") as log:
        options = "--head", f"--port={RAY_PORT}", "--include-dashboard=false", "--no-monitor"
        subprocess.Popen(ray_start(home, HEAD, *options), stdout=log, stderr=log)

    def joined(node: int) -> bool:
        return "Ray runtime started" in (home / f"node{node}.log").read_text()

    stores = Settings(home=home / "stores", redis_url=None, postgres_url=None, ray_address=None)
    endpoints = held.enter_context(stack.attach(stores, ray=False)).endpoints
    await until(lambda: joined(1), "the Ray head")
    workers = []
    for number in (2, 3):  # in turn, since they share a folder and would choose the same names for their sockets
        workers.append(Worker(number, home))
        await until(partial(joined, number), f"node {number} to join")
    trial = Trial(home, endpoints.redis_urls[0], workers)
    server = held.enter_context(ModelServer(trial.respond, record=False))
    [postgres_sockets] = parse_qs(urlsplit(endpoints.postgres_url).query)["host"]
    await relay(REDIS_PORT, urlsplit(endpoints.redis_urls[0]).path)
    await relay(POSTGRES_PORT, f"{postgres_sockets}/.s.PGSQL.{POSTGRES_PORT}")
    await relay(MODEL_PORT, ("127.0.0.1", urlsplit(server.url).port or 0))

    session = await asyncio.to_thread(Session, settings)
    try:
        payment = tool(partial(pay_here, trial.ledger), effect="write", name="pay", description="Pay.", replicas=3)
        model = Model("script", base_url=f"http://{HEAD}:{MODEL_PORT}/v1")
        service = Service(session)
        await session.call_async(service.offer([Agent("payer", model=model, tools=[payment], min_instances=3)]))
        return await trial.judge(session, service, cut_s)
    finally:
        await asyncio.to_thread(session.close)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cut-s", type=float, default=10, help="too long, and Ray gives the node up for dead")
    parser.add_argument("--home", type=Path, help="a new folder, in which the logs and the ledger are kept afterwards")
    arguments = parser.parse_args()
    if os.geteuid() or not all(map(shutil.which, ("ip", "nft", "unshare", "nsenter"))):
        parser.error("this needs root, iproute2, nftables and util-linux")
    if os.getpid() != 1 or any(name != "lo" for name, nic in psutil.net_if_stats().items() if nic.isup):
        with tempfile.TemporaryDirectory() as home:  # the servers may have to be downloaded, which needs a way out
            stack.attach(Settings(home=Path(home), redis_url=None, postgres_url=None), ray=False).close()
        os.execvp(UNSHARE[0], [*UNSHARE, sys.executable, *sys.argv])
    with ExitStack() as held:
        scratch = Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        if arguments.home:
            arguments.home.mkdir(mode=0o700)
        try:
            report = asyncio.run(check((arguments.home or scratch).resolve(), arguments.cut_s, held))
        except Violation as violation:
            sys.exit(f"Violation: {violation}")
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["violations"]))


if __name__ == "__main__":
    main()
