"""Simulated releases: traffic is drawn from known rates, and judged as the archiver judges it."""

import random

import pytest
from msgspec.structs import replace
from numpy.random import default_rng

from heptad.core import evidence
from heptad.core.releases import Pace, Period, Release, Side

HOUR = 3600
SIGNALS = ("failures", "hand-offs", "repeated questions", "bad feedback")


def side(version):
    return Side(version=version, code=version, deployment=version, definition=version, family=(version,))


def shadowed():
    sides = {"old": side("1"), "new": side("2"), "guarded_definition": "2"}
    return Release(
        app="a", agent="a", pace=Pace(), stage="shadow", share=0, reason="", started_at=0, step_at=0, **sides
    )


def plus(rates, runs, chance, dice):
    bad = {signal: int(dice.binomial(runs, chance if signal == "failures" else 0.05)) for signal in SIGNALS}
    return {s: (rates.get(s, (0, 0))[0] + bad[s], rates.get(s, (0, 0))[1] + runs) for s in SIGNALS}


def simulate(seed, old_rate, new_rate, runs_per_look=200, looks_per_hour=4):
    """The rates are functions of the hour."""
    dice, totals, now = default_rng(seed), Period(), 0
    release = evidence.advance(shadowed(), totals, 0, "")
    while release.staged:
        now += HOUR / looks_per_hour
        moved = int(dice.binomial(runs_per_look, release.share / 100))
        totals = Period(
            plus(totals.old, runs_per_look - moved, old_rate(now / HOUR), dice),
            plus(totals.new, moved, new_rate(now / HOUR), dice),
        )
        before, release = release, evidence.review(release, totals, now)
    return release.stage, before.share, now / HOUR


@pytest.mark.parametrize("rate", [0.02, 0.3])
def test_an_equal_version_is_seldom_rolled_back(rate):
    ends = [simulate(seed, lambda _: rate, lambda _: rate, looks_per_hour=1, runs_per_look=800) for seed in range(60)]
    assert sum(stage == "rolled_back" for stage, *_ in ends) / len(ends) < 0.05


def test_a_worse_version_is_rolled_back_while_its_share_is_small():
    ends = [simulate(seed, lambda _: 0.05, lambda _: 0.15) for seed in range(20)]
    assert {stage for stage, *_ in ends} == {"rolled_back"}
    assert max(share for _, share, _ in ends) <= 16


def test_an_outage_late_in_the_release_counts_against_neither():
    def rate(hour):
        return 0.6 if 56 < hour < 62 else 0.02

    assert simulate(1, rate, rate)[0] == "complete"


def test_the_default_pace_is_a_day_at_one_per_cent_and_then_five_points_each_two_hours():
    assert simulate(1, lambda _: 0.02, lambda _: 0.02) == ("complete", 96, 24 + 19 * 2)


def test_a_step_waits_for_enough_runs():
    release = evidence.advance(shadowed(), Period(), 0, "")
    assert evidence.review(release, Period({"failures": (0, 900)}, {"failures": (0, 9)}), 100 * HOUR) == release


@pytest.mark.parametrize(
    ("days", "old", "new", "stage"),
    [(7, 0, 4, "signal_routing"), (6, 0, 0, "shadow"), (7, 0, 5, "shadow"), (7, 100, 104, "signal_routing")],
)
def test_the_shadow_stage_allows_for_the_old_versions_own_variation(days, old, new, stage):
    totals = Period({evidence.SHADOW: (old, 1000)}, {evidence.SHADOW: (new, 1000)})
    assert evidence.review(shadowed(), totals, days * 24 * HOUR).stage == stage


def test_a_conversation_that_has_moved_stays_moved():
    keys = [random.Random(seed).randbytes(8).hex() for seed in range(2000)]
    moved = [
        {key for key in keys if replace(shadowed(), share=n).side_for(key).version == "2"} for n in (0, 1, 51, 100)
    ]
    assert moved[0] < moved[1] < moved[2] < moved[3]
    assert [round(len(each) / 200) for each in moved] == [0, 0, 5, 10]
