"""What an agent's own methods need, whether Heptad is reached through its stores or over HTTP."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, Self, TypeVar

from heptad.background import Background
from heptad.core.values import Json
from heptad.core.view import RunView, root_of
from heptad.errors import HeptadError
from heptad.run import Review, Run, Work
from heptad.runtime.admission import new_id
from heptad.runtime.feedback import Feedback, Report
from heptad.runtime.operations import Operations, reply_events
from heptad.runtime.requests import Decision, ForkRequest, RunRequest

if TYPE_CHECKING:
    from heptad.agent import Agent

T = TypeVar("T")


class Connection(Background, ABC):
    """Its coroutines belong to its own loop: run them with `call`."""

    @abstractmethod
    def operations(self, tenant: str | None = None) -> Operations:
        """With no name, those of the first tenant, or over HTTP of the key's."""

    @abstractmethod
    async def hold(self, agent: "Agent") -> None:
        """See that the agent's runs are served."""

    @abstractmethod
    async def admit(self, agent: "Agent", request: RunRequest, run: str | None) -> RunView: ...

    @abstractmethod
    async def admit_fork(self, agent: "Agent", tenant: str | None, run: str, request: ForkRequest) -> RunView: ...

    @abstractmethod
    def close(self) -> None: ...

    async def submit(self, agent: "Agent", request: RunRequest, run: str | None = None) -> Run:
        return Run(await self.admit(agent, request, run), _Backend(self, request.tenant), agent)

    def submit_interruptibly(self, agent: "Agent", request: RunRequest) -> Run:
        run = request.id or new_id()
        try:
            return self.call(self.submit(agent, request, run))
        except KeyboardInterrupt:
            with suppress(HeptadError):
                self.call(self.operations(request.tenant).cancel(run))
            raise

    async def stream(self, agent: "Agent", request: RunRequest) -> AsyncGenerator[Json, None]:
        message = request.id or new_id()
        run = await self.submit(agent, request, message)
        async with aclosing(reply_events(self.operations(request.tenant), run.id, message)) as events:
            async for event in events:
                yield event
        yield {"type": "result", "run": await _Backend(self, request.tenant).wait(agent, run.id)}

    async def get(self, agent: "Agent", run: str, tenant: str | None = None) -> Run:
        return Run(await self.operations(tenant).get(run), _Backend(self, tenant), agent)

    async def open_reviews(self, agent: "Agent", tenant: str | None = None) -> list[Review]:
        backend, names, found, skip = _Backend(self, tenant), {each.name for each in agent.family()}, [], 0
        while page := (await self.operations(tenant).reviews(offset=skip)).items:
            found += [Review(each, backend, agent, root_of(each.run)) for each in page if each.agent in names]
            skip += len(page)
        return found

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Backend:
    """What a `Run` calls, for its own tenant."""

    def __init__(self, connection: Connection, tenant: str | None) -> None:
        self._connection, self._tenant, self._operations = connection, tenant, connection.operations(tenant)

    def call(self, work: Work[T]) -> T:
        return self._connection.call(work)

    async def call_async(self, work: Work[T]) -> T:
        return await self._connection.call_async(work)

    async def wait(self, agent: "Agent", run: str) -> Run:
        await self._connection.hold(agent)
        return Run(await self._operations.wait(run), self, agent)

    async def cancel(self, agent: "Agent", run: str, force: bool) -> Run:
        await self._connection.hold(agent)
        return Run(await self._operations.cancel(run, force, wait=True), self, agent)

    async def decide(self, agent: "Agent", run: str, review: str, decision: Decision) -> Run:
        await self._connection.hold(agent)
        await self._operations.decide(review, decision)
        return await self.wait(agent, run)

    async def fork(self, agent: "Agent", run: str, request: ForkRequest) -> Run:
        return Run(await self._connection.admit_fork(agent, self._tenant, run, request), self, agent)

    async def shown_events(self, run: str) -> list[Json]:
        return await self._operations.journal(run)

    async def feedback(self, run: str, feedback: Feedback) -> Report:
        return await self._operations.feedback(run, feedback)

    async def report(self, run: str) -> Report:
        return await self._operations.report(run)
