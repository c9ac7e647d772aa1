"""Heptad keeps its promises through thousands of schedules, and the simulator notices when it is made not to."""

import pytest

from heptad.core.state import Step
from heptad.store import partition
from simulation.schedule import FAULT_RATES, Schedule
from simulation.simulator import Simulator

SCHEDULES = 2000
SEARCHED = 4000  # at most, for a fault that was put in on purpose
ONCE_BROKEN = (2428, 4820, 11713, 67698)

# The line of the Redis script that is taken out, and the promise that must then be found broken.
FENCES = {
    "owner": ("if token ~= op.token then return false end -- the owner fence", "every run ends"),
    "version": ("if version ~= op.base then return version == op.version end", "no effect without a durable entry"),
    "pending": ("if tonumber(effect) ~= op.call or outcome or given_up then return false end", "no write twice"),
    "claim": ("if claimant then return claimant == op.claimant end", "no write twice"),
    "lease": ("if token ~= op.token then return false end -- the lease fence", "a replaced owner starts no effect"),
    "veto": ("call('HSET', key, 'outcome', op.veto)", "no write twice"),
    "review": ("if not close_review(op.run, op.position) then return false end", "a review is decided once"),
    "admission": ("if earlier then return earlier end", "nothing is left behind"),
    "archive": ("if reviews == '0' and not owner then", "one result per call"),
}


def without(line):
    assert partition.script().count(line) == 1
    return partition.script().replace(line, "do" if line.endswith("then") else "")


def test_no_schedule_breaks_a_promise():
    for finding in Simulator().findings((*range(SCHEDULES), *ONCE_BROKEN)):
        pytest.fail(str(finding))


@pytest.mark.parametrize("fence", FENCES)
def test_a_removed_fence_is_caught_and_its_seed_shows_the_same_failure_again(fence):
    line, promise = FENCES[fence]
    findings = Simulator(without(line)).findings(range(SEARCHED))
    finding = next(each for each in findings if each.broken.startswith(promise))

    assert list(Simulator(without(line)).findings([finding.seed])) == [finding]
    assert not list(Simulator().findings([finding.seed]))


def test_a_core_that_retries_an_uncertain_write_is_caught(monkeypatch):
    monkeypatch.setattr(Step, "in_doubt", False)
    assert any(each.broken.startswith("no write twice") for each in Simulator().findings(range(SEARCHED)))


def test_every_kind_of_fault_strikes():
    simulator, schedules = Simulator(), [Schedule(seed, tracing=True) for seed in range(200)]
    for schedule in schedules:
        simulator.play(schedule)
    struck = {line.partition("FAULT: ")[2] for schedule in schedules for line in schedule.trace if "FAULT: " in line}
    assert struck == FAULT_RATES.keys()
