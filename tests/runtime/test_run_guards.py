"""Fuses, firewalls and approvals, as the actors apply them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from puppet import call, error_codes, events, results, script, turn

from heptad.errors import Conflict

A, B = call("look", label="a"), call("look", label="b")


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        pytest.param([A] * 14, "no_progress", id="one call"),
        pytest.param([A, B] * 7, "no_progress", id="two in turn"),
        pytest.param([call("refuse", order=n) for n in range(14)], "repeated_failure", id="one error"),
    ],
)
def test_a_loop_is_warned_and_then_stopped_by_name(case, puppet, turns, reason):
    run = case.run(*turns)
    assert run.stop.reason == reason
    assert "the run will be stopped" in str(puppet.prompts[script(*turns, case=case.name)][-1])


@pytest.mark.parametrize(
    "turns",
    [
        pytest.param([call("look", label=str(n)) for n in range(10)], id="equal results"),
        pytest.param([call("poll")] * 6, id="polling"),
    ],
)
def test_honest_repetition_trips_no_fuse(case, turns):
    run = case.run(*turns)
    assert len(results(run)) == len(case.lines()) == len(turns)
    assert not events(run, "warned")


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
def test_arguments_cut_off_never_run_and_the_next_request_is_accepted(case, finish):
    cut = call("pay") | {"function": {"name": "pay", "arguments": '{"label": "hal'}}
    run = case.run(turn(cut, finish=finish), call("pay", label="whole"))
    assert error_codes(run) == ["malformed_arguments", None]
    assert case.lines() == ["whole"]


def test_an_approval_sent_twice_at_once_runs_the_proposed_call_once(case):
    run = case.run(turn(call("refund", amount=10), again=call("refund", amount=99)))
    with ThreadPoolExecutor() as pool:
        approvals = [pool.submit(run.reviews[0].decide_sync, "approve") for _ in range(2)]

    assert {type(approval.exception()) for approval in approvals} == {type(None), Conflict}
    assert results(run.wait_sync()) == ["refunded 10"]
    assert case.lines() == ["refund 10"]


def test_a_waiting_run_has_no_owner(case, faults):
    run = case.run(call("refund", amount=1))
    assert faults.header(run)["status"] == "waiting"
    assert faults.owner(run) is None
