"""Ask the model, run its calls, repeat: and the firewalls between the two."""

import pytest
from core_shop import LOOK, REFUND, called, events, reader, shop, told, writer

from heptad.core import events as e
from heptad.core.values import Reply
from heptad.testing import call


def test_the_model_sees_each_result_and_then_answers():
    harness = shop(LOOK, "It has shipped.", instructions="Be brief.")
    run = harness.run_sync("Where is A?")
    assert (run.output, run.stop.code, run.usage.turns, run.usage.calls) == ("It has shipped.", "OK-000", 2, 1)
    assert [message["role"] for message in harness.prompts[-1].messages] == ["system", "user", "assistant", "tool"]
    assert told(harness) == ['{"id":"A","status":"shipped"}']


def test_reads_run_side_by_side_and_effects_in_the_order_asked():
    others = call("get_order", order_id="B"), call("refund", order_id="B", amount=1), call("get_order", order_id="C")

    def take_a_second():
        harness.spend(1)

    slow = dict.fromkeys(["get_order", "refund"], lambda: take_a_second() or {})
    harness = shop([LOOK, others[0], REFUND, *others[1:]], "Done.", replace=slow)
    run = harness.run_sync("Go")
    began = harness.journal(run)[0].at
    starts = [(row.tool, row.at - began) for row in events(harness, run, e.Called)]
    assert starts == [("get_order", 0), ("get_order", 0), ("refund", 1000), ("refund", 2000), ("get_order", 3000)]


def test_identical_calls_merge_unless_an_effect_lies_between():
    harness = shop([LOOK, LOOK, REFUND, REFUND, LOOK], "Done.")
    harness.run_sync("Go")
    assert called(harness) == ["get_order", "refund", "get_order"]
    assert ["ran once" in text for text in told(harness)] == [False, True, False, True, False]


def test_a_model_that_reuses_one_call_id_gets_every_call_run_under_its_own_key():
    def same_id(*amounts):
        calls = [call("refund", order_id="A", amount=amount)["tool_calls"][0] | {"id": "0"} for amount in amounts]
        return {"tool_calls": calls}

    harness = shop(same_id(1, 2), same_id(3), "Done.")
    run = harness.run_sync("Go")
    state = harness.state(run)
    assert told(harness) == ['{"refunded":1}', '{"refunded":2}', '{"refunded":3}']
    assert len({state.key(step) for step in state.steps.values()}) == 3
    assert len({message["tool_call_id"] for message in state.messages if message["role"] == "tool"}) == 3


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (call("refund", '{"order_id": "A", "amount": 1'), "malformed_arguments"),
        (call("refund", "{'order_id': 'A', 'amount': 1}"), "malformed_arguments"),
        (call("refund", '["A", 1]'), "malformed_arguments"),
        (call("refund", '{"order_id": ' + "[" * 5000), "malformed_arguments"),
        (Reply(call("refund", '{"order_id": "A'), "length"), "cut off"),
        (Reply(call("refund", '{"order_id": "A'), "tool_calls"), "malformed_arguments"),
        (Reply(REFUND, "length"), "cut off"),
        (call("refunds", order_id="A", amount=1), "The tools are: get_order, refund"),
        (call("read_result", call_id="x"), "unknown_tool"),
        (call("refund", order_id="A", amount="ten"), "amount: "),
        (call("refund", order_id="A"), "required"),
        (call("refund", order_id="A", amount=1, twice=True), "unknown field"),
    ],
)
def test_a_bad_call_is_explained_and_never_run(reply, error):
    harness = shop(reply, REFUND, "Done.")
    assert harness.run_sync("Go").output == "Done."
    assert harness.calls == [("refund", {"order_id": "A", "amount": 10})]
    assert error in told(harness)[0]


def test_cut_off_arguments_are_sent_back_as_valid_json():
    harness = shop(call("refund", '{"order_id": "A'), "Sorry.")
    harness.run_sync("Go")
    assert harness.prompts[-1].messages[1]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_a_hook_is_not_the_models_to_call():
    harness = shop(call("refund.undo", order_id="A", amount=1), "Done.", tools=[writer(undo=lambda: None)])
    harness.run_sync("Go")
    assert not harness.calls and "unknown_tool" in told(harness)[0]


def test_call_markup_in_plain_text_is_never_run_and_the_stop_names_the_server_setting():
    harness = shop('<tool_call>{"name": "refund", "arguments": {"order_id": "A", "amount": 1}}', repeat=True)
    run = harness.run_sync("Go")
    assert (run.stop.reason, run.usage.turns, harness.calls) == ("invalid_output", 3, [])
    assert "--tool-call-parser" in run.stop.message and "--jinja" in run.stop.message


def test_markup_that_an_answer_quotes_is_an_answer():
    answer = "Write `<tool_call>refund</tool_call>` to call it."
    assert shop(answer).run_sync("How?").output == answer


@pytest.mark.parametrize("unusable", ["", " \n", Reply({"content": "It has shi"}, "length")])
def test_an_empty_or_cut_off_answer_is_asked_for_again(unusable):
    assert shop(unusable, "Shipped.").run_sync("Go").output == "Shipped."


def test_a_precondition_sees_earlier_results_of_the_same_turn():
    guarded = writer(precondition="results.get_order.status == 'shipped'")
    harness = shop(REFUND, [LOOK, REFUND], "Done.", tools=[reader(), guarded])
    harness.run_sync("Go")
    assert called(harness) == ["get_order", "refund"]
    assert "precondition_failed" in told(harness)[0]
