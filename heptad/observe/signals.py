"""The four golden signals of each agent, and the colour that they make together."""

import time
from typing import Literal

import msgspec

from heptad.core.monitoring import Monitoring
from heptad.observe.live import long_queues
from heptad.observe.tallies import Sums, sums
from heptad.store.recording import HOUR
from heptad.store.store import Store

Level = Literal["unknown", "good", "off", "critical"]
Colour = Literal["green", "yellow", "orange", "red"]
_RETRIEVALS = ("memory", "tool:recall", "tool:search_knowledge")
_LEAST_SPREAD = 1.0  # steps; a baseline of none would make any variation critical


class Signal(msgspec.Struct, frozen=True):
    value: float | None
    level: Level
    baseline: float | None = None


class AgentSignals(msgspec.Struct, frozen=True, kw_only=True):
    tenant: str
    agent: str
    colour: Colour
    runs: int
    goal_rate: Signal
    consistency: Signal
    tokens_per_goal: Signal
    steps_spread: Signal
    first_contact_resolution: float | None
    handoff_rate: float | None
    validation_coverage: float | None
    retrieval_ms: float | None
    stuck_runs: int
    stalled_runs: int = 0  # queued, when one has waited for the whole window and none has ended in it
    timeouts: int
    p50_s: float | None
    p99_s: float | None


async def signals(store: Store, rules: Monitoring, tenant: str | None, now: float | None = None) -> list[AgentSignals]:
    """For every agent that ended a run in the last day, or has had one queued for the whole window."""
    now = now or time.time()
    since = now - 60 * rules.window_minutes
    recent = await sums(store, tenant, since, now)
    usual = await sums(store, tenant, since - 25 * HOUR, since - HOUR)
    today = await sums(store, tenant, now - 24 * HOUR, now)
    queued = await long_queues(store, tenant, since)
    agents = sorted({*(whose for whose, each in today.items() if each.total("runs")), *queued})
    return [judge(whose.tenant, whose.agent, recent[whose], usual[whose], rules, queued[whose]) for whose in agents]


def judge(tenant: str, agent: str, recent: Sums, usual: Sums, rules: Monitoring, queued: int = 0) -> AgentSignals:
    stalled = 0 if recent.total("runs") or recent.total("load_test_runs") else queued
    enough, comparable = recent.total("goals") >= rules.min_runs, usual.total("goals") >= rules.min_runs
    refolds = recent.total("refolds")
    retrievals, retrieval_s = (
        sum(recent[name].get(each, 0) for each in _RETRIEVALS) for name in ("calls", "call_seconds")
    )
    usual_spread = max(usual.steps_spread() or 0, _LEAST_SPREAD)
    golden = {
        "goal_rate": _at_least(recent.ratio("goals_met", "goals"), rules.goal_rate, enough),
        "consistency": _at_least(recent["refolds"]["same"] / refolds if refolds else None, rules.consistency, True),
        "tokens_per_goal": _grown(
            recent.ratio("tokens", "goals"),
            usual.ratio("tokens", "goals") if comparable else None,
            rules.tokens_growth,
            enough,
        ),
        "steps_spread": _grown(
            recent.steps_spread(), usual_spread if comparable else None, rules.spread_growth, enough
        ),
    }
    levels = [signal.level for signal in golden.values()]
    colours: tuple[Colour, ...] = ("green", "yellow", "orange")
    contacts = recent.total("first_contacts")
    resolved = max(0.0, recent.total("first_contacts_resolved") - recent.total("first_contacts_reopened"))
    return AgentSignals(
        tenant=tenant,
        agent=agent,
        colour="red" if stalled or "critical" in levels else colours[min(levels.count("off"), 2)],
        runs=int(recent.total("runs")),
        **golden,
        first_contact_resolution=resolved / contacts if contacts else None,
        handoff_rate=recent.ratio("handoffs", "goals"),
        validation_coverage=recent.ratio("checks_ran", "checks_required"),
        retrieval_ms=1000 * retrieval_s / retrievals if retrievals else None,
        stuck_runs=int(recent.total("stuck")),
        stalled_runs=stalled,
        timeouts=int(recent["runs"].get("timeout", 0)),
        p50_s=recent.duration(0.5),
        p99_s=recent.duration(0.99),
    )


def _at_least(value: float | None, floors: tuple[float, float], enough: bool) -> Signal:
    if value is None or not enough:
        return Signal(value, "unknown")
    return Signal(value, "critical" if value < floors[1] else "off" if value < floors[0] else "good")


def _grown(value: float | None, baseline: float | None, growth: tuple[float, float], enough: bool) -> Signal:
    if value is None or not baseline or not enough:
        return Signal(value, "unknown", baseline)
    times = value / baseline
    return Signal(value, "critical" if times > growth[1] else "off" if times > growth[0] else "good", baseline)
