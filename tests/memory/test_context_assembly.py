import json
from itertools import pairwise

import msgspec
import pytest

from heptad import Agent, Memory, Model, tool
from heptad.core import recall, tokens
from heptad.core.context import Context
from heptad.core.memory_policy import CUES
from heptad.core.report import report
from heptad.core.shortening import Stretch
from heptad.core.values import Failure, Outcome, Prompt, Reply, Usage
from heptad.testing import Harness, ScriptedModel, call

URL = "http://127.0.0.1:9/v1"
PROSE = "The parcel left the warehouse and is on its way to the sorting centre. " * 12


@tool(effect="read")
def get_order(order_id: str) -> dict:
    """Look up an order."""
    items = [{"item_id": f"{order_id}-{n}", "colour": "blue", "price": 10.5 + n} for n in range(8)]
    return {"order_id": order_id, "items": items, "history": PROSE}


def nothing(call):
    items = [{"source": "this conversation", "text": text} for text in call.arguments["excerpts"]]
    return {"items": items, "found_in": "short" if call.arguments["in_conversation"] else None}


def harness(*script, memory=None, service=nothing, append_only=False, **model):
    agent = Agent(
        "shop", model=Model("m", base_url=URL, **model), instructions="Help.", tools=[get_order], memory=memory
    )
    spec = msgspec.structs.replace(agent.definition.models[0], append_only=append_only)
    agent.definition = msgspec.structs.replace(agent.definition, models=(spec,))
    return Harness(agent, model=ScriptedModel(*script, repeat=True), services={"memory": service})


def say(h, *texts):
    return [h.run_sync(text, user="u", conversation="c") for text in texts][-1]


def shown(h):
    return json.dumps(h.prompts[-1].messages, ensure_ascii=False)


def exchange(n, width):
    calls = [
        {"id": f"c{n}_{i}", "type": "function", "function": {"name": "get_order", "arguments": f'{{"id": "O{n}{i}"}}'}}
        for i in range(width)
    ]
    results = [{"role": "tool", "tool_call_id": c["id"], "content": json.dumps({"note": PROSE[:150]})} for c in calls]
    return [{"role": "assistant", "content": None, "tool_calls": calls}, *results]


def test_at_every_size_a_call_and_its_results_stay_or_go_together():
    answer = {"role": "assistant", "content": PROSE[:200]}
    turns = [Stretch([{"role": "user", "content": f"Order {n}?"}, *exchange(n, 1 + n % 3), answer]) for n in range(5)]
    own = [{"role": "user", "content": "THE GOAL"}, *exchange(7, 3), *exchange(8, 2), *exchange(9, 3)]
    lengths = set()
    for room in range(Context(turns, own).size() + 2):
        context = Context(turns, own)
        context.fit(room, 0)
        messages, open_calls = context.messages(), []
        for message in messages:
            if message["role"] == "tool":
                assert message["tool_call_id"] == open_calls.pop(0)
            else:
                assert not open_calls
                open_calls = [each["id"] for each in message.get("tool_calls", ())]
        assert not open_calls
        assert messages[0]["role"] == "user" and messages[-1]["tool_call_id"] == "c9_2"
        assert not any(a["role"] == b["role"] != "tool" for a, b in pairwise(messages))
        assert any((message["content"] or "").endswith("THE GOAL") for message in messages)
        assert room < 200 or tokens.of_messages(messages) <= room
        lengths.add(len(messages))
    assert len(lengths) > 6


def test_a_known_window_is_kept_to_and_the_goal_and_early_ids_survive():
    h = harness(call("get_order", order_id="ORD-77"), PROSE, window=2048)
    say(h, "I am customer CUS-4411.", *(f"And what about parcel number {n}?" for n in range(14)), "Refund it all.")
    assert max(map(tokens.of_prompt, h.prompts)) <= 2048 - 512
    assert "CUS-4411" in shown(h) and "Refund it all." in shown(h)


def test_a_budget_of_1200_holds_memory_tools_and_a_long_run():
    h = harness(*(call("get_order", order_id=f"ORD-{n}") for n in range(9)), "Done.", memory=Memory(budget_tokens=1200))
    assert say(h, "Check my nine orders.").output == "Done."
    assert max(map(tokens.of_prompt, h.prompts)) <= 1200
    assert "ORD-8-7" in shown(h) and "Check my nine orders." in shown(h)


@pytest.mark.parametrize(("counted", "cut"), [(2048, True), (1900, True), (9000, False), (10, False)])
def test_a_count_far_below_what_was_sent_gives_truncation_away(counted, cut):
    prompt = Prompt([{"role": "user", "content": PROSE * 52}], [])
    reply = tokens.audited(prompt, Reply({"role": "assistant", "content": "Fine."}, usage=Usage(counted, 2)))
    assert (reply.sent_tokens > 9000) == cut


