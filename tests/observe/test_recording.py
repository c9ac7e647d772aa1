"""Recording and retention on a PostgreSQL of their own, since they reach over every tenant."""

import os
import time
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from heptad import Agent, stack
from heptad.core.monitoring import Monitoring
from heptad.core.report import report
from heptad.observe.audit import audit_row
from heptad.observe.counting import counts
from heptad.observe.retention import expire
from heptad.observe.tallies import sums
from heptad.runtime import archiver
from heptad.settings import Settings
from heptad.store import codec
from heptad.store.recording import Entry, Recorder
from heptad.store.run_rows import run_row
from heptad.store.store import Addresses, Store
from heptad.testing import Harness, ScriptedModel, call

DAY = 86400


@pytest.fixture
async def store(tmp_path):
    settings = Settings(home=tmp_path, redis_url=None, postgres_url=None, ray_address=None)
    with stack.attach(settings, ray=False) as held:
        store = Store(Addresses(held.endpoints.redis_urls, held.endpoints.postgres_url, settings.blobs))
        yield store
        await store.close()


async def entry(id, days_ago=0, blobs=None):
    now = time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(time.time() - days_ago * DAY))
    harness = Harness(Agent("a", model=ScriptedModel(call("no\0such"), "Done.")), now=now)
    run = await harness.run(large(id) if blobs else "go", id=id)
    journal, state = harness.journal(run), harness.state(run)
    lines = await codec.spill(blobs, "default", codec.encode_lines(journal))
    stored = {"journal": lines.encode(), "request": "", "conversation": None, "turn": None}
    row = run_row(state, report(state), agent_version="1", **stored)
    return Entry(row, audit_row(journal, state, "1", None), counts(journal, state, report(state), None))


def large(word):
    return f"{word} " * 100_000


async def held(store, table):
    rows = await store.archive.query(f"SELECT {'id' if table == 'runs' else 'run'} FROM heptad.{table} ORDER BY 1")
    return [run for (run,) in rows]


async def test_a_batch_that_is_copied_again_counts_once(store):
    recorder, first, second = Recorder(store.archive), await entry("a"), await entry("b")
    await recorder.record([first])
    await recorder.record([first, second])
    assert await held(store, "runs") == await held(store, "audited_runs") == ["a", "b"]
    assert [each.total("runs") for each in (await sums(store, None)).values()] == [2]
    assert await store.archive.query("SELECT DISTINCT subject FROM heptad.audit WHERE type = 'planned'") == [
        ("no\ufffdsuch",)
    ]


async def test_payloads_may_go_before_the_audit_does(store):
    await Recorder(store.archive).record([await entry(f"day{days}", days) for days in (1, 179, 190)])
    await expire(store, Monitoring())
    assert await held(store, "runs") == await held(store, "audited_runs") == ["day1", "day179"]
    await expire(store, Monitoring(keep_runs_days=30))
    assert (await held(store, "runs"), await held(store, "audited_runs")) == (["day1"], ["day1", "day179"])


async def test_an_expired_run_s_blob_goes_once_nothing_else_refers_to_it(store, tmp_path):
    ages = {"gone": 190, "live": 190, "again": 190, "kept": 179}
    await Recorder(store.archive).record([await entry(word, days, store.blobs) for word, days in ages.items()])
    names = {word: await store.blobs.put("default", large(word)) for word in (*ages, "unknown here")}
    turn = await codec.spill(store.blobs, "default", codec.encode({"text": large("live")}))
    await store.partitions[0].redis.hset(f"{store.partitions[0].prefix}conversation:default:c", "0", turn)
    for file in tmp_path.rglob("v1/default/*/*.json"):
        os.utime(file, (time.time() - 200 * DAY,) * 2)
    names |= {word: await store.blobs.put("default", large(word)) for word in ("again", "new")}
    for days_later, deleted in ((0, {"gone"}), (2, {"gone", "again"})):
        await expire(store, Monitoring(keep_runs_days=185), time.time() + days_later * DAY)
        left = {file.stem for file in tmp_path.rglob("v1/default/*/*.json")}
        assert {word for word, name in names.items() if name not in left} == deleted


async def test_a_follow_up_that_fails_holds_back_no_other_run(store, monkeypatch):
    async def follow_up(store, state, *_):
        if state.request.id == "bad":
            raise ValueError("It broke.")

    async def answer(op):
        sent.append(op)
        return ended

    agent, ended, sent = Agent("a", model=ScriptedModel("Done.", repeat=True)), [], []
    harness = Harness(agent)
    for id in ("bad", "good"):
        journal = harness.journal(await harness.run("go", id=id))
        journal[0] = replace(journal[0], definition=await store.add_definition(agent.definition))
        ended.append([f"default:{id}", codec.encode_lines(journal), "", None, None])
    monkeypatch.setattr(archiver, "needs_follow_up", lambda *_: True)
    monkeypatch.setattr(archiver, "follow_up", follow_up)
    await archiver.Archiver(store).copy_batch(SimpleNamespace(call=answer, post=sent.append))
    assert {"op": "archive_later", "run": "default:bad"} in sent
    assert [[run for run, _ in op["runs"]] for op in sent if op["op"] == "archived"] == [["default:good"]]
    assert await held(store, "runs") == ["bad", "good"]
