"""What the model is offered from 200 tools, and that it gets the one it needs whatever the router does."""

import json

import msgspec
import pytest
from learned_data import TOOLS, toolset

from heptad import Agent, Memory, Role, RoleState, Routing, Transition, ask_user, tool
from heptad.core.config import Config
from heptad.core.learned_policy import ModelInService
from heptad.core.routing_tools import routes
from heptad.core.values import Failure
from heptad.errors import DefinitionError
from heptad.testing import Harness, ScriptedModel, call

OFFICE, TREE = toolset(), toolset(routed=True)


def harness(*script, router=None, tools=(OFFICE,), config=None, **settings):
    agent = Agent("office", model=ScriptedModel(*script), tools=tools, **settings)
    return Harness(agent, services={"router": router} if router else {}, config=config)


def offers(harness):
    return [[each["function"]["name"] for each in prompt.tools] for prompt in harness.prompts]


def last_result(harness):
    return json.loads(harness.prompts[-1].messages[-1]["content"])


def use_if_offered(name):
    def reply(prompt):
        offered = any(each["function"]["name"] == name for each in prompt.tools)
        return call(name, id=1) if offered else "I have no such tool."

    return reply


@pytest.mark.parametrize(
    "router",
    [lambda _: ["get_order", "copy_photo"], lambda _: [], lambda _: Failure("fault", "internal_error", "It broke.")],
    ids=["leaves it out", "offers nothing", "fails"],
)
def test_the_run_finds_a_tool_that_the_router_did_not_offer(router):
    script = call("find_tools", query="cancel a booking"), use_if_offered("cancel_booking"), "Done."
    with harness(*script, router=router) as h:
        assert h.run_sync("I can't come on Friday after all.").output == "Done."
    assert "cancel_booking" not in offers(h)[0]
    assert h.calls == [("cancel_booking", {"id": 1})]
    assert max(map(len, offers(h))) <= 12


def test_with_the_router_down_the_request_is_searched_for_and_the_router_is_not_asked_again():
    asked = []

    def router(call):
        asked.append(call)
        return Failure("transient", "unavailable", "Down.")

    with harness(use_if_offered("export_survey"), "Done.", router=router) as h:
        assert h.run_sync("Export the survey").output == "Done."
    assert (len(asked), len(offers(h)[0])) == (1, 4)


def test_a_search_that_matches_nothing_lists_the_names_and_a_name_finds_its_tool():
    with harness(call("find_tools", query="取消预订"), "Hm.", router=lambda _: []) as h:
        h.run_sync("取消")
        assert last_result(h)["other_tools"] == list(TOOLS)
    with harness(call("find_tools", query="print_budget"), "Hm.", router=lambda _: []) as h:
        h.run_sync("x")
        assert last_result(h)["now_offered"][0] == "print_budget"


def test_the_same_search_again_goes_further():
    with harness(*[call("find_tools", query="order")] * 2, "Done.", router=lambda _: []) as h:
        assert h.run_sync("x").output == "Done."
    assert {name for name in TOOLS if name.endswith("_order")} == set(offers(h)[-1]) - {"find_tools"}


def test_tools_stay_on_offer_through_a_restart_and_into_the_next_turn():
    rankings = iter([["get_order"], ["copy_order"], ["get_photo"]])
    script = call("get_order", id=1), call("get_order", id=2), "One.", "Two."
    with harness(*script, router=lambda _: next(rankings)) as h:
        h.run_sync("first", conversation="c")
        h.restart()
        h.run_sync("second", conversation="c")
    both = ["find_tools", "get_order", "copy_order"]
    assert offers(h) == [both[:2], both, both, [*both, "get_photo"]]


