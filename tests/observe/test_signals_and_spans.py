import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from heptad import Agent, tool
from heptad.core import events as e
from heptad.core.fold import fold
from heptad.core.monitoring import Monitoring
from heptad.core.seal import is_consistent
from heptad.core.values import Outcome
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
    [review] = harness.run_sync("go").reviews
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
    assert not any(secret in body for body in bodies for secret in (b"554433", b"998877"))
