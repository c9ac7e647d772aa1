"""When signals change colour, alerts fire and other measures count as too poor, and for how long records are kept."""

from typing import Annotated

from msgspec import Meta

from heptad.core.definition import Count, Positive
from heptad.core.values import Record

Share = Annotated[float, Meta(ge=0, le=1)]
Growth = Annotated[float, Meta(gt=1)]


class Monitoring(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Each pair is where a signal is slightly off, and where it is critical."""

    window_minutes: Annotated[int, Meta(ge=1, le=1440)] = 5
    min_runs: Count = 20  # in the window, for a rate or a mean to be judged
    goal_rate: tuple[Share, Share] = (0.95, 0.8)
    goal_rate_minutes: Annotated[int, Meta(ge=0, le=1440)] = 5  # for which it must be off before its alert fires
    consistency: tuple[Share, Share] = (1.0, 0.98)
    refold_one_in: Count = 8  # runs, for consistency
    tokens_growth: tuple[Growth, Growth] = (1.25, 2.0)  # this and the next are against the day before the window
    spread_growth: tuple[Growth, Growth] = (1.5, 3.0)
    validation_coverage: Share = 0.999
    retrieval_ms: Positive = 500.0  # the mean
    replica_lag_ms: Annotated[int, Meta(ge=200, le=600_000)] = 500  # past this, reads go to the primary
    handler_accuracy: Share = 0.995  # that changed handlers must reach on the archive
    keep_runs_days: Count = 180  # journals, with their payloads
    keep_audit_days: Count = 180
