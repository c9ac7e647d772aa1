"""Training the termination model. Its calibration and threshold come from tasks that the trees did not see."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np
import xgboost

from heptad.core.learned_policy import FIRST_STEP, MAX_FALSE_STOPS, STOP_ABOVE
from heptad.models.arrays import Flags, Floats
from heptad.models.bundle import marks, unseen
from heptad.models.evaluation import Figures, Trained
from heptad.models.examples import RecordedRun
from heptad.models.splitting import FOLDS, TooLittleData, folds_of, require
from heptad.models.termination.features import FEATURES
from heptad.models.termination.model import Policy, Terminator, margins_of, sigmoid
from heptad.models.termination.scoring import Checkpoints, assess

_MARGIN = 2.0  # standard errors by which false stops must stay below their limit, so that it holds on new tasks
_MIN_SUCCESSES = 50
_MIN_JUDGED = 10
_MIN_COMPARED = 50
_STAKES = 0.9
_ROUNDS = 250
_PARAMETERS = {
    "objective": "binary:logistic",
    "base_score": 0.5,
    "nthread": 1,
    "max_depth": 4,
    "eta": 0.08,
    "subsample": 0.7,
    "colsample_bytree": 0.5,
    "max_bin": 64,
    "monotone_constraints": tuple(FEATURES.values()),
}


def train_termination(
    runs: Iterable[RecordedRun],
    progress: Callable[[str], None],
    rival: Terminator | None = None,
    stop_above: float = STOP_ABOVE,
    max_false_stops: float = MAX_FALSE_STOPS,
) -> Trained:
    data = Checkpoints(runs)
    _check(data, max_false_stops)
    folds = folds_of(data.tasks)
    progress(f"Training on {len(folds):,} runs of {len(set(data.tasks)):,} tasks")
    margins, risks, stops = np.zeros(len(data.run)), np.zeros(len(data.run)), np.zeros(len(data.run), bool)
    for fold in range(FOLDS):
        held = folds[data.run] == fold
        margins[held] = margins_of(_trees(data, ~held), data.rows[held])
    for fold in range(FOLDS):  # the figures must not come from the runs that set the threshold, either
        held, policy = folds[data.run] == fold, _policy(data, margins, folds != fold, stop_above, max_false_stops)
        risks[held] = policy.risks(margins[held])
        stops[held] = risks[held] > policy.thresholds(data.rows[held])
    trees = _trees(data, np.ones(len(data.run), bool))
    model = Terminator(trees, _policy(data, margins, folds >= 0, stop_above, max_false_stops), marks(data.marks))

    evaluation = assess(data, risks, stops, "Each run was judged by a model that had not seen its task.")
    objection, compared = _against(data, stops, rival, max_false_stops)
    names, gains = list(FEATURES), trees.get_score(importance_type="total_gain")
    importance = {names[int(key[1:])]: float(np.sum(gain)) for key, gain in gains.items()}
    tables = evaluation.tables | ({"runs new to both": compared} if compared else {})
    return Trained(
        model.dump(), msgspec.structs.replace(evaluation, tables=tables, importance=importance, objection=objection)
    )


def _check(data: Checkpoints, limit: float) -> None:
    if data.success.all() or not data.success.any():
        outcome = "succeeded" if data.success.any() else "failed"
        raise TooLittleData(f"All {len(data.success)} runs {outcome}. Training needs runs of both outcomes.")
    needed = max(_MIN_SUCCESSES, round(1 / limit))  # with fewer, one run is more than the limit
    require(int(data.success.sum()), needed, "successful runs")
    for outcome, among in (("failed", data.failed), ("successful", ~data.failed)):
        require(len(set(data.run[among])), _MIN_JUDGED, f"{outcome} runs with {FIRST_STEP} or more calls")


def _trees(data: Checkpoints, among: Flags) -> xgboost.Booster:
    if not among.any():
        raise TooLittleData(f"Too little data: too few tasks have runs with {FIRST_STEP} or more calls.")
    stakes = data.feature("context_size")[among] ** _STAKES  # the trees attend most to where going on costs most
    weight = data.weight[data.run][among] * stakes / stakes.mean()
    matrix = xgboost.DMatrix(data.rows[among], data.failed[among], weight=weight, nthread=1)
    leaf = min(20, max(1, among.sum() / 200))
    return xgboost.train(_PARAMETERS | {"min_child_weight": leaf}, matrix, _ROUNDS)


def _policy(data: Checkpoints, margins: Floats, runs: Flags, floor: float, limit: float) -> Policy:
    among = runs[data.run]
    policy = Policy(*_platt(margins[among], data.failed[among], data.weight[data.run][among]), floor, 0.0)
    worth = data.highest(np.where(policy.risks(margins) > floor, policy.worth(margins, data.rows), -np.inf))
    good = runs & data.success
    tasks = np.unique(np.array(data.tasks)[good], return_inverse=True)[1]
    worth, weight = worth[good], data.weight[good] / data.weight[good].sum()
    task_shares, stopped, squares = np.bincount(tasks, weight), np.zeros(tasks.max() + 1), 0.0
    for run in np.argsort(-worth)[: np.isfinite(worth).sum()]:
        stopped[tasks[run]] += weight[run]
        rate, squares = stopped.sum(), squares + weight[run] ** 2
        variance = max(squares, ((stopped - rate * task_shares) ** 2).sum())  # runs of one task go wrong together
        if rate + _MARGIN * variance**0.5 > limit:
            return policy._replace(bar=float(worth[run]) + 1e-6)
    return policy


def _platt(margins: Floats, failed: Flags, weight: Floats) -> tuple[float, float]:
    """The slope and intercept that make margins into probabilities, by Newton's method with a pull toward 0."""
    inputs, line = np.column_stack((margins, np.ones(len(margins)))), np.zeros(2)
    for _ in range(25):
        risks = sigmoid(inputs @ line)
        curvature = (inputs.T * weight * risks * (1 - risks)) @ inputs + np.eye(2)
        line -= np.linalg.solve(curvature, inputs.T @ (weight * (risks - failed)) + line)
    return max(float(line[0]), 0.0), float(line[1])


def _against(
    data: Checkpoints, stops: Flags, rival: Terminator | None, limit: float
) -> tuple[str | None, dict[str, Figures]]:
    """Why it should not replace what is in service, if it should not; and the figures of both."""
    saved, false_stops = data.outcome(stops)
    if false_stops > limit:
        return f"it stops {false_stops:.1%} of successful runs, and the limit is {100 * limit:g}%.", {}
    if not saved:
        return "it saves nothing.", {}
    if rival is None:
        return None, {}
    new = unseen(data.marks, rival.seen)
    if new.sum() < _MIN_COMPARED:
        return f"only {new.sum()} runs are new to the model in service; comparing them takes {_MIN_COMPARED}.", {}
    its_stops = np.greater(*rival.judge(data.rows))
    (ours, _), (theirs, its_false_stops) = data.outcome(stops, new), data.outcome(its_stops, new)
    compared = {"this model": data.figures(stops, new), "in service": data.figures(its_stops, new)}
    if ours > theirs or its_false_stops > limit:
        return None, compared
    return f"it saves {ours:.1%} where the model in service saves {theirs:.1%}.", compared
