import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from heptad import Agent, tool
from heptad.core import events as e
from heptad.core.config import Config
from heptad.core.fold import fold
from heptad.core.monitoring import Monitoring
from heptad.core.report import reaction_to
from heptad.core.seal import is_consistent
from heptad.core.state import Turn
from heptad.core.values import Outcome
from heptad.observe.audit import trace_id
from heptad.observe.logs import CallLog
from heptad.observe.signals import judge
from heptad.observe.spans import Tracer
from heptad.observe.tallies import Sums
from heptad.testing import Harness, ScriptedModel, call


@tool(effect="write", approval=True)
def wire(account: str) -> str:
    """Wire money."""
    return "sent to 998877"


def tallied(runs=100, met=100, tokens=1000, spread=1, different=0):
    sums = Sums()
    totals = {"runs": runs, "goals": runs, "goals_met": met, "tokens": runs * tokens, "steps": 5 * runs}
    for name, value in (totals | {"steps_squared": runs * (25 + spread**2)}).items():
        sums[name][""] = value
    sums["refolds"] |= {"same": 100 - different, "different": different}
    return sums


@pytest.mark.parametrize(
    ("recent", "colour"),
    [
        ({}, "green"),
        ({"met": 94}, "yellow"),
        ({"tokens": 1300}, "yellow"),
        ({"met": 94, "spread": 2}, "orange"),
        ({"met": 70}, "red"),
        ({"different": 3}, "red"),
        ({"tokens": 2500}, "red"),
        ({"runs": 3, "met": 1}, "green"),
    ],
)
def test_the_colour(recent, colour):
    assert judge("t", "a", tallied(**recent), tallied(), Monitoring()).colour == colour


def test_a_journal_that_differs_from_what_its_owner_saw_is_found():
    harness = Harness(Agent("bank", model=ScriptedModel(call("wire", account="1"), "Done."), tools=[wire]))
    journals = [
        harness.journal(harness.run_sync("go", id=f"r{n}").reviews[0].decide_sync("approve")) for n in range(40)
    ]
    verdicts = [is_consistent(journal, fold(journal)) for journal in journals]
    assert set(verdicts) == {True, None}
    altered = [
        msgspec.structs.replace(event, outcome=Outcome("lost")) if isinstance(event, e.Returned) else event
        for event in journals[verdicts.index(True)]
    ]
    assert is_consistent(altered, fold(altered)) is False


def test_a_receiver_gets_one_connected_trace_with_no_payload():
    child = Agent(
        "bank", model=ScriptedModel(call("wire", account="554433"), "Done."), tools=[wire], description="Pay."
    )
    parent = Agent("front", model=ScriptedModel(call("bank", goal="pay"), "Paid."), tools=[child])
    harness = Harness(parent)
    [review] = harness.run_sync("go", id="batch.13812345678").reviews
    harness.restart()
    run, bodies = review.decide_sync("approve"), []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200 if self.path == "/v1/traces" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tracer = Tracer(f"http://127.0.0.1:{server.server_port}", "")
        for id, agent in ((run.id, parent), (review.run, child)):
            tracer.trace(harness.journal(id), harness.state(id), agent.definition)
        tracer.flush()
        server.shutdown()

    sent = [each for body in bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
    spans = [span for each in sent for scope in each.scope_spans for span in scope.spans]
    assert len({span.trace_id for span in spans}) == 1
    assert [span.name for span in spans if span.parent_span_id not in {s.span_id for s in spans}] == [
        "invoke_agent front"
    ]
    assert {"execute_tool bank", "invoke_agent bank", "review approval", "execute_tool wire"} < {s.name for s in spans}
    assert not any(secret in body for body in bodies for secret in (b"554433", b"998877", b"13812345678"))


async def test_the_call_log_masks_a_run_s_id_and_still_tells_runs_apart(tmp_path):
    log, own = CallLog(), "1a13812345678bcdef012345678"
    writing = asyncio.create_task(log.keep_writing(tmp_path / "calls"))
    await asyncio.sleep(0)
    for run in ("batch.13812345678", "order-7", own):
        log.started(f"t:{run}", 2, e.Asked(0))
    log.flush()
    writing.cancel()
    trace = f"{trace_id('t', 'batch.13812345678'):032x}"
    runs = [json.loads(line)["run"] for line in (tmp_path / "calls").read_text().splitlines()]
    assert runs == [f"t:batch.***#{trace[:8]}", "t:order-7", f"t:{own}"]


def test_every_run_can_be_checked_for_consistency():
    agent = Agent("a", model=ScriptedModel("Done.", repeat=True))
    harness = Harness(agent, config=Config(monitoring=Monitoring(refold_one_in=1)))
    journals = [harness.journal(harness.run_sync("go")) for _ in range(4)]
    assert all(is_consistent(journal, fold(journal)) for journal in journals)


def test_retrieval_includes_the_model_s_own_searches():
    recent = tallied()
    recent["calls"] |= {"memory": 1, "tool:recall": 1, "tool:search_knowledge": 2, "tool:wire": 9}
    recent["call_seconds"] |= {"memory": 0.5, "tool:recall": 0.5, "tool:search_knowledge": 3, "tool:wire": 90}
    assert judge("t", "a", recent, tallied(), Monitoring()).retrieval_ms == 1000


def test_a_long_queue_is_no_stall_while_runs_end():
    assert judge("t", "a", tallied(), tallied(), Monitoring(), queued=500).colour == "green"


@pytest.mark.parametrize(
    ("before", "message", "reaction"),
    [
        *(("退款", thanks, "thanks") for thanks in ("谢谢", "不错，谢谢", "没问题了，谢谢", "Thanks!")),
        *(("退款", not_thanks, None) for not_thanks in ("没用，谢谢", "错了，谢谢", "不用了，谢谢", "No thanks")),
        ("订单在哪", "订单在哪？", "repeat"),
        ("好的", "好的", None),
        ("好的，谢谢", "好的，谢谢", "thanks"),
        ("Thank you", "Thank you", "thanks"),
    ],
)
def test_what_the_next_message_says_of_a_run(before, message, reaction):
    assert reaction_to(Turn([{"role": "user", "content": before}]), message) == reaction
