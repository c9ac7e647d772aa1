"""Runs with one write each, through HTTP on the real stack, while its processes are killed with SIGKILL.

Usage: uv run scripts/chaos.py [--runs N] [--kills K] [--partitions P] [--seed S] [--home DIR]
The judge is a ledger to which the tool adds a line each time it really runs. Exits with 1 on any violation.
"""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import aiohttp
import psutil
import redis

from heptad import Agent, Model, RunContext, stack, tool
from heptad.core.stops import ENDED
from heptad.core.values import Json
from heptad.serving import Service
from heptad.session import Session
from heptad.settings import Settings
from heptad.store.partition import key_prefix
from heptad.testing.model_server import ModelServer

# Each round has every kind of victim, and more of those that hold work and come back soon.
ROUND = {
    "instance": 6,
    "executor": 5,
    "gateway": 3,
    "archiver": 3,
    "supervisor": 3,
    "redis": 2,
    "postgres": 2,
    "ray": 1,
}
ACTORS = {
    "instance": "ray::Instance",
    "executor": "ray::ToolExecutor",
    "gateway": "ray::Gateway",
    "archiver": "ray::Archiver",
    "supervisor": "ray::Supervisor",
}
PATIENCE_S = 180
WAVE_SPREAD_S = 0.6


class Violation(Exception):
    pass


async def pay(ledger: Path, ctx: RunContext) -> str:
    await asyncio.sleep(random.uniform(0, 0.1))  # kills land on both sides of the effect
    with ledger.open("a") as file:
        file.write(f"{ctx.run}\n")
    await asyncio.sleep(random.uniform(0, 0.1))
    return "Done."


async def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(f"Waited {PATIENCE_S} s in vain for {what}.")
        await asyncio.sleep(0.02)


class Script:
    """The model. A run's input is its wave and its number."""

    def __init__(self) -> None:
        self.requests: Counter[int] = Counter()  # by wave
        self.kills = 0

    async def respond(self, body: Json) -> str | Json:
        wave, number = map(int, body["messages"][0]["content"].split())
        self.requests[wave] += 1
        await asyncio.sleep(random.uniform(0, 0.1))
        while number % 10 == 0 and self.kills <= wave:  # so that no kill can find the stack idle
            await asyncio.sleep(0.05)
        return pay_then_answer(body)


def pay_then_answer(body: Json) -> str | Json:
    if (last := body["messages"][-1])["role"] == "tool":
        return str(last["content"])
    return {"tool_calls": [{"id": "call", "type": "function", "function": {"name": "pay", "arguments": "{}"}}]}


