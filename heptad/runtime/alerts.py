"""Alerts: each is announced by webhook when it begins and when it ends, with a probe of what is up."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import suppress

import aiohttp
import msgspec

from heptad.core.config import Config
from heptad.core.monitoring import Monitoring
from heptad.core.values import Json
from heptad.errors import Unavailable
from heptad.observe.live import loads, tool_states
from heptad.observe.signals import AgentSignals, signals
from heptad.observe.tallies import Whose, sums
from heptad.runtime.webhooks import post_signed
from heptad.store.store import Store

log = logging.getLogger(__name__)

_OPERATOR = "default"  # the tenant that is told about the runtime itself


class Alert(msgspec.Struct, kw_only=True):
    tenant: str
    agent: str
    name: str
    message: str
    since: float = 0.0
    ended: bool = False
    announced: bool = False

    @property
    def key(self) -> str:
        return f"{self.tenant}:{self.agent}:{self.name}"


async def firing_alerts(store: Store, tenant: str) -> list[Alert]:
    return [alert for alert in await _known(store) if alert.tenant == tenant and not alert.ended]


async def _known(store: Store) -> list[Alert]:
    texts = await store.partitions[0].call({"op": "values", "table": "alerts"})
    return sorted((msgspec.json.decode(text, type=Alert) for text in texts), key=lambda alert: alert.since)


async def check_alerts(store: Store, config: Config) -> None:
    """They are kept in Redis, so that one can say that PostgreSQL is down."""
    known, archive_up = {alert.key: alert for alert in await _known(store)}, True
    try:
        judged = await signals(store, config.monitoring, None)
        firing = {alert.key: alert for each in judged for alert in _alerts(each, config.monitoring)}
        for key, alert in list(firing.items()):
            is_new = key not in known or known[key].ended
            if alert.name == "goal_rate" and is_new and not await _has_lasted(store, config.monitoring, alert):
                del firing[key]
    except Unavailable:
        message = "PostgreSQL cannot be reached. Runs go on, and stay in Redis until it is back."
        down, archive_up = Alert(tenant=_OPERATOR, agent="", name="archive_down", message=message), False
        firing = {key: alert for key, alert in known.items() if not alert.ended} | {down.key: down}
    for key, alert in firing.items():
        if key not in known or known[key].ended:
            known[key], alert.since = alert, time.time()
            log.warning("Alert: %s", alert.message)
    for key, alert in known.items():
        if key not in firing and not alert.ended:
            alert.ended, alert.announced = True, False
    if news := [alert for alert in known.values() if not alert.announced]:
        health = await _probe(store, archive_up)
        await asyncio.gather(*(_announce(store, config, alert, health) for alert in news))


async def _has_lasted(store: Store, rules: Monitoring, alert: Alert) -> bool:
    """One burst of failures spoils the window's mean. So the rate must have been off that long ago, and be off now."""
    if not rules.goal_rate_minutes:
        return True
    now = time.time()
    then = now - 60 * (rules.goal_rate_minutes + 1)  # tallies are by the minute, and this one's has wholly passed
    for since, until in ((then - 60 * (rules.window_minutes - 1), then), (now - 60, now)):
        tallied = await sums(store, alert.tenant, since, until)
        rate = tallied[Whose(alert.tenant, alert.agent, "")].ratio("goals_met", "goals")
        if rate is None or rate >= rules.goal_rate[0]:
            return False
    return True


def _alerts(each: AgentSignals, rules: Monitoring) -> Iterator[Alert]:
    coverage, retrieval_ms = each.validation_coverage, each.retrieval_ms or 0
    for name, fires, finding in (
        ("goal_rate", each.goal_rate.level in ("off", "critical"), f"its goal rate is {each.goal_rate.value or 0:.1%}"),
        ("consistency", each.consistency.level == "critical", "journals do not fold to the state that their runs had"),
        (
            "validation_coverage",
            coverage is not None and coverage < rules.validation_coverage,
            f"only {coverage or 0:.1%} of its required checks gave a verdict",
        ),
        ("stuck", each.stuck_runs, f"{each.stuck_runs} runs kept calling one tool with nothing changing"),
        ("stalled", each.stalled_runs, f"no run has ended, and {each.stalled_runs} wait in the queue"),
        ("slow_retrieval", retrieval_ms > rules.retrieval_ms, f"retrieval takes {retrieval_ms:.0f} ms"),
        ("timeout", each.timeouts, f"{each.timeouts} runs timed out"),
    ):
        if fires:
            message = f"{each.agent}, over the last {rules.window_minutes} minutes: {finding}."
            yield Alert(tenant=each.tenant, agent=each.agent, name=name, message=message)


async def _probe(store: Store, archive_up: bool) -> Json:
    _, unarchived = await loads(store)
    health: Json = {"redis": True, "postgres": archive_up, "unarchived_runs": unarchived}
    with suppress(Unavailable):
        health["open_breakers"] = [(tool.agent, tool.tool) for tool in await tool_states(store) if tool.breaker_open]
    return health


async def _announce(store: Store, config: Config, alert: Alert, health: Json) -> None:
    kind = "alert.resolved" if alert.ended else "alert.firing"
    told = {"agent": alert.agent, "name": alert.name, "message": alert.message, "since": alert.since}
    breakers = [tool for agent, tool in health.get("open_breakers", ()) if agent == alert.agent]
    body = {"type": kind, "tenant": alert.tenant, "alert": told, "health": health | {"open_breakers": breakers}}
    message_id = f"{kind}.{alert.name}.{int(1000 * alert.since)}.{alert.agent.encode().hex()}"
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=5), trust_env=True) as session:
        hooks = [hook for hook in config.webhooks if hook.tenant == alert.tenant]
        sent = await asyncio.gather(
            *(post_signed(session, hook, message_id, msgspec.json.encode(body)) for hook in hooks)
        )
    alert.announced = all(sent)
    if alert.announced and alert.ended:
        await store.everywhere({"op": "remove", "table": "alerts", "key": alert.key})
    else:
        await store.put("alerts", alert.key, alert)
