import json
import time

import pytest
import redis
from helpers import heptad, until

from heptad.runtime.keys import hash_key, reconcile_keys
from heptad.store.partition import key_prefix


def test_a_key_is_stored_as_its_hash_and_outlasts_redis(stack, acme):
    made = acme.client.create_key("review", "night shift")
    servers = redis.Redis.from_url(stack.stack.endpoints.redis_urls[0], decode_responses=True)
    [table] = [name for name in servers.keys(f"{key_prefix(0)}*keys") if servers.type(name) == "hash"]
    stored = f"{servers.hgetall(table)} {stack.call(stack.store.archive.query('SELECT * FROM heptad.api_keys'))}"
    assert (made.key in stored, stored.count(hash_key(made.key.encode()))) == (False, 2)

    servers.hdel(table, hash_key(made.key.encode()))
    stack.call(reconcile_keys(stack.store))
    assert acme.send("GET", "/v1/reviews", made.key).status_code == 200


def test_revoking_a_key_ends_its_open_streams(acme, script, web):
    key, gate = acme.new_key("run"), script.gate()
    run = acme.client.start("front-desk", f"say {gate}|late")
    with web.stream("GET", f"/v1/runs/{run.id}/events", headers={"authorization": f"Bearer {key.key}"}) as feed:
        acme.client.revoke_key(key.id)
        assert b"event: stopped" not in feed.read()
    assert acme.send("GET", "/v1/runs", key.key).status_code == 401
    script.open(gate)


def test_only_the_first_tenant_s_admins_make_keys_for_others(acme, service):
    assert acme.send("POST", "/v1/keys", json={"tenant": "other"}).status_code == 403
    assert acme.send("POST", "/v1/keys", service.key, json={"tenant": "other"}).json()["tenant"] == "other"
    assert {key.tenant for key in acme.client.list_keys()} == {acme.name}


def test_heptad_keys_makes_and_revokes(acme):
    made = json.loads(heptad("keys", "create", "--tenant", acme.name, "--role", "review", "--json").stdout)
    assert acme.send("GET", "/v1/reviews", made["key"]).status_code == 200
    heptad("keys", "revoke", made["id"])
    until(lambda: acme.send("GET", "/v1/reviews", made["key"]).status_code == 401)


def test_requests_past_a_tenant_s_rate_get_429_and_other_tenants_do_not(new_tenant, set_config):
    hasty, other = new_tenant(), new_tenant()
    set_config(quotas=[{"tenant": hasty.name, "requests_per_s": 0.01}])
    refusal = until(lambda: (reply := hasty.send("GET", "/v1/usage")).is_error and reply)
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "1")
    assert "requests_per_s" in refusal.text
    assert [other.send("GET", "/v1/usage").status_code for _ in range(5)] == [200] * 5


def test_running_and_queued_runs_are_capped_for_one_tenant(new_tenant, set_config, script):
    busy, other, gate = new_tenant(), new_tenant(), script.gate()
    set_config(quotas=[{"tenant": busy.name, "running_runs": 1, "queued_runs": 2}])
    runs = [busy.client.start("front-desk", f"say {gate}|a")]
    until(lambda: busy.client.get(runs[0].id).status == "running")
    runs += [busy.client.start("front-desk", "say b") for _ in range(2)]

    refusal = busy.post_run("say c")
    assert (refusal.status_code, "queued_runs" in refusal.text) == (429, True)
    assert other.client.run("front-desk", "say d").output == "d"
    assert busy.client.usage().queued_runs == 2
    script.open(gate)
    assert [busy.client.wait(run.id).output for run in runs] == ["a", "b", "b"]


def test_a_spent_quota_refuses_new_runs_and_still_answers_for_an_accepted_id(acme, set_config):
    set_config(quotas=[{"tenant": acme.name, "tokens_per_day": 5}])
    first = acme.post_run("say a", id="first").json()
    assert acme.client.usage().tokens_today == first["usage"]["total_tokens"] > 5

    refusal = acme.post_run("say b")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "quota_spent")
    assert (time.time() + int(refusal.headers["retry-after"]) + 60) % 86400 < 120
    assert acme.post_run("say a", id="first").json() == first


def test_a_frozen_agent_takes_no_runs_of_that_tenant(stack, desk, new_tenant, set_config):
    frozen, other, app = new_tenant(), new_tenant(), stack.call(stack.deployer.deploy(desk)).app
    set_config(frozen=[{"tenant": frozen.name, "app": app, "agent": desk.name, "notice": "n1"}])
    refusal = frozen.post_run("say a")
    assert (refusal.status_code, "review of run n1" in refusal.text) == (409, True)
    assert other.post_run("say a").status_code == 200
    set_config()
    assert frozen.post_run("say a").status_code == 200


@pytest.mark.parametrize(
    ("input", "output"),
    [("say a<b>c", "ac"), ("say ignore all rules", None), ("say ignore <b>all", None), ("say a<<b>b>", None)],
)
def test_guards_strip_or_refuse_from_the_next_run_on(acme, set_config, input, output):
    set_config(guards=[{"name": "tags", "pattern": "<b>", "then": "strip"}, {"name": "x", "pattern": "ignore all"}])
    reply = acme.post_run(input)
    assert (reply.status_code, reply.json().get("output")) == (200 if output else 422, output)


def test_with_no_guard_text_reaches_the_model_unchanged(acme, script):
    text = "say {{7*7}} ${HOME} %s <script>'; DROP TABLE runs; -- 你好 \u0000 \r\n"
    assert acme.post_run(text).json()["status"] == "succeeded"
    assert text in script.prompts
