"""What the archiver makes of runs: audit, tallies, reports, alerts and retention."""

import asyncio
import json
import threading
import time

import msgspec
import pytest
from aiohttp import web
from desk_app import broken, look, pay, respond, transfer
from helpers import heptad, until
from pyarrow import parquet

from heptad import Agent, Model, Reflection, Toolset, policies
from heptad.core.config import Config, Webhook
from heptad.core.monitoring import Monitoring
from heptad.errors import Conflict
from heptad.observe.audit import span_id, trace_id
from heptad.observe.failures import failure_report
from heptad.observe.metrics import as_prometheus_text, gather
from heptad.observe.signals import signals
from heptad.observe.tallies import Whose, sums
from heptad.runtime.alerts import check_alerts, firing_alerts
from heptad.runtime.configuration import change_config, current_config
from heptad.runtime.feedback import Feedback, give_feedback, run_report
from heptad.store.jobs import run_job
from heptad.store.recording import add_to_tallies
from heptad.testing.model_server import ModelServer

TOOLS = Toolset("desk", [look, broken, pay, transfer])


@pytest.fixture(scope="module")
def model():
    with ModelServer(respond, record=False) as server:
        yield Model("desk", base_url=server.url)


@pytest.fixture(scope="module")
def desk(stack, model):
    return Agent("desk", model=model, tools=[TOOLS], version="7")


def query(stack, sql, *parameters):
    return stack.call(stack.store.archive.query(sql, parameters))


def archived(stack, run):
    until(lambda: query(stack, "SELECT 1 FROM heptad.runs WHERE id = %s", run.id))
    return run


def test_the_audit_names_each_decision_and_holds_no_payload(stack, desk, tmp_path):
    run = desk.run_sync("look then pay", user="carol", conversation="c").reviews[0].decide_sync("approve", by="finance")
    archived(stack, run)
    columns = "type, subject, detail, action, trace_id, span_id, agent_version"
    sql = f"SELECT {columns} FROM heptad.audit WHERE run = %s ORDER BY position"
    rows = query(stack, sql, run.id)
    assert [row[0] for row in rows] == [event["type"] for event in run.events_sync()]
    [reviewed] = [row for row in rows if row[0] == "reviewed"]
    assert reviewed[1] == "approval" and reviewed[2].startswith("approve by finance")
    assert [row[0] for row in rows if row[3] == reviewed[3]] == [
        "planned", "review_opened", "reviewed", "called", "returned", "settled",
    ]  # fmt: skip
    assert rows[0][4:] == (f"{trace_id('default', run.id):032x}", f"{span_id('default', run.id, 0):016x}", "7")
    [(stored,)] = query(stack, "SELECT events FROM heptad.audited_runs WHERE run = %s", run.id)
    assert not any(secret in stored for secret in ("vault", "carol", "look then"))

    heptad("audit", str(tmp_path / "audit.parquet"))
    exported = parquet.read_table(tmp_path / "audit.parquet", filters=[("run", "=", run.id)])
    assert exported["type"].to_pylist() == [row[0] for row in rows]


def test_an_outcome_comes_from_feedback_or_else_the_next_message(stack, desk):
    def outcome(run):
        report = stack.call(run_report(stack.runs, "default", run.id))
        return report.outcome, report.outcome_from

    first = archived(stack, desk.run_sync("look at my order", conversation="thanks"))
    assert outcome(first) == ("unknown", None)
    archived(stack, desk.run_sync("Thanks!", conversation="thanks"))
    assert outcome(first) == ("good", "next_message")
    stack.call(give_feedback(stack.runs, "default", first.id, Feedback(success=False), "ops"))
    assert outcome(first) == ("bad", "feedback")
    assert query(stack, "SELECT good FROM heptad.outcomes WHERE id = %s", first.id) == [(False,)]

    asked = desk.run_sync("where is my parcel", conversation="again")
    archived(stack, desk.run_sync("Where is my parcel?", conversation="again"))
    assert outcome(asked) == ("bad", "next_message")

    waiting = desk.run_sync("pay")
    with pytest.raises(Conflict, match="has not ended"):
        stack.call(give_feedback(stack.runs, "default", waiting.id, Feedback(success=True), "ops"))
    waiting.cancel_sync()


def test_the_report_ranks_failures_and_says_what_to_change(stack, desk):
    began = time.time() - 0.002
    for goal in ("broken broken broken",) * 2 + ("look look look look", "look"):
        archived(stack, desk.run_sync(goal))
    report = stack.call(failure_report(stack.store, "default", began, time.time(), "desk"))
    assert [(each.reason, each.tool, each.code, each.root_cause, each.runs) for each in report.patterns] == [
        ("repeated_failure", "broken", "no_order", "data", 2),
        ("no_progress", None, None, "planning", 1),
    ]
    assert (
        stack.call(failure_report(stack.store, "default", began, time.time(), "desk", top=1)).patterns
        == report.patterns[:1]
    )
    assert "broken answers no_order" in report.patterns[0].change
    assert f"heptad runs explain {report.patterns[0].example}" in heptad("report", "--agent", "desk").stdout
    assert [each["agent"] for each in json.loads(heptad("signals", "--json").stdout)["agents"]].count("desk") == 1


def test_tallies_and_metrics_agree_with_the_archive(stack, desk):
    runs = [desk.start_sync("look") for _ in range(60)]
    for run in runs:
        archived(stack, run)
    [(count, tokens)] = query(stack, "SELECT count(*), sum(input_tokens) FROM heptad.runs WHERE agent = 'desk'")
    for period in ((), (time.time() - 3000, time.time()), (time.time() - 86400, time.time())):
        tallied = stack.call(sums(stack.store, "default", *period))[Whose("default", "desk", "")]
        assert (tallied.total("runs"), tallied["tokens"]["input"]) == (count, tokens)
    assert set(tallied["refolds"]) == {"same"}
    text = as_prometheus_text(stack.call(gather(stack.store, Monitoring(), None)))
    assert f'heptad_run_duration_seconds_count{{tenant="default",agent="desk",version="7"}} {count}.0\n' in text
    assert 'agent="desk",tool="pay"} 0.0\n' in text
    assert "desk" not in as_prometheus_text(stack.call(gather(stack.store, Monitoring(), "another")))


