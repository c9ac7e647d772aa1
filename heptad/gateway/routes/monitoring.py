"""How the agents are doing. A key sees its own tenant's figures."""

import time
from typing import Annotated

import msgspec
from msgspec import Meta
from starlette.responses import Response

from heptad.gateway.routing import Call, Query, Route
from heptad.observe.failures import FailureReport, failure_report
from heptad.observe.live import Load, loads
from heptad.observe.metrics import CONTENT_TYPE, as_prometheus_text, gather
from heptad.observe.signals import AgentSignals, signals
from heptad.runtime.alerts import Alert, firing_alerts
from heptad.runtime.requests import Label


class Signals(msgspec.Struct, frozen=True):
    agents: list[AgentSignals]
    alerts: list[Alert]
    window_minutes: int
    load: Load


class ReportQuery(Query, frozen=True):
    days: Annotated[float, Meta(ge=0.001, le=3650)] = 7
    agent: Label | None = None
    top: Annotated[int, Meta(ge=1, le=1000)] = 5


async def get_metrics(call: Call, _: None) -> Response:
    """Prometheus text. An admin of the first tenant gets every tenant's figures, and the runtime's own."""
    samples = await gather(call.store, call.served.runs.live.config.monitoring, call.reach)
    return Response(as_prometheus_text(samples), media_type=CONTENT_TYPE)


async def get_signals(call: Call, _: None) -> Signals:
    """Each agent's golden signals, the alerts that are firing, and the work in hand."""
    rules = call.served.runs.live.config.monitoring
    agents, alerts = await signals(call.store, rules, call.tenant), await firing_alerts(call.store, call.tenant)
    return Signals(agents, alerts, rules.window_minutes, (await loads(call.store))[0][call.tenant])


async def get_failure_report(call: Call, query: ReportQuery) -> FailureReport:
    """The period's commonest failures, and what to change."""
    now = time.time()
    return await failure_report(call.store, call.tenant, now - 86400 * query.days, now, query.agent, query.top)


ROUTES = [
    Route("GET", "/metrics", "run", get_metrics, None, None, ("text/plain",)),
    Route("GET", "/v1/signals", "review", get_signals, None, Signals),
    Route("GET", "/v1/report", "review", get_failure_report, ReportQuery, FailureReport),
]
