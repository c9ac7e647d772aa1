"""The central configuration: one versioned document of policies, changed while runs go on."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta

from heptad.core.definition import Count, Handler, Limits, Positive
from heptad.core.learned_policy import ModelInService
from heptad.core.memory_policy import Memory
from heptad.core.monitoring import Monitoring
from heptad.core.redaction import Redaction
from heptad.core.releases import Release
from heptad.core.tenancy import InputGuard, Quota, TenantName
from heptad.core.values import Json, Record

R = TypeVar("R", bound=Record)


class ToolPolicy(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A tool's limits and breaker, across all its replicas."""

    rate_per_s: Positive | None = None
    quota_per_day: Count | None = None
    breaker_timeouts: Count = 3  # in a row
    breaker_failure_rate: Annotated[float, Meta(gt=0, le=1)] = 0.05
    breaker_min_calls: Count = 100
    breaker_window_s: Positive = 60.0
    breaker_open_s: Positive = 5.0  # until the next probe
    degrade: tuple[Literal["review", "throttle"], ...] = ()
    throttle_per_s: Positive = 1.0
    minutes_ttl_s: Positive = 60.0  # how stale a result may be, by the tool's freshness
    hours_ttl_s: Positive = 3600.0


class LimitRule(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: str = "*"
    task: str = "*"
    set: Json  # fields of Limits


class ToolRule(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: str = "*"
    tool: str = "*"
    set: Json  # fields of ToolPolicy


class MemoryRule(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    agent: str = "*"
    set: Json  # fields of Memory, for agents that have one


class Frozen(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An agent that takes none of this tenant's runs until a person approves the review of run `notice`."""

    tenant: str
    app: str
    agent: str
    notice: str


class Webhook(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern="^https?://")]
    secret: Annotated[str, Meta(min_length=16)]
    tenant: TenantName = "default"


class Config(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Names are shell patterns. Rules override what the code says, and a later rule overrides an earlier one."""

    limits: tuple[LimitRule, ...] = ()
    tools: tuple[ToolRule, ...] = ()
    handlers: tuple[Handler, ...] = ()
    memory: tuple[MemoryRule, ...] = ()
    quotas: tuple[Quota, ...] = ()
    guards: tuple[InputGuard, ...] = ()
    redaction: Redaction = Redaction()
    monitoring: Monitoring = Monitoring()
    webhooks: tuple[Webhook, ...] = ()
    models: tuple[ModelInService, ...] = ()
    frozen: tuple[Frozen, ...] = ()
    releases: tuple[Release, ...] = ()

    MANAGED: ClassVar[tuple[str, ...]] = ("models", "frozen", "releases")  # set by commands, not by files

    def release_of(self, app: str, agent: str) -> Release | None:
        return next((each for each in self.releases if (each.app, each.agent) == (app, agent)), None)

    def memory_for(self, agent: str, base: Memory) -> Memory:
        return overridden(base, (rule.set for rule in self.memory if fnmatchcase(agent, rule.agent)))

    def limits_for(self, agent: str, task: str, base: Limits) -> Limits:
        return overridden(
            base, (r.set for r in self.limits if fnmatchcase(agent, r.agent) and fnmatchcase(task, r.task))
        )

    def policy_for(self, agent: str, tool: str, base: ToolPolicy) -> ToolPolicy:
        return overridden(
            base, (r.set for r in self.tools if fnmatchcase(agent, r.agent) and fnmatchcase(tool, r.tool))
        )


def overridden(base: R, changes: Iterable[Json]) -> R:
    fields: dict[str, Any] = msgspec.to_builtins(base)
    for change in changes:
        fields |= change
    return msgspec.convert(fields, type(base))
