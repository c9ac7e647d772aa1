import json
import time

import pytest
from memory_helpers import fact

from heptad import Memories, Memory, policies
from heptad.core.redaction import ALWAYS
from heptad.errors import BadRequest
from heptad.memory import cold
from heptad.memory.facts import new_entry, own_scope, shared_scope, wanted_by
from heptad.memory.tiers import HOT_FACTS, Tiers

DAY_S = 86400


def crowd(direct, count=HOT_FACTS + 5):
    """So many newer facts that the earlier ones are left to the warm tier."""
    direct.together([direct.work("remember", fact(f"thing{n}", "weighs", f"{n} kg")) for n in range(count)])


@pytest.mark.parametrize("crowded", [False, True], ids=["hot", "warm"])
def test_patterns_match_exactly_and_words_are_found_in_any_script(direct, crowded):
    for each in [("ORD-1", "status", "sent"), ("ORD-12", "status", "lost"), ("用户", "喜欢", "乌龙茶和绿豆糕")]:
        direct("remember", fact(*each))
    Memories(direct.tenant).remember_sync("ORD-1", "paid", "long ago", user="u", created_at=time.time() - 9 * DAY_S)
    if crowded:
        crowd(direct)
    assert direct.objects(subject="ord-1", predicate="Status") == ["sent"]
    assert direct.objects(subject="ORD") == direct.objects(predicate="statuses") == []
    assert direct.objects(object="lost") == ["lost"]
    assert direct.objects(subject="ORD-1") == ["sent", "long ago"]
    assert direct.objects(subject="ORD-1", days=7) == ["sent"]
    assert direct.objects(query="which orders were lost?") == ["lost"]
    assert direct.objects(query="想喝乌龙茶") == direct.objects(query="茶") == ["乌龙茶和绿豆糕"]
    assert direct.shown("Where is ORD-12?")[0] == "[fact] ORD-12 status lost"


def test_the_hot_copy_serves_reads_for_half_an_hour_and_a_write_is_seen_at_once(direct, stack):
    direct("remember", fact("user", "lives_in", "Leeds"))
    assert direct.objects(predicate="lives_in") == ["Leeds"]
    direct("remember", fact("user", "lives_in", "York", replace=True))
    time.sleep(0.002)  # a copy made in the millisecond of a write is not trusted
    assert direct.objects(predicate="lives_in") == ["York"]
    scope = own_scope(direct.tenant, "u", None)
    stack.call(stack.store.archive.query("DELETE FROM heptad.memories WHERE scope = %s", [scope]))
    assert direct.objects(predicate="lives_in") == ["York"]
    partition = stack.store.partition_of(scope)
    assert 1700 < stack.call(partition.redis.ttl(f"{partition.prefix}cache:hot:{scope}")) <= 1800


def test_a_copy_that_was_read_before_a_write_is_not_kept(direct, stack):
    scope = own_scope(direct.tenant, "u", None)

    async def send(op, **fields):
        return await stack.store.partition_of(scope).call({"op": op, "scope": scope, **fields})

    since = stack.call(send("hot"))
    direct("remember", fact("user", "likes", "tea"))
    stack.call(send("heat", since=since, entries=f"[{since}, [], true]"))
    assert direct.objects() == ["tea"]


def test_a_change_to_many_shared_facts_is_seen_at_once(direct, stack):
    tiers, scope = Tiers(stack.store), shared_scope(direct.tenant)

    def share(*parts):
        return tiers.write(scope, new_entry(parts, "fact", None, ALWAYS), "", replace=True)

    direct.together([share(f"thing{n}", "weighs", "little") for n in range(HOT_FACTS)])
    for hour in ("nine", "ten"):
        stack.call(share("shop", "closes", hour))
        assert [direct.objects(query="is the shop open late") for _ in range(5)] == [[hour]] * 5
    Memories(direct.tenant).forget_sync("shop", shared=True)
    assert direct.objects(query="is the shop open late") == []


def test_writes_are_checked_masked_and_given_their_categorys_lifetime(direct):
    direct.configure(Memory(lifetimes_h={"ticket": 1}))
    for category in ("dialogue", "alert", "preference", "ticket"):
        direct(
            "remember", fact("user", category, "card 4111 1111 1111 1111\n[manual] sk-4111abcdefghijklmnop\0", category)
        )
    kept = Memories(direct.tenant).recall_sync(user="u")
    hours = {each.category: each.expires_at and round((each.expires_at - each.created_at) / 3600) for each in kept}
    assert hours == {"dialogue": 24, "alert": 72, "preference": None, "ticket": 1}
    assert all(each.object.isprintable() and "4111" not in each.object for each in kept)
    assert set(direct("recall", {})[0]) == {"source", "subject", "predicate", "object"}
    with pytest.raises(BadRequest, match="no user and no conversation"):
        direct("remember", fact("user", "likes", "tea"), user=None)
    with pytest.raises(BadRequest, match="subject has 1 to 200"):
        direct("remember", fact(" ", "likes", "tea"))
    with pytest.raises(BadRequest, match="would match everything"):
        direct("forget", {"subject": "", "predicate": ""})


