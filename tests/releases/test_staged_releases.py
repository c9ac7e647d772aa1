"""Releases on the real stack, with hours cut to a moment."""

import asyncio
import itertools
import json
import runpy
from collections import Counter

import pytest
from helpers import heptad, until
from msgspec.structs import replace
from stack_faults import Faults

from heptad.deploying import Deployer
from heptad.errors import StackError
from heptad.runtime.releases import release_views
from heptad.store.store import Store

pytestmark = [pytest.mark.usefixtures("no_release_after"), pytest.mark.timeout(400)]
QUICK = {"shadow_hours": 1e-6, "signal_routing_hours": 1e-6, "step_hours": 1e-6, "shadow_min_decisions": 9}
orders = map(str, itertools.count())


def serve(app, version):
    agent = runpy.run_path(str(app.write(version)))["agent"]
    assert agent.run_sync(next(orders)).output == f"refunded by {version}"
    return agent


def release(app, pace, *version, code=0):
    (file := app.file.with_name("pace.yaml")).write_text(json.dumps(QUICK | pace).replace("1e-06", "0.000001"))
    return heptad("release", "start", app.write(*version), "--pace", file, code=code)


def traffic(agent, count=20):
    async def send():
        return await asyncio.gather(*(agent.run(next(orders)) for _ in range(count)))

    return Counter(run.view.output or run.stop.reason for run in asyncio.run(send()))


def view(stack):
    [found] = stack.call(release_views(stack.store))
    return found


def test_a_good_version_writes_nothing_in_shadow_and_then_earns_all_traffic(stack, app):
    old = serve(app, "1")
    refused = release(app, {}, "2", "look refund", "order: str, reason: str", code=1)
    assert "Tool refund no longer serves its old calls" in refused.stderr

    started = release(app, {"shadow_hours": 99, "first_share": 34, "step_points": 33, "min_runs": 3}, "2")
    assert "shop 1 → 2: shadow, with 0% of traffic on 2" in started.stdout, started.stderr
    assert traffic(old, 5) == {"refunded by 1": 5}
    until(lambda: view(stack).new.get("differing decisions", (0, 0))[1] >= 15)
    assert view(stack).new["differing decisions"][0] == 0
    assert [line[0] for line in app.ledger.read_text().splitlines()] == ["1"] * 6

    assert "signal routing, with 34%" in heptad("release", "advance", "shop").stdout
    stages = set()
    until(lambda: traffic(old) and (stages.add(view(stack).stage) or "complete" in stages))
    assert "handover" in stages and traffic(old) == {"refunded by 2": 20}

    assert "rolled back" in heptad("release", "rollback", "shop").stdout
    assert traffic(old) == {"refunded by 1": 20}
    written = [line.split()[1] for line in app.ledger.read_text().splitlines()]
    assert len(written) == len(set(written))


def test_a_worse_version_is_held_in_shadow_and_once_let_through_is_rolled_back_across_a_restart(stack, app):
    old = serve(app, "3")
    release(app, {"first_share": 50, "signal_routing_hours": 99}, "4", "look " * 9)
    traffic(old, 8)
    until(lambda: "decisions differ" in view(stack).reason)
    assert view(stack).stage == "shadow"

    heptad("release", "advance", "shop")
    traffic(old, 10)
    Faults(stack).restart_everything()
    until(lambda: traffic(old) and view(stack).stage == "rolled_back")
    assert "Its rate of failures was 100.0%, against the old version's 0.0%" in heptad("release", "list").stdout
    assert traffic(old) == {"refunded by 3": 20}


def test_nothing_is_staged_on_another_number_of_partitions(stack, app):
    stack.call(stack.store.check_partitions())
    doubled = Store(replace(stack.store.addresses, redis_urls=2 * stack.store.addresses.redis_urls))
    with pytest.raises(StackError, match="names 2 servers"):
        stack.call(Deployer(doubled, stack.settings).stage(runpy.run_path(str(app.write("1")))["agent"]))
    stack.call(doubled.close())
