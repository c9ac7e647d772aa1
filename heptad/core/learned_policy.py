"""How an agent uses the learned models, and which of them are in service."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta

from heptad.core.values import Record

Kind = Literal["router", "termination"]
Share = Annotated[float, Meta(ge=0, le=1)]
STOP_ABOVE = 0.92
FIRST_STEP = 3
MAX_FALSE_STOPS = 0.02
EVERY_AGENT = "*"


class Routing(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which tools the model is shown, where there are many. Tools are named by shell patterns."""

    above: Annotated[int, Meta(ge=1)] | None = 12  # so many or fewer are offered whole; with None, any number is
    offer: Annotated[int, Meta(ge=1, le=40)] = 3  # from each ranking
    always: tuple[str, ...] = ()
    tree: dict[str, tuple[str, ...]] = {}  # tools by "domain.action.object", in place of their own `route`


class Termination(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What follows from the termination model's score, once a model is in service."""

    enabled: bool = True
    first_step: Annotated[int, Meta(ge=FIRST_STEP)] = FIRST_STEP  # training sees none earlier
    stop_above: Share | None = None  # it can only raise the threshold that training set
    review: bool = False  # ask a person from `ask_above`
    ask_above: Share = 0.75
    exempt: Share = 0.05  # of runs, which go on whatever their score, so that training sees how such runs end


class ModelInService(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: Kind
    version: int
    tenant: str = "default"
    agent: str = EVERY_AGENT
    replaced: tuple[int, ...] = ()  # the versions to roll back to, the latest last


def version_in_service(models: Iterable[ModelInService], kind: Kind, tenant: str, agent: str) -> int | None:
    """An agent's own model goes before the one for every agent."""
    versions = {model.agent: model.version for model in models if model.kind == kind and model.tenant == tenant}
    return versions.get(agent) or versions.get(EVERY_AGENT)
