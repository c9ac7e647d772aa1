"""What a playbook costs: the core's time to plan it, and five independent 200 ms reads on the real stack.

Usage: uv run scripts/bench_plans.py
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time

from heptad import Agent, Input, Model, PlanStep, Playbook, Toolset, session
from heptad.core.events import Began, Called
from heptad.core.fold import fold
from heptad.core.rules import Rules
from heptad.core.step import decide
from heptad.testing import Harness

READS, READ_S, REQUEST = 5, 0.2, "Summarise ORD-7 for tomorrow"
PLANNING_TARGET_MS, RUN_TARGET_MS = 1, 300
sources = Toolset("sources")


@sources.tool(effect="read")
async def fetch(source: int, order: str, day: str) -> str:
    """Read one slow source."""
    await asyncio.sleep(READ_S)
    return f"{order}/{source}"


steps = [
    PlanStep(f"read{n}", "fetch", {"source": n, "order": "${goal.order}", "day": "${goal.day}"}) for n in range(READS)
]
agent = Agent(
    "summary",
    model=Model("absent", base_url="http://127.0.0.1:9/v1"),
    tools=[sources],
    inputs={"order": Input(), "day": Input(type="date")},
    playbooks=[
        Playbook(
            name="summary",
            match=[r"summarise (?P<order>\S+) for (?P<day>.+)"],
            steps=steps,
            answer=" ".join(f"${{steps.{step.id}}}" for step in steps),
        )
    ],
)


def planning_ms(count: int) -> list[float]:
    """CPU time from a run's start until its reads are asked for: matching, parsing, checking and filling arguments."""
    harness = Harness(agent, tools={"fetch": ""}, now="2027-01-04")
    admitted, rules, times = harness.journal(harness.run_sync(REQUEST))[0], Rules(agent.definition), []
    for _ in range(count):
        state, began = fold([admitted]), time.process_time()
        events = decide(state, rules, Began(admitted.at))
        times.append(1000 * (time.process_time() - began))
        assert [type(row) for row in state.pending.values()] == [Called] * READS, events
    return times


def run_ms(count: int) -> list[float]:
    """As a Python caller sees it, after the first run has started the actors."""
    times = []
    with tempfile.TemporaryDirectory() as os.environ["HEPTAD_HOME"], session.shared():
        for _ in range(count + 1):
            began = time.perf_counter()
            run = agent.run_sync(REQUEST)
            times.append(1000 * (time.perf_counter() - began))
            assert run.output == " ".join(f"ORD-7/{n}" for n in range(READS))
            assert "asked" not in [event["type"] for event in run.events_sync()], "a model was called"
    return times[1:]


def meets(what: str, times: list[float], target_ms: float) -> bool:
    median, high = statistics.median(times), statistics.quantiles(times, n=20)[-1]
    print(f"{what}: median {median:.2f} ms, p95 {high:.2f} ms over {len(times)}; the target is {target_ms} ms")
    return high < target_ms


if __name__ == "__main__":
    planned = meets("Planning", planning_ms(2000), PLANNING_TARGET_MS)
    ran = meets(f"{READS} reads of {1000 * READ_S:.0f} ms, with no model call", run_ms(40), RUN_TARGET_MS)
    sys.exit(not (planned and ran))
