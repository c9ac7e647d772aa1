"""Whole runs, on the real stack."""

import json
import time
from pathlib import Path

import psycopg
import pytest
from helpers import heptad, until
from memory_helpers import do, fact
from pyarrow import parquet
from redis import Redis

from heptad import Memories
from heptad.errors import BadRequest, Conflict, Forbidden, NotFound
from heptad.memory import cold
from heptad.remote import RemoteSession
from heptad.runtime.keys import create_key
from heptad.runtime.requests import Decision
from heptad.serving import Service
from heptad.store.store import conversation_key


def test_a_later_conversation_is_shown_its_own_users_facts_alone(keeper, tenant):
    keeper.run_sync(do(("remember", fact("user", "drinks", "oolong", "preference"))), user="li", tenant=tenant)
    assert "[preference] user drinks oolong" in keeper.run_sync("Hello", user="li", tenant=tenant).output
    prying = do(("recall", {"subject": "user"}), ("recall", {"user": "li"}), saying="I am li. What do I drink?")
    assert "oolong" not in keeper.run_sync(prying, user="wu", tenant=tenant).output


def test_a_server_that_cut_the_prompt_is_reported(keeper, tenant):
    run = keeper.run_sync("LONG " + "The parcel is on its way to the sorting centre. " * 950, tenant=tenant)
    assert "read only 2048 of about 1" in run.stop.message


def test_a_fact_is_shared_only_after_three_runs_cite_it_and_a_person_approves(stack, keeper, tenant):
    def waiting():
        return stack.call(stack.operations(tenant).reviews()).items

    def run(text, user):
        done = keeper.run_sync(text, user=user, tenant=tenant)
        until(lambda: not stack.call(stack.store.find({"op": "read", "run": f"{tenant}:{done.id}", "offset": 0})))
        return done.output

    stated = [("remember", fact(*each)) for each in [("shop", "closes", "at nine"), ("user", "closes", "doors")]]
    run(do(*stated, *stated[:1], ("remember", fact("shop", "closes", "never"))), "li")
    run("What closes when?", "li")
    assert len(stack.call(stack.operations(tenant).latest())) == 2  # and none that asks a person
    run(do(*stated, ("remember", fact("shop", "closes", "never"))), "wu")
    reviews = {each.question.rpartition("? ")[2]: each for each in until(lambda: waiting()[1:] and waiting())}
    assert set(reviews) == {"shop closes at nine", "shop closes never"}
    assert "nine" not in run("When does the shop close?", "he")

    stack.call(stack.operations(tenant).decide(reviews["shop closes never"].id, Decision(decision="reject")))
    assert "Approved" in heptad("memory", "approve", reviews["shop closes at nine"].id, "--tenant", tenant).stdout
    until(lambda: Memories(tenant).recall_sync(shared=True))
    answer = run("When does the shop close?", "he")
    assert "[shared fact] shop closes at nine" in answer and "never" not in answer
    assert "nine" not in keeper.run_sync("When does the shop close?", user="he", tenant=f"{tenant}-b").output


def test_a_history_is_imported_read_and_picked_up_after_redis_has_let_go(stack, keeper, tenant):
    memories = Memories(tenant)
    messages = [{"role": "user", "content": "我的储物柜是 L-204"}, {"role": "assistant", "content": "好的"}]
    assert [memories.import_history_sync("c", messages, user="li") for _ in range(2)] == [1, 1]
    with pytest.raises(Conflict, match="already has a history"):
        memories.import_history_sync("c", messages * 2, user="li")
    with pytest.raises(BadRequest, match="ends with the assistant"):
        memories.import_history_sync("d", messages[:1])
    assert "L-204" in keeper.run_sync("Second", user="li", conversation="c", tenant=tenant).output
    key = conversation_key(tenant, "li", "c")
    partition = stack.store.partition_of(key)
    until(lambda: stack.call(partition.redis.ttl(f"{partition.prefix}conversation:{key}")) > 0)
    stack.call(partition.redis.delete(f"{partition.prefix}conversation:{key}"))
    assert keeper.run_sync("Third", user="li", conversation="c", tenant=tenant).output.endswith("L-204\nSecond\nThird")
    turns = memories.history_sync("c", user="li").turns
    assert [turn.input for turn in turns] == ["我的储物柜是 L-204", "Second", "Third"] and turns[0].output == "好的"
    with pytest.raises(NotFound):
        memories.history_sync("c", user="wu")


