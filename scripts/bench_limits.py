"""The `support` workload at its edges: slow models, long conversations, overload, the Python API, and rest.

Usage: uv run scripts/bench_limits.py BENCH_DIR CASE... [--stub-python PYTHON] [--models DIR...]
BENCH_DIR holds stub_llm.py, which needs uvloop and orjson.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import uvloop
from support_app import support
from support_load import Connection, Served, fresh_stack, orders, stub_model

from heptad import Agent, AsyncClient, Memory, Role, RoleState, Tool, Toolset, Transition, tool
from heptad.testing.model_server import ModelServer

IN_FLIGHT = 2000
BEST_CONCURRENCY = 1024
CONNECTIONS = 512
VERBS = ("find", "check", "price", "describe", "count", "export", "compare", "audit", "translate", "summarise")
THINGS = (
    "invoice", "coupon", "review", "contract", "booking", "survey", "budget", "licence", "warranty", "recipe",
    "photo", "supplier", "warehouse", "catalogue", "payment", "address", "account", "subscription", "voucher", "store",
)  # fmt: skip


def in_flight(served: Served, arguments: argparse.Namespace) -> dict:
    """Each of the four model calls takes 1 s."""
    with stub_model(arguments.bench, arguments.stub_python, 1) as url:
        served.offer(support(url, min_instances=2))
        few = served.closed_loop("support", 8, 4)
        many = served.closed_loop("support", IN_FLIGHT, 20, warm_up_s=16)
    grown = Counter(many["memory_mb"]) - Counter(few["memory_mb"])
    del grown["postgres"]  # its cache fills with runs that have ended
    return many | {"grown_mb": grown, "kb_per_run_in_flight": round(1000 * grown.total() / IN_FLIGHT)}


def everything(served: Served, arguments: argparse.Namespace) -> dict:
    """200 tools with the router, a role, constraints, memory, and the models of --models."""

    def other(verb: str, thing: str) -> Tool:
        async def function(id: str) -> str:
            return id

        return tool(function, effect="read", name=f"{verb}_{thing}", description=f"{verb.title()} a {thing} by its id.")

    others = Toolset("others", [other(verb, thing) for verb in VERBS for thing in THINGS][:197])
    looking = RoleState(forbidden=("create_ticket",), transitions=(Transition(event="get_order", to="helping"),))
    options = {
        "role": Role(name="clerk", initial="looking", states={"looking": looking, "helping": RoleState()}),
        "constraints": ["args.order_id.startsWith('ORD-')", "size(calls) < 10"],
        "memory": Memory(),
    }
    with stub_model(arguments.bench, arguments.stub_python) as url:
        for folder in arguments.models:
            kind = json.loads((folder / "report.json").read_text())["kind"]
            for command in (["add", folder], ["promote", kind, "1"]):
                subprocess.run([sys.executable, "-m", "heptad", "models", *command], check=True)
        served.offer(support(url, "everything", (others,), **options))
        served.closed_loop("everything", 1, 4, warm_up_s=8, user="u")  # services start on first use
        full = served.closed_loop("everything", BEST_CONCURRENCY, 15, warm_up_s=10, user="u")
    consulted = "SELECT array_agg(DISTINCT label) FROM heptad.tallies WHERE (agent, name) = ('everything', %s)"
    found = {"called": served.value(consulted, "calls"), "failed": served.value(consulted, "call_errors")}
    return full | found


def plain(served: Served, arguments: argparse.Namespace) -> dict:
    """To run before and after `everything`, on a stack of its own, since a promoted model serves every agent."""
    with stub_model(arguments.bench, arguments.stub_python) as url:
        served.offer(support(url))
        return served.closed_loop("support", BEST_CONCURRENCY, 15, warm_up_s=8)


def conversation(served: Served, arguments: argparse.Namespace) -> dict:
    """A turn is a message of 200 characters, one tool call and an answer. The model's own time is left out."""
    function = {"name": "get_order", "arguments": '{"order_id": "ORD-1"}'}
    asking = {"tool_calls": [{"id": "c", "type": "function", "function": function}]}

    async def talk(agent: str, name: str) -> list[float]:
        connection, took = await served.connect(), []
        for turn in range(205):
            text = f"This is message {turn}, about parcel ORD-{turn}. " + "It has still not come to my door. " * 5
            began, thought = time.perf_counter(), len(thinking)
            _, run = await connection.post({"agent": agent, "input": text, "conversation": name, "wait": True})
            assert run["status"] == "succeeded", run
            took.append(time.perf_counter() - began - sum(thinking[thought:]))
        return took

    def respond(body: dict) -> object:
        began = time.perf_counter()
        json.loads(json.dumps(body))  # as much again as the server took to read it, near enough
        thinking.append(time.perf_counter() - began)
        return "It has been shipped, and is three days late." if body["messages"][-1]["role"] == "tool" else asking

    thinking, found = [], {}
    with ModelServer(respond, record=False) as model:
        served.offer(support(model.url), support(model.url, "remembering", memory=Memory()))
        for agent in ("support", "remembering"):
            talks = [uvloop.run(talk(agent, f"{agent}{number}")) for number in range(3)]
            for turn in (10, 200):
                near = [took for each in talks for took in each[turn - 5 : turn + 5]]
                found[f"{agent}_ms_at_turn_{turn}"] = round(1000 * statistics.median(near), 1)
    return found


