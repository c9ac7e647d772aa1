"""What a tool's replicas share: its breaker, rate, quota and cache."""

import json
import time

import pytest
from helpers import until
from puppet import call, error_codes, results, script, turn

from heptad import Memories
from heptad.core.config import ToolPolicy
from heptad.core.values import Failure
from heptad.runtime.guards import Guards, Turned

TRUST_S = 1.1  # a replica believes for a second that a breaker is closed


@pytest.fixture(autouse=True)
def both_replicas_answer(case):
    until(lambda: len(set(results(case.run(on_both("replica_pid"))))) == 2)


def on_both(tool, **arguments):
    """Calls made side by side go to the replica with the least to do."""
    return turn(*(call(tool, number=number, **arguments) for number in range(2)))


@pytest.fixture
def trip(case, configure):
    def open_the_breaker(tool, **policy):
        policy = {"breaker_min_calls": 2, "breaker_open_s": 600} | policy
        configure(tools=[{"agent": "clerk", "tool": tool, "set": policy}])
        for _ in range(2):
            case.run(call(tool, down=True))
        time.sleep(TRUST_S)

    return open_the_breaker


def test_failures_at_one_replica_open_the_breaker_for_both(case, trip):
    trip("flaky_shared")
    assert error_codes(case.run(on_both("flaky_shared", down=False))) == ["breaker_open"] * 2
    assert case.lines() == ["down"] * 2


def test_three_timeouts_in_a_row_open_a_breaker(case, configure):
    configure(tools=[{"agent": "clerk", "tool": "sluggish", "set": {"breaker_open_s": 600}}])
    assert [error_codes(case.run(call("sluggish"))) for _ in range(3)] == [["timeout"]] * 3
    time.sleep(TRUST_S)
    assert error_codes(case.run(call("sluggish"))) == ["breaker_open"]


def test_a_probe_that_succeeds_closes_the_breaker(case, trip, faults):
    trip("flaky_probed", breaker_open_s=0.5)
    [breaker] = faults.redis.keys("*:meter:breaker:*:flaky_probed")
    assert faults.redis.hexists(breaker, "open_until")
    assert results(case.run(call("flaky_probed", down=False))) == ["from the source"]
    assert results(case.run(on_both("flaky_probed", down=False))) == ["from the source"] * 2
    assert not faults.redis.hexists(breaker, "open_until")


def test_a_fault_neither_breaks_a_row_of_timeouts_nor_closes_the_breaker(stack):
    guards, policy = Guards(stack.store.partitions[0], "faulty", "faulty"), ToolPolicy(breaker_open_s=600)
    timeout, fault = Failure("transient", "timeout", ""), Failure("fault", "exception", "")
    for error in (timeout, fault, timeout, timeout):
        stack.call(guards.tell(policy, error, probe=False))
    stack.call(guards.tell(policy, fault, probe=True))
    with pytest.raises(Turned, match="breaker_open"):
        stack.call(guards.admit(policy, "default:run", 1))


def test_an_open_breaker_gives_the_fallback_s_result_marked_as_such(case, trip):
    trip("flaky_backed")
    [result] = results(case.run(call("flaky_backed", down=False)))
    assert "from the standby" in result
    assert "flaky_backed failed" in result
    assert "up" not in case.lines()


def test_degrading_to_review_asks_about_that_conversation_s_later_calls(case, trip):
    trip("flaky_reviewed", degrade=["review"])
    asking = call("flaky_reviewed", down=False)
    first = case.run(asking, conversation=case.name)
    for review in first.reviews:
        first = review.decide_sync("approve")
    assert "from the standby" in first.output
    [review] = case.run(asking, conversation=case.name).reviews
    assert (review.kind, review.tool) == ("approval", "flaky_reviewed")


def test_degrading_to_a_throttled_queue_lets_only_so_many_through(case, trip):
    trip("flaky_throttled", degrade=["throttle"], throttle_per_s=0.001)
    assert sorted(error_codes(case.run(on_both("flaky_throttled", down=True))))[0] == "breaker_open"
    assert case.lines() == ["down"] * 3


def test_a_rate_holds_across_replicas(case):
    assert set(error_codes(case.run(on_both("rationed")))) == {None, "rate_limited"}
    assert case.lines() == ["rationed"]


def test_a_quota_holds_across_replicas(case, configure):
    configure(tools=[{"agent": "clerk", "tool": "counted", "set": {"quota_per_day": 3}}])
    codes = [code for _ in range(3) for code in error_codes(case.run(on_both("counted")))]
    assert (codes.count("quota_exhausted"), case.lines()) == (3, ["counted"] * 3)


def test_a_thousand_misses_at_once_make_one_call(case, puppet):
    asking = call("price", gate=(gate := case.gate()))
    runs = case.start_many(1000, asking)
    until(lambda: len(puppet.prompts.get(script(asking, case=case.name), ())) >= 1000)
    gate.open()
    assert {price(run.wait_sync()) for run in runs} == {1}
    assert case.lines() == ["price"]


def test_a_cached_result_is_one_user_s_and_lasts_until_a_write_or_a_demand_for_a_fresh_one(case):
    assert [price(case.run(call("price"), user=user)) for user in ("a", "a", "b")] == [1, 1, 2]
    case.run(call("reprice"))
    assert [price(case.run(call("price"), user="a", fresh=fresh)) for fresh in (False, False, True)] == [3, 3, 4]


def test_a_result_that_is_good_for_hours_is_fetched_once_by_each_replica_until_it_is_too_old(case, configure):
    for _ in range(5):
        case.run(call("catalogue"))
    assert (fetched := len(case.lines())) <= 2
    configure(tools=[{"agent": "clerk", "tool": "catalogue", "set": {"hours_ttl_s": 0.0001}}])
    case.run(call("catalogue"))
    assert len(case.lines()) == fetched + 1


def test_an_erasure_takes_that_user_s_cached_results(case):
    gone, kept = f"{case.name}-gone", f"{case.name}-kept"
    assert [price(case.run(call("price"), user=user)) for user in (gone, kept)] == [1, 2]
    for _ in range(5):  # until each replica that is used has it
        case.run(call("catalogue"), user=gone)
    Memories().erase_sync(gone)
    assert price(case.run(call("price"), user=kept)) == 2
    before = len(case.lines())
    for tool in ("price", "catalogue"):
        case.run(call(tool), user=gone)
    assert len(case.lines()) == before + 2


def price(run):
    """A cached result is followed by its age."""
    return json.JSONDecoder().raw_decode(results(run)[0])[0]