def test_a_role_narrows_the_ranking_the_search_and_what_was_kept():
    role = Role(
        name="clerk",
        initial="reading",
        states={
            "reading": RoleState(allowed=("get_*",), transitions=(Transition(event="get_order", to="writing"),)),
            "writing": RoleState(allowed=("cancel_order", "get_photo")),
        },
    )
    script = call("find_tools", query="cancel_order"), call("get_order", id=1), "Done."
    with harness(*script, router=lambda _: ["get_order", "cancel_order"], role=role) as h:
        h.run_sync("x")
    assert offers(h)[0] == ["find_tools", "get_order"]
    assert all(name.startswith(("get_", "find_")) for name in offers(h)[1])
    assert sorted(offers(h)[2]) == ["cancel_order", "get_photo"]


def test_with_a_tree_and_no_ranker_the_model_names_a_path():
    script = call("find_tools", path="nowhere"), call("find_tools", path="booking"), "Done."
    with harness(*script, router=pytest.fail, tools=[TREE]) as h:
        h.run_sync("Cancel the booking")
    assert "warranty" in h.prompts[0].tools[0]["function"]["parameters"]["properties"]["path"]["description"]
    assert "booking" in json.loads(h.prompts[1].messages[-1]["content"])["paths"]
    assert offers(h) == [["find_tools"]] * 2 + [["find_tools", *(name for name in TOOLS if "booking" in name)]]


def test_with_a_ranker_a_tree_is_ranked_and_another_tenants_ranker_does_not_count():
    for tenant, offered in (("default", ["find_tools", "get_order"]), ("other", ["find_tools"])):
        config = Config(models=(ModelInService(kind="router", version=4, tenant=tenant),))
        with harness(
            "Done.", router=lambda c: ["get_order"] * (c.arguments["model"] == 4), tools=[TREE], config=config
        ) as h:
            h.run_sync("x")
        assert offers(h) == [offered]


def test_settings_place_tools_in_the_tree_and_keep_some_on_offer():
    routing = Routing(always=("get_order",), tree={"sales.read": ("get_*",)})
    with harness("Done.", router=lambda _: [], tools=[OFFICE, ask_user], routing=routing) as h:
        h.run_sync("x")
    assert offers(h) == [["get_order", "ask_user", "find_tools"]]
    assert routes(h.agent.definition)["get_photo"] == ("sales", "read")
    with pytest.raises(DefinitionError, match=r"'got_\*' matches none of the tools"):
        harness("x", routing=Routing(always=("got_*",)))


def test_few_tools_are_offered_whole_and_so_are_any_to_a_model_whose_tools_may_not_change():
    few = [tool(lambda: 1, effect="read", name=f"t{n}", description="A tool.") for n in range(12)]
    with harness("Done.", router=pytest.fail, tools=few) as h:
        h.run_sync("x")
    assert len(offers(h)[0]) == 12
    definition = harness("x").agent.definition
    frozen = (msgspec.structs.replace(definition.models[0], append_only=True),)
    assert routes(definition) and not routes(msgspec.structs.replace(definition, models=frozen))


def test_a_planner_sees_what_was_recalled_and_only_the_likely_tools():
    steps = [{"id": "a", "tool": "print_budget", "args": {"id": 1}}]
    model = ScriptedModel(call("submit_plan", steps=steps), "Done.")
    agent = Agent("office", model=model, tools=[OFFICE], planning="planned", memory=Memory())
    recalled = {"items": [{"source": "memory", "text": "user prefers paper"}], "found_in": "long"}
    with Harness(agent, services={"router": lambda _: ["print_budget"], "memory": lambda _: recalled}) as h:
        assert h.run_sync("Cancel booking 1").output == "Done."
    asked = h.prompts[0].messages[-1]["content"]
    listed = {name for name in TOOLS if f'"{name}"' in asked}
    assert {"print_budget", "cancel_booking"} <= listed and len(listed) <= 22
    assert "user prefers paper" in asked and f"There are {len(TOOLS) - len(listed)} more" in asked
    assert h.calls == [("print_budget", {"id": 1})]