def overload(served: Served, arguments: argparse.Namespace) -> dict:
    """Runs arrive at twice the peak rate, and nobody waits for them."""
    statuses: Counter[int] = Counter()
    samples = []

    async def offer(rate: float, start: float) -> None:
        idle: asyncio.Queue[Connection] = asyncio.Queue()
        for _ in range(CONNECTIONS):
            idle.put_nowait(await served.connect())

        def answered(connection: Connection, reply: asyncio.Future) -> None:
            statuses[reply.result()[0]] += 1
            idle.put_nowait(connection)

        for sent in range(int(rate * arguments.overload_seconds)):
            if (early := start + sent / rate - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))  # the loop rounds less down to nothing
            connection = await idle.get()
            request = {"agent": "support", "input": f"Where is my order ORD-{next(orders)}?"}
            connection.post(request).add_done_callback(partial(answered, connection))
        for _ in range(CONNECTIONS):
            await asyncio.wait_for(idle.get(), 60)

    async def flood(rate: float) -> None:
        everyone = asyncio.create_task(offer(rate, start := time.monotonic()))
        while not everyone.done():
            await asyncio.wait([everyone], timeout=30)
            samples.append(await asyncio.to_thread(sample, start))
            print(json.dumps(samples[-1] | statuses), flush=True)
        await everyone

    def sample(start: float) -> dict:
        memory = served.memory_bytes()
        ended = served.value("SELECT sum(value)::int8 FROM heptad.tallies WHERE (span_s, name) = (0, 'runs')")
        return {"s": round(time.monotonic() - start), "ended": ended - before, "mb": round(memory.total() / 1e6)}

    with stub_model(arguments.bench, arguments.stub_python) as url:
        served.offer(support(url))
        print(json.dumps(at_peak := served.closed_loop("support", BEST_CONCURRENCY, 60)), flush=True)
        peak = at_peak["runs_per_s"]
        before = served.archived()
        cpu_used = served.cpu_meter()
        uvloop.run(flood(2 * peak))
        cpu = cpu_used()
        accepted, archived = sum(count for status, count in statuses.items() if status < 300), -1
        while archived < (archived := served.archived() - before) < accepted:
            time.sleep(5)
        peaks = [
            peak,
            served.closed_loop("support", BEST_CONCURRENCY, 60)["runs_per_s"],
        ]  # again, since a shared host drifts
    goodput = samples[-1]["ended"] / samples[-1]["s"]
    return {
        "peak_runs_per_s": peaks,
        "offered_per_s": round(statuses.total() / samples[-1]["s"]),
        "goodput_per_s": round(goodput),
        "share_of_each_peak": [round(goodput / each, 2) for each in peaks],
        "cpu_us_per_run": {kind: round(1e6 * used / samples[-1]["ended"]) for kind, used in cpu.most_common()},
        "statuses": statuses,
        "lost": accepted - archived,
        "unsuccessful": served.value("SELECT count(*) FROM heptad.runs WHERE status <> 'succeeded'"),
    }


