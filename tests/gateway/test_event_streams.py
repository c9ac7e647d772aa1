import socket
from contextlib import ExitStack

import redis
from front_desk import CARD
from helpers import until

from heptad import Client
from heptad.core.preview import MASK
from heptad.errors import Unavailable
from heptad.serving import Service


def text_of(events):
    return "".join(event["text"] for event in events if event["type"] == "token")


def read_until(events, text):
    seen = []
    while text not in text_of(seen):
        seen.append(next(events))
    return seen


def test_a_feed_can_be_rejoined_after_any_of_its_events(acme):
    run = acme.client.run("front-desk", "say one |two")
    frames = acme.send("GET", f"/v1/runs/{run.id}/events").text.split("\n\n")
    assert len(frames) > 5
    for count, frame in enumerate(frames[:-2], 1):
        last = {"last-event-id": frame.split("\n")[0].removeprefix("id: ")}
        assert acme.send("GET", f"/v1/runs/{run.id}/events", headers=last).text.split("\n\n") == frames[count:]


def test_a_stream_goes_on_mid_reply_through_the_gateway_that_takes_over(stack, desk, acme, script):
    old, gate = Service(stack), script.gate()
    stack.call(old.offer([desk]))
    with Client(old.url, acme.key) as client:
        events = client.stream("front-desk", f"say 你好, |one |{gate}|two |three")
        seen = read_until(events, "one")
        assert acme.send("GET", f"/v1/runs/{seen[0]['id']}").json()["status"] == "running"
        new = Service(stack, port=old.port)
        stack.call(new.offer([desk]))
        stack.call(stack.deployer.release_gateway(old.name))
        until(lambda: not stack.call(old.is_listening()))
        script.open(gate)
        seen += events
    stack.call(new.drain())

    assert text_of(seen) == seen[-1]["run"].output == "你好, one two three"
    positions = [event["position"] for event in seen[:-1] if event["type"] != "token"]
    assert positions == list(range(len(positions)))


def test_a_card_number_split_across_chunks_is_redacted(acme, script):
    gate = script.gate()
    events = acme.client.stream("front-desk", f"say Order 1234567890123456, card 41|11 11|{gate}|11 1111 1|111, ok")
    seen = read_until(events, "card")
    script.open(gate)
    seen += events
    assert text_of(seen) == seen[-1]["run"].output == f"Order 1234567890123456, card {MASK}, ok"


def test_phones_and_listed_words_are_redacted_once_configured(acme, set_config):
    said = f"say {CARD} or 138|0013|8000 for Blue|bird"
    run = acme.client.run("front-desk", said)
    assert run.output == f"{MASK} or 13800138000 for Bluebird"
    set_config(redaction={"phones": True, "words": ["bluebird"]})
    until(lambda: acme.client.get(run.id).output == f"{MASK} or {MASK} for {MASK}")
    assert text_of(acme.client.stream("front-desk", said)) == f"{MASK} or {MASK} for {MASK}"


def test_slow_streams_hold_no_connection_and_a_dropped_one_leaves_its_run_going(stack, service, acme, script):
    servers, gate = redis.Redis.from_url(stack.stack.endpoints.redis_urls[0]), script.gate()
    runs = [acme.client.start("front-desk", f"say a|{gate}|b") for _ in range(50)]
    busy = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'heptad' AND state <> 'idle'"

    def followed():
        return len(servers.pubsub_channels(f"*feed:{acme.name}:*"))

    before = servers.info("clients")["connected_clients"]
    with ExitStack() as held:
        readers = [held.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in runs]
        for reader, run in zip(readers, runs, strict=True):
            reader.sendall(
                f"GET /v1/runs/{run.id}/events HTTP/1.1\r\nauthorization: Bearer {acme.key}\r\n\r\n".encode()
            )
        until(lambda: followed() == 50)
        assert len(acme.client.latest()) == 50
        assert servers.info("clients")["connected_clients"] < before + 10
        for reader in readers[::2]:
            reader.close()
        until(lambda: followed() == 25)
    until(lambda: followed() == 0)
    until(lambda: len(stack.call(stack.store.archive.query(busy))) == 1)  # this query itself
    script.open(gate)
    assert {acme.client.wait(run.id).output for run in runs} == {"ab"}


def test_a_stream_waits_out_a_store_that_is_away(stack, desk, script, monkeypatch):
    gate, find, outages = script.gate(), stack.store.find, [Unavailable("Redis is away.")]

    async def find_or_fail(op):
        if outages:
            raise outages.pop()
        return await find(op)

    events = desk.stream_sync(f"say one |{gate}|two")
    seen = read_until(events, "one")
    monkeypatch.setattr(stack.store, "find", find_or_fail)
    script.open(gate)
    assert (text_of([*seen, *events]), outages) == ("one two", [])
