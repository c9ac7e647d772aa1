"""The CPU time that the router and terminator actors spend on one answer, with 256 questions in flight.

Usage: python scripts/bench_models.py [--embeddings] DATA_DIR, which holds routing/{toole,seal_tools} and traces/*.
It starts a stack of its own, and asks the actors from a Ray job, by the same messages as an agent instance does.
"""

import asyncio
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import msgspec

from heptad.core.calls import Call
from heptad.core.definition import Contract, Definition
from heptad.llm.embeddings import DEFAULT_EMBEDDINGS
from heptad.models.files import read_decisions, read_runs, read_tools
from heptad.models.kinds import TrainingOptions, train
from heptad.models.registry import add_version
from heptad.models.termination.model import checkpoints
from heptad.runtime.exchange import Peer
from heptad.session import Session
from heptad.settings import load_settings
from heptad.store.jobs import run_job

IN_FLIGHT = 256
TENANT = "default"


async def microseconds(service, series):
    """Each series is one run's questions, asked in turn. The first tenth warms the actor up."""
    import ray

    supervisor, actors = ray.get_actor("supervisor"), []
    while not actors:
        actors = await supervisor.executors.remote("", f"@{service}")
    peer = Peer(actors[0].exchange.remote)

    async def work(remaining):
        for calls in remaining:
            for call in calls:
                answered = asyncio.get_running_loop().create_future()
                peer.ask(call, 0, "", answered.set_result)
                outcome = (await answered).outcome
                assert outcome and outcome.value, outcome

    times, warm = [], len(series) // 10
    for part in (series[:warm], series[warm:]):
        await asyncio.gather(*map(work, [iter(part)] * IN_FLIGHT))
        times.append(await actors[0].__ray_call__.remote(lambda _: time.process_time()))
    return 1e6 * (times[1] - times[0]) / sum(map(len, series[warm:]))


async def trained(store, kind, examples, embeddings=None):
    model = await asyncio.to_thread(train, kind, examples, None, TrainingOptions(embeddings=embeddings), print)
    return await add_version(store, TENANT, "*", model, None, "the benchmark")


async def measure(store, progress, data, embeddings):
    figures = {}
    for name in ("toole",) if embeddings else ("toole", "seal_tools"):
        folder = Path(data, "routing", name)
        catalogue = read_tools([folder / "tools.json"])
        decisions = list(read_decisions([folder / "queries.jsonl.gz"], catalogue))
        decisions = decisions[:: len(decisions) // 1500] if embeddings else decisions
        tested, taught = decisions[::2][:3000], decisions[1::2]
        contracts = [
            Contract(name=each.name, description=each.description, effect="read", input_schema=each.parameters)
            for each in catalogue.tools
        ]
        definition = await store.add_definition(Definition(name=name, models=(), contracts=tuple(contracts)))
        about = {"model": await trained(store, "router", taught, embeddings), "state": ""}
        questions = [about | {"situation": msgspec.to_builtins(each.situation)} for each in tested]
        series = [[Call("router", each, TENANT, "", 0, "", definition=definition)] for each in questions]
        figures[f"a ranking of {catalogue.size:,} tools"] = await microseconds("router", series)
        progress(f"Ranked {name}")
    if not embeddings:
        runs = list(read_runs(sorted(Path(data).glob("traces/*/runs.jsonl.gz"))))
        about = {"model": await trained(store, "termination", runs), "admitted_at": 0}
        series = [
            [
                Call(
                    "terminator",
                    about | {"read": last + 1, "messages": run.messages[last + 1 : at + 1]},
                    TENANT,
                    run.mark,
                    0,
                    "",
                )
                for last, at in pairwise([-1, *checkpoints(run.messages)[0][:13]])  # a live run has 15 turns
            ]
            for run in sorted(runs, key=lambda run: run.mark)
        ]
        figures["a termination score"] = await microseconds("terminator", series)
    return figures


def main(words):
    arguments = {"data": str(Path(words[-1]).resolve()), "embeddings": DEFAULT_EMBEDDINGS if words[:-1] else None}
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HEPTAD_HOME=home, PYTHONPATH=str(Path(__file__).resolve().parent))
        with Session(load_settings()) as session:
            for name, spent in session.call(run_job(session.store, "bench_models:measure", arguments, print)).items():
                print(f"{name}: {spent:,.0f} µs of CPU")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] and sys.argv[1:-1] in ([], ["--embeddings"]) else __doc__)