def python(served: Served, arguments: argparse.Namespace) -> dict:
    """`await agent.run` in place of HTTP."""

    async def rate(agent: Agent, clients: int, each: int) -> float:
        async def client() -> None:
            for order in (f"ORD-{next(orders)}" for _ in range(each)):
                assert (await agent.run(f"Where is my order {order}?")).output == f"A ticket is open for {order}."

        began = time.monotonic()
        await asyncio.gather(*(client() for _ in range(clients)))
        return clients * each / (time.monotonic() - began)

    with stub_model(arguments.bench, arguments.stub_python) as url:
        agent = support(url)
        asyncio.run(rate(agent, 256, 8))
        return {
            "runs_per_s": round(asyncio.run(rate(agent, 256, 32))),
            "alone_ms": round(1000 / asyncio.run(rate(agent, 1, 200)), 1),
        }


def sizes(served: Served, arguments: argparse.Namespace) -> dict:
    """One run alone through each interface, with a message of 1, 10 and 100 KB: the median in ms."""

    async def time_each(agent: Agent) -> dict:
        connection = await served.connect()

        async def by_http(text: str) -> str:
            return (await connection.post({"agent": agent.name, "input": text, "wait": True}))[1]["output"]

        async def by_python(text: str) -> str:
            return (await agent.run(text)).output

        async def by_client(text: str) -> str:
            return (await client.run(agent.name, text)).output

        async def by_stream(text: str) -> str:
            return [event async for event in client.stream(agent.name, text)][-1]["run"].output

        took = defaultdict(list)
        async with AsyncClient(served.service.url, served.service.key) as client:
            for _, kb, run in itertools.product(range(30), (1, 10, 100), (by_http, by_python, by_client, by_stream)):
                order, began = f"ORD-{next(orders)}", time.perf_counter()
                output = await run(f"Where is my order {order}? " + "It has still not come to my door. " * 30 * kb)
                took[f"{run.__name__}_{kb}_kb"].append(time.perf_counter() - began)
                assert output == f"A ticket is open for {order}.", output
        return {name: round(1000 * statistics.median(each), 1) for name, each in took.items()}

    with stub_model(arguments.bench, arguments.stub_python) as url:
        served.offer(agent := support(url))
        return uvloop.run(time_each(agent))


def idle(served: Served, arguments: argparse.Namespace) -> dict:
    """The demo's app, served and left alone."""
    with subprocess.Popen([sys.executable, "-m", "heptad", "serve", "heptad.demo.app", "--port", "0"]) as server:
        try:
            time.sleep(25)
            cpu_used = served.cpu_meter()
            time.sleep(30)
            used, memory = cpu_used(), served.memory_bytes()
            assert server.poll() is None
        finally:
            server.terminate()
    shares = {kind: round(100 * seconds / 30, 1) for kind, seconds in used.most_common()}
    return {"per_cent_of_a_core": round(100 * used.total() / 30, 1), "memory_mb": memory.total() // 10**6} | shares


def main() -> None:
    every = in_flight, plain, everything, conversation, overload, python, sizes, idle
    cases = {case.__name__: case for case in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path)
    parser.add_argument("cases", nargs="+", choices=cases)
    parser.add_argument("--stub-python")
    parser.add_argument("--models", nargs="*", type=Path, default=[], help="Folders from `heptad train KIND --out`.")
    parser.add_argument("--overload-seconds", type=int, default=600)
    arguments = parser.parse_args()
    for name in arguments.cases:
        with fresh_stack() as served:
            print(name, json.dumps(cases[name](served, arguments)), flush=True)


if __name__ == "__main__":
    main()
