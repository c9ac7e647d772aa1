"""What is stored grows with the work, and what is held in memory does not grow at all."""

import asyncio
import gc
from collections import Counter

import psutil
from ledger_tools import WHOLE, shop
from puppet import call, results, script, turn

from heptad import Agent, Limits, Model
from heptad.runtime.deployment import Deployment
from heptad.runtime.exchange import Desk
from heptad.runtime.executor import Executor
from heptad.runtime.host import Host
from heptad.session import TENANT, Session
from heptad.settings import Settings
from heptad.testing.model_server import ModelServer


def test_twice_the_turns_write_twice_the_bytes(case, clerk, faults):
    def bytes_written_by(numbers):
        before = faults.redis.info("stats")["total_net_input_bytes"]
        for number in numbers:
            run = clerk.run_sync(script(number=number, padding="x" * 2000), conversation=case.name)
        return faults.redis.info("stats")["total_net_input_bytes"] - before + 100 * len(faults.archived(run))

    case.run()
    first, second = bytes_written_by(range(100)), bytes_written_by(range(100, 200))
    assert 100 * 2000 < second < 1.5 * first < 100 * 30_000


def test_a_result_of_ten_megabytes_is_stored_once_and_shown_in_part(case, faults, puppet, stack):
    turns = [call("fetch", size=10_000_000), *(call("look", label=str(number)) for number in range(5))]
    runs = [case.run(*turns) for _ in range(2)]

    assert all(len(results(run)) == 6 and len(faults.archived(run)) < 200_000 for run in runs)
    assert max(len(str(prompt)) for prompt in puppet.prompts[script(*turns, case=case.name)]) < 50_000
    sizes = [blob.stat().st_size for blob in (stack.settings.home / "blobs").rglob("*.json")]
    assert sizes.count(10_000_002) == 1


def test_two_thousand_runs_that_succeed_fail_and_are_cancelled_leave_nothing_in_memory(case, puppet, tmp_path):
    """The instance and the executor run in this process, where their objects can be counted."""
    settings = Settings(home=tmp_path / "home", redis_url=None, postgres_url=None, ray_address=None)
    with ModelServer(puppet.respond, record=False) as server, Session(settings, ray=False) as session:
        model = Model("puppet", base_url=server.url, max_concurrency=20)
        agent = Agent("counted", model=model, tools=[shop], routing=WHOLE, limits=Limits(max_calls=1))
        before, after = session.call(_two_waves(session, agent, case, puppet))
    assert after["RunState"] == before["RunState"]
    assert all(after[kind] <= before[kind] + 100 for kind in ("Task", "Future", "Call", "Job", "handles")), after
    assert after.total() < before.total() + 2000


async def _two_waves(session, agent, case, puppet):
    store, target = session.store, await session.deployer.deploy(agent)
    desk = Desk(Executor(store, target, list(agent.parts.code.values()), None, lease_s=600).start)

    async def locate(_):
        return [desk.exchange]

    host = Host(store, await store.get("deployments", target.deployment, Deployment), locate, 600, target.pool, False)
    paying, never = call("pay", label="a"), case.gate()
    goals = script(paying), script(paying, call("pay", label="b")), script(turn(call("look", label="a", gate=never)))

    async def run(kind):
        view = await session.runs.submit(TENANT, target, agent.request(goals[kind], {"context": case.context}))
        if kind == 2:
            async for event in session.runs.events(TENANT, view.id):
                if event["type"] == "called":
                    await session.runs.cancel(TENANT, view.id)
        return (await session.runs.wait(TENANT, view.id)).status

    async def census_after_a_wave():
        for _ in range(10):
            statuses = await asyncio.gather(*(run(number % 3) for number in range(102)))
            assert Counter(statuses) == {"succeeded": 34, "failed": 34, "cancelled": 34}
            puppet.prompts.clear()
        while host.load:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.5)
        gc.collect()
        return Counter(type(each).__name__ for each in gc.get_objects()) + Counter(handles=psutil.Process().num_fds())

    store.partitions[0].channels.listen("deployed", lambda _: None)  # as a supervisor would
    serving = asyncio.create_task(host.serve())
    try:
        return await census_after_a_wave(), await census_after_a_wave()
    finally:
        await host.drain()
        serving.cancel()
