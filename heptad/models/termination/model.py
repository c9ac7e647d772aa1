"""The termination model: XGBoost's margin, calibrated, and the threshold above which a run stops."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xgboost
from numpy.typing import NDArray

from heptad.core.learned_policy import FIRST_STEP
from heptad.core.values import Message
from heptad.models.arrays import Floats
from heptad.models.bundle import Bundle, pack, unpack
from heptad.models.termination.features import FEATURES, Watch

CONTEXT_SIZE = list(FEATURES).index("context_size")


class Policy(NamedTuple):
    """A stop saves more as the context grows, so a small context needs more certainty than `floor`."""

    slope: float
    intercept: float
    floor: float
    bar: float  # the least `worth` for a stop

    def risks(self, margins: Floats) -> Floats:
        return sigmoid(self.slope * margins + self.intercept)

    def worth(self, margins: Floats, rows: Floats) -> Floats:
        """The log of the odds of failure times the cost of one more model call."""
        return np.asarray(self.slope * margins + self.intercept + np.log1p(rows[:, CONTEXT_SIZE], dtype=float))

    def thresholds(self, rows: Floats) -> Floats:
        return np.maximum(self.floor, sigmoid(self.bar - np.log1p(rows[:, CONTEXT_SIZE], dtype=float)))


class Terminator:
    def __init__(self, trees: xgboost.Booster, policy: Policy, seen: NDArray[np.uint64]) -> None:
        self.trees, self.policy, self.seen = trees, policy, seen

    @classmethod
    def load(cls, data: bytes, name: str) -> "Terminator":
        bundle = unpack("termination", FEATURES, data, name)
        trees = xgboost.Booster({"nthread": 1}, model_file=bytearray(bundle.trees))
        return cls(trees, Policy(**bundle.settings), bundle.arrays["seen"])

    def dump(self) -> bytes:
        bundle = Bundle(self.policy._asdict(), bytes(self.trees.save_raw("ubj")), {"seen": self.seen})
        return pack("termination", FEATURES, bundle)

    def judge(self, rows: Floats) -> tuple[Floats, Floats]:
        """The probability that each run will fail, and the threshold above which it stops."""
        return self.policy.risks(margins_of(self.trees, rows)), self.policy.thresholds(rows)

    def stop_at(self, messages: Iterable[Message]) -> int | None:
        indexes, rows = checkpoints(messages)
        risks, thresholds = self.judge(rows)
        return next((index for index, stop in zip(indexes, risks > thresholds, strict=True) if stop), None)


def checkpoints(messages: Iterable[Message]) -> tuple[list[int], Floats]:
    """The replies after which the model is consulted, each with the features of the run up to and including it."""
    watch, indexes, rows = Watch(), [], []
    for index, message in enumerate(messages):
        watch.read(message)
        if message["role"] == "assistant" and watch.calls_in_reply and watch.calls >= FIRST_STEP:
            indexes.append(index)
            rows.append(watch.row())
    return indexes, np.array(rows, np.float32).reshape(-1, len(FEATURES))


def margins_of(trees: xgboost.Booster, rows: Floats) -> Floats:
    if not len(rows):
        return np.zeros(0)
    return np.asarray(trees.inplace_predict(rows, predict_type="margin", validate_features=False), float)


def sigmoid(values: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(values / 2))
