"""The runs of one conversation go in turn and share its history."""

import pytest
from ledger_tools import WHOLE, shop
from puppet import call, results, script, turn

from heptad import Agent
from heptad.errors import Conflict
from heptad.store.partition import key_prefix
from heptad.store.store import conversation_key


def test_a_busy_conversation_queues_or_refuses(case):
    gate = case.gate()
    case.start(turn(call("pay", label="first"), gate=gate), conversation=case.name)
    gate.reached()
    with pytest.raises(Conflict, match="busy"):
        case.start(call("pay", label="refused"), conversation=case.name, if_busy="refuse")
    second = case.start(call("pay", label="second"), conversation=case.name)
    case.run(call("pay", label="another user's"), conversation=case.name, user="someone else")
    gate.open()

    assert second.wait_sync().status == "succeeded"
    assert case.lines() == ["another user's", "first", "second"]


def test_a_message_supersedes_the_run_under_way_and_those_in_line(case):
    gate = case.gate()
    earlier = [case.start(turn(call("pay", label=name), gate=gate), conversation=case.name) for name in "ab"]
    gate.reached()
    assert results(case.run(call("pay", label="c"), conversation=case.name, if_busy="supersede")) == ["paid c"]
    assert [run.wait_sync().stop.reason for run in earlier] == ["superseded"] * 2
    assert case.lines() == ["c"]


def test_the_next_message_answers_a_question_even_when_it_is_sent_twice(case, clerk):
    asking = case.run(call("ask_user", question="Which order?"), conversation=case.name)
    assert asking.reviews[0].question == "Which order?"
    for _ in range(2):
        answered = clerk.run_sync("ORD-7", conversation=case.name, id=case.name)
        assert (answered.id, results(answered)) == (asking.id, ["ORD-7"])


def test_a_message_behind_a_staff_review_is_told_so_and_runs_after_it(case):
    ahead = case.run(call("refund", amount=1), conversation=case.name)
    behind = case.run(call("pay", label="next"), conversation=case.name)
    assert (behind.status, behind.blocked_by) == ("queued", ahead.id)

    ahead.reviews[0].decide_sync("approve")
    assert behind.wait_sync().status == "succeeded"
    assert case.lines() == ["refund 1", "next"]


def test_an_agent_may_let_messages_overtake_a_review(case, model, puppet):
    options = {
        "agent": Agent("hasty", model=model, tools=[shop], routing=WHOLE, overtake_reviews=True),
        "conversation": case.name,
    }
    ahead = case.run(call("refund", amount=1), **options)
    assert results(case.run(call("pay", label="next"), **options)) == ["paid next"]
    assert results(ahead.reviews[0].decide_sync("approve")) == ["refunded 1"]

    case.run(**options)
    [prompt] = puppet.prompts[script(case=case.name)]
    assert [message["content"] for message in prompt if message["role"] == "tool"] == ["paid next", "refunded 1"]


def test_a_conversation_is_picked_up_from_the_archive_after_redis_forgot_it(case, faults, puppet):
    for label in "ab":
        faults.archived(case.run(call("pay", label=label), conversation=case.name))
    key = f"{key_prefix(0)}conversation:{conversation_key('default', None, case.name)}"
    assert faults.redis.ttl(key) > 0
    faults.redis.delete(key)

    case.run(call("pay", label="c"), conversation=case.name)
    case.run(conversation=case.name)
    [prompt] = puppet.prompts[script(case=case.name)]
    assert [message["content"] for message in prompt if message["role"] == "tool"] == ["paid a", "paid b", "paid c"]
