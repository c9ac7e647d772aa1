"""What the supervisor is asked to run: an agent with one fingerprint of its code, or a gateway."""

from typing import Literal

from heptad.core.definition import Count
from heptad.core.values import Json, Record
from heptad.errors import DefinitionError
from heptad.tools.serving import Serving


class Target(Record, frozen=True, kw_only=True):
    """Where a new run goes."""

    app: str  # its name, and a hash of where it lives
    agent: str
    pool: str  # the same for every deployment of one app's agent
    deployment: str
    definition: str
    context_schema: Json | None = None


class Scaling(Record, frozen=True, kw_only=True):
    min_instances: Count = 1
    max_instances: Count | None = None  # by default, one for each CPU of the cluster
    runs_per_instance: Count = 256  # another instance starts past this; each takes up to eight times as many
    isolation: Literal["shared", "run"] = "shared"

    def __post_init__(self) -> None:
        if isinstance(self.max_instances, int) and self.max_instances < self.min_instances:
            raise DefinitionError("max_instances is below min_instances.")


class Deployment(Record, frozen=True, kw_only=True):
    target: Target
    scaling: Scaling
    executor_of: dict[str, str]  # by tool
    executors: dict[str, Serving]
    children: dict[str, Target]  # by tool
    model_keys: dict[str, str]  # by place in the chain and base URL, so that a key goes nowhere else
    environment: str  # the path of a private file, which only the deployer's machine has
    debug: bool = False
    runtime_env: Json = {}  # of the Ray job that deployed it

    def __repr__(self) -> str:
        return f"Deployment({self.target.agent}@{self.target.deployment})"


class GatewayPlan(Record, frozen=True, kw_only=True):
    host: str
    port: int
    machine_addresses: tuple[str, ...]  # of the machine that it must run on
    key_hash: str  # of the first tenant's first admin key
    handover: str  # the Unix socket at which it gives its listening socket to a successor
    agents: dict[str, Target]
    dashboard: str | None = None  # Ray's, for the console's links
