"""A row of the table of routes, and what its handler is given."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from heptad.errors import HeptadError, NotFound
from heptad.runtime.deployment import GatewayPlan, Target
from heptad.runtime.keys import Role
from heptad.runtime.operations import LocalOperations
from heptad.runtime.reviews import Reviews
from heptad.runtime.runs import Runs
from heptad.store.store import Store

Rank = Role | Literal["operator"]  # an operator is an admin of the first tenant
RANKS: dict[Rank, int] = {"run": 0, "review": 1, "admin": 2, "operator": 3}
MAX_PAGE = 1000
PageSize = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
PARAMETER = re.compile(r"\{(\w+)\}")


class Query(msgspec.Struct, frozen=True, kw_only=True):
    """What a GET or a DELETE takes, from its query string."""


class Served:
    """What this gateway serves, and from where."""

    def __init__(self, runs: Runs, plan: GatewayPlan) -> None:
        self.runs, self.reviews, self.store, self.plan = runs, Reviews(runs), runs.store, plan
        self.closing = asyncio.Event()

    def target(self, agent: str) -> Target:
        if agent not in self.plan.agents:
            raise NotFound(f"There is no agent {agent[:100]!r} here. The agents are: {', '.join(self.plan.agents)}.")
        return self.plan.agents[agent]


class Caller(LocalOperations):
    """A key's holder. Its methods reach that key's tenant alone."""

    def __init__(self, served: Served, tenant: str, name: str, rank: Rank) -> None:
        super().__init__(served.runs, served.reviews, tenant, name)
        self.rank = rank


@dataclass(slots=True)
class Call:
    served: Served
    caller: Caller
    path: dict[str, str]
    headers: dict[bytes, bytes]

    @property
    def store(self) -> Store:
        return self.served.store

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    @property
    def reach(self) -> str | None:
        """The tenant whose keys and figures the caller may see, or None for all."""
        return None if self.caller.rank == "operator" else self.caller.tenant

    def header(self, name: bytes) -> str | None:
        return self.headers.get(name, b"").decode("latin-1") or None


@dataclass(frozen=True, slots=True)
class Route:
    """The handler gets the call and its decoded `request`, and its docstring goes into the OpenAPI document.

    It returns JSON data of the type `reply`, or else a Starlette `Response` or a `Feed`, of one of the types `media`.
    """

    method: Literal["GET", "POST", "PUT", "DELETE"]
    path: str
    role: Rank | None  # the least that may call it; None needs no key
    handler: Callable[[Call, Any], Awaitable[object]]
    request: type | None
    reply: Any
    media: tuple[str, ...] = ()

    @property
    def has_body(self) -> bool:
        return self.method in ("POST", "PUT")


class Fault(msgspec.Struct, frozen=True):
    code: str
    message: str


class ErrorReply(msgspec.Struct, frozen=True):
    error: Fault


def error_body(error: HeptadError) -> bytes:
    return msgspec.json.encode(ErrorReply(Fault(error.code, str(error))))
