"""Cancelling closes whatever is open, down through a run's children."""

import json

import pytest
from helpers import until
from puppet import call, events, results, script, turn

from heptad import Agent


@pytest.fixture(scope="module")
def manager(clerk, model):
    return Agent("manager", model=model, tools=[clerk])


def test_cancel_closes_an_open_model_request(case, puppet):
    gate = case.gate()
    run = case.start(turn(gate=gate))
    gate.reached()
    assert run.cancel_sync().stop.reason == "cancelled"
    until(lambda: puppet.held == 0)


def test_cancel_closes_an_open_read(case):
    gate = case.gate()
    run = case.start(call("look", label="a", gate=gate))
    gate.reached()
    assert run.cancel_sync().status == "cancelled"
    until(lambda: case.lines() == ["a", "a closed"])


def test_cancel_during_a_write_leaves_it_for_a_person_and_starts_no_other(case, faults):
    gate = case.gate()
    run = case.start(turn(call("pay", label="a", gate=gate), call("pay", label="b")))
    gate.reached()
    [doubt] = run.cancel_sync().reviews
    assert doubt.kind == "uncertain"
    assert doubt.decide_sync("done").status == "cancelled"
    assert case.lines() == ["a"]
    assert faults.archived(run)


def test_a_forced_cancel_ends_at_once_and_the_doubt_outlives_the_run(case, faults):
    gate = case.gate()
    run = case.start(call("book", label="a"), call("pay", label="b", gate=gate))
    gate.reached()
    run = run.cancel_sync(force=True)
    assert (run.status, [step.uncertain for step in run.partial]) == ("cancelled", [False, True])

    run.reviews[0].decide_sync("done")
    assert b'"decision":"done"' in faults.archived(run)
    assert case.lines() == ["book a", "b"]


def test_cancel_keeps_a_write_that_was_sent_from_starting(case, faults):
    with faults.suspended(int(results(case.run(call("executor_pid")))[0])):
        run = case.start(call("pay", label="cancelled"))
        until(lambda: events(run, "called"))
        assert run.cancel_sync().status == "cancelled"
    case.run(call("pay", label="later"))
    assert case.lines() == ["later"]


def test_cancel_withdraws_a_review_and_frees_the_conversation(case, clerk):
    waiting = case.run(call("refund", amount=1), conversation=case.name)
    queued, last = (case.start(call("pay", label=label), conversation=case.name) for label in ("queued", "last"))
    assert queued.cancel_sync().status == waiting.cancel_sync().status == "cancelled"

    assert last.wait_sync().status == "succeeded"
    assert waiting.id not in [review.run for review in clerk.reviews_sync()]
    assert case.lines() == ["last"]


def test_cancel_leaves_an_ended_run_as_it_is(case):
    assert case.run().cancel_sync().status == "succeeded"


def test_children_run_side_by_side_and_their_usage_counts(case, manager):
    gate = case.gate()
    errands = [call("clerk", goal=script(call("pay", label=label, gate=gate))) for label in "abc"]
    run = case.start(turn(*errands), agent=manager)
    until(lambda: len(case.lines()) == 3)
    gate.open()

    run = run.wait_sync()
    assert [json.loads(answer) for answer in results(run)] == [["paid a"], ["paid b"], ["paid c"]]
    assert run.usage.output_tokens > sum(event["reply"]["usage"]["output_tokens"] for event in events(run, "replied"))


def test_a_conversation_s_next_messages_answer_its_children_s_questions(case, manager):
    errands = [call("clerk", goal=script(call("ask_user", question=asked))) for asked in ("Which order?", "Why?")]
    run = case.start(turn(*errands), agent=manager, conversation=case.name)
    until(lambda: len(manager.get_sync(run.id).reviews) == 2)
    answers = {"Which order?": "ORD-7", "Why?": "Broken"}

    last = answers.pop(manager.get_sync(run.id).reviews[-1].question)
    for _ in range(2):
        waiting = manager.run_sync(last, conversation=case.name, id=case.name)
        assert (waiting.id, [review.question for review in waiting.reviews]) == (run.id, list(answers))
    told = [event["type"] for event in manager.stream_sync(answers.popitem()[1], conversation=case.name)]
    assert "stopped" in told and "spawned" not in told
    assert [json.loads(answer) for answer in results(run.wait_sync())] == [["ORD-7"], ["Broken"]]


def test_cancel_flows_down_to_working_and_waiting_children(case, manager, clerk):
    errands = script(call("look", label="a", gate=case.gate())), script(call("refund", amount=1))
    run = case.start(turn(*(call("clerk", goal=goal) for goal in errands)), agent=manager)
    until(lambda: case.lines() and events(run, "child_waiting"))
    assert run.cancel_sync().status == "cancelled"

    children = [f"{run.id}~c{event['position']}" for event in events(run, "spawned")]
    until(lambda: [clerk.get_sync(child).status for child in children] == ["cancelled"] * 2)
    until(lambda: case.lines() == ["a", "a closed"])
