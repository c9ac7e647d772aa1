"""The order in which an instance steps the runs that are ready."""

import asyncio
from dataclasses import dataclass

from heptad.runtime import scheduler
from heptad.runtime.scheduler import SLICE_S, Capacity, Scheduler


@dataclass
class Ready:
    name: str
    tenant: str = "a"
    priority: int = 0
    cpu_s: float = 0.0
    scheduled: bool = False


async def order_of(*runs):
    order = []
    turns = Scheduler(lambda run: order.append(run.name))
    for run in runs:
        turns.wake(run)
    while any(run.scheduled for run in runs):
        await asyncio.sleep(0)
    return order


async def test_tenants_take_turns_whatever_the_priorities_of_a_busy_one():
    flood = [Ready(f"a{number}", priority=number) for number in range(4)]
    assert await order_of(*flood, Ready("b0", "b"), Ready("b1", "b")) == ["a3", "b0", "a2", "b1", "a1", "a0"]


async def test_a_run_that_is_woken_twice_is_stepped_once():
    run = Ready("a")
    assert await order_of(run, run) == ["a"]


async def test_a_run_that_has_used_its_slice_goes_to_the_back_and_the_loop_gets_its_turns(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(scheduler, "perf_counter", lambda: clock[0])

    def step(run):
        order.append(run.name)
        clock[0] += 0.6 * SLICE_S
        if order.count(run.name) < 3:
            asyncio.get_running_loop().call_soon(turns.wake, run)

    turns, runs = Scheduler(step), [Ready("urgent", priority=9), Ready("plain")]
    for run in runs:
        turns.wake(run)
    steps_seen = set()
    while len(order) < 6:
        await asyncio.sleep(0)
        steps_seen.add(len(order))

    assert order == ["urgent", "urgent", "plain", "plain", "urgent", "plain"]
    assert steps_seen >= set(range(1, 7))


def test_an_instance_takes_fewer_runs_while_its_loop_lags_and_more_once_it_keeps_up():
    capacity = Capacity(256, 2048)
    capacity.fit(2048, late_s=0.1)
    assert capacity.runs == 2048  # one pause is no overload
    for late_s, settles_at in ((0.3, 256), (0.001, 2048)):
        for _ in range(40):
            capacity.fit(capacity.runs, late_s)
        assert capacity.runs == settles_at
