import json

from core_shop import LOOK, in_turn, reader, shop, told

from heptad import ToolError, tool
from heptad.core.preview import MAX_CHARS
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
    assert len(told(harness)[0]) < MAX_CHARS and '"status":"lost"' in told(harness)[0]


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
