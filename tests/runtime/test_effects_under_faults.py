"""A write runs at most once, wherever the fault lands."""

import re
import time

from helpers import until
from puppet import call, events, results, turn


def executor_pid(case):
    return int(results(case.run(call("executor_pid")))[0])


def test_writes_that_await_or_block_for_three_leases_run_once_and_stall_no_other_run(case, stack, capsys):
    gate, tools = case.gate(), ["pay", "pay_in_thread", "pay_blocking_the_loop"]
    runs = []
    for name in tools:
        runs.append(case.start(call(name, label=name, gate=gate)))
        until(lambda: len(case.lines()) == len(runs))
    time.sleep(3 * stack.settings.lease_s)
    assert case.run().status == "succeeded"
    gate.open()

    assert [results(run.wait_sync()) for run in runs] == [[f"paid {name}"] for name in tools]
    assert case.lines() == tools
    assert not any(events(run, "review_opened") for run in runs)
    printed = capsys.readouterr().err
    assert re.findall(r"Tool (\w+) blocks its event loop", printed) == ["pay_blocking_the_loop"]
    assert "block_at(gate)" in printed


def test_a_suspended_owner_is_replaced_and_its_write_is_refused_when_it_wakes(case, faults, puppet):
    thinking, answering = case.gate(), case.gate()
    stale, fresh = call("pay", label="by the old owner"), call("pay", label="by the new owner")
    run = case.start(turn(stale, gate=thinking, again=fresh), turn(gate=answering))
    thinking.reached()
    old = faults.owner(run)
    with faults.suspended(old):
        thinking.open()
        answering.reached()
        assert faults.owner(run) != old
    until(lambda: faults.owner(case.start(turn(gate=answering))) == old)  # it has read its reply by now
    answering.open()

    assert results(run.wait_sync()) == ["paid by the new owner"]
    assert case.lines() == ["by the new owner"]


def test_a_write_whose_executor_is_killed_before_it_starts_runs_once(case, faults):
    executor = executor_pid(case)
    with faults.suspended(executor):
        run = case.start(call("pay", label="a"))
        until(lambda: events(run, "called"))
        faults.kill(executor)

    assert results(run.wait_sync()) == ["paid a"]
    assert case.lines() == ["a"]


def test_an_executor_killed_after_the_effect_leaves_a_write_uncertain_and_repeats_only_what_may_be(case, faults):
    gate = case.gate()
    done, undone = (case.start(call("pay", label=label, gate=gate)) for label in ("done", "undone"))
    read, idempotent = case.start(call("look", label="look", gate=gate)), case.start(call("reserve", gate=gate))
    until(lambda: len(case.lines()) == 4)
    before, findable = case.lines(), case.start(call("pay_findably", gate=gate))
    until(lambda: len(case.lines()) == 5)
    faults.kill(gate.reached())
    gate.open()

    assert results(read.wait_sync()) == ["seen"]
    assert results(idempotent.wait_sync()) == ["reserved"]
    assert results(findable.wait_sync()) == ["found paid"]
    [first], [second] = done.wait_sync().reviews, undone.wait_sync().reviews
    assert first.kind == second.kind == "uncertain"
    assert sorted(case.lines()[5:]) == sorted(set(before) - {"done", "undone"})  # the key is the same again
    assert results(first.decide_sync("done", result="found it")) == ["found it"]
    assert results(second.decide_sync("not_done")) == ["paid undone"]
    assert case.lines()[7:] == ["undone"]


def test_a_recorded_result_is_used_when_both_owner_and_executor_are_killed(case, faults):
    gate = case.gate()
    run = case.start(call("pay", label="a", gate=gate))
    executor, owner = gate.reached(), faults.owner(run)
    with faults.suspended(owner):
        gate.open()
        until(lambda: "outcome" in faults.header(run) or events(run, "returned"))
        faults.kill(executor)
        faults.kill(owner)

    assert results(run.wait_sync()) == ["paid a"]
    assert case.lines() == ["a"]


def test_a_new_owner_waits_for_the_write_that_the_killed_one_began(case, faults):
    gate = case.gate()
    run = case.start(call("pay", label="a", gate=gate))
    gate.reached()
    faults.kill(faults.owner(run))
    until(lambda: events(run, "resumed"))
    gate.open()

    assert results(run.wait_sync()) == ["paid a"]
    assert case.lines() == ["a"]


def test_the_late_result_of_a_blocking_write_settles_its_review(case, clerk):
    gate = case.gate()
    run = case.run(call("pay_late", label="a", gate=gate))
    [review] = run.reviews
    assert (review.kind, case.lines()) == ("uncertain", [])
    gate.open()

    until(lambda: run.wait_sync().status != "waiting")
    assert results(run.wait_sync()) == ["paid a"]
    assert case.lines() == ["a"]
    assert review.id not in [each.id for each in clerk.reviews_sync()]


def test_calls_that_share_the_model_s_one_id_each_run_once_and_get_their_own_result(case):
    run = case.run(turn(call("pay", label="a"), call("pay", label="b")), call("pay", label="c"))
    assert results(run) == ["paid a", "paid b", "paid c"]
    assert case.lines() == ["a", "b", "c"]
