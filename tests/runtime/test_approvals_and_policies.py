"""Approvals, the webhooks that announce them, and the configuration that changes while runs go on."""

import base64
import hmac
import json

import msgspec
import pytest
from helpers import until
from listener import listening
from puppet import call, error_codes, events, results, turn

from heptad.core.config import Config
from heptad.errors import BadRequest, Conflict
from heptad.runtime.policies import apply_policies, check_policies


def test_an_approval_may_edit_the_call_and_records_who_gave_it(case):
    [review] = case.run(call("refund", amount=10)).reviews
    with pytest.raises(BadRequest, match="cannot take the edited arguments"):
        review.decide_sync("approve", arguments={"amount": "all of it"})
    run = review.decide_sync("approve", arguments={"amount": 4}, by="the manager")

    assert case.lines() == ["refund 4"]
    assert events(run, "reviewed")[0]["by"].startswith("the manager")


def test_an_approval_that_nobody_gives_expires_as_a_refusal(case):
    run = case.start(call("offer"))
    until(lambda: run.wait_sync().status != "waiting")
    assert (error_codes(run.wait_sync()), case.lines()) == (["rejected"], [])


def test_a_review_is_announced_with_a_signature_until_the_receiver_takes_it(case, configure):
    key, statuses = b"0123456789abcdef01234567", iter([503])
    announced = []

    def refuse_the_first(request):
        if json.loads(request.body)["type"] != "review.opened":  # other tests' runs may have raised an alert
            return 200
        announced.append(request)
        return next(statuses, 200)

    with listening(refuse_the_first) as ours, listening(lambda _: 200) as theirs:
        secret = f"whsec_{base64.b64encode(key).decode()}"
        configure(
            webhooks=[{"url": ours.url, "secret": secret}, {"url": theirs.url, "secret": secret, "tenant": "x"}],
            redaction={"words": ["refund"]},
        )
        [review] = case.run(call("refund", amount=7)).reviews
        until(lambda: len(announced) == 2)

    for request in announced:
        signed = f"{review.id}.{request.headers['webhook-timestamp']}.".encode() + request.body
        expected = base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
        assert (request.headers["webhook-id"], request.headers["webhook-signature"]) == (review.id, f"v1,{expected}")
        assert json.loads(request.body)["review"]["arguments"] == {"amount": 7}
        assert "***" in json.loads(request.body)["review"]["question"]
    assert theirs.requests == []


def test_new_limits_apply_at_once_to_new_runs_of_their_task_and_not_to_one_under_way(case, configure):
    gate, looks = case.gate(), [call("look", label=label) for label in "abc"]
    earlier = case.start(turn(looks[0], gate=gate), *looks[1:], task="short")
    gate.reached()
    configure(limits=[{"agent": "clerk", "task": "short", "set": {"max_calls": 1}}])
    gate.open()

    assert case.run(*looks, task="short").stop.reason == "call_limit"
    assert results(case.run(*looks, task="long")) == results(earlier.wait_sync()) == ["seen"] * 3


def test_a_published_handler_settles_a_business_error(case, configure):
    assert error_codes(case.run(call("refuse", order=1))) == ["closed"]
    when = 'error.code == "closed"'
    configure(handlers=[{"name": "shut", "level": "business", "tool": "refuse", "when": when, "then": "escalate"}])
    [review] = case.run(call("refuse", order=1)).reviews
    assert (review.kind, review.decide_sync("reject").stop.reason) == ("escalation", "rejected")


def test_handlers_are_tried_on_the_archive_and_refused_if_they_would_have_done_harm(case, faults, stack, configure):
    def apply(then):
        handler = {"name": "shut", "level": "business", "tool": "refuse", "then": then}
        return stack.call(apply_policies(stack.store, msgspec.convert({"handlers": [handler]}, Config), "a test"))

    faults.archived(case.run(call("refuse", order=1)))
    with pytest.raises(Conflict, match="shut would stop a run that went well"):
        apply("fail")
    assert error_codes(case.run(call("refuse", order=1))) == ["closed"]

    lenient = msgspec.convert(
        {"handlers": [{"name": "shut", "level": "business", "then": "fail"}], "monitoring": {"handler_accuracy": 0}},
        Config,
    )
    trial = stack.call(check_policies(stack.store, lenient))
    assert trial.wrong and trial.passed

    assert apply("skip").trial.matches["shut"] >= 1
    assert error_codes(case.run(call("refuse", order=1))) == ["skipped"]


def test_a_run_that_fails_undoes_in_reverse_order_only_what_declares_an_undo(case, configure):
    configure(limits=[{"agent": "clerk", "set": {"max_calls": 3}}])
    run = case.run(call("book", label="a"), call("pay", label="kept"), call("book", label="b"), call("book", label="c"))
    assert run.status == "failed"
    assert case.lines() == ["book a", "kept", "book b", "return ticket b", "return ticket a"]