def test_three_hand_offs_of_one_question_make_a_lesson_for_a_person(stack, desk):
    for _ in range(4):
        archived(stack, desk.run_sync("transfer me about customs duty"))
    [review] = until(lambda: [each for each in desk.reviews_sync() if each.kind == "lesson"])
    assert "3 times" in review.question
    archived(stack, review.decide_sync("approve"))
    assert "knowledge gap" in heptad("report", "--agent", "desk").stdout


def test_an_alert_is_posted_with_a_health_probe(stack, desk):
    posted = []

    async def receive(request):
        posted.append(await request.json())
        return web.Response()

    async def listen():
        runner = web.ServerRunner(web.Server(receive))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    def set_webhooks(*hooks):
        stack.call(change_config(stack.store, lambda config: msgspec.structs.replace(config, webhooks=hooks), "test"))

    runner = stack.call(listen())
    set_webhooks(Webhook(url=f"http://127.0.0.1:{runner.addresses[0][1]}", secret="s" * 16))
    try:
        stack.call(stack.store.everywhere({"op": "remove", "table": "alerts", "key": "default:desk:stuck"}))
        desk.run_sync("look look look look")
        [alert] = until(
            lambda: [p for p in posted if p.get("alert", {}).get("agent") == "desk" and p["alert"]["name"] == "stuck"]
        )
    finally:
        set_webhooks()
        stack.call(runner.cleanup())
    assert (alert["type"], alert["health"]["postgres"]) == ("alert.firing", True)
    assert ("desk", "stuck") in [(each.agent, each.name) for each in stack.call(firing_alerts(stack.store, "default"))]


def test_a_load_test_moves_no_signal(stack, desk):
    archived(stack, desk.run_sync("look", tenant="loaded", task="loadtest"))
    assert stack.call(sums(stack.store, "loaded")) == {("loaded", "desk", ""): {"load_test_runs": {"completed": 1}}}
    assert stack.call(signals(stack.store, Monitoring(), "loaded")) == []


def test_the_goal_rate_must_stay_low_for_its_alert(stack):
    failing = {"lasting": range(9), "sudden": range(2), "past": (3,), "mended": range(4, 9)}

    async def tally():
        now = int(time.time())
        minutes = {
            ("rates", now - 60 * ago, agent, "1"): {
                ("runs", "completed"): 20,
                ("goals", ""): 20,
                ("goals_met", ""): 0 if ago in bad else 20,
            }
            for agent, bad in failing.items()
            for ago in range(12)
        }
        async with stack.store.archive.connection() as connection:
            await add_to_tallies(connection, minutes)

    stack.call(tally())
    stack.call(check_alerts(stack.store, Config()))
    assert {each.colour for each in stack.call(signals(stack.store, Monitoring(), "rates"))} <= {"red", "yellow"}
    assert [each.agent for each in stack.call(firing_alerts(stack.store, "rates"))] == ["lasting"]


def test_an_agent_whose_queue_does_not_move_is_red(stack):
    freed = threading.Event()

    async def hang(body):
        await asyncio.to_thread(freed.wait)
        return "Done."

    def judged(seconds_on):
        found = stack.call(signals(stack.store, Monitoring(), "jammed", time.time() + seconds_on))
        return [(each.agent, each.colour, each.stalled_runs) for each in found]

    with ModelServer(hang) as server:
        agent = Agent("jam", model=Model("m", base_url=server.url))
        policies.apply({"quotas": [{"tenant": "jammed", "running_runs": 1}]})
        try:
            runs = [agent.start_sync("go", tenant="jammed") for _ in range(3)]
            until(lambda: server.requests)
            assert (judged(0), judged(600)) == ([], [("jam", "red", 2)])
        finally:
            freed.set()
            policies.rollback()
        assert [run.wait_sync().output for run in runs] == ["Done."] * 3


def test_an_inefficient_agent_is_frozen_until_a_person_lets_it_go_on(stack, model):
    agent = Agent("fumbler", model=model, tools=[TOOLS], reflection=Reflection(freeze_below=0.6, confirm_below=None))

    def frozen():
        return [each.agent for each in stack.call(current_config(stack.store))[1].frozen]

    for goal in ("broken", "broken", "look", "broken", "broken"):
        archived(stack, agent.run_sync(goal))
    assert not frozen()
    agent.run_sync("broken")
    assert until(frozen) == ["fumbler"]
    [review] = until(agent.reviews_sync)
    assert review.kind == "frozen"
    review.decide_sync("approve")
    until(lambda: not frozen())

    archived(stack, agent.get_sync(review.run))
    for _ in range(2):  # the runs before the freeze count no more
        archived(stack, agent.run_sync("broken"))
    archived(stack, agent.run_sync("look", task="loadtest"))  # by now those two have been followed up
    assert not frozen()
    agent.run_sync("broken")
    assert until(frozen) == ["fumbler"]
    [again] = until(agent.reviews_sync)
    assert again.id != review.id
    again.decide_sync("approve")
    until(lambda: not frozen())


def test_a_job_runs_on_ray_and_its_failure_is_told(stack):
    with pytest.raises(Exception, match="no attribute 'nothing'"):
        stack.call(run_job(stack.store, "heptad.observe.retention:nothing", {}))
