"""A release of one agent, as the central configuration holds it: two versions, and the new one's share of traffic."""

from typing import Annotated, Literal

from msgspec import Meta

from heptad.core.definition import Count, Positive
from heptad.core.values import Json, Record, digest

Stage = Literal["shadow", "signal_routing", "handover", "complete", "rolled_back"]
Points = Annotated[int, Meta(ge=1, le=100)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = tuple[int, int]  # how many went badly, of how many
Rates = dict[str, Rate]  # by signal


class Pace(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    shadow_hours: Annotated[float, Meta(ge=0)] = 7 * 24  # 0 leaves the stage out
    shadow_runs_per_hour: Count = 50  # each is rehearsed by both versions, and so paid for twice
    shadow_min_decisions: Count = 200
    shadow_margin: Share = 0.005
    first_share: Points = 1
    signal_routing_hours: Positive = 24
    step_points: Points = 5
    step_hours: Positive = 2
    min_runs: Count = 30  # of the new version, in each step
    margin: Share = 0.02


class Side(Record, frozen=True, kw_only=True):
    version: str
    code: str  # a hash of its definition and source, which a restart does not change
    deployment: str
    definition: str
    family: tuple[str, ...]  # its deployment, and those of the agents that it calls
    context_schema: Json | None = None


class Period(Record, frozen=True):
    """Both versions' rates over one step, or their totals at its start."""

    old: Rates = {}
    new: Rates = {}


class Release(Record, frozen=True, kw_only=True):
    app: str
    agent: str
    old: Side
    new: Side
    guarded_definition: str  # the new one with the old one's reflection, for signal routing
    pace: Pace
    stage: Stage
    share: int  # per cent
    reason: str  # why it is where it is
    started_at: float
    step_at: float
    totals: Period = Period()  # at `step_at`
    steps: tuple[Period, ...] = ()  # the earlier ones with traffic

    @property
    def staged(self) -> bool:
        return self.stage in ("shadow", "signal_routing", "handover")

    @property
    def in_service(self) -> tuple[Side, ...]:
        return (self.old, self.new) if self.staged else (self.new if self.stage == "complete" else self.old,)

    def side_for(self, key: str) -> Side:
        """A conversation keeps its place in the order, so one that has moved stays moved while the share grows."""
        return self.new if int(digest((self.started_at, key))[:8], 16) % 100 < self.share else self.old
