"""How an agent uses the learned models, and which of them are in service."""

from typing import Literal

from heptad.core.values import Record


class Routing(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Termination(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class ModelInService(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    kind: Literal["router", "termination"]
    version: int
    tenant: str = "default"
    agent: str = "*"
