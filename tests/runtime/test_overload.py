"""Admitting runs, and refusing those that Redis may not have room to finish."""

from contextlib import suppress

import pytest
from helpers import until
from puppet import call

from heptad.errors import Overloaded, Unavailable
from heptad.runtime import flood
from heptad.store.partition import key_prefix


def test_every_tenant_s_queue_counts_against_memory_and_an_accepted_id_is_still_answered(case, faults):
    accepted = case.run(call("pay", label="a"), id=case.name)
    faults.redis.hset(f"{key_prefix(0)}queued", "another", 10**9)
    try:
        with pytest.raises(Overloaded, match="memory limit"):
            case.start(call("pay", label="refused"))
        assert case.run(call("pay", label="a"), id=case.name).id == accepted.id
    finally:
        faults.redis.hdel(f"{key_prefix(0)}queued", "another")

    def admitted():
        with suppress(Overloaded):
            return case.run(call("pay", label="b"))

    until(admitted)
    assert case.lines() == ["a", "b"]


def test_a_run_is_admitted_in_one_trip_to_redis_and_a_flood_is_refused_in_none(case, faults, stack, monkeypatch):
    case.run()
    partition, sent = stack.store.partitions[0], []
    monkeypatch.setattr(partition, "call", lambda op, *more, call=partition.call: sent.append(op) or call(op, *more))
    monkeypatch.setattr(flood, "_REFUSING_S", 60)
    monkeypatch.setattr(flood, "_OVER_AFTER_S", 60)
    monkeypatch.setattr(stack.runs.admission, "_floods", {})

    def about_runs():
        return [op["op"] for op in sent if "run" in op]

    case.start()
    assert about_runs() == ["admit"]
    faults.redis.hset(f"{key_prefix(0)}queued", "another", 10**9)
    try:
        for _ in range(5):
            with pytest.raises(Overloaded):
                case.start()
    finally:
        faults.redis.hdel(f"{key_prefix(0)}queued", "another")
    assert about_runs() == ["admit", "admit"]


def test_a_caller_whose_run_has_ended_waits_out_a_redis_that_has_just_gone(case, stack, monkeypatch):
    outages = [Unavailable("Redis cannot be reached.")]

    async def redactor(real=stack.runs.redactor):
        if outages:
            raise outages.pop()
        return await real()

    monkeypatch.setattr(stack.runs, "redactor", redactor)
    assert case.run(call("pay", label="a")).status == "succeeded"
    assert (outages, case.lines()) == ([], ["a"])
