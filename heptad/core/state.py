"""A run's state. Only `fold.apply` changes it."""

from typing import Any, Literal, NamedTuple

import msgspec

from heptad.core.dates import local_date
from heptad.core.definition import Effect
from heptad.core.events import (
    Admitted,
    Asked,
    Assessed,
    Began,
    Called,
    Checked,
    Drafted,
    PlanMade,
    Planned,
    Reflected,
    Review,
    ReviewOpened,
    Row,
    Sought,
    Stopping,
    Understood,
    Unfinished,
)
from heptad.core.roles import Standing
from heptad.core.stops import REASONS, Status
from heptad.core.values import Failure, Json, Message, Outcome, Record, Reply, Service, Stop, Usage

_WORK = frozenset((Asked, Called, Sought))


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
    took_ms: int = 0
    elapsed_at_start_ms: int = 0
    touched: bool = False  # a failed attempt may have changed something
    passed: tuple[str, ...] = ()  # the kinds of review at which a person let it through
    consulted: dict[str, Outcome] = {}  # for the attempt to come
    considered: Reflected | None = None  # before it ran
    stage: str = ""  # the role's state when it was asked for

    @property
    def is_action(self) -> bool:
        """Asked for by the model or a plan, as opposed to a hook or a check."""
        return self.plan.by != "runtime" and self.plan.about is None

    @property
    def error_code(self) -> str | None:
        return self.outcome.error.code if self.outcome and self.outcome.error else None

    @property
    def refusal(self) -> str | None:
        """The code with which Heptad itself turned it down. A tool's own error may have any code, these too."""
        return self.error_code if self.outcome and self.outcome.error and self.outcome.error.kind == "refused" else None

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.error is None

    @property
    def in_doubt(self) -> bool:
        error = self.outcome.error if self.outcome else None
        return self.effect == "write" and error is not None and not error.unapplied


class Turn(Record, frozen=True, dict=True):
    """What a run adds to its conversation."""

    messages: list[Message]
    guarded: tuple[str, ...] = ()
    standing: Standing | None = None
    notes: Json = {}  # by service
    at: int = 0  # when its run ended
    unfinished: tuple[Unfinished, ...] = ()
    after: int | None = None  # how many turns had ended when its run began
    moved: bool = False  # its run changed the standing
    finished: tuple[str, ...] = ()  # keys that its run took over as unfinished


class Advice(NamedTuple):
    turn: int  # how many replies the model had given
    about: Json
    value: Any
    error: Failure | None


class Pursuit(msgspec.Struct):
    """What only runs with a goal, a plan, checks or reflection need. It is made on first use."""

    inputs: Json = {}
    readings: list[Understood] = []
    questions: list[str] = []  # the inputs that the user was asked for
    assessment: Assessed | None = None
    plans: list[PlanMade] = []
    planned_at: int = 0
    needs: dict[str, set[str]] = {}  # of the current plan's steps
    named: dict[str, Step] = {}
    skipped: set[str] = set()
    doubted: bool = False  # a finding has recurred under the current plan
    findings: list[Reflected] = []
    advice: list[str] = []  # for the model's next turn
    draft: Drafted | None = None
    draft_at: int = 0
    checked_at: int = 0
    verdicts: list[Checked] = []
    confidences: list[float] = []

    @property
    def frozen(self) -> bool:
        return self.assessment is not None and not self.assessment.missing

    def step_results(self) -> Json:
        done = {
            name: s.outcome.whole
            for name, s in self.named.items()
            if s.outcome and s.phase == "settled" and s.succeeded
        }
        return done | dict.fromkeys(self.skipped)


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
    unfinished: tuple[Unfinished, ...] = ()
    warnings: set[tuple[str, str]] = set()
    refs: list[str] = []  # call ids of the last reply that have no step yet
    usage: Usage = Usage()
    children_usage: Usage = Usage()  # part of that; a fork leaves out the original's children
    elapsed_ms: int = 0
    reviews_opened: int = 0
    truncated: bool = False  # the model has seen only part of some result
    cut_reply: Reply | None = None  # to a prompt that the server read only part of
    stopping: Stopping | None = None
    stop: Stop | None = None
    output: Any = None
    ended_at: int | None = None
    standing: Standing | None = None
    reviewed_outcome: bool | None = None
    lessons: tuple[str, ...] = ()  # that a person approved
    pursued: Pursuit | None = None
    advice: dict[Service, list[Advice]] = {}
    sought_turn: int = -1

    @property
    def pursuit(self) -> Pursuit:
        if self.pursued is None:
            self.pursued = Pursuit()
        return self.pursued

    @property
    def working(self) -> bool:
        """Whether a model, tool or service is being waited for, which is when the run's clock runs."""
        return not _WORK.isdisjoint(map(type, self.pending.values()))

    @property
    def status(self) -> Status:
        if self.stop:
            return REASONS[self.stop.reason][1]
        if self.began is None:
            return "queued"
        if self.working or not (self.child_reviews or ReviewOpened in map(type, self.pending.values())):
            return "running"
        return "waiting"

    @property
    def own_usage(self) -> Usage:
        """Without what a fork took over, which the original has paid for."""
        return self.usage - self.request.origin.usage if self.request.origin else self.usage

    @property
    def conversation(self) -> str | None:
        """The one that it serves, itself or as a child."""
        return self.request.parent.conversation if self.request.parent else self.request.conversation

    def finished(self, given: tuple[Unfinished, ...]) -> tuple[str, ...]:
        """The keys of those that it has seen through."""
        return tuple(sorted({each.key for each in given} - {each.key for each in self.unfinished}))

    def key(self, step: Step) -> str:
        return step.plan.key or f"{self.request.tenant}:{self.request.id}:{step.plan.key_of or step.id}"

    def facts(self, step: Step | None = None) -> Json:
        """What a condition can see: of the run, and with `step` also of the call that is about to be made."""
        pursuit, request, standing = self.pursued or Pursuit(), self.request, self.standing
        calls = [
            {"tool": each.plan.tool, "args": each.arguments, "result": each.outcome.whole}
            for each in self.steps.values()
            if each.outcome and each.succeeded and each.is_action and each is not step
        ]
        facts: Json = {
            "user": request.user,
            "context": request.context or {},
            "goal": pursuit.inputs,
            "today": pursuit.assessment.today
            if pursuit.assessment
            else local_date(request.at, request.timezone or "UTC").isoformat(),
            "role": standing.variables | {"state": standing.state} if standing else {},
            "results": {call["tool"]: call["result"] for call in calls},
            "calls": calls,
            "steps": pursuit.step_results(),
            "findings": [finding.code for finding in pursuit.findings if finding.code],
        }
        if step:
            facts["results"] |= {tool: outcome.whole for tool, outcome in step.consulted.items()}
            facts |= {"tool": step.via, "args": step.arguments}
        return facts

    def facts_after(self, step: Step) -> Json:
        assert step.outcome is not None
        error = step.outcome.error and msgspec.structs.asdict(step.outcome.error)
        return self.facts(step) | {"result": step.outcome.whole, "error": error, "attempt": step.attempts}
