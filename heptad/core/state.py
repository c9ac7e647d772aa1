"""A run's state. Only `fold.apply` changes it."""

from typing import Literal

import msgspec

from heptad.core.definition import Effect
from heptad.core.events import Admitted, Asked, Began, Called, Planned, Review, ReviewOpened, Row, Stopping
from heptad.core.stops import REASONS, Status
from heptad.core.values import Json, Message, Outcome, Record, Stop, Usage


class Step(msgspec.Struct):
    """One thing to do with a tool, through all its attempts and reviews."""

    id: int
    plan: Planned
    arguments: Json
    via: str  # the planned tool, or its fallback
    effect: Effect
    ref: str  # its call id in the messages
    phase: Literal["ready", "busy", "settled"] = "ready"
    outcome: Outcome | None = None
    attempts: int = 0
    last_call: int = 0
    returned_at: int = 0  # when the outcome became known
    delay_ms: int = 0  # before the next one
    elapsed_at_start_ms: int = 0
    touched: bool = False  # a failed attempt may have changed something
    passed: tuple[str, ...] = ()  # the kinds of review at which a person let it through

    @property
    def error_code(self) -> str | None:
        return self.outcome.error.code if self.outcome and self.outcome.error else None

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.error is None

    @property
    def in_doubt(self) -> bool:
        error = self.outcome.error if self.outcome else None
        return self.effect == "write" and error is not None and not error.unapplied


class Turn(Record, frozen=True):
    """What a run adds to its conversation."""

    messages: list[Message]
    guarded: tuple[str, ...] = ()


class RunState(msgspec.Struct):
    request: Admitted
    at: int  # of the last event
    messages: list[Message]  # this run's own
    guarded: set[str]
    version: int = 1  # the number of events, and so the position of the next
    began: Began | None = None
    pending: dict[int, Row] = {}
    steps: dict[int, Step] = {}
    turns: list[list[Step]] = []  # the steps of each of the model's replies
    open_steps: list[Step] = []  # in the order asked, until all of them are settled
    doubts: dict[int, Step] = {}  # by the call whose result may yet arrive
    child_reviews: dict[int, tuple[Review, ...]] = {}
    warnings: set[tuple[str, str]] = set()
    refs: list[str] = []  # call ids of the last reply that have no step yet
    usage: Usage = Usage()
    elapsed_ms: int = 0
    reviews_opened: int = 0
    truncated: bool = False  # the model has seen only part of some result
    stopping: Stopping | None = None
    stop: Stop | None = None
    output: str | None = None
    ended_at: int | None = None

    @property
    def working(self) -> bool:
        """Whether a model or a tool is being waited for, which is when the run's clock runs."""
        return any(type(row) is Asked or type(row) is Called for row in self.pending.values())

    @property
    def status(self) -> Status:
        if self.stop:
            return REASONS[self.stop.reason][1]
        if self.began is None:
            return "queued"
        if self.working or not (self.child_reviews or ReviewOpened in map(type, self.pending.values())):
            return "running"
        return "waiting"

    def key(self, step: Step) -> str:
        return f"{self.request.tenant}:{self.request.id}:{step.plan.key_of or step.id}"

    def facts(self, step: Step) -> Json:
        """What a condition can see before a call."""
        results = {
            s.plan.tool: s.outcome.value for s in self.steps.values() if s.outcome and s.succeeded and s is not step
        }
        request = self.request
        return {
            "tool": step.via,
            "args": step.arguments,
            "user": request.user,
            "context": request.context or {},
            "results": results,
        }
