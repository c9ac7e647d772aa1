"""What Python callers get back: a run as it stood at one moment, and its reviews."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, TypeVar, Unpack

import msgspec

from heptad.core import events as e
from heptad.core.explain import explain
from heptad.core.preview import MASK
from heptad.core.values import Json
from heptad.core.view import RunView
from heptad.errors import NoOutput
from heptad.runtime.requests import Decision, ForkRequest, from_python

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.runtime.feedback import Feedback, Report

T = TypeVar("T")
Work = Coroutine[Any, Any, T]


class Backend(Protocol):
    """Where a run lives: the real runtime, or the test harness."""

    def call(self, work: Work[T]) -> T: ...
    async def call_async(self, work: Work[T]) -> T: ...
    async def wait(self, agent: "Agent", run: str) -> "Run": ...
    async def cancel(self, agent: "Agent", run: str, force: bool) -> "Run": ...
    async def decide(self, agent: "Agent", run: str, review: str, decision: Decision) -> "Run": ...
    async def fork(self, agent: "Agent", run: str, request: ForkRequest) -> "Run": ...
    async def shown_events(self, run: str) -> list[Json]: ...
    async def feedback(self, run: str, feedback: "Feedback") -> "Report": ...
    async def report(self, run: str) -> "Report": ...


class DecisionOptions(TypedDict, total=False):
    by: str
    note: str
    arguments: Json  # fields to change, with "approve"
    result: Any  # with "answer" or "done"


class Review:
    """A question to a person. Deciding it returns the run, once that has ended or waits again."""

    def __init__(self, asked: e.Review, backend: Backend, agent: "Agent", top: str) -> None:
        self.id, self.run, self.agent, self.kind = asked.id, asked.run, asked.agent, asked.kind
        self.question, self.decisions = asked.question, asked.decisions
        self.tool, self.arguments, self.key, self.expires_at = asked.tool, asked.arguments, asked.key, asked.expires_at
        self._backend, self._agent, self._top = backend, agent, top

    async def decide(self, decision: str, **options: Unpack[DecisionOptions]) -> "Run":
        return await self._backend.call_async(self._decide(decision, options))

    def decide_sync(self, decision: str, **options: Unpack[DecisionOptions]) -> "Run":
        return self._backend.call(self._decide(decision, options))

    def _decide(self, decision: str, options: DecisionOptions) -> "Work[Run]":
        return self._backend.decide(
            self._agent, self._top, self.id, from_python(Decision, decision=decision, **options)
        )

    def __repr__(self) -> str:
        return f"<Review {self.id} ({self.kind}): {self.question} {self.arguments}>"


class Run:
    def __init__(self, view: RunView, backend: Backend, agent: "Agent") -> None:
        self.view = view
        self.id, self.status, self.stop, self.usage = view.id, view.status, view.stop, view.usage
        self.verified, self.checks = view.verified, view.checks
        self.partial, self.blocked_by = view.partial, view.blocked_by
        self.reviews = [Review(review, backend, agent, view.id) for review in view.reviews]
        self._backend, self._agent = backend, agent

    @property
    def output(self) -> Any:
        """Text, or an instance of the agent's `output_type`."""
        if self.status != "succeeded":
            raise NoOutput(f"Run {self.id} has no output: {why_no_output(self.view)}")
        if self._agent.output_type is None:
            return self.view.output
        from pydantic import TypeAdapter, ValidationError

        try:
            return TypeAdapter(self._agent.output_type).validate_json(msgspec.json.encode(self.view.output))
        except ValidationError as error:
            masked = next((each for each in error.errors() if MASK in str(each["input"])), None)
            if masked is None:
                raise
            field = ".".join(map(str, ("output", *masked["loc"])))
            raise NoOutput(
                f"Run {self.id} succeeded, but redaction masked {field}, which then does not fit its type. "
                f"Let that field take any text, such as {MASK!r}. The masked answer is in `.view.output`."
            ) from None

    async def wait(self) -> "Run":
        """The run once it has ended, or waits for a person."""
        return await self._backend.call_async(self._backend.wait(self._agent, self.id))

    def wait_sync(self) -> "Run":
        return self._backend.call(self._backend.wait(self._agent, self.id))

    async def cancel(self, force: bool = False) -> "Run":
        """With `force`, nothing is undone or cleaned up."""
        return await self._backend.call_async(self._backend.cancel(self._agent, self.id, force))

    def cancel_sync(self, force: bool = False) -> "Run":
        return self._backend.call(self._backend.cancel(self._agent, self.id, force))

    async def events(self) -> list[Json]:
        """Everything that has happened so far, with sensitive fields masked."""
        return await self._backend.call_async(self._backend.shown_events(self.id))

    def events_sync(self) -> list[Json]:
        return self._backend.call(self._backend.shown_events(self.id))

    async def explain(self) -> str:
        """What the run did and why, a line for each step."""
        return _explained(await self.events())

    def explain_sync(self) -> str:
        return _explained(self.events_sync())

    async def feedback(self, success: bool, *, note: str = "", by: str | None = None) -> "Report":
        """Record the real outcome of a run that has ended, even days later."""
        return await self._backend.call_async(self._feedback(success, note, by))

    def feedback_sync(self, success: bool, *, note: str = "", by: str | None = None) -> "Report":
        return self._backend.call(self._feedback(success, note, by))

    def _feedback(self, success: bool, note: str, by: str | None) -> "Work[Report]":
        from heptad.runtime.feedback import Feedback

        return self._backend.feedback(self.id, from_python(Feedback, success=success, note=note, by=by))

    async def report(self) -> "Report":
        return await self._backend.call_async(self._backend.report(self.id))

    def report_sync(self) -> "Report":
        return self._backend.call(self._backend.report(self.id))

    async def fork(self, turn: int = 1, *, agent: "Agent | None" = None, instructions: str | None = None) -> "Run":
        """A new run that asks the model again from that turn on. `agent` may have another model or mended tools."""
        return await self._backend.call_async(self._fork(turn, agent, instructions))

    def fork_sync(self, turn: int = 1, *, agent: "Agent | None" = None, instructions: str | None = None) -> "Run":
        return self._backend.call(self._fork(turn, agent, instructions))

    def _fork(self, turn: int, agent: "Agent | None", instructions: str | None) -> "Work[Run]":
        request = from_python(ForkRequest, turn=turn, instructions=instructions, wait=True)
        return self._backend.fork(agent or self._agent, self.id, request)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}: {self.view.output or why_no_output(self.view)}>"


def _explained(events: list[Json]) -> str:
    return "\n".join(f"{line.seconds:7.2f} s  {line.text}" for line in explain(events))


def why_no_output(view: RunView) -> str:
    if view.stop:
        return f"it stopped with {view.stop.reason} ({view.stop.code}). {view.stop.message}"
    if view.reviews:
        return f"it waits for a person. {view.reviews[0].question} Decide its `.reviews`, or see `heptad reviews`."
    if view.blocked_by:
        return f"it is queued behind run {view.blocked_by}, which waits for a person."
    return f"it is still {view.status}."
