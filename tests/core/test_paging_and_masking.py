import json

import pytest
from core_shop import LOOK, in_turn, reader, shop, told

from heptad import Goal, Input, ToolError, tool
from heptad.core.preview import CAP
from heptad.core.redaction import ALWAYS, without_keys
from heptad.core.state_diff import replay
from heptad.core.view import shown_events
from heptad.errors import DefinitionError, NoOutput
from heptad.runtime.following import Follower
from heptad.testing import call

CARD = "4111-1111-secret"


def read_on(**where):
    return lambda prompt: call("read_result", call_id=prompt.messages[2]["tool_call_id"], **where)


def offered(prompt):
    return [each["function"]["name"] for each in prompt.tools]


def test_the_model_sees_fifty_items_is_told_so_and_can_read_on():
    result = {"rows": list(range(120))}
    harness = shop(LOOK, read_on(path="/rows", offset=100), "Done.", tools=[reader()], replace={"get_order": result})
    harness.run_sync("Go")
    shown, page = told(harness)
    assert "first 50 of 120 items" in shown
    assert json.loads(page) == {"value": list(range(100, 120)), "offset": 100, "total": 120, "next_offset": None}
    assert [offered(prompt) for prompt in harness.prompts[:2]] == [["get_order"], ["get_order", "read_result"]]


def test_a_huge_field_is_cut_and_a_small_one_after_it_survives():
    harness = shop(LOOK, "Done.", replace={"get_order": {"log": "x" * 1_000_000, "status": "lost"}})
    harness.run_sync("Go")
    assert len(told(harness)[0]) < CAP.chars and '"status":"lost"' in told(harness)[0]


def test_a_wrong_path_is_answered_with_the_right_ones():
    harness = shop(LOOK, read_on(path="/row"), "Done.", replace={"get_order": {"rows": list(range(120))}})
    harness.run_sync("Go")
    assert "the fields there are: rows" in told(harness)[1]


@tool(effect="write", approval=True, sensitive=["card"])
async def pay(card: str, amount: int) -> dict:
    """Take a payment."""


def test_a_sensitive_field_reaches_the_tool_whole_and_is_shown_nowhere():
    script = [call("pay", f'{{"card": "{CARD}'), call("pay", card=[CARD], amount=1)]
    script += [call("pay", card=CARD, amount=amount) for amount in (1, 2)]
    results = in_turn({"receipt": {"card": CARD}}, ToolError(f"{CARD} was declined."))
    harness = shop(*script, tools=[pay], replace={"pay": results})
    runs = [harness.run_sync("Pay", context={"card": CARD})]
    while runs[-1].reviews:
        runs.append(runs[-1].reviews[0].decide_sync("approve"))
    assert [arguments["card"] for _, arguments in harness.calls] == [CARD, CARD]
    assert runs[0].reviews[0].arguments == {"card": "***", "amount": 1}
    assert len(runs[-1].partial) == 4
    assert CARD not in repr([[run.view for run in runs], runs[-1].events_sync()])


@pytest.mark.parametrize("path", ["/rows/55/card", "/rows/55/card/0"])
def test_a_sensitive_field_that_is_paged_into_stays_masked(path):
    rows = {"rows": [{"card": [CARD]}] * 60}
    harness = shop(LOOK, read_on(path=path), "Done.", tools=[reader(sensitive=["card"])], replace={"get_order": rows})
    run = harness.run_sync("Go")
    assert CARD in told(harness)[1]
    assert CARD not in repr([run.events_sync(), *replay(harness.journal(run))])


def test_a_goal_s_sensitive_input_is_masked_from_the_first_event():
    harness = shop("Done.", tools=[pay], inputs={"card": Input(), "shop": Input()})
    run = harness.run_sync(Goal("Pay", inputs={"card": CARD, "shop": "Li's"}))
    journal = harness.journal(run)
    assert list(Follower(-1, 0, ALWAYS).take_events(journal)) == run.events_sync()
    assert run.events_sync()[0]["goal"]["inputs"] == {"card": "***", "shop": "Li's"}
    queued = journal[:1]
    assert CARD not in repr([shown_events(queued), *Follower(-1, 0, ALWAYS).take_events(queued)])


def test_a_key_between_chinese_words_is_masked():
    assert without_keys(f"密钥是sk-{'a' * 24}请保管") == "密钥是***请保管"


def test_a_typed_output_that_redaction_broke_says_so():
    run = shop('{"n": 4111111111111111}', output_type=dict[str, int]).run_sync("Go")
    with pytest.raises(NoOutput, match=r"redaction masked output\.n"):
        _ = run.output
    assert shop('{"n": 4111111111111111}', output_type=dict[str, int | str]).run_sync("Go").output == {"n": "***"}


def test_a_tool_s_own_caps_hold_for_its_result_and_its_pages():
    def seen(result, **caps):
        script = LOOK, read_on(path="/a", offset=5), "Done."
        harness = shop(*script, tools=[reader(**caps)], replace={"get_order": {"a": result}})
        harness.run_sync("Go")
        return told(harness)

    shown, page = seen(list(range(20)), max_items=5)
    assert "first 5 of 20 items" in shown and json.loads(page)["value"] == [5, 6, 7, 8, 9]
    assert all(1_000 < len(each) <= 2_000 for each in seen("x" * 5_000, max_chars=2_000))
    assert json.loads(seen(list(range(120)), max_items=200)[0]) == {"a": list(range(120))}
    with pytest.raises(DefinitionError, match="max_chars"):
        reader(max_chars=10)
