"""The journal's vocabulary. An event's position in its journal is its id; `call` and `step` are such positions."""

import re
from typing import Any, Literal

from heptad.core.definition import Effect
from heptad.core.values import Failure, Json, Outcome, Record, Reply, Stop, Usage

JOURNAL_FORMAT = 1

ReviewKind = Literal["approval", "input", "uncertain", "escalation", "contract"]
DECISIONS: dict[ReviewKind, tuple[str, ...]] = {
    "approval": ("approve", "reject"),
    "input": ("answer", "reject"),
    "uncertain": ("done", "not_done", "reject"),
    "escalation": ("approve", "reject"),
    "contract": ("approve", "reject"),
}


class Parent(Record, frozen=True):
    """The run that started this one, and the share of its budget that it passed down."""

    run: str
    call: int
    depth_left: int
    timeout_s: float
    max_tokens: int | None = None
    max_cost: float | None = None


class Origin(Record, frozen=True):
    """The run, and the position in it, that this one was forked from."""

    run: str
    position: int


class Review(Record, frozen=True, kw_only=True, omit_defaults=False):
    """A question to a person, as it is shown: sensitive fields are masked."""

    id: str
    run: str
    agent: str
    kind: ReviewKind
    question: str
    decisions: tuple[str, ...]
    tool: str
    arguments: Json
    key: str  # what the tool received as `ctx.key`
    user: str | None
    created_at: float
    expires_at: float | None


def _snake_case(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


class Event(Record, frozen=True, tag=_snake_case):
    at: int  # milliseconds since 1970


class Admitted(Event, frozen=True, kw_only=True):
    format: int
    tenant: str
    id: str
    app: str
    agent: str
    definition: str
    input: str
    user: str | None = None
    context: Json | None = None
    conversation: str | None = None
    task: str = ""
    priority: int = 0
    stream: bool = False
    fresh: bool = False
    parent: Parent | None = None
    origin: Origin | None = None
    guarded: tuple[str, ...] = ()  # tools that need a person's approval, lest they repeat an earlier write


class Began(Event, frozen=True):
    config: int = 0
    history: tuple[int, int] = (0, 0)  # the range of the conversation's turns that the model sees
    guarded: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()


class Resumed(Event, frozen=True):
    """Another owner took over. The time since the last event is not the run's own."""


# Each of the next four opens a row of the pending-call table.


class Asked(Event, frozen=True):
    model: int = 0
    attempt: int = 1
    delay_ms: int = 0


class Called(Event, frozen=True):
    step: int
    tool: str
    effect: Effect = "read"
    purpose: Literal["run", "lookup", "verify"] = "run"
    delay_ms: int = 0


class Spawned(Event, frozen=True):
    step: int
    tool: str
    parent: Parent


class ReviewOpened(Event, frozen=True):
    step: int
    kind: ReviewKind
    question: str
    expires_at: int | None = None


Row = Asked | Called | Spawned | ReviewOpened


# Each of the next five closes one.


class Replied(Event, frozen=True):
    call: int
    reply: Reply


class AskFailed(Event, frozen=True):
    call: int
    error: Failure


class Returned(Event, frozen=True):
    call: int
    outcome: Outcome
    late: bool = False  # the call had been given up as uncertain
    usage: Usage | None = None  # this and the rest come from a child run
    elapsed_ms: int = 0
    guarded: tuple[str, ...] = ()


class Reviewed(Event, frozen=True):
    call: int
    decision: str
    by: str
    note: str = ""
    arguments: Json | None = None  # edited, with an approval
    result: Any = None  # an answer, or what an uncertain call gave


class Withdrawn(Event, frozen=True):
    call: int


class ChildWaiting(Event, frozen=True):
    call: int
    reviews: tuple[Review, ...]


class Planned(Event, frozen=True):
    tool: str
    arguments: Json
    effect: Effect = "read"
    about: int | None = None  # set for hooks, which the model did not ask for: the step undone, or 0 for the run
    same_as: int | None = None  # an identical step of this turn, whose outcome this one shares
    key_of: int | None = None  # an earlier step whose idempotency key this one takes over


class Retrying(Event, frozen=True):
    step: int
    tool: str
    reason: str
    delay_ms: int = 0


class Settled(Event, frozen=True):
    step: int
    outcome: Outcome | None = None  # None means what the step's last call returned
    reason: str = ""


class Guarded(Event, frozen=True):
    tool: str
    reason: str


class Warned(Event, frozen=True):
    fuse: str
    subject: str
    message: str


class Stopping(Event, frozen=True):
    stop: Stop
    force: bool = False  # end without undoing or cleaning up


class Stopped(Event, frozen=True):
    stop: Stop
    output: str | None = None


class Tick(Event, frozen=True):
    """Time has passed. It is an input only, and never stored."""


AnyEvent = (
    Admitted
    | Began
    | Resumed
    | Row
    | Replied
    | AskFailed
    | Returned
    | Reviewed
    | Withdrawn
    | ChildWaiting
    | Planned
    | Retrying
    | Settled
    | Guarded
    | Warned
    | Stopping
    | Stopped
)
