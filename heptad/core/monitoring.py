"""When signals change colour and alerts fire, and for how long records are kept."""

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
    consistency: tuple[Share, Share] = (1.0, 0.98)
    tokens_growth: tuple[Growth, Growth] = (1.25, 2.0)  # this and the next are against the day before the window
    spread_growth: tuple[Growth, Growth] = (1.5, 3.0)
    validation_coverage: Share = 0.999
    retrieval_ms: Positive = 500.0  # the mean
    keep_runs_days: Count = 180  # journals, with their payloads
    keep_audit_days: Count = 180
