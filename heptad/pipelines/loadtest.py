"""Generating load, and summing up how it was served."""

import asyncio
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import msgspec

from heptad.errors import BadRequest, HeptadError
from heptad.plots import line_chart, stacked

Send = Callable[[int], Awaitable[str | None]]  # makes the nth run, and says why it did not succeed

MOST_IN_FLIGHT = 10_000
MOST_RUNS = 5_000_000
MOST_SECONDS = 86_400
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "max": 1.0}
TIMEOUT, DROPPED = "no_answer_in_time", "too_many_in_flight"
_MOST_POINTS = 120


class Load(msgspec.Struct, frozen=True, kw_only=True):
    """Open loop, with runs starting at a `rate` whatever happens; or closed, with `concurrency` under way at a time."""

    rate: float | None = None
    concurrency: int | None = None
    duration_s: float = 10
    timeout_s: float = 60

    def __post_init__(self) -> None:
        if (self.rate is None) == (self.concurrency is None):
            raise BadRequest("Give either a rate or a concurrency.")
        if not (0 < self.duration_s <= MOST_SECONDS and 0 < self.timeout_s <= MOST_SECONDS):
            raise BadRequest(f"The duration and the timeout are above 0, and at most {MOST_SECONDS:,} s.")
        if self.rate is not None and not 0 < self.rate * self.duration_s <= MOST_RUNS:
            raise BadRequest(f"The rate is above 0, and may come to {MOST_RUNS:,} runs. Lower it, or the duration.")
        if self.concurrency is not None and not 0 < self.concurrency <= MOST_IN_FLIGHT:
            raise BadRequest(f"The concurrency is from 1 to {MOST_IN_FLIGHT:,}.")


class Interval(msgspec.Struct, frozen=True):
    end_s: float
    started_per_s: float
    succeeded_per_s: float
    errors_per_s: float
    latency_ms: dict[str, float]  # of the runs that were due to start in it


class Summary(msgspec.Struct, frozen=True):
    load: Load
    runs: int
    succeeded: int
    errors: dict[str, int]
    seconds: float  # until the last answer
    succeeded_per_s: float
    latency_ms: dict[str, float]  # of runs that succeeded or timed out; a quick refusal would flatter it
    late_start_ms: float  # at the 99th percentile; if it is large, the generator could not keep up
    timeline: list[Interval]


class _Sample(NamedTuple):
    due: float
    started: float
    ended: float
    error: str | None


async def generate(
    send: Send, load: Load, progress: Callable[[str], None] = lambda _: None, stop: asyncio.Event | None = None
) -> Summary:
    """Latency counts from when a run was due, so a stall shows in every run that it held up. `stop` ends it early."""
    samples: list[_Sample] = []
    numbers, stopped, began, in_flight = itertools.count(), stop or asyncio.Event(), time.perf_counter(), 0

    def clock() -> float:
        return time.perf_counter() - began

    async def one(due: float) -> None:
        nonlocal in_flight
        started, in_flight = clock(), in_flight + 1
        try:
            async with asyncio.timeout(load.timeout_s):
                error = DROPPED if in_flight > MOST_IN_FLIGHT else await send(next(numbers))
        except TimeoutError:
            error = TIMEOUT
        except HeptadError as refusal:
            error = refusal.code
        in_flight -= 1
        samples.append(_Sample(due, started, clock(), error))

    async def one_after_another() -> None:
        while clock() < load.duration_s and len(samples) < MOST_RUNS and not stopped.is_set():
            await one(clock())
            await asyncio.sleep(0)

    async def tell() -> None:
        told = errors = 0
        while True:
            await asyncio.sleep(1)
            errors, told = errors + sum(bool(sample.error) for sample in samples[told:]), len(samples)
            progress(f"{clock():4.0f} s: {told:,} ended, {errors:,} of them badly; {in_flight:,} under way")

    teller = asyncio.create_task(tell())
    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(load.concurrency or 0):
                tasks.create_task(one_after_another())
            for number in range(math.ceil(load.rate * load.duration_s)) if load.rate else ():
                due = number / (load.rate or 1)
                while (early := due - clock()) > 0 and not stopped.is_set():
                    await asyncio.sleep(min(max(early, 0.001), 0.1))  # the loop's timers count whole milliseconds
                if stopped.is_set():
                    break
                tasks.create_task(one(due))
                if number % 100 == 99:  # when it is behind, those under way must still get their turn
                    await asyncio.sleep(0)
    finally:
        teller.cancel()
    return _summary(load, samples, clock() if stopped.is_set() else max(clock(), load.duration_s))


def percentiles(seconds: Sequence[float]) -> dict[str, float]:
    """In milliseconds, by nearest rank."""
    ordered = sorted(seconds)
    return {
        name: round(1000 * ordered[math.ceil(share * len(ordered)) - 1], 2)
        for name, share in (PERCENTILES.items() if ordered else ())
    }


def plot(summary: Summary) -> str:
    timeline = summary.timeline
    latency = {
        name: [(each.end_s, each.latency_ms[name]) for each in timeline if each.latency_ms]
        for name in ("p50", "p95", "p99")
    }
    rates = {
        name: [(each.end_s, getattr(each, f"{name}_per_s")) for each in timeline]
        for name in ("started", "succeeded", "errors")
    }
    return stacked(
        line_chart(latency, title="Latency, by when a run was due", x_label="seconds", y_label="ms"),
        line_chart(rates, title="Throughput", x_label="seconds", y_label="runs a second"),
    )


def _latencies(samples: Sequence[_Sample]) -> dict[str, float]:
    return percentiles([sample.ended - sample.due for sample in samples if sample.error in (None, TIMEOUT)])


def _summary(load: Load, samples: Sequence[_Sample], seconds: float) -> Summary:
    count = max(1, min(_MOST_POINTS, round(seconds)))
    width = seconds / count
    due: dict[int, list[_Sample]] = defaultdict(list)
    ended: Counter[tuple[int, bool]] = Counter()
    for sample in samples:
        due[min(int(sample.due / width), count - 1)].append(sample)
        ended[min(int(sample.ended / width), count - 1), sample.error is None] += 1
    timeline = [
        Interval(
            round((index + 1) * width, 2),
            round(len(due[index]) / width, 2),
            round(ended[index, True] / width, 2),
            round(ended[index, False] / width, 2),
            _latencies(due[index]),
        )
        for index in range(count)
    ]
    errors = Counter(sample.error for sample in samples if sample.error)
    succeeded = len(samples) - errors.total()
    return Summary(
        load=load,
        runs=len(samples),
        succeeded=succeeded,
        errors=dict(errors.most_common()),
        seconds=round(seconds, 3),
        succeeded_per_s=round(succeeded / seconds, 2),
        latency_ms=_latencies(samples),
        late_start_ms=percentiles([sample.started - sample.due for sample in samples]).get("p99", 0),
        timeline=timeline,
    )
