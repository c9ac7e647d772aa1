"""Reading the tallies. Their size follows time and agents, not runs, so every reading is quick."""

import math
from collections import defaultdict
from typing import NamedTuple

from heptad.observe.counting import BUCKETS, BUCKETS_S
from heptad.store.recording import ALL_TIME, HOUR, MINUTE
from heptad.store.store import Store

MINUTES_KEPT_S = 3 * 86400


class Sums(defaultdict[str, dict[str, float]]):
    """By name, then label."""

    def __init__(self) -> None:
        super().__init__(lambda: defaultdict(float))

    def total(self, name: str) -> float:
        return sum(self[name].values())

    def ratio(self, name: str, per: str) -> float | None:
        return self.total(name) / self.total(per) if self.total(per) else None

    def steps_spread(self) -> float | None:
        """The standard deviation."""
        mean, mean_square = self.ratio("steps", "runs"), self.ratio("steps_squared", "runs")
        return None if mean is None or mean_square is None else math.sqrt(max(0.0, mean_square - mean * mean))

    def duration(self, quantile: float) -> float | None:
        """In seconds, interpolated within a bucket."""
        left = quantile * self.total("duration")
        for bucket, lower, upper in zip(BUCKETS, (0, *BUCKETS_S), (*BUCKETS_S, BUCKETS_S[-1]), strict=True):
            if (inside := self["duration"].get(bucket, 0)) and left <= inside:
                return lower + (upper - lower) * left / inside
            left -= inside
        return None


class Whose(NamedTuple):
    tenant: str
    agent: str
    version: str  # empty unless asked for


async def sums(
    store: Store, tenant: str | None, since: float = 0, until: float = math.inf, by_version: bool = False
) -> dict[Whose, Sums]:
    """Times are seconds since 1970, and are widened to whole minutes, or to hours for over six of them."""
    span_s = ALL_TIME if not since else MINUTE if until - since <= 6 * HOUR else HOUR
    sql = """
        SELECT tenant, agent, CASE WHEN %(by_version)s THEN version ELSE '' END, name, label, sum(value)
        FROM heptad.tallies
        WHERE span_s = %(span_s)s AND tenant = ANY(%(tenants)s) AND at > %(since)s::int8 AND at <= %(until)s::int8
        GROUP BY 1, 2, 3, 4, 5
    """
    wanted = {"span_s": span_s, "since": int(since) - max(span_s, 1), "until": int(min(until, 2**62))}
    found: dict[Whose, Sums] = defaultdict(Sums)
    wanted_of = {"tenants": [tenant] if tenant else await tenants(store), "by_version": by_version}
    for *whose, name, label, value in await store.archive.query(sql, wanted | wanted_of):
        found[Whose(*whose)][name][label] = value
    return found


async def series(store: Store, tenant: str, agent: str | None, since: float, until: float) -> dict[int, Sums]:
    """By the start of each minute, or of each hour for over six of them. Spans with no run are there too."""
    span_s = MINUTE if until - since <= 6 * HOUR else HOUR
    found = {at: Sums() for at in range(int(since) // span_s * span_s, int(until) + 1, span_s)}
    sql = """
        SELECT at, name, label, sum(value) FROM heptad.tallies
        WHERE (span_s, tenant) = (%s, %s) AND at BETWEEN %s AND %s AND agent = coalesce(%s, agent)
          AND name NOT LIKE 'call%%'
        GROUP BY 1, 2, 3
    """
    for at, name, label, value in await store.archive.query(sql, [span_s, tenant, min(found), max(found), agent]):
        found[at][name][label] = value
    return found


async def tenants(store: Store) -> list[str]:
    return [
        name for (name,) in await store.archive.query("SELECT DISTINCT tenant FROM heptad.tallies WHERE span_s = 0")
    ]
