"""What stopping at some checkpoints would have saved and spoiled on recorded runs."""

import json
from collections.abc import Iterable, Mapping
from itertools import accumulate

import numpy as np

from heptad.models.arrays import Flags, Floats
from heptad.models.bundle import unseen
from heptad.models.evaluation import Curve, Evaluation, Figures
from heptad.models.examples import RecordedRun
from heptad.models.splitting import TooLittleData
from heptad.models.termination.features import FEATURES
from heptad.models.termination.model import Terminator, checkpoints

_BINS = 10
_CHARTED_FALSE_STOPS = 0.06


class Checkpoints:
    """Runs as arrays. `rows`, `run` and `later_cost` have an entry for each checkpoint, and the rest for each run."""

    def __init__(self, runs: Iterable[RecordedRun]) -> None:
        rows, later_costs, costs, facts = [], [], [], []
        for run in runs:
            indexes, features = checkpoints(run.messages)
            spent = _spent(run)
            rows.append(features)
            costs.append(spent[-1])
            later_costs += [spent[-1] - spent[index + 1] for index in indexes]
            facts.append((run.mark, run.task, run.set, run.model, run.success, run.weight))
        if not facts:
            raise TooLittleData("Too little data: there are no runs.")
        self.marks, self.tasks, self.sets, self.models, success, weight = zip(*facts, strict=True)
        self.success: Flags = np.array(success, bool)
        self.weight, self.cost = np.array(weight, float), np.array(costs, float)
        self.rows, self.later_cost = np.concatenate(rows), np.array(later_costs, float)
        self.run = np.arange(len(rows)).repeat([len(each) for each in rows])
        self.failed: Flags = ~self.success[self.run]

    def feature(self, name: str) -> Floats:
        return self.rows[:, list(FEATURES).index(name)]

    def highest(self, values: Floats) -> Floats:
        """For each run, over its checkpoints."""
        highest = np.full(len(self.success), -np.inf)
        np.maximum.at(highest, self.run, values)
        return highest

    def outcome(self, stops: Flags, among: Flags | bool = True) -> tuple[float, float]:
        """The share of all cost saved in runs that failed, and the share of successful runs stopped."""
        saved, weight = self.highest(np.where(stops, self.later_cost, -np.inf)), self.weight * among
        return (
            float(weight @ (np.maximum(saved, 0) * ~self.success) / (weight @ self.cost or 1)),
            float(weight @ ((saved >= 0) & self.success) / (weight @ self.success or 1)),
        )

    def figures(self, stops: Flags, among: Flags | bool = True) -> Figures:
        saved, false_stops = self.outcome(stops, among)
        runs, successes = (int((each & among).sum()) for each in (np.ones_like(self.success), self.success))
        return {"runs": runs, "successful": successes, "saved": saved, "false stops": false_stops}


def _spent(run: RecordedRun) -> list[int]:
    """The cost so far, before each message and at the end. A model call costs the messages before it, as JSON."""
    before = accumulate((len(json.dumps(message, ensure_ascii=False)) for message in run.messages), initial=0)
    calls = (size * (message["role"] == "assistant") for message, size in zip(run.messages, before, strict=False))
    return list(accumulate(calls, initial=0))


def evaluate(model: Terminator, runs: Iterable[RecordedRun]) -> Evaluation:
    data = Checkpoints(runs)
    risks, thresholds = model.judge(data.rows)
    known = int((~unseen(data.marks, model.seen)).sum())
    caveat = f"It was trained on {known:,} of them, so this flatters it." if known else "It was trained on none."
    return assess(data, risks, risks > thresholds, caveat)


def assess(data: Checkpoints, risks: Floats, stops: Flags, method: str) -> Evaluation:
    calls, streak = data.feature("calls"), data.feature("same_call_streak") + 1
    methods = {"this model": stops, "cap of 15 calls": calls >= 15, "3 identical calls": streak >= 3}
    reliability, error = _reliability(data, risks)
    saved, false_stops = data.outcome(stops)
    sweeps = {
        "one threshold for the model": [risks > level for level in (1, *np.linspace(0.999, 0.7, 100))],
        "cap on calls": [calls >= cap for cap in range(60, 2, -1)],
        "identical calls": [streak >= times for times in range(20, 1, -1)],
        "this model": [stops],
    }
    return Evaluation(
        "termination",
        f"On {len(data.success):,} runs it saves {saved:.1%} of the cost and stops {false_stops:.1%} of the "
        f"successful runs. Its probabilities are off by {error:.1%} on average. {method}",
        saved,
        {
            "method": {name: data.figures(each) for name, each in methods.items()},
            "set": _by(data, stops, np.array(data.sets)),
            "model": _by(data, stops, np.array(data.models)),
        },
        [
            Curve("Savings against false stops", "successful runs stopped, %", "cost saved, %", _swept(data, sweeps)),
            Curve("Calibration", "predicted to fail", "failed", {"this model": reliability, "ideal": [(0, 0), (1, 1)]}),
        ],
    )


def _by(data: Checkpoints, stops: Flags, groups: Floats) -> dict[str, Figures]:
    return {str(group): data.figures(stops, groups == group) for group in np.unique(groups)}


def _swept(data: Checkpoints, sweeps: Mapping[str, list[Flags]]) -> dict[str, list[tuple[float, float]]]:
    return {
        name: [(100 * bad, 100 * saved) for saved, bad in map(data.outcome, sweep) if bad <= _CHARTED_FALSE_STOPS]
        for name, sweep in sweeps.items()
    }


def _reliability(data: Checkpoints, risks: Floats) -> tuple[list[tuple[float, float]], float]:
    """Predicted against observed failure in each tenth of the scale, and the expected calibration error."""
    bins, weight = np.minimum(risks * _BINS, _BINS - 1).astype(int), data.weight[data.run]
    count, predicted, observed = (np.bincount(bins, weight * each, _BINS) for each in (1, risks, data.failed))
    points = [(float(p / n), float(o / n)) for n, p, o in zip(count, predicted, observed, strict=True) if n]
    return points, float(np.abs(predicted - observed).sum() / (count.sum() or 1))