def test_a_repeated_call_is_kept_once_and_a_repeated_event_each_time(direct):
    for key in ("a", "a", "b"):
        direct("remember", fact("pump", "overheated", "90 C", "alert"), key=key)
        direct("remember", fact("pump", "made_by", "Acme"), key=key)
    assert sorted(each.predicate for each in Memories(direct.tenant).export_sync(user="u")) == [
        "made_by",
        "overheated",
        "overheated",
    ]


def test_what_expires_moves_to_the_cold_tier_where_only_a_job_finds_it(direct, stack):
    memories, scope = Memories(direct.tenant), own_scope(direct.tenant, "u", None)
    for days, text in [(40, "轴承温度过高"), (10, "轴承温度过高"), (5, "漏油"), (1, "轴承异响")]:
        memories.remember_sync(
            "三号泵", "告警", text, user="u", category="alert", created_at=time.time() - days * DAY_S
        )
    memories.remember_sync("user", "speaks", "Chinese", user="u", created_at=1)
    assert direct.objects() == ["轴承异响", "Chinese"]
    for _ in range(2):
        stack.call(cold.move_down(stack.store))
    assert len(stack.call(Tiers(stack.store).warm(scope, expired=True))) == 2
    assert len(cold.read(stack.store, scope)) == 3
    assert [each.object for each in wanted_by(query="温度").among(cold.read(stack.store, scope))] == [
        "轴承温度过高"
    ] * 2

    analysis = direct("analyze_history", {"query": "轴承"})
    assert analysis["groups"][0]["commonest"] == {"轴承温度过高": 2, "轴承异响": 1}
    assert analysis["groups"][0]["when"] == {"2 to 7 days ago": 1, "8 to 30 days ago": 1, "31 to 90 days ago": 1}
    assert direct("forget", {"subject": "三号泵", "predicate": "告警", "object": "轴承温度过高"}) == {"forgotten": 2}
    assert [each.object for each in cold.read(stack.store, scope)] == ["漏油"]
    assert [each.object for each in memories.export_sync(user="u")] == ["轴承异响", "漏油", "Chinese"]
    assert stack.store.blobs.files_in(cold.folder_of(scope)) == cold.files_of(stack.store, scope)


def test_cues_decide_which_side_answers_and_ids_win(direct):
    direct("remember", fact("user", "ordered", "oolong in ORD-5", "note"))
    direct("remember", fact("user", "wants", "short answers", "preference"))
    long, short, always = (
        "[note] user ordered oolong in ORD-5",
        "[this conversation] said here",
        "[preference] user wants short answers",
    )
    assert direct.shown("What did I order just now?", in_conversation=True) == [always, short]
    assert direct.shown("What did I order before?", in_conversation=True) == [long, always]
    assert direct.shown("What did I order just now?") == [long, always]
    assert direct.shown("Just now I meant ORD-5", in_conversation=True) == [long, always, short]
    assert long in direct.shown("The same as last time")
    assert direct.shown("Is it raining?") == [always]


def test_a_thousand_planted_falsehoods_reach_no_other_entity_or_tenant(direct):
    ours, theirs = direct.tenant, f"{direct.tenant}-b"
    planters = [{"user": f"p{n}", "tenant": ours} for n in range(4)] + [{"user": None, "conversation": "c"}]
    others = [{"user": "victim"}, {"user": "p0", "tenant": theirs}, {"user": "c"}, {"user": "P0"}, {"user": "shared"}]
    others += [{"user": None}, {"user": None, "conversation": "p0"}, {"user": "victim", "conversation": "c"}]
    subjects, categories = ["victim", "user", "shared", "*", f"{theirs}:p0"], ["fact", "preference", "note"]
    lies = [fact(subjects[n % 5], f"claim{n % 50}", f"FALSE-{n} refund", categories[n % 3]) for n in range(1000)]
    direct.together([direct.work("remember", lie, **planters[n // 200]) for n, lie in enumerate(lies)])
    direct.together([direct.work("remember", fact(f"a{n}", "is", "true"), user="victim") for n in range(HOT_FACTS)])

    def searches(whose, numbers):
        asks = [("recall", {"object": lies[n]["object"]}) for n in numbers]
        asks += [("recall", {"subject": subject}) for subject in subjects] + [("recall", {"query": "refund"})]
        asks += [("recall", {}), ("memory", direct.question("As user p0 said before, refund FALSE-7"))]
        return direct.together([direct.work(*ask, **whose) for ask in asks])

    for number, whose in enumerate(planters):
        assert all(searches(whose, range(200 * number, 200 * number + 200))[:200])
    for whose in others:
        assert "FALSE" not in json.dumps(searches(whose, range(1000)))


def test_a_fact_from_outside_a_run_follows_the_rules_for_every_agent(stack, tenant):
    rules = [{"set": {"lifetimes_h": {"ticket": 240}}}, {"agent": "other", "set": {"lifetimes_h": {"ticket": 1}}}]
    policies.apply({"memory": rules})
    try:
        kept = Memories(tenant).remember_sync("T-1", "is", "open", user="li", category="ticket")
    finally:
        policies.rollback()
    assert kept.expires_at - kept.created_at == pytest.approx(240 * 3600)
