import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from front_desk import refund_of
from helpers import until

from heptad import AsyncClient, Client
from heptad.errors import BadRequest, Conflict, NotFound, Unauthorized, Unavailable
from heptad.serving import free_port

WEB_APP = """
import sys
from heptad import Agent
from heptad.errors import Forbidden

desk = Agent("front-desk", model="ollama:unused")
assert "".join(e["text"] for e in desk.stream_sync("say a|b") if e["type"] == "token") == "ab"
run = desk.run_sync('call refund {"order": "ORD-1"}')
assert [review.id for review in desk.reviews_sync()] == [run.reviews[0].id]
run = run.reviews[0].decide_sync("approve", arguments={"order": "ORD-2"})
assert run.feedback_sync(True).outcome == run.report_sync().outcome == "good"
assert "refund" in run.explain_sync()
try:
    desk.get_sync(run.id, tenant="default")
except Forbidden:
    print(run.output.splitlines()[0], "ray" in sys.modules)
"""


async def test_the_async_client_takes_a_run_through_approval_and_feedback(service, acme):
    async with AsyncClient(service.url, acme.key) as client:
        run = await client.run("front-desk", refund_of("ORD-1"), user="ann", conversation="a/b ..")
        [review] = (await client.reviews()).items
        assert (run.status, review.arguments) == ("waiting", {"order": "ORD-1"})
        await client.decide(review.id, "approve")
        assert (await client.wait(run.id)).output == "refunded ORD-1"
        assert (await client.feedback(run.id, False)).outcome == "bad"
        [turn] = (await client.conversation("a/b ..", "ann")).turns
        assert (turn.input, turn.output) == (refund_of("ORD-1"), "refunded ORD-1")
        with pytest.raises(Conflict, match="already closed"):
            await client.decide(review.id, "reject")


def test_refusals_are_raised_as_heptad_s_own_errors(service, acme):
    with pytest.raises(NotFound, match="no run"):
        acme.client.get("nothing")
    with pytest.raises(BadRequest, match="priority"):
        acme.client.run("front-desk", "say a", priority=1000)
    with Client(service.url, "hk_wrong") as client, pytest.raises(Unauthorized):
        client.agents()
    nowhere = f"http://127.0.0.1:{free_port('127.0.0.1', 0)}"
    with Client(nowhere, "k", patience_s=0) as client, pytest.raises(Unavailable, match="does not answer"):
        client.agents()


def test_with_heptad_url_an_agent_s_methods_go_over_http_and_import_no_ray(service, acme, tmp_path):
    variables = os.environ | {"HEPTAD_URL": service.url, "HEPTAD_API_KEY": acme.key, "HEPTAD_HOME": str(tmp_path / "h")}
    ran = subprocess.run([sys.executable, "-c", WEB_APP], env=variables, cwd=tmp_path, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr, list(tmp_path.iterdir())) == ("refunded ORD-2 False\n", "", [])


def test_a_local_run_of_a_named_tenant_is_that_tenant_s(desk, acme):
    run = desk.run_sync("say a", tenant=acme.name)
    assert run.feedback_sync(True).outcome == acme.client.report(run.id).outcome == "good"
    with pytest.raises(NotFound):
        desk.get_sync(run.id)


def test_metrics_signals_and_the_report_count_a_failure(acme):
    acme.client.run("front-desk", "fail now")
    until(lambda: acme.send("GET", "/v1/report").json()["failed"] == 1)
    assert [each["goal_rate"]["value"] for each in acme.send("GET", "/v1/signals").json()["agents"]] == [0]
    assert f'heptad_runs_total{{tenant="{acme.name}"' in acme.send("GET", "/metrics").text


def test_the_manual_s_client_examples_run(service, acme, monkeypatch, capsys):
    monkeypatch.setenv("HEPTAD_URL", service.url)
    monkeypatch.setenv("HEPTAD_API_KEY", acme.key)
    page = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
    for block in re.findall(r"```py\n(.*?)```", page, re.DOTALL):
        exec(block.replace('"support"', '"front-desk"'), {})
    assert capsys.readouterr().out == "my other order?is ORD-1?\n"