def test_the_window_loses_filler_first_and_summarises_the_rest():
    h = harness("Noted.", memory=Memory())
    say(h, "My locker is L-204.", *(text for n in range(5) for text in (f"Topic {n} matters.", "ok thanks")), "a", "b")
    say(h, "What next?")
    assert shown(h).count("ok thanks") == 1 and h.prompts[-1].messages[1]["content"] == "My locker is L-204."
    say(h, *(f"Subject {n} matters." for n in range(20)))
    assert sum(message["role"] == "assistant" for message in h.prompts[-1].messages) <= 12
    assert "User: My locker is L-204." in h.prompts[-1].messages[1]["content"]


def test_old_history_goes_before_newer():
    stale, fresh = (
        Stretch([{"role": "user", "content": t}, {"role": "assistant", "content": PROSE}], at)
        for t, at in [("stale", 1), ("fresh", 10**12)]
    )
    context = Context([stale, *[fresh] * 6], [{"role": "user", "content": "Now?"}])
    context.fit(context.size() - 10, 10**12)
    assert context.dropped == {0} and context.is_whole(3)


@pytest.mark.parametrize(
    ("said", "asked", "detail"),
    [
        (f"{PROSE[:240]} The gate password hint is marmalade.", "What was the gate hint?", "marmalade"),
        ("这个包裹还在路上。" * 30 + "我家的猫叫做豆豆。", "我的猫叫什么名字？", "豆豆"),
    ],
)
def test_a_turn_that_left_the_window_is_found_by_search(said, asked, detail):
    h = harness("Noted.", memory=Memory())
    say(h, said, *(f"Subject {n} matters." for n in range(20)))
    assert detail not in shown(h)
    say(h, asked)
    assert "[this conversation]" in h.prompts[-1].messages[-1]["content"] and detail in shown(h)


def changes_of_prefix(h):
    return sum(after.messages[: len(before.messages)] != before.messages for before, after in pairwise(h.prompts))


@pytest.mark.parametrize(
    ("options", "turns", "most"),
    [({}, 160, 3), ({"memory": Memory(long_term=False)}, 52, 10), ({"window": 8000}, 60, 10)],
)
def test_the_prompt_keeps_its_beginning_for_several_turns(options, turns, most):
    h = harness(PROSE, service=lambda call: {"items": [], "found_in": None}, **options)
    say(h, *(f"Subject {n} matters." for n in range(turns)))
    assert 0 < changes_of_prefix(h) <= most


def test_an_append_only_model_sees_every_earlier_message_unchanged():
    items = {"items": [{"source": "manual", "text": "A passage."}], "found_in": None}
    h = harness("Noted.", memory=Memory(), service=lambda call: items, append_only=True)
    say(h, *(f"Subject {n} matters." for n in range(30)))
    assert changes_of_prefix(h) == 0 and shown(h).count("A passage.") == 30


@pytest.mark.parametrize(
    ("request_text", "first"),
    [
        ("What did I say just now?", "short"),
        ("刚才那个多少钱", "short"),
        ("What did I buy before?", "long"),
        ("我以往喜欢什么", "long"),
        ("Same as last time", "short"),
        ("上次说的那个", "short"),
        ("Book it beforehand", "both"),
        ("Just now, ORD-17", "both"),
    ],
)
def test_cues_choose_where_to_look_first(request_text, first):
    assert recall.choose(request_text, CUES, {}).first == first


def test_cue_weights_adapt_within_one_conversation_only():
    asked = []
    h = harness(
        "Tea.", memory=Memory(), service=lambda c: asked.append(c.arguments) or {"items": [], "found_in": "long"}
    )
    say(h, "Same drink as last time", "Same cake as last time")
    h.run_sync("Same drink as last time", user="u", conversation="other")
    assert [each["first"] for each in asked] == ["short", "long", "short"]


def test_relevance_is_the_share_of_items_that_were_used():
    items = [{"source": "preference", "text": text} for text in ("user drinks oolong", "user lives_in Leeds")]
    h = harness("Oolong, as usual.", memory=Memory(), service=lambda call: {"items": items, "found_in": "long"})
    assert report(h.state(say(h, "What shall I drink?"))).memory_relevance == 0.5


def test_the_model_is_told_when_memory_cannot_be_read():
    def down(call):
        return Outcome(error=Failure("transient", "unavailable", "It did not answer."))

    h = harness("I cannot tell.", memory=Memory(), service=down)
    assert say(h, "What do I drink?").status == "succeeded" and "could not be read" in shown(h)


def test_which_turns_are_recent_or_stale_is_a_setting():
    def dropped(**settings):
        turns = [Stretch([{"role": "user", "content": f"Order {n}? {PROSE}"}], at=1) for n in range(24)]
        context = Context(turns, [{"role": "user", "content": "Go"}], memory=Memory(**settings))
        context.fit(context.size() - 1, 2 * 86_400_000)
        return context.dropped

    assert dropped() == set()
    assert dropped(stale_days=1) > {0, 1}
    assert dropped(stale_days=1, recent_turns=23) == {0}
