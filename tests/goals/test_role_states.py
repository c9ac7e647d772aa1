import pytest
from desk import called, desk, errors, offered

from heptad import Role, RoleState, ToolError, Transition
from heptad.errors import DefinitionError
from heptad.testing import call

LOOK, REFUND = call("get_order", order_id="1"), call("refund", order_id="1", amount=5)
FOUND = Transition(event="get_order", to="known", when="result.status == 'paid'", set={"order": "result.id"})
ENDINGS = [
    Transition(event="refund", to="done", set={"receipt": "result.receipt"}),
    Transition(event="refund.failed", to="new"),
]
STATES = {
    "new": RoleState(allowed=["get_order"], transitions=[FOUND]),
    "known": RoleState(instructions="Be brief.", transitions=ENDINGS),
    "done": RoleState(allowed=[]),
}
ROLE = Role(name="clerk", initial="new", states=STATES, forbidden=["vouch*"])


def test_only_allowed_tools_are_offered_or_run():
    h = desk(
        REFUND,
        LOOK,
        [call("voucher", order_id="1"), REFUND, call("refund", order_id="1", amount=6)],
        "Done.",
        role=ROLE,
    )
    assert errors(h, h.run_sync("Refund")) == ["forbidden", None, "forbidden", None, "forbidden"]
    assert list(map(offered, h.prompts[1:])) == [["get_order"], ["get_order", "offers", "refund"], []]
    assert "Be brief." in h.prompts[2].messages[0]["content"]


def test_a_guard_that_does_not_hold_leaves_the_state():
    h = desk(LOOK, REFUND, "No.", role=ROLE, stand_ins={"get_order": {"id": "1", "status": "shipped"}})
    assert errors(h, h.run_sync("Refund")) == [None, "forbidden"]


def test_state_and_variables_last_for_the_conversation_alone():
    constraints = ["tool != 'refund' || args.order_id == role.order"]
    h = desk(
        LOOK, "Found.", call("refund", order_id="2", amount=5), REFUND, "Done.", role=ROLE, constraints=constraints
    )
    h.run_sync("Look", conversation="c")
    h.restart()
    assert errors(h, h.run_sync("Refund", conversation="c")) == ["constraint_violated", None]
    h.run_sync("Look", conversation="other")
    assert offered(h.prompts[-2]) == ["get_order"]


@pytest.mark.parametrize(("error", "state"), [(ToolError("No.", unapplied=True), "new"), (OSError(), "known")])
def test_only_a_sure_failure_is_a_failure(error, state):
    h = desk(LOOK, REFUND, "Sorry.", role=ROLE, stand_ins={"refund": error})
    run = h.run_sync("Refund")
    for review in run.reviews:
        review.decide_sync("reject")
    assert (h.state(run).standing.state, called(h)) == (state, ["get_order", "refund"])


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (RoleState(forbidden=["refnd"]), "matches none"),
        (RoleState(transitions=[Transition(event="refund", to="gone")]), "no state 'gone'"),
        (RoleState(transitions=[Transition(event="refund", to="a", when="reslt.ok")]), "undeclared"),
    ],
)
def test_a_role_is_checked_at_load(state, words):
    with pytest.raises(DefinitionError, match=words):
        desk(role=Role(name="r", initial="a", states={"a": state}))


def test_the_same_call_is_progress_while_it_moves_the_role_on():
    states = {str(n): RoleState(transitions=[Transition(event="get_order", to=str(min(n + 1, 4)))]) for n in range(5)}
    h = desk(*[LOOK] * 12, role=Role(name="steps", initial="0", states=states))
    assert (h.run_sync("Go").stop.reason, len(h.calls)) == ("no_progress", 7)
