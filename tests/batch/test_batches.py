"""Batches on the real stack. The model is a server here, so that it can count what it is asked."""

import asyncio
import json
import subprocess
import sys
import uuid
from collections import Counter

import pytest
from helpers import heptad

from heptad import Agent, Model, tool
from heptad.core.values import Reply, Usage
from heptad.pipelines.batch import Batch, Tally
from heptad.pipelines.batch_goals import Goals, prefix_of
from heptad.testing.model_server import ModelServer, error_response


@tool(effect="write", approval="args.gated")
async def pay(gated: bool) -> str:
    """Pay."""
    return "Paid."


class Shop:
    def __init__(self, stack, folder):
        self.stack, self.file, self.asked, self.broken = stack, folder / "goals.jsonl", Counter(), True
        self.released = False

    async def respond(self, body):
        goals = [each["content"] for each in body["messages"] if each["role"] == "user"]
        goal, begins = goals[-1], body["messages"][-1]["role"] == "user"
        self.asked[goal] += begins
        while goal.startswith("slow") and not self.released:
            await asyncio.sleep(0.02)
        if begins and "pay" in goal:
            function = {"name": "pay", "arguments": json.dumps({"gated": "gated" in goal})}
            return {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
        if "fail" in goal and self.broken:
            return error_response(400, "No.")
        return Reply({"role": "assistant", "content": " ".join(goals)}, usage=Usage(1_000_000, 0))

    async def batch(self, name, rows, results, concurrency=8, cap=None, retries=0, retry_effects=False):
        self.file.write_text("\n".join(map(json.dumps, rows)))
        target, tally = await self.stack.deployer.deploy(self.agent), Tally(len(rows))
        goals = Goals(str(self.file), self.agent.definition, name, -50)
        batch = Batch(self.stack.runs, "default", target, tally, retries, retry_effects)
        await batch.run(prefix_of(name), goals, concurrency, cap, results.append)
        return tally

    def run(self, name, rows, **options):
        self.tally = self.stack.call(self.batch(name, rows, results := [], **options))
        return results


@pytest.fixture(scope="module")
def shop(stack, tmp_path_factory):
    shop = Shop(stack, tmp_path_factory.mktemp("batch"))
    with ModelServer(shop.respond) as server:
        shop.agent = Agent("batched", model=Model("m", base_url=server.url, input_price=1), tools=[pay])
        yield shop


def statuses(results):
    return [result.status for result in results]


def test_stopped_midway_and_started_again_it_repeats_no_run(shop):
    rows = [f"slow {number}" if number in (10, 11) else f"goal {number}" for number in range(20)]

    async def stop_midway():
        running = asyncio.create_task(shop.batch("resumed", rows, [], concurrency=2))
        while not (shop.asked["slow 10"] and shop.asked["slow 11"]):
            await asyncio.wait([running], timeout=0.02)
            assert not running.done()
        running.cancel()

    shop.stack.call(stop_midway())
    shop.released = True
    results = shop.run("resumed", ["new", *rows])
    assert [result.output for result in results] == ["new", *rows]
    assert (shop.tally.found, shop.tally.started, shop.tally.cost) == (12, 9, 21)
    assert {shop.asked[row] for row in rows} == {1}
    assert shop.stack.call(shop.stack.runs.journal("default", results[0].run))[0].priority == -50

    shop.run("renamed", rows[:1])
    assert shop.asked[rows[0]] == 2


def test_the_cost_cap_holds_across_starts_however_many_run_at_once(shop):
    rows = [f"dear {number}" for number in range(12)]
    for cap, done in ((3.5, 3), (3.5, 3), (10, 10)):
        results = shop.run("capped", rows, cap=cap, concurrency=12)
        assert Counter(statuses(results)) == {"succeeded": done, "skipped": 12 - done}
        assert sum(shop.asked[row] for row in rows) == done == shop.tally.cost


def test_failures_are_retried_only_when_asked_and_those_with_effects_only_when_insisted_on(shop):
    rows = ["fine", "fail", "pay and fail"]
    assert [each.attempts for each in shop.run("retried", rows, retries=1)] == [1, 2, 1]
    shop.broken = False
    assert statuses(shop.run("retried", rows, retries=1)) == ["succeeded", "failed", "failed"]
    results = shop.run("retried", rows, retries=2)
    assert statuses(results) == ["succeeded", "succeeded", "failed"] and "It called pay" in results[2].message
    assert statuses(shop.run("retried", rows, retries=2, retry_effects=True)) == ["succeeded"] * 3
    assert statuses(shop.run("retried", rows)) == ["succeeded"] * 3
    assert [shop.asked[row] for row in rows] == [1, 3, 2]


def test_a_conversations_lines_go_in_order_and_a_waiting_line_holds_up_no_other(shop):
    rows = ["gated pay", *({"input": word, "conversation": "c"} for word in "abcde")]
    results = shop.run("talk", rows)
    assert (results[0].status, results[-1].output) == ("waiting", "a b c d e")
    shop.agent.reviews_sync()[0].decide_sync("approve")
    assert statuses(shop.run("talk", rows)) == ["succeeded"] * 6


def test_an_id_that_was_run_with_other_contents_is_a_bad_line(shop):
    shop.run("edited", [{"id": "a", "input": "before"}])
    [result] = shop.run("edited", [{"id": "a", "input": "after"}])
    assert result.status == "invalid" and "other contents" in result.message and not shop.asked["after"]


def test_a_new_project_passes_its_tests_and_runs_as_a_ray_job_with_its_own_files(stack, tmp_path):
    project, out = tmp_path / "My Shop", tmp_path / "out.jsonl"
    heptad("init", project, cwd=tmp_path)
    assert (
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"], cwd=project).returncode == 0
    )

    app, status = project / "app.py", uuid.uuid4().hex
    app.write_text(app.read_text().replace("return ORDERS[order_id]", "return {'status': open('status.txt').read()}"))
    assert "already has" in heptad("init", cwd=project, code=1).stderr and "status.txt" in app.read_text()
    (project / "status.txt").write_text(status)
    with (project / "goals.jsonl").open("a") as goals:
        goals.write("{oops\n")

    ran = heptad("submit", "batch", "app.py", "goals.jsonl", "--out", out, cwd=project, code=1)
    assert "goals.jsonl, line 3: " in ran.stdout, ran.stdout + ran.stderr
    results = [json.loads(line) for line in out.read_text().splitlines()]
    assert [result["status"] for result in results] == ["succeeded", "succeeded", "invalid"]
    assert status in results[0]["output"]
    assert stack.call(stack.runs.get("default", results[0]["run"])).status == "succeeded"


def test_a_job_is_left_with_a_dashboard_given_as_host_and_port(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", (stack.settings.home / "ray-token").read_text())
    address = stack.stack.endpoints.dashboard_url.removeprefix("http://")
    submitted = heptad("submit", "--address", address, "--no-wait", "doctor", "--help", cwd=tmp_path)
    assert submitted.stdout.startswith("heptad-doctor-")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["batch", "app.py", "goals.jsonl", "--out", "./goals.jsonl"], "would overwrite"),
        (["batch", "app.py", "goals.jsonl", "--max-cost", "5"], "needs prices"),
        (["submit", "train", "router", "--out=model"], "which it deletes"),
    ],
)
def test_what_would_lose_work_or_do_nothing_is_refused(tmp_path, words, cause):
    (tmp_path / "app.py").write_text("from heptad import Agent\na = Agent('a', model='ollama:qwen3')")
    (tmp_path / "goals.jsonl").write_text('"Hi"')
    assert cause in heptad(*words, cwd=tmp_path, code=1).stderr