class Client:
    """It chooses each run's id, and sends a request again until it has an answer."""

    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self.views: dict[str, Json] = {}
        self.resends = 0

    async def send(self, method: str, path: str, body: Json | None = None, also: int = 200) -> Json:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            with suppress(aiohttp.ClientError, TimeoutError):
                async with self._http.request(method, path, json=body) as reply:
                    if reply.ok or reply.status == also:
                        return dict(await reply.json())
                    if reply.status not in (429, 503):
                        raise Violation(f"{method} {path} gave {reply.status}: {await reply.text()}")
            self.resends += 1
            await asyncio.sleep(random.uniform(0.2, 0.6))
        raise Violation(f"{method} {path} had no answer for {PATIENCE_S} s.")

    async def run(self, wave: int, number: int, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        run = f"run-{wave}-{number}"
        await self.send("POST", "/v1/runs", {"agent": "payer", "id": run, "input": f"{wave} {number}"})
        await self.follow(run)

    async def follow(self, run: str) -> None:
        self.views[run] = await self.send("GET", f"/v1/runs/{run}?wait=true")

    def unfinished(self) -> list[str]:
        return [run for run, view in self.views.items() if view["status"] not in ENDED]


class Killer:
    def __init__(self, session: Session, partitions: list[Settings]) -> None:
        self._stacks = [session.settings, *partitions]
        self.servers = [redis.Redis.from_url(url, decode_responses=True) for url in session.stack.endpoints.redis_urls]

    def processes(self, kind: str) -> list[psutil.Process]:
        """Only this stack's own."""
        statuses = [stack.status(settings) for settings in self._stacks]
        if None in statuses:
            raise Violation("A launcher has gone.")
        found = []
        with suppress(psutil.Error):
            if kind not in ACTORS:
                pids = [each.pid for status in statuses for each in status.services if each.name == kind]
                return [psutil.Process(pid) for pid in pids] if all(pids) else []
            for process in psutil.Process(statuses[0].launcher_pid).children(recursive=True):
                with suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith(ACTORS[kind]):
                        found.append(process)
        return found

    def kill(self, kind: str, chance: random.Random) -> int | None:
        with suppress(psutil.Error, IndexError):
            victim = chance.choice(self.processes(kind))
            victim.kill()
            return victim.pid
        return None


async def seconds_until_moving(servers: list[redis.Redis], owners: str) -> float | None:
    """Until each run of the lost instances that `owners` matches has a new event. None if they had no runs."""
    began = time.monotonic()
    await asyncio.sleep(0.2)  # its last commit may still be on its way
    headers = [
        (server, f"{key_prefix(number)}run:{run}")
        for number, server in enumerate(servers)
        for owner in server.keys(f"{key_prefix(number)}owned:{owners}")
        for run in server.hkeys(owner)
    ]
    versions = [(server, header, server.hget(header, "version")) for server, header in headers]
    await until(lambda: all(server.hget(key, "version") != old for server, key, old in versions), "runs to move")
    return time.monotonic() - began if versions else None


def victims(kills: int, chance: random.Random) -> list[str]:
    in_turn = [kind for turn in range(max(ROUND.values())) for kind, count in ROUND.items() if turn < count]
    chosen = list(itertools.islice(itertools.cycle(in_turn), kills))
    chance.shuffle(chosen)
    return chosen


async def storm(client: Client, script: Script, killer: Killer, arguments: argparse.Namespace) -> list[float]:
    """One wave of runs for each kill. Faults overlap, except round every other instance's, which is timed."""
    chance, timed, recoveries = random.Random(arguments.seed), itertools.cycle((True, False)), []
    runs: list[asyncio.Task[None]] = []
    for wave, kind in enumerate(victims(arguments.kills, chance)):
        if alone := kind == "instance" and next(timed):
            await asyncio.gather(*runs)
            await until(lambda: all(map(killer.processes, ROUND)), "every process to be back")
        await until(partial(killer.processes, kind), f"the {kind} to be back")
        size = len(range(wave, arguments.runs, arguments.kills))
        runs += [asyncio.create_task(client.run(wave, n, chance.uniform(0, WAVE_SPREAD_S))) for n in range(size)]
        moment = chance.randint(1, size)
        await until(lambda wave=wave, moment=moment: script.requests[wave] >= moment, "new runs to reach the model")
        while not (pid := killer.kill(kind, chance)):
            await until(partial(killer.processes, kind), f"the {kind} to be back")
        script.kills += 1
        print(f"kill {script.kills}: {kind}, with {len(runs) - len(client.views)} runs in flight", flush=True)
        if alone and (seconds := await seconds_until_moving(killer.servers, f"*/{pid}/*")):
            recoveries.append(seconds)
    await asyncio.gather(*runs)
    return recoveries


async def settle(client: Client, ledger: Path) -> Counter[str]:
    """Answer each question in the inbox from the ledger, as a person would."""
    decisions: Counter[str] = Counter()
    while waiting := client.unfinished():
        inbox = (await client.send("GET", "/v1/reviews"))["items"]
        paid = set(ledger.read_text().split())
        for review in inbox:
            if review["kind"] != "uncertain":
                raise Violation(f"The inbox has an unexpected review: {review}")
            decision = "done" if review["run"] in paid else "not_done"
            await client.send("POST", f"/v1/reviews/{review['id']}", {"decision": decision}, also=409)
            decisions[decision] += 1
        for run in waiting:
            await client.follow(run)
        if not inbox and (stuck := client.unfinished()):
            raise Violation(f"{len(stuck)} runs wait with nothing in the inbox, such as {client.views[stuck[0]]}")
    return decisions


async def archived(session: Session, expected: int) -> int:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        [(count,)] = await session.call_async(session.store.archive.query("SELECT count(*) FROM heptad.runs"))
        if count >= expected or time.monotonic() > deadline:
            return int(count)
        await asyncio.sleep(0.2)


def connect(service: Service) -> aiohttp.ClientSession:
    headers, timeout = {"authorization": f"Bearer {service.key}"}, aiohttp.ClientTimeout(total=30)
    return aiohttp.ClientSession(service.url, headers=headers, connector=aiohttp.TCPConnector(limit=0), timeout=timeout)


async def audit(session: Session, client: Client, ledger: Path, runs: int) -> Json:
    """What is wrong, by kind, once every run has ended."""
    lines = Counter(ledger.read_text().split())
    return {
        "lost": [run for run in client.views if not lines[run]],
        "doubled": [run for run, count in lines.items() if count > 1],
        "not told of success": [view for view in client.views.values() if view["output"] != "Done."],
        "not archived": runs - await archived(session, runs),
    }


async def judge(
    session: Session, service: Service, script: Script, killer: Killer, ledger: Path, arguments: argparse.Namespace
) -> Json:
    began = time.monotonic()
    async with connect(service) as http:
        client = Client(http)
        recoveries = await storm(client, script, killer, arguments)
        decisions = await settle(client, ledger)
    faults = await audit(session, client, ledger, arguments.runs)
    faults["slow to move again"] = [round(seconds, 1) for seconds in recoveries if seconds > arguments.move_within]
    return {
        "runs": len(client.views),
        "partitions": len(session.store.partitions),
        "kills": Counter(victims(arguments.kills, random.Random())),
        "resends": client.resends,
        "uncertain calls settled": decisions,
        "timed kills of an instance": len(recoveries),
        "median seconds until its runs moved": recoveries and round(statistics.median(recoveries), 1),
        "most seconds until its runs moved": recoveries and round(max(recoveries), 1),
        "seconds": round(time.monotonic() - began),
        "violations": {name: found for name, found in faults.items() if found},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--partitions", type=int, default=1, help="how many Redis servers")
    parser.add_argument("--seed", type=int, default=1, help="chooses the victims and the moments")
    parser.add_argument("--move-within", type=float, default=5, help="seconds allowed to a killed instance's runs")
    parser.add_argument("--home", type=Path, help="a new folder, in which the logs and the ledger are kept afterwards")
    arguments = parser.parse_args()
    if not 1 <= arguments.kills <= arguments.runs:
        parser.error("--kills is from 1 to the number of runs")
    if arguments.home and arguments.home.exists():
        parser.error("--home must not exist yet, since its runs would be counted")

    script = Script()
    with ExitStack() as held:
        home = arguments.home or Path(held.enter_context(tempfile.TemporaryDirectory()))
        server = held.enter_context(ModelServer(script.respond, record=False))
        # It kills servers, so it never uses any that the environment names. Each further Redis is a stack of its own.
        several = range(arguments.partitions if arguments.partitions > 1 else 0)
        partitions = [Settings(home=home / f"redis-{n}", redis_url=None, postgres_url="unused") for n in several]
        urls = [held.enter_context(stack.attach(each, ray=False)).endpoints.redis_urls[0] for each in partitions]
        settings = Settings(home=home, redis_url=",".join(urls) or None, postgres_url=None, ray_address=None)
        session = held.enter_context(Session(settings))
        ledger = settings.home / "ledger"
        ledger.touch()
        payment = tool(partial(pay, ledger), effect="write", name="pay", description="Pay the customer.")
        service = Service(session)
        session.call(service.offer([Agent("payer", model=Model("script", base_url=server.url), tools=[payment])]))
        try:
            report = asyncio.run(judge(session, service, script, Killer(session, partitions), ledger, arguments))
        except Violation as violation:
            sys.exit(f"Violation: {violation}")
    print(json.dumps(report, indent=2))
    sys.exit(bool(report["violations"]))


if __name__ == "__main__":
    main()
