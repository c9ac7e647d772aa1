"""The journal's vocabulary. An event's position in its journal is its id; `call` and `step` are such positions."""

import re
from typing import Any, ClassVar, Literal

from heptad.core.definition import Effect
from heptad.core.goals import Checks, Goal
from heptad.core.plans import PlanStep
from heptad.core.roles import Standing
from heptad.core.signals import Signal
from heptad.core.values import Failure, Json, Message, Outcome, Record, Reply, Service, Stop, Usage

JOURNAL_FORMAT = 1

ReviewKind = Literal["approval", "input", "uncertain", "escalation", "contract", "lesson", "outcome", "frozen", "fact"]
DECISIONS: dict[ReviewKind, tuple[str, ...]] = {
    "approval": ("approve", "reject"),
    "input": ("answer", "reject"),
    "uncertain": ("done", "not_done", "reject"),
    "escalation": ("approve", "reject"),
    "contract": ("approve", "reject"),
    "lesson": ("approve", "reject"),
    "outcome": ("approve", "reject"),
    "frozen": ("approve",),
    "fact": ("approve", "reject"),
}
Point = Literal["before", "after", "end"]


class Parent(Record, frozen=True):
    """The run that started this one, and the share of its budget that it passed down."""

    run: str
    call: int
    depth_left: int
    timeout_s: float
    max_tokens: int | None = None
    max_cost: float | None = None
    conversation: str | None = None  # of the run at the top


class Unfinished(Record, frozen=True):
    """An idempotent call that failed and yet may have taken effect. Whoever makes it again must use its key."""

    key: str
    via: str  # only the tool that may have acted knows the key
    calls: tuple[str, ...]  # its `call_digest`, as it was asked for and as a reviewer left it


class Origin(Record, frozen=True):
    """The run, and the position in it, that this one was forked from."""

    run: str
    position: int
    usage: Usage = Usage()  # up to there


class Notice(Record, frozen=True):
    """A question about the agent itself. Reviews belong to runs, so it gets a run that does nothing else."""

    kind: ReviewKind
    question: str
    subject: Json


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
    goal: Goal | None = None
    timezone: str | None = None
    history: tuple[list[Message], ...] = ()  # earlier turns that the caller gave, in place of a conversation
    notice: Notice | None = None
    parent: Parent | None = None
    origin: Origin | None = None
    guarded: tuple[str, ...] = ()  # tools that need a person's approval, lest they repeat an earlier write
    traceparent: str | None = None  # the caller's span, in the W3C's form
    unfinished: tuple[Unfinished, ...] = ()  # the parent's
    known: Json | None = None  # the parent's facts, as far as the constraints that it passed down name them


class Began(Event, frozen=True):
    config: int = 0
    history: tuple[int, int] = (0, 0)  # the range of the conversation's turns that the model sees
    guarded: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    standing: Standing | None = None
    reaction: Literal["thanks", "repeat"] | None = None  # what this message says of the turn before it
    notes: Json = {}  # what that turn left for each service
    unfinished: tuple[Unfinished, ...] = ()


class Resumed(Event, frozen=True):
    """Another owner took over. The time since the last event is not the run's own."""


# Each of the next five opens a row of the pending-call table.


class Asked(Event, frozen=True):
    model: int = 0
    attempt: int = 1
    delay_ms: int = 0
    purpose: Literal["step", "parse", "plan", "reflect"] = "step"  # only `step` replies join the conversation
    point: Point | None = None  # this and the next two say what is reflected on, and why
    step: int = 0
    cause: str = ""
    faults: tuple[str, ...] = ()  # of the earlier replies to this question
    temperature: float | None = None
    squeeze: int = 0  # how often the server has refused this prompt as too long


class Called(Event, frozen=True):
    step: int
    tool: str
    effect: Effect = "read"
    purpose: Literal["run", "lookup", "verify", "consult"] = "run"
    delay_ms: int = 0


class Spawned(Event, frozen=True):
    step: int
    tool: str
    parent: Parent


class ReviewOpened(Event, frozen=True):
    step: int  # 0 when it is about the run as a whole
    kind: ReviewKind
    question: str
    expires_at: int | None = None
    subject: str = ""  # the input that is asked for
    cause: str = ""  # the condition that calls for an approval


