"""What a run does with the termination model's score."""

import pytest

from heptad import Agent, Limits, Termination, tool
from heptad.core.config import Config
from heptad.core.learned_policy import ModelInService
from heptad.core.values import Failure
from heptad.testing import Harness, ScriptedModel, call

IN_SERVICE = Config(models=(ModelInService(kind="termination", version=2),))


@tool(effect="read")
async def look(page: int) -> int:
    """Look at a page."""
    return page


def harness(risk, threshold=0.92, config=IN_SERVICE, settings={}, **termination):  # noqa: B006
    model = ScriptedModel(*(call("look", page=page) for page in range(5)), "Done.")
    agent = Agent("a", model=model, tools=[look], termination=Termination(**{"exempt": 0} | termination), **settings)
    asked = []

    def terminator(call):
        asked.append(call.arguments)
        return risk if isinstance(risk, Failure) else {"risk": risk, "threshold": threshold, "signs": "It is lost."}

    return Harness(agent, services={"terminator": terminator}, config=config), asked


def test_the_first_step_that_is_judged_is_a_setting():
    h, _ = harness(0.95, first_step=5)
    assert (h.run_sync("go").stop.reason, len(h.calls)) == ("futile", 5)


def test_a_futile_run_stops_after_its_third_step_with_the_reason():
    h, asked = harness(0.95)
    run = h.run_sync("go")
    assert (run.stop.code, run.stop.reason, len(h.calls)) == ("FC-005", "futile", 3)
    assert "model 2" in run.stop.message and "95%" in run.stop.message and "It is lost." in run.stop.message
    assert [message["role"] for message in asked[0]["messages"]][-2:] == ["tool", "assistant"]


@pytest.mark.parametrize(
    "given",
    [{"risk": 0.8}, {"risk": 0.95, "threshold": 0.97}, {"risk": 0.95, "stop_above": 0.97}, {"risk": 1, "exempt": 1}],
    ids=str,
)
def test_a_run_is_scored_after_each_step_and_goes_on(given):
    h, asked = harness(**given)
    assert (h.run_sync("go").output, len(asked)) == ("Done.", 3)


@pytest.mark.parametrize(
    "given",
    [
        {"config": None},
        {"config": Config(models=(ModelInService(kind="termination", version=2, agent="b"),))},
        {"config": Config(models=(ModelInService(kind="termination", version=2, tenant="other"),))},
        {"enabled": False},
        {"settings": {"success": ["size(calls) >= 2"]}},
    ],
    ids=["none promoted", "another agent's", "another tenant's", "switched off", "goal met"],
)
def test_the_model_is_not_consulted(given):
    h, asked = harness(1, **given)
    assert (h.run_sync("go").output, asked) == ("Done.", [])


def test_a_run_goes_on_without_a_terminator_that_is_down():
    h, asked = harness(Failure("transient", "unavailable", "Down."))
    assert (h.run_sync("go").output, len(asked)) == ("Done.", 1)


def test_a_doubtful_run_asks_a_person_once():
    h, _ = harness(0.8, review=True)
    [review] = h.run_sync("go").reviews
    assert "80%" in review.question and "It is lost." in review.question
    assert review.decide_sync("approve").wait_sync().output == "Done."
    assert h.run_sync("again").reviews[0].decide_sync("reject").wait_sync().stop.reason == "rejected"
    h, _ = harness(0.8, review=True, settings={"limits": Limits(max_reviews=0)})
    assert h.run_sync("go").output == "Done."


def test_about_the_share_asked_for_is_exempt():
    h, _ = harness(1, exempt=0.2)
    assert 25 <= sum(h.run_sync("go", id=f"r{n}").status == "succeeded" for n in range(200)) <= 55
