"""Many runs wait for an approval: what they cost the actors and Redis, and how soon any one of them goes on.

Usage: uv run scripts/check_waiting.py [--runs N]
The first tenth of the runs warms the actors up. Exits with 1 if the rest make them grow, or if a run is slow to resume.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from chaos import ACTORS, Killer, pay_then_answer

from heptad import Agent, Model, tool
from heptad.core.values import Json
from heptad.session import TENANT, Session
from heptad.settings import Settings
from heptad.testing.model_server import ModelServer

AT_ONCE = 200
RESUMED = 100
NOISE_MB = 10  # what an allocator may keep; a run in an instance's memory takes some kilobytes
RESUME_WITHIN_S = 1.0


@tool(effect="write", approval=True)
async def pay() -> str:
    """Pay the customer."""
    return "Done."


async def park(session: Session, agent: Agent, count: int) -> list[str]:
    numbers, runs = iter(range(count)), []

    async def one_by_one() -> None:
        for number in numbers:
            run = await session.submit(agent, agent.request(f"Pay invoice {number}.", {}, wait=True))
            if run.status != "waiting":
                raise RuntimeError(f"It should be waiting: {run}")
            runs.append(run.id)

    await asyncio.gather(*(one_by_one() for _ in range(AT_ONCE)))
    return runs


def megabytes(session: Session) -> Json:
    """Each kind of actor's own memory, and Redis's."""
    processes = Killer(session, [])
    actors = {kind: sum(each.memory_full_info().uss for each in processes.processes(kind)) for kind in ACTORS}
    sizes = actors | {"redis": processes.servers[0].info("memory")["used_memory"]}
    return {name: round(size / 1e6, 1) for name, size in sizes.items() if size}


def seconds_to_finish(session: Session, agent: Agent, run: str) -> float:
    """From the approval, through the write and the model's answer, to the end."""
    [review] = session.call(session.get(agent, run)).reviews
    began = time.monotonic()
    if (output := review.decide_sync("approve").output) != "Done.":
        raise RuntimeError(f"Run {run} ended with {output!r}")
    return time.monotonic() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=100_000)
    total = parser.parse_args().runs
    if total < 10 * AT_ONCE:
        parser.error(f"--runs is at least {10 * AT_ONCE}")
    with tempfile.TemporaryDirectory() as home, ModelServer(pay_then_answer, record=False) as server:
        settings = Settings(home=Path(home), redis_url=None, postgres_url=None, ray_address=None, idle_s=3600)
        with Session(settings) as session:
            agent = Agent("payer", model=Model("script", base_url=server.url), tools=[pay], max_instances=1)
            seconds_to_finish(session, agent, *session.call(park(session, agent, 1)))
            runs = session.call(park(session, agent, total // 10))
            before = megabytes(session)
            runs += session.call(park(session, agent, total - len(runs)))
            after, (waiting, _) = megabytes(session), session.call(session.reviews.open(TENANT, 1))
            times = [seconds_to_finish(session, agent, run) for run in random.Random(1).sample(runs, RESUMED)]
    growth = sum(after[kind] - before.get(kind, 0) for kind in after if kind != "redis")
    report = {
        "waiting": waiting,
        f"MB with {total // 10} waiting": before,
        f"MB with {total} waiting": after,
        "MB by which the actors grew": round(growth, 1),
        "median ms from approval to end": round(1000 * statistics.median(times), 1),
        "most ms from approval to end": round(1000 * max(times), 1),
    }
    print(json.dumps(report, indent=2))
    sys.exit(waiting != total or growth > NOISE_MB or max(times) > RESUME_WITHIN_S)


if __name__ == "__main__":
    main()
