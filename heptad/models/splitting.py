"""Splitting examples by task, so that variations of one task never stand on both sides."""

from collections.abc import Sequence

import numpy as np

from heptad.core.values import digest
from heptad.errors import BadRequest
from heptad.models.arrays import Ints

FOLDS = 5
_MIN_TASKS = 10


class TooLittleData(BadRequest):
    code = "too_little_data"


def folds_of(tasks: Sequence[str]) -> Ints:
    """Each example's fold. Tasks are dealt out in the order of their hashes, so no fold is empty."""
    distinct = sorted(set(tasks), key=digest)
    require(len(distinct), _MIN_TASKS, "different tasks")
    fold = {task: at % FOLDS for at, task in enumerate(distinct)}
    return np.array([fold[task] for task in tasks], np.int64)


def require(count: int, least: int, what: str) -> None:
    if count < least:
        raise TooLittleData(f"Too little data: training needs at least {least} {what}, and there are {count}.")