class Sought(Event, frozen=True):
    service: Service
    about: Json = {}
    step: ClassVar[int] = 0  # advice is for the run as a whole


Work = Asked | Called | Sought  # what a run's owner carries out
Row = Work | Spawned | ReviewOpened


# Each of the next six closes one.


class Replied(Event, frozen=True):
    call: int
    reply: Reply


class AskFailed(Event, frozen=True):
    call: int
    error: Failure
    usage: Usage | None = None  # a reply that broke off was still paid for


class Advised(Event, frozen=True):
    call: int
    value: Any = None
    error: Failure | None = None


class Returned(Event, frozen=True):
    call: int
    outcome: Outcome
    late: bool = False  # the call had been given up as uncertain
    usage: Usage | None = None  # this and the rest come from a child run
    elapsed_ms: int = 0
    guarded: tuple[str, ...] = ()
    unfinished: tuple[Unfinished, ...] = ()
    finished: tuple[str, ...] = ()  # keys that it was given as unfinished


class Reviewed(Event, frozen=True):
    call: int
    decision: str
    by: str
    note: str = ""
    arguments: Json | None = None  # edited, with an approval
    result: Any = None  # an answer, or what an uncertain call gave


class Withdrawn(Event, frozen=True):
    call: int
    usage: Usage | None = None


class ChildWaiting(Event, frozen=True):
    call: int
    reviews: tuple[Review, ...]


class Planned(Event, frozen=True):
    tool: str
    arguments: Json
    effect: Effect = "read"
    about: int | None = None  # set for hooks, which the model did not ask for: the step undone, or 0 for the run
    by: Literal["model", "plan", "runtime"] = "model"
    name: str | None = None  # of the plan's step
    fallback: bool = False
    handoff: bool = False
    same_as: int | None = None  # an identical step of this turn or plan, whose outcome this one shares
    key: str | None = None  # this and the next are of the unfinished call that this one repeats
    via: str | None = None
    key_of: int | None = None  # earlier journals name that call's step instead
    from_context: tuple[str, ...] = ()  # the arguments that a playbook made from it, which the model must not see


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


class Understood(Event, frozen=True):
    """Some of the goal's inputs were filled in, or could not be."""

    source: Literal["request", "model", "user"]
    inputs: Json = {}
    spans: Json = {}  # the words that each was read from
    faults: dict[str, str] = {}


class Assessed(Event, frozen=True):
    """The feasibility check. With nothing `missing` it freezes the goal, and `brief` tells the model of it."""

    today: str
    missing: tuple[str, ...] = ()
    risks: tuple[str, ...] = ()
    brief: str = ""


class Moved(Event, frozen=True):
    standing: Standing
    reason: str


class PlanMade(Event, frozen=True):
    steps: tuple[PlanStep, ...]
    reason: str
    playbook: str | None = None


class Skipped(Event, frozen=True):
    name: str
    reason: str


class Reflected(Event, frozen=True):
    point: Point
    step: int
    cause: str
    by: Literal["rule", "model"]
    code: str = ""  # of what was found, if anything
    signal: Signal | None = None
    recurring: bool = False


class Drafted(Event, frozen=True):
    """An answer, which is not yet the run's."""

    output: Any
    by: Literal["model", "plan"] = "model"


class Checked(Event, frozen=True):
    checks: Checks
    faults: tuple[str, ...] = ()


class Stopping(Event, frozen=True):
    stop: Stop
    force: bool = False  # end without undoing or cleaning up


class Stopped(Event, frozen=True):
    stop: Stop
    output: Any = None
    seal: str = ""


class Tick(Event, frozen=True):
    """Time has passed. It is an input only, and never stored."""


AnyEvent = (
    Admitted
    | Began
    | Resumed
    | Row
    | Replied
    | AskFailed
    | Advised
    | Returned
    | Reviewed
    | Withdrawn
    | ChildWaiting
    | Planned
    | Retrying
    | Settled
    | Guarded
    | Warned
    | Understood
    | Assessed
    | Moved
    | PlanMade
    | Skipped
    | Reflected
    | Drafted
    | Checked
    | Stopping
    | Stopped
)