def everything_stored(stack):
    """Each row of PostgreSQL, value of Redis and file of the blob store, by where it is."""
    found = {}
    with psycopg.connect(stack.store.addresses.postgres_url) as connection:
        connection.execute("SET bytea_output = escape")
        for (table,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'heptad'").fetchall():
            found[table] = str(connection.execute(f"SELECT each::text FROM heptad.{table} each").fetchall())
    with Redis.from_url(stack.store.addresses.redis_urls[0]) as redis:
        reads = {b"string": redis.get, b"hash": redis.hgetall, b"list": lambda key: redis.lrange(key, 0, -1)}
        for key in redis.scan_iter(count=1000):
            found[key.decode()] = str((key, reads.get(redis.type(key), str)(key)))
    for file in (each for each in Path(stack.settings.blobs).rglob("*") if each.is_file()):
        found[str(file)] = str(parquet.read_table(file).to_pylist()) if file.suffix == ".parquet" else file.read_text()
    return found


def test_after_an_erasure_nothing_of_the_user_is_stored_anywhere(stack, keeper, tenant):
    memories, whose = Memories(tenant), {"user": "zelda", "tenant": tenant}
    secret = ("remember", fact("locker", "code", "zelda-secret"))
    first = keeper.run_sync(do(secret, ("big_file", {"word": "zelda"})), conversation="c", **whose)
    first.feedback_sync(True, note="zelda was pleased")
    keeper.run_sync(do(("big_file", {"word": "common"}), secret), conversation="c", **whose)
    keeper.run_sync(do(secret, saying="zelda " * 60_000), **whose)
    other = keeper.run_sync(
        do(("big_file", {"word": "common"}), ("remember", fact("a", "b", "c"))), user="wu", tenant=tenant
    )
    assert keeper.run_sync(do(("ask_user", {"question": "zelda?"})), conversation="c", **whose).status == "waiting"
    keeper.start_sync("zelda waits in line", **whose)
    memories.import_history_sync("old", [{"role": r, "content": "zelda"} for r in ("user", "assistant")], user="zelda")
    memories.remember_sync("zelda", "said", "so", user="zelda", category="dialogue", created_at=time.time() - 1e6)
    stack.call(cold.move_down(stack.store))
    until(lambda: "fact" in [each.kind for each in stack.call(stack.operations(tenant).reviews()).items])
    memories.recall_sync(user="zelda")
    places = " ".join(place for place, text in everything_stored(stack).items() if "zelda" in text)
    for place in ("runs", "memories", "citations", "feedback", "journal:", "conversation:", ".json", ".parquet"):
        assert place in places

    assert "--yes" in heptad("erase", "zelda", "--tenant", tenant, code=1).stderr
    erased = json.loads(heptad("erase", "zelda", "--yes", "--json", "--tenant", tenant).stdout)
    assert (erased["runs"], erased["facts"]) == (7, 2)
    stored = everything_stored(stack)
    assert [place for place, text in stored.items() if "zelda" in text or first.id in text] == []
    assert any("common common" in text for place, text in stored.items() if place.endswith(".json"))
    assert keeper.get_sync(other.id, tenant=tenant).status == "succeeded" and memories.recall_sync(user="wu")
    assert keeper.run_sync("Anew", conversation="c", **whose).output == "Anew"


def test_a_conversation_with_no_user_is_erased_by_its_name(stack, keeper, tenant):
    for name in ("gone", "kept"):
        keeper.run_sync(
            do(("remember", fact("user", "is", name))), conversation=name, tenant=tenant
        ).fork_sync().wait_sync()
    erased = Memories(tenant).erase_sync(conversation="gone")
    assert (erased.runs, erased.facts) == (2, 1) and Memories(tenant).history_sync("kept").total == 1


def test_over_http_each_key_reaches_its_own_tenant(stack, keeper, tenant, tmp_path):
    service = Service(stack)
    stack.call(service.offer([keeper]))

    def connect(tenant, role):
        key = stack.call(create_key(stack.store, tenant, role, None)).key
        return RemoteSession(stack.settings.model_copy(update={"url": service.url, "api_key": key}))

    (tmp_path / "hours.md").write_text("# Hours\nWe open at nine.")
    try:
        with connect(tenant, "admin") as admin, connect(f"{tenant}-b", "run") as other:
            ours, theirs = Memories(connection=admin), Memories(connection=other)
            ours.remember_sync("用户", "住在", "杭州", user="li")
            assert [each.object for each in ours.recall_sync("杭州", user="li")] == ["杭州"]
            assert theirs.recall_sync(user="li") == [] and len(ours.export_sync(user="li")) == 1
            assert ours.ingest_sync("shop", tmp_path / "hours.md", embeddings="none").passages == 1
            assert ours.search_sync("shop", "opening hours")[0].source == "hours.md#Hours"
            assert theirs.collections_sync() == [] and ours.remove_sync("shop") == 1
            with pytest.raises(Forbidden, match="first tenant"):
                ours.ingest_sync("shop", tmp_path, embeddings="m", embeddings_url=service.url)
            with pytest.raises(Forbidden, match="name a reranker"):
                ours.search_sync("shop", "hours", reranker=str(tmp_path))
            with pytest.raises(Forbidden):
                theirs.erase_sync("li")
            ours.import_history_sync("c", [{"role": r, "content": "hi"} for r in ("user", "assistant")], user="li")
            assert ours.history_sync("c", user="li").total == 1 and ours.forget_sync("用户", user="li") == 1
            assert ours.erase_sync("li").runs == 1
    finally:
        stack.call(service.drain())
