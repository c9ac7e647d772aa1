"""A real Prometheus scrapes Heptad and evaluates the shipped rules; an OTLP receiver gets one trace across a restart.

Usage: uv run scripts/check_observability.py [--prometheus PATH]
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from heptad import Agent, FunctionModel, stack, tool
from heptad.observe.audit import trace_id
from heptad.serving import Service, free_port
from heptad.session import Session, shared
from heptad.testing import ScriptedModel, call

T = TypeVar("T")
CONFIGS = Path(__file__).parent.parent / "configs"
DISCOVERY = "prom_metrics_service_discovery.json"
received: list[tuple[str, Any]] = []  # each span, after the name of its service


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
        for group in request.resource_spans:
            service = next(a.value.string_value for a in group.resource.attributes if a.key == "service.name")
            received.extend((service, span) for scope in group.scope_spans for span in scope.spans)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


@tool(effect="write", approval=True)
def refund() -> str:
    """Give money back."""
    return "refunded"


def eventually(what: str, find: Callable[[], T]) -> T:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, json.JSONDecodeError):
            if found := find():
                return found
        time.sleep(0.5)
    raise SystemExit(f"Never saw {what}.")


def check_trace(session: Session, api: httpx.Client) -> None:
    run = api.post("/v1/runs", json={"agent": "desk", "input": "Refund it.", "wait": True}).json()
    launcher = psutil.Process(stack.status(session.settings).launcher_pid)
    actors = [each for each in launcher.children(recursive=True) if " ".join(each.cmdline()).startswith("ray::")]
    for actor in actors:
        actor.kill()
    review = f"/v1/reviews/{run['reviews'][0]['id']}"
    eventually("the approval taken", lambda: api.post(review, json={"decision": "approve"}).is_success)
    wanted = trace_id("default", run["id"]).to_bytes(16)
    eventually("the run's spans", lambda: any(span.trace_id == wanted for _, span in received))
    time.sleep(2)
    spans = [(service, span) for service, span in received if span.trace_id == wanted]
    ids = {span.span_id for _, span in spans}
    [root] = [span for _, span in spans if not span.parent_span_id]
    assert len(ids) == len(spans) and all(span.parent_span_id in ids for _, span in spans if span is not root)
    services = sorted({service for service, _ in spans})
    assert len(services) >= 3, services
    print(f"With {len(actors)} actors killed midway: one trace of {len(spans)} connected spans, from {services}")


def check_prometheus(binary: str, service: Service, api: httpx.Client, folder: Path) -> None:
    config = yaml.safe_load((CONFIGS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{service.port}"]}]
    (folder / "prometheus.yml").write_text(json.dumps(config))
    (folder / "heptad-key").write_text(service.key)
    shutil.copy(CONFIGS / "prometheus-rules.yml", folder)
    address = f"127.0.0.1:{free_port('127.0.0.1', 0)}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"]
    options.append(f"--web.listen-address={address}")
    with (
        subprocess.Popen([binary, *options], cwd=folder) as server,
        httpx.Client(base_url=f"http://{address}/api/v1") as prometheus,
    ):
        try:

            def query(expression: str) -> list[Any]:
                return prometheus.get("/query", params={"query": expression}).json()["data"]["result"]

            for _ in range(25):
                api.post("/v1/runs", json={"agent": "broken", "input": "Fail.", "wait": True}).raise_for_status()
            eventually("an alert", lambda: query('ALERTS{alertname="HeptadAgentRed", agent="broken"}'))
            eventually("all runs counted", lambda: query('sum(heptad_runs_total{agent="broken"}) == 25'))
            rules = [rule for group in prometheus.get("/rules").json()["data"]["groups"] for rule in group["rules"]]
            assert {rule["health"] for rule in rules} == {"ok"}, rules
            board = json.loads((CONFIGS / "grafana-board.json").read_text())
            panels = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
            answered = [
                query(each.replace("$__rate_interval", "1m").replace("$agent", ".*").replace("$tenant", ".*"))
                for each in panels
            ]
            alerts = sorted({each["metric"]["alertname"] for each in query("ALERTS")})
            print(f"Prometheus evaluated {len(rules)} rules, and raised {alerts}")
            print(f"It took all {len(panels)} of the board's queries; {sum(map(bool, answered))} have data")
        finally:
            server.terminate()


def check_ray_exporter(session: Session) -> None:
    [targets] = json.loads((session.settings.home / "logs/ray").resolve().parents[1].joinpath(DISCOVERY).read_text())
    headers = {"authorization": f"Bearer {(session.settings.home / 'ray-token').read_text().strip()}"}

    def names() -> set[str]:
        lines = httpx.get(f"http://{targets['targets'][0]}/metrics", headers=headers).text.splitlines()
        return {line.partition("{")[0] for line in lines if line.startswith("ray_heptad_")}

    eventually("Heptad's metrics in Ray's exporter", lambda: "ray_heptad_goal_rate" in names())
    print(f"Ray's exporter has {len(names())} of Heptad's metrics")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prometheus", default="prometheus")
    binary = parser.parse_args().prometheus
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    model = FunctionModel(lambda prompt, _: "Done." if prompt.messages[-1]["role"] == "tool" else call("refund"))
    desk = Agent("desk", model=model, tools=[refund])
    broken = Agent("broken", model=ScriptedModel(call("missing"), repeat=True), tools=[refund])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HEPTAD_HOME"] = f"{folder}/home"
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{receiver.server_port}"
        with shared() as session:
            service = Service(session)
            session.call(service.offer([desk, broken]))
            headers = {"authorization": f"Bearer {service.key}"}
            with httpx.Client(base_url=service.url, headers=headers, timeout=120) as api:
                check_prometheus(binary, service, api, Path(folder))
                check_ray_exporter(session)
                check_trace(session, api)


if __name__ == "__main__":
    main()
