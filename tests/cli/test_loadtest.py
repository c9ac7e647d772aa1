import asyncio
from xml.etree import ElementTree

import pytest
from helpers import until

from heptad.errors import Overloaded
from heptad.pipelines.loadtest import TIMEOUT, Load, generate, percentiles


def test_percentiles_are_by_nearest_rank():
    found = percentiles([n / 1000 for n in range(200, 0, -1)])
    assert found == {"p50": 100, "p90": 180, "p95": 190, "p99": 198, "max": 200}


async def test_an_open_loop_starts_every_run_though_none_has_ended():
    all_started = asyncio.Event()

    async def send(number):
        if number == 19:
            all_started.set()
        await all_started.wait()

    summary = await generate(send, Load(rate=200, duration_s=0.1))
    assert summary.succeeded == 20
    assert summary.latency_ms["max"] >= 95  # the first was due 95 ms before the last


async def test_a_closed_loop_keeps_so_many_under_way():
    under_way, counts = set(), []

    async def send(number):
        under_way.add(number)
        await asyncio.sleep(0.001)
        counts.append(len(under_way))
        under_way.remove(number)

    summary = await generate(send, Load(concurrency=3, duration_s=0.3))
    assert max(counts) == 3 and summary.runs == len(counts)


async def test_errors_are_counted_by_kind():
    async def send(number):
        if number == 0:
            raise Overloaded("Full.")
        if number == 1:
            await asyncio.Event().wait()
        return "max_turns" if number < 4 else None

    summary = await generate(send, Load(rate=100, duration_s=0.05, timeout_s=0.05))
    assert (summary.errors, summary.succeeded) == ({"max_turns": 2, Overloaded.code: 1, TIMEOUT: 1}, 1)


def test_the_sample_runs_as_a_job_and_is_marked_so_that_training_skips_it(heptad, stack, tmp_path):
    plot = tmp_path / "load.svg"
    ran = heptad("loadtest", "--rate", 20, "--duration", 0.5, "--job", "--json", "--plot", plot)
    assert ran.json["succeeded"] == 10 and "Ray job" in ran.err
    assert len(ElementTree.parse(plot).findall(".//{*}polyline")) == 6
    sql = "SELECT task, calls, count(*) FROM heptad.runs WHERE agent = 'loadtest' GROUP BY 1, 2"
    until(lambda: stack.call(stack.store.archive.query(sql)) == [("loadtest", 2, 11)])


def test_runs_that_wait_are_errors_and_leave_no_review_here_or_over_http(heptad, app, gateway, tmp_path):
    load = ["Hello", 'pay {"amount": 1}', "--rate", 20, "--duration", 0.2, "--json", "--plot", tmp_path / "load.svg"]
    before = heptad("reviews", "--json").json["total"]
    for target in (app, gateway.url):
        summary = heptad("loadtest", target, *load, "--agent", "counter", status=1).json
        assert (summary["succeeded"], summary["errors"]) == (2, {"waits_for_a_person": 2})
    until(lambda: heptad("reviews", "--json").json["total"] == before)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rate", 5, "--concurrency", 5], "either a rate or a concurrency"),
        (["--rate", "nan"], "The rate is above 0"),
        (["--rate", 1e9], "Lower it"),
        (["--plot", "absent/load.svg"], "no folder"),
        (["--stub-call", "refund {}"], "no tool 'refund'"),
    ],
)
def test_a_bad_load_is_refused_before_anything_starts(heptad, arguments, cause):
    assert cause in heptad("loadtest", *arguments, status=1).err
