"""What a tenant's runs and tool calls came to over a period."""

import time
from typing import Annotated

import msgspec
from msgspec import Meta

from heptad.gateway.routing import Call, Query, Route
from heptad.observe.live import ToolState, tool_states
from heptad.observe.tallies import Sums, Whose, series, sums
from heptad.runtime.operations import Items
from heptad.runtime.requests import Label


class PeriodQuery(Query, frozen=True):
    hours: Annotated[float, Meta(ge=0.1, le=31 * 24)] = 1
    agent: Label | None = None

    def bounds(self) -> tuple[float, float]:
        return (now := time.time()) - 3600 * self.hours, now


class Figures(msgspec.Struct, frozen=True, kw_only=True):
    at: int
    succeeded: int
    failed: int
    cancelled: int
    tokens: int
    cost: float
    p50_s: float | None
    p99_s: float | None


class History(Items[Figures], frozen=True):
    total: Figures


class ToolUse(ToolState, frozen=True):
    calls: int
    errors: int
    mean_s: float | None


async def get_history(call: Call, query: PeriodQuery) -> History:
    """The runs that ended in each minute of the last `hours`, or in each hour for over six of them."""
    spans, total = await series(call.store, call.tenant, query.agent, *query.bounds()), Sums()
    for span in spans.values():
        for name, labels in span.items():
            for label, value in labels.items():
                total[name][label] += value
    return History([_figures(*span) for span in spans.items()], _figures(min(spans), total))


async def list_tools(call: Call, query: PeriodQuery) -> Items[ToolUse]:
    """The tools of the app that is served here: their breakers, and their calls in the last `hours`."""
    apps = {target.app for target in call.served.plan.agents.values()}
    tallied, found = await sums(call.store, call.tenant, *query.bounds()), []
    for tool in await tool_states(call.store):
        if tool.app in apps and query.agent in (None, tool.agent):
            own, target = tallied[Whose(call.tenant, tool.agent, "")], f"tool:{tool.tool}"
            calls, errors, seconds = (own[name][target] for name in ("calls", "call_errors", "call_seconds"))
            state, mean_s = msgspec.structs.asdict(tool), seconds / calls if calls else None
            found.append(ToolUse(**state, calls=int(calls), errors=int(errors), mean_s=mean_s))
    return Items(found)


def _figures(at: int, span: Sums) -> Figures:
    runs, goals, met = (int(span.total(name)) for name in ("runs", "goals", "goals_met"))
    return Figures(
        at=at,
        succeeded=met,
        failed=goals - met,
        cancelled=runs - goals,
        tokens=int(span.total("tokens")),
        cost=span.total("cost"),
        p50_s=span.duration(0.5),
        p99_s=span.duration(0.99),
    )


ROUTES = [
    Route("GET", "/v1/history", "review", get_history, PeriodQuery, History),
    Route("GET", "/v1/tools", "review", list_tools, PeriodQuery, Items[ToolUse]),
]
