"""What one tenant can do with its runs and reviews. The HTTP client has the same methods."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, Protocol, TypeVar

import msgspec

from heptad.core.definition import Effect
from heptad.core.events import Review
from heptad.core.values import Json
from heptad.core.view import RunView, redacted_review, redacted_run, shown_events
from heptad.runtime.feedback import Feedback, Report, give_feedback, run_report
from heptad.runtime.requests import Decision
from heptad.runtime.reviews import Reviews
from heptad.runtime.runs import Runs

T = TypeVar("T")


class Items(msgspec.Struct, Generic[T], frozen=True):
    items: list[T]


class Page(Items[T], frozen=True):
    total: int


class Decided(msgspec.Struct, frozen=True):
    id: str
    run: str
    decision: str


class ToolView(msgspec.Struct, frozen=True):
    name: str
    description: str
    effect: Effect
    approval: bool  # always, or on a condition


class AgentView(msgspec.Struct, frozen=True):
    name: str
    version: str
    tools: list[ToolView]
    context_schema: Json | None
    output_schema: Json | None


class TurnView(msgspec.Struct, frozen=True):
    number: int
    input: str
    output: str | None


class ConversationView(msgspec.Struct, frozen=True):
    name: str
    user: str | None
    total: int
    turns: list[TurnView]


class Operations(Protocol):
    async def get(self, run: str) -> RunView: ...
    async def wait(self, run: str) -> RunView: ...
    async def cancel(self, run: str, force: bool = False, wait: bool = False) -> RunView: ...
    async def latest(self, limit: int = 50, status: str | None = None, agent: str | None = None) -> list[RunView]: ...
    async def journal(self, run: str) -> list[Json]: ...
    def events(
        self, run: str, after: int = -1, characters: int = 0, until_waiting: bool = False
    ) -> AsyncGenerator[Json, None]: ...
    async def reviews(self, limit: int = 1000, offset: int = 0) -> Page[Review]: ...
    async def review(self, id: str) -> Review: ...
    async def decide(self, id: str, decision: Decision) -> Decided: ...
    async def feedback(self, run: str, feedback: Feedback) -> Report: ...
    async def report(self, run: str) -> Report: ...


async def reply_events(operations: Operations, run: str, message: str) -> AsyncGenerator[Json, None]:
    """What a message brought about, until a person is needed. One that answered a question joined an earlier run."""
    after = -1
    if run != message:
        journal = await operations.journal(run)
        after = max(each["position"] for each in journal if _asks_the_user(each))
    async with aclosing(operations.events(run, after, until_waiting=True)) as events:
        async for event in events:
            yield event


def _asks_the_user(event: Json) -> bool:
    if event["type"] == "child_waiting":
        return any(review["kind"] == "input" for review in event["reviews"])
    return bool(event["type"] == "review_opened" and event["kind"] == "input")


class LocalOperations:
    """Straight on the store. `name` says who acts, in the record of decisions and feedback."""

    def __init__(self, runs: Runs, reviews: Reviews, tenant: str, name: str) -> None:
        self.runs, self._reviews, self.tenant, self.name = runs, reviews, tenant, name

    async def get(self, run: str) -> RunView:
        return await self.runs.get(self.tenant, run)

    async def wait(self, run: str) -> RunView:
        return await self.runs.wait(self.tenant, run)

    async def cancel(self, run: str, force: bool = False, wait: bool = False) -> RunView:
        return await self.runs.cancel(self.tenant, run, force, wait)

    async def latest(self, limit: int = 50, status: str | None = None, agent: str | None = None) -> list[RunView]:
        redactor = await self.runs.redactor()
        return [redacted_run(view, redactor) for view in await self.runs.latest(self.tenant, limit, status, agent)]

    async def journal(self, run: str) -> list[Json]:
        return shown_events(await self.runs.journal(self.tenant, run), await self.runs.redactor())

    def events(
        self, run: str, after: int = -1, characters: int = 0, until_waiting: bool = False
    ) -> AsyncGenerator[Json, None]:
        return self.runs.events(self.tenant, run, after, characters, until_waiting)

    async def reviews(self, limit: int = 1000, offset: int = 0) -> Page[Review]:
        redactor, (total, reviews) = await self.runs.redactor(), await self._reviews.open(self.tenant, limit, offset)
        return Page([redacted_review(review, redactor) for review in reviews], total)

    async def review(self, id: str) -> Review:
        return redacted_review(await self._reviews.get(self.tenant, id), await self.runs.redactor())

    async def decide(self, id: str, decision: Decision) -> Decided:
        review = await self._reviews.decide(self.tenant, id, decision, self.name)
        return Decided(review.id, review.run, decision.decision)

    async def feedback(self, run: str, feedback: Feedback) -> Report:
        await give_feedback(self.runs, self.tenant, run, feedback, self.name)
        return await self.report(run)

    async def report(self, run: str) -> Report:
        return await run_report(self.runs, self.tenant, run)
