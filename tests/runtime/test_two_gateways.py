"""Gateways hold nothing, so any one will do and any one may die."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from helpers import PATIENCE_S, until
from puppet import call, script, turn

from heptad.serving import Service


@pytest.fixture(scope="module")
def gateways(stack, clerk):
    with ExitStack() as held:
        clients = []
        for _ in range(2):
            service = Service(stack)
            stack.call(service.offer([clerk]))
            held.callback(lambda service=service: stack.call(service.drain()))
            headers = {"authorization": f"Bearer {service.key}"}
            client = httpx.Client(base_url=service.url, headers=headers, timeout=PATIENCE_S, trust_env=False)
            clients.append(held.enter_context(client))
        yield clients


def test_twenty_messages_through_two_gateways_appear_once_each_and_never_interleave(case, puppet, gateways):
    def send(number):
        goal = script(call("pay", label=str(number)), call("look", label=str(number)))
        body = {"agent": "clerk", "input": goal, "conversation": case.name, "context": case.context, "wait": True}
        return gateways[number % 2].post("/v1/runs", json=body).json()["status"]

    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(send, range(20))) == ["succeeded"] * 20
    case.run(conversation=case.name)

    [prompt] = puppet.prompts[script(case=case.name)]
    assert [message["role"] for message in prompt[:-1]] == ["user", *["assistant", "tool"] * 2, "assistant"] * 20
    order = [json.loads(message["content"])[0].removeprefix("paid ") for message in prompt[5::6]]
    assert sorted(map(int, order)) == list(range(20))
    assert case.lines()[::2] == case.lines()[1::2] == order


def test_an_id_sent_again_round_a_killed_gateway_gives_one_run(case, faults, gateways):
    client, gate = gateways[0], case.gate()

    def send(label):
        goal = script(turn(call("pay", label=label), gate=gate))
        body = {"agent": "clerk", "id": f"{case.name}-{label}", "input": goal, "context": case.context}
        with suppress(httpx.TransportError, httpx.HTTPStatusError):
            return client.post("/v1/runs", json=body).raise_for_status().json()

    assert until(lambda: send("after"))
    pids = faults.actors("Gateway")
    with ThreadPoolExecutor() as pool, faults.suspended(*pids):
        unanswered = pool.submit(send, "before")
        for pid in pids:
            faults.kill(pid)
    assert unanswered.result() is None
    ids = [until(lambda label=label: send(label))["id"] for label in ("before", "after")]
    gate.open()

    assert [client.get(f"/v1/runs/{run}?wait=true").json()["status"] for run in ids] == ["succeeded"] * 2
    assert sorted(case.lines()) == ["after", "before"]
