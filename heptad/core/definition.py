"""An agent as data. A run keeps the definition that it began with; the tools' code lives elsewhere."""

from typing import Annotated, Literal

from msgspec import Meta

from heptad.core.goals import Conditions, Input, Name, Preference, Risk, StatusField
from heptad.core.learned_policy import Routing, Termination
from heptad.core.memory_policy import Memory
from heptad.core.plans import Playbook
from heptad.core.roles import Role
from heptad.core.signals import Reflection
from heptad.core.values import Cap, Json, Record, Service

Effect = Literal["read", "idempotent", "write"]
Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]


class Retry(Record, frozen=True, forbid_unknown_fields=True):
    """One budget for a step's retries and fallbacks. The wait doubles each time."""

    retries: Annotated[int, Meta(ge=0)] = 3
    backoff_s: Annotated[float, Meta(ge=0)] = 0.5
    max_backoff_s: Positive = 30.0


class Contract(Record, frozen=True, kw_only=True):
    """What a tool takes, gives and does. Its conditions may use the names in `conditions.BEFORE_CALL`."""

    name: str
    description: str
    effect: Effect
    input_schema: Json
    output_schema: Json | None = None
    version: str = "1"
    timeout_s: float = 15.0
    retry: Retry = Retry()
    errors: dict[str, str] = {}  # each business error's code and meaning
    route: tuple[str, ...] = ()  # domain, action, object
    sensitive: tuple[str, ...] = ()  # names of fields, at any depth of arguments or results, masked when shown
    polling: bool = False
    precondition: str | None = None
    consult: tuple[str, ...] = ()  # reads made afresh before each call, for its conditions to see in `results`
    approval: bool | str = False
    approval_ttl_s: float = 7 * 86400.0
    lookup: str | None = None  # this and the next three name other contracts of the definition
    undo: str | None = None
    verify: str | None = None
    fallback: str | None = None
    verify_that: str | None = None  # may also use `result`, which is the verifying read's
    critical: bool = False  # worth reflecting on, before and after
    expect: str | None = None  # what a good `result` looks like
    status: StatusField | None = None
    handoff: bool = False  # it passes the user to a person
    offered: bool = True  # hooks are contracts too, but the model never sees them
    served_by: Literal["code", "agent", "person", "pager", "search", "store", "service"] = "code"
    service: Service | None = None
    writes: tuple[str, ...] = ()  # of an agent: the tools by which it, or any agent below it, has effects
    max_items: Count | None = None
    max_chars: Annotated[int, Meta(ge=2_000, le=60_000)] | None = None  # any more might not fit in a journal's line

    @property
    def cap(self) -> Cap | None:
        if not (self.max_items or self.max_chars):
            return None
        return Cap(self.max_items or Cap().items, self.max_chars or Cap().chars)


class ModelSpec(Record, frozen=True, kw_only=True):
    """How to reach a model. Its key is never part of a definition."""

    name: str
    provider: str = "chat"  # "function" is Python code, served like a tool
    base_url: str = ""
    params: Json = {}  # sent with every request
    timeout_s: float = 120.0
    retry: Retry = Retry()
    max_concurrency: int | None = None
    requests_per_minute: float | None = None
    input_price: float = 0.0  # per million tokens
    output_price: float = 0.0
    cached_input_price: float | None = None
    window: int | None = None  # in tokens, where it is known
    append_only: bool = False  # it refuses a conversation whose instructions, tools or earlier messages have changed


class Limits(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """When a run must stop."""

    max_turns: Count = 15
    max_calls: Count = 100
    max_tokens: Count | None = None
    max_cost: Positive | None = None
    timeout_s: Positive = 600.0  # waiting for a person does not count
    max_reviews: Annotated[int, Meta(ge=0)] = 20
    review_ttl_s: Annotated[float, Meta(gt=0, le=1e9)] = (
        7 * 86400.0
    )  # of one about the whole run; a call's is its tool's
    max_depth: Count = 5  # of agents calling agents
    max_plan_steps: Count = 7
    max_plan_depth: Count = 5
    max_replans: Annotated[int, Meta(ge=0)] = 1
    max_questions: Count = 2  # for each missing input
    max_corrections: Annotated[int, Meta(ge=0)] = 1  # further rounds for an answer that fails its checks
    max_invalid_turns: Count = 3
    max_failures: Annotated[int, Meta(ge=2)] = 3
    max_repeats: Annotated[int, Meta(ge=2)] = 3


class Handler(Record, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What to do when a call ends in a certain way.

    `protocol` handlers see timeouts, status codes and faults. `business` ones see business errors and results.
    `meaning` ones see the results that are left, and usually compare them with other `results`.
    """

    name: str
    level: Literal["protocol", "business", "meaning"]
    tool: str = "*"
    when: str = "true"
    then: Literal["retry", "fallback", "skip", "escalate", "fail"]


class Definition(Record, frozen=True, kw_only=True):
    name: str
    version: str = "1"
    instructions: str = ""
    models: tuple[ModelSpec, ...]  # the first, then those to fall back on
    contracts: tuple[Contract, ...] = ()
    limits: Limits = Limits()
    handlers: tuple[Handler, ...] = ()
    context_schema: Json | None = None
    history_turns: Annotated[int, Meta(ge=1, le=1000)] = 100
    rollback: bool = False  # undo what can be undone when a run does not succeed
    cleanup: tuple[str, ...] = ()  # hooks to run when a run does not succeed
    overtake_reviews: bool = False  # a conversation goes on while one of its runs waits for staff
    quotas: dict[str, int] = {}  # calls a day, as the tools' code declares them
    inputs: dict[Name, Input] = {}
    timezone: str = "UTC"
    risks: tuple[Risk, ...] = ()
    constraints: Conditions = ()
    preferences: dict[str, Preference] = {}
    success: Conditions = ()
    validators: tuple[str, ...] = ()  # hooks
    output_schema: Json | None = None
    role: Role | None = None
    playbooks: tuple[Playbook, ...] = ()
    planning: Literal["stepwise", "planned"] = "stepwise"  # for goals that no playbook covers
    reflection: Reflection | None = None
    reflection_model: ModelSpec | None = None
    memory: Memory | None = None
    routing: Routing = Routing()
    termination: Termination = Termination()
