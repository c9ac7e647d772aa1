import pytest
from core_shop import LOOK, REFUND, called, events, in_turn, reader, shop, told, writer

from heptad import Limits, ToolError
from heptad.core import events as e
from heptad.core.config import Config, LimitRule
from heptad.core.values import Reply, Usage
from heptad.testing import call

LOOKS = [call("get_order", order_id=str(number)) for number in range(20)]


@pytest.mark.parametrize(
    ("limits", "reason", "calls"),
    [
        (Limits(), "turn_limit", 15),
        (Limits(max_turns=2), "turn_limit", 2),
        (Limits(max_calls=4), "call_limit", 4),
        (Limits(max_tokens=250), "token_budget", 2),
        (Limits(max_cost=0.035), "cost_budget", 3),
    ],
)
def test_a_spent_budget_stops_the_run_and_keeps_what_was_done(limits, reason, calls):
    harness = shop(*(Reply(look, usage=Usage(90, 10, 0.01)) for look in LOOKS), limits=limits)
    run = harness.run_sync("Go")
    assert (run.status, run.stop.reason, len(harness.calls)) == ("failed", reason, calls)
    assert run.partial[0].result == {"id": "0", "status": "shipped"}


def test_an_answer_that_is_paid_for_is_kept_though_it_spends_the_budget():
    assert shop(Reply({"content": "Hi."}, usage=Usage(900, 0)), limits=Limits(max_tokens=10)).run_sync("Go").output


def test_the_central_configuration_sets_limits_by_task():
    harness = shop(*LOOKS, config=Config(limits=(LimitRule(task="quick*", set={"max_turns": 2}),)))
    assert [harness.run_sync("Go", task=task).usage.turns for task in ("quick look", "other")] == [2, 15]


def test_a_timeout_ends_the_run_on_time_and_cleans_up():
    slow = {"get_order": lambda: harness.spend(10) or {}}
    harness = shop(*LOOKS, limits=Limits(timeout_s=25), cleanup=[lambda: None], replace=slow)
    run = harness.run_sync("Go")
    assert (run.stop.code, run.view.ended_at - run.view.created_at) == ("TC-001", 25)
    assert called(harness) == ["get_order"] * 3 + ["_cleanup_0"]


def test_waiting_for_a_person_does_not_count_toward_the_timeout():
    harness = shop(REFUND, "Done.", tools=[writer(approval=True)], limits=Limits(timeout_s=5))
    [review] = harness.run_sync("Go").reviews
    harness.advance_sync(86400)
    assert review.decide_sync("approve").output == "Done."


@pytest.mark.parametrize(
    ("script", "reason", "turns"),
    [
        ([LOOK], "no_progress", 3),
        (LOOKS[:2], "no_progress", 6),
        (LOOKS[:3], "no_progress", 9),
        ([call("refund", order_id="A", amount=amount) for amount in range(9)], "repeated_failure", 3),
        ([call("fly"), call("swim")], "unknown_tool", 3),
        ([call("refund", "{")], "invalid_output", 3),
    ],
)
def test_a_loop_gets_one_warning_and_then_a_named_stop(script, reason, turns):
    harness = shop(*script, repeat=True, replace={"refund": ToolError("The bank is closed.")})
    run = harness.run_sync("Go")
    assert (run.stop.reason, run.usage.turns) == (reason, turns)
    assert [warning.fuse for warning in events(harness, run, e.Warned)].count(reason) == 1
    assert any("the run will be stopped" in text for text in told(harness))


def test_a_fuses_count_survives_a_restart():
    harness = shop(LOOK, repeat=True, replace={"get_order": lambda: harness.spend(1) or {}})
    run = harness.start_sync("Go")
    while not (run := harness.get(run)).stop:
        harness.restart()
        harness.advance_sync(1)
    assert (run.stop.reason, len(harness.calls)) == ("no_progress", 3)
    assert len(events(harness, run, e.Resumed)) == 3


def test_a_model_that_heeds_its_warning_goes_on():
    assert shop(LOOK, LOOK, LOOKS[0], LOOK, "Done.").run_sync("Go").output == "Done."


def test_equal_results_for_different_arguments_are_progress():
    harness = shop(*LOOKS[:10], "None found.", replace={"get_order": {}})
    run = harness.run_sync("Go")
    assert run.output == "None found." and not events(harness, run, e.Warned)


def test_a_polling_tool_may_say_pending_again_and_again():
    harness = shop(*[LOOK] * 6, "Ready.", tools=[reader(polling=True)], replace={"get_order": {"state": "pending"}})
    run = harness.run_sync("Go")
    assert run.output == "Ready." and not events(harness, run, e.Warned)


def test_a_check_that_recurs_between_real_steps_is_no_loop():
    script = [reply for look in LOOKS[:5] for reply in (look, LOOK)]
    assert shop(*script, "Done.").run_sync("Go").output == "Done."


def test_even_the_tightest_limit_warns_of_no_repeat_that_has_not_happened():
    harness = shop(
        LOOK, REFUND, LOOK, "Done.", limits=Limits(max_repeats=2), replace={"get_order": in_turn({}, {"n": 1})}
    )
    assert not events(harness, harness.run_sync("Go"), e.Warned)
