"""Training and checking a model of either kind. Each tree library is imported only when it is needed."""

from collections.abc import Callable, Iterable
from typing import Any

from heptad.core.learned_policy import MAX_FALSE_STOPS, STOP_ABOVE, Kind
from heptad.core.values import Record
from heptad.models.evaluation import Trained


class TrainingOptions(Record, frozen=True, kw_only=True):
    embeddings: str | None = None  # for a router
    stop_above: float = STOP_ABOVE  # this and the next are for a termination model
    max_false_stops: float = MAX_FALSE_STOPS


def train(
    kind: Kind, examples: Iterable[Any], rival: bytes | None, options: TrainingOptions, progress: Callable[[str], None]
) -> Trained:
    """`examples` are decisions for a router, and runs for a termination model. `rival` is the model in service."""
    name = "The model in service"
    if kind == "router":
        from heptad.models.router.model import Router
        from heptad.models.router.training import train_router

        return train_router(list(examples), progress, Router.load(rival, name) if rival else None, options.embeddings)
    from heptad.models.termination.model import Terminator
    from heptad.models.termination.training import train_termination

    in_service = Terminator.load(rival, name) if rival else None
    return train_termination(examples, progress, in_service, options.stop_above, options.max_false_stops)


def check_model(kind: Kind, data: bytes, name: str) -> None:
    """Raises if this version of Heptad could not serve it."""
    from heptad.models.bundle import unpack
    from heptad.models.router import features as router
    from heptad.models.termination import features as termination

    unpack(kind, router.FEATURES if kind == "router" else termination.FEATURES, data, name)
