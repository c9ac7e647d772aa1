"""Refusing runs that Redis may not have room to finish."""

from contextlib import suppress

import pytest
from helpers import until
from puppet import call

from heptad.errors import Overloaded
from heptad.store.partition import key_prefix


def test_every_tenant_s_queue_counts_against_memory_and_an_accepted_id_is_still_answered(case, faults):
    accepted = case.run(call("pay", label="a"), id=case.name)
    faults.redis.hset(f"{key_prefix(0)}queued", "another", 10**9)
    try:
        for _ in range(2):  # by Redis, and then without asking it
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
