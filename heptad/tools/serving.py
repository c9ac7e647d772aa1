"""How a tool is served: its processes, its limits and its cache."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

import msgspec
from msgspec import Meta

from heptad.core.definition import Count, Positive
from heptad.core.values import Record
from heptad.errors import DefinitionError

if TYPE_CHECKING:
    from heptad.tools.function import Tool

Freshness = Literal["live", "minutes", "hours"]
Amount = Annotated[float, Meta(ge=0)]

# These describe an executor's process, so the tools that share one must agree on them.
PROCESS_OPTIONS = ("replicas", "num_cpus", "num_gpus", "ray_resources", "max_concurrency", "image")


class Serving(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    replicas: Count = 1
    num_cpus: Amount = 0
    num_gpus: Amount = 0
    ray_resources: dict[str, Positive] = {}
    max_concurrency: Count = 256  # in each replica
    image: str | None = None  # the container that the executor runs in
    rate_per_s: Positive | None = None
    quota_per_day: Count | None = None
    freshness: Freshness = "live"
    invalidates: tuple[str, ...] = ()  # read tools whose cached results this one makes stale


class ServingOptions(TypedDict, total=False):
    replicas: int
    num_cpus: float
    num_gpus: float
    ray_resources: Mapping[str, float]
    max_concurrency: int
    rate_per_s: float | None
    quota_per_day: int | None
    freshness: Freshness
    invalidates: "Sequence[Tool[..., Any] | str]"


def checked_serving(options: Mapping[str, Any]) -> dict[str, Any]:
    """The serving options among these, as Serving holds them."""
    given = {name: options[name] for name in ServingOptions.__annotations__ if name in options}
    if "invalidates" in given:
        reads = given["invalidates"]
        given["invalidates"] = [_read_name(read) for read in (reads if isinstance(reads, list | tuple) else [reads])]
    try:
        serving = msgspec.convert(given, Serving)
    except msgspec.ValidationError as error:
        raise DefinitionError(f"bad option: {error}") from None
    return {name: getattr(serving, name) for name in given}


def _read_name(read: Any) -> Any:
    if not hasattr(read, "contract"):
        return read
    if read.contract.effect != "read":
        raise DefinitionError(f"invalidates= names {read.name}, but only a read's results are cached")
    return read.name
