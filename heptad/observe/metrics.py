"""Every metric, gathered once for both the gateway's /metrics and Ray's exporter."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from heptad.core.monitoring import Monitoring
from heptad.errors import Unavailable
from heptad.observe.counting import BUCKETS, TALLIES
from heptad.observe.live import loads, tool_states
from heptad.observe.signals import AgentSignals, signals
from heptad.observe.tallies import Sums, sums
from heptad.store.store import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_COLOURS = ("green", "yellow", "orange", "red")
_DURATION = "heptad_run_duration_seconds"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float
    help: str


async def gather(store: Store, rules: Monitoring, tenant: str | None) -> list[Sample]:
    """With no tenant: every tenant's, and those of the whole runtime."""
    by_tenant, unarchived = await loads(store)
    samples = []
    for name, load in by_tenant.items():
        if tenant in (None, name):
            samples += [
                Sample("heptad_queued_runs", {"tenant": name}, load.queued, "Accepted runs that have not begun"),
                Sample("heptad_live_runs", {"tenant": name}, load.live, "Runs not yet archived"),
                Sample("heptad_open_reviews", {"tenant": name}, load.reviews, "Questions that wait for a person"),
            ]
    archive_up = False
    with suppress(Unavailable):
        for whose, totals in (await sums(store, tenant, by_version=True)).items():
            samples += _counters(whose._asdict(), totals)
        for each in await signals(store, rules, tenant):
            samples += _signals(each)
        archive_up = True
    samples.append(Sample("heptad_archive_up", {}, archive_up, "Whether PostgreSQL answers"))
    if tenant is None:
        samples.append(Sample("heptad_unarchived_runs", {}, unarchived, "Ended runs that wait for the archiver"))
        for tool in await tool_states(store):
            labels = {"app": tool.app, "agent": tool.agent, "tool": tool.tool}
            samples.append(Sample("heptad_breaker_open", labels, tool.breaker_open, "Whether a tool's breaker is open"))
    return samples


def as_prometheus_text(samples: Iterable[Sample]) -> str:
    families: dict[str, list[Sample]] = defaultdict(list)
    for sample in samples:
        families[_DURATION if sample.name.startswith(_DURATION) else sample.name].append(sample)
    lines = []
    for family, members in families.items():
        kind = "histogram" if family == _DURATION else "counter" if family.endswith("_total") else "gauge"
        lines += [f"# HELP {family} {members[0].help}", f"# TYPE {family} {kind}"]
        for name, labels, value, _ in members:
            pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
            lines.append(f"{name}{{{pairs}}} {float(value)!r}")
    return "\n".join([*lines, ""])


def _counters(whose: dict[str, str], totals: Sums) -> Iterator[Sample]:
    for name, (meaning, label) in TALLIES.items():
        if not name.startswith("duration"):
            for text, value in (totals[name] or ({} if label else {"": 0.0})).items():
                yield Sample(f"heptad_{name}_total", whose | {label: text} if label else whose, value, meaning)
    meaning = TALLIES["duration_seconds"][0]
    for bucket, within in zip(BUCKETS, accumulate(totals["duration"][each] for each in BUCKETS), strict=True):
        yield Sample(f"{_DURATION}_bucket", whose | {"le": bucket}, within, meaning)
    yield Sample(f"{_DURATION}_sum", whose, totals.total("duration_seconds"), meaning)
    yield Sample(f"{_DURATION}_count", whose, totals.total("duration"), meaning)


def _signals(each: AgentSignals) -> Iterator[Sample]:
    for name, value, meaning in (
        ("signal_colour", _COLOURS.index(each.colour), "0 is green, 1 yellow, 2 orange and 3 red"),
        ("goal_rate", each.goal_rate.value, "Succeeded runs, of those not cancelled"),
        ("state_consistency", each.consistency.value, "Sampled journals that fold to their owner's state"),
        ("tokens_per_goal", each.tokens_per_goal.value, "Mean tokens of a run"),
        ("steps_spread", each.steps_spread.value, "Standard deviation of a run's steps"),
        ("first_contact_resolution", each.first_contact_resolution, "First messages that settled the matter"),
        ("handoff_rate", each.handoff_rate, "Runs that passed the user to a person"),
        ("validation_coverage", each.validation_coverage, "Required checks that gave a verdict"),
    ):
        labels = {"tenant": each.tenant, "agent": each.agent}
        yield Sample(f"heptad_{name}", labels, float("nan") if value is None else value, meaning)
