"""Whether a staged release has earned its next step, or must be rolled back."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from heptad.core.releases import Period, Rate, Rates, Release

SHADOW = "differing decisions"
_Z = 3.0  # the evidence is looked at again and again, for several signals
_FEWEST_JUDGED = 20


def review(release: Release, totals: Period, now: float) -> Release:
    """`totals` are both versions' rates for all time."""
    step, pace, hours = current_step(release, totals), release.pace, (now - release.step_at) / 3600
    if release.stage == "shadow":
        old, new = step.old.get(SHADOW, (0, 0)), step.new.get(SHADOW, (0, 0))
        if hours < pace.shadow_hours or min(old[1], new[1]) < pace.shadow_min_decisions:
            return release
        excess = new[0] / new[1] - old[0] / old[1]
        if excess >= pace.shadow_margin:
            return replace(release, reason="Too many of its decisions differ. If that is meant, advance it by hand.")
        return advance(
            release, totals, now, f"{max(0.0, excess):.2%} of decisions differed, beyond the old version's own."
        )
    for signal in sorted(step.new.keys() - {SHADOW}):
        if finding := _worse(signal, (*release.steps, step), pace.margin):
            return roll_back(release, now, finding)
    due = hours >= (pace.signal_routing_hours if release.stage == "signal_routing" else pace.step_hours)
    if due and max((runs for _, runs in step.new.values()), default=0) >= pace.min_runs:
        return advance(release, totals, now, f"Its signals held at {release.share}%.")
    return release


def current_step(release: Release, totals: Period) -> Period:
    return Period(_since(release.totals.old, totals.old), _since(release.totals.new, totals.new))


def advance(release: Release, totals: Period, now: float, reason: str) -> Release:
    moved = replace(release, reason=reason, step_at=now, totals=totals)
    if release.stage == "shadow":
        moved = replace(moved, stage="signal_routing", share=release.pace.first_share)
    else:
        share, steps = (
            min(100, release.share + release.pace.step_points),
            (*release.steps, current_step(release, totals)),
        )
        moved = replace(moved, stage="handover", share=share, steps=steps)
    return replace(moved, stage="complete") if moved.share == 100 else moved


def roll_back(release: Release, now: float, reason: str) -> Release:
    return replace(release, stage="rolled_back", share=0, reason=reason, step_at=now)


def _since(before: Rates, after: Rates) -> Rates:
    found = {}
    for signal, (bad, runs) in after.items():
        bad_before, runs_before = before.get(signal, (0, 0))
        if (count := runs - runs_before) > 0:
            found[signal] = (min(count, max(0, bad - bad_before)), count)  # feedback can be changed or erased
    return found


def _worse(signal: str, steps: Sequence[Period], margin: float) -> str | None:
    """The versions are compared within each step, so that a bad hour counts against both whatever their shares.

    Steps are pooled with Mantel-Haenszel weights, and the difference gets Newcombe's interval.
    """
    pairs = [(step.old[signal], step.new[signal]) for step in steps if signal in step.old and signal in step.new]
    if sum(new[1] for _, new in pairs) < _FEWEST_JUDGED:
        return None
    weights = [old[1] * new[1] / (old[1] + new[1]) for old, new in pairs]
    old_rate, _, old_most = _pooled([old for old, _ in pairs], weights)
    new_rate, new_least, _ = _pooled([new for _, new in pairs], weights)
    if new_rate - old_rate - math.hypot(new_rate - new_least, old_most - old_rate) <= margin:
        return None
    return f"Its rate of {signal} was {new_rate:.1%}, against the old version's {old_rate:.1%}."


def _pooled(rates: Sequence[Rate], weights: Sequence[float]) -> tuple[float, float, float]:
    """The rate, with the bounds of Wilson's interval."""
    parts = [(weight / sum(weights), bad, runs) for weight, (bad, runs) in zip(weights, rates, strict=True)]
    rate = min(1.0, sum(part * bad / runs for part, bad, runs in parts))
    width = _Z**2 * sum(part**2 / runs for part, _, runs in parts)
    middle, reach = rate + width / 2, math.sqrt(width * rate * (1 - rate) + width**2 / 4)
    return rate, (middle - reach) / (1 + width), (middle + reach) / (1 + width)
