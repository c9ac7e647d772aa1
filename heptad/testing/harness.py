"""An agent's runs in this process, on the production core, with simulated time and nothing stored."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any, Self, TypeVar, Unpack

import msgspec

from heptad.agent import Agent, RunOptions
from heptad.core import events as e
from heptad.core.config import Config
from heptad.core.goals import Goal
from heptad.core.rules import Rules
from heptad.core.state import RunState
from heptad.core.stops import ENDED, stop
from heptad.core.tenancy import FIRST_TENANT
from heptad.core.values import Json, digest
from heptad.core.view import open_reviews, position_of, questions, run_view, shown_events
from heptad.errors import BadRequest, Conflict, DefinitionError, NotFound
from heptad.llm.function import FunctionModel
from heptad.llm.model import Model
from heptad.run import Review, Run, Work
from heptad.runtime.admission import admitted, guarded
from heptad.runtime.feedback import Feedback, Report, judged
from heptad.runtime.forks import forked
from heptad.runtime.requests import Decision, ForkRequest, RunRequest
from heptad.runtime.reviews import answer
from heptad.testing.performer import Performer, Service, code_of
from heptad.testing.world import Hosted, World, target_of

T = TypeVar("T")
Models = Model | Sequence[Model]
_CALLER = "test"


class Harness:
    """Has an agent's own methods for running it, and gives back the same `Run` and `Review` objects.

    `model` replaces the agent's, or those of several agents by name. `tools` replaces tools and hooks by name, with a
    function, a result or an exception. `calls` and `prompts` record what reached tools and models.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        model: Models | Mapping[str, Models] | None = None,
        tools: Mapping[str, Any] = {},
        services: Mapping[str, Service] = {},
        config: Config | None = None,
        now: datetime | str | None = None,
    ) -> None:
        self.agent, self.config = agent, config
        self._models = model if isinstance(model, Mapping) else {agent.name: model} if model else {}
        self._stand_ins = tools
        self._check_names()
        self._performers: dict[Agent, Performer] = {}
        self._rules: dict[tuple[Agent, str], Rules] = {}
        self._world = World(_milliseconds(now or datetime.now(UTC)), self._rules_of, self._performer_of, services)
        self.calls, self.prompts = self._world.calls, self._world.prompts
        self._admitted: dict[str, tuple[str, Hosted]] = {}
        self._told: dict[str, bool] = {}
        self._one_at_a_time = asyncio.Lock()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._resource_tasks: set[asyncio.Task[Any]] = set()
        for each in agent.family():
            self._performer_of(each)

    async def run(self, input: str | Goal, **options: Unpack[RunOptions]) -> Run:
        """Returns when the run has ended, or waits for a person. Time jumps over every delay."""
        return await (await self.start(input, **options)).wait()

    def run_sync(self, input: str | Goal, **options: Unpack[RunOptions]) -> Run:
        return self.call(self.run(input, **options))

    async def start(self, input: str | Goal, **options: Unpack[RunOptions]) -> Run:
        """Goes as far as the run can without any time passing."""
        run = self._admit(self.agent.request(input, options))
        await self._run_until(lambda: True)
        return self._as_run(run)

    def start_sync(self, input: str | Goal, **options: Unpack[RunOptions]) -> Run:
        return self.call(self.start(input, **options))

    def get(self, run: Run | str) -> Run:
        """The run as it stands now."""
        return self._as_run(self._find(run))

    def reviews(self) -> list[Review]:
        tops = (run for run in self._world.runs.values() if not run.owned.state.request.parent)
        return [review for run in tops for review in self._as_run(run).reviews]

    def journal(self, run: Run | str) -> list[e.Event]:
        """With real values, where `Run.events` masks them."""
        return list(self._find(run).journal)

    def state(self, run: Run | str) -> RunState:
        return self._find(run).owned.state

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._world.now / 1000, UTC)

    async def advance(self, by: float | timedelta | datetime) -> None:
        """Let some seconds pass, or go on to a moment, with all that happens meanwhile."""
        span = timedelta(seconds=by) if isinstance(by, int | float) else by
        until = _milliseconds(self.now + span if isinstance(span, timedelta) else span)
        if until < self._world.now:
            raise BadRequest(f"The clock only goes forward, and it is {self.now}. Begin earlier with now=.")
        await self._run_until(lambda: False, until)
        self._world.now = until

    def advance_sync(self, by: float | timedelta | datetime) -> None:
        self.call(self.advance(by))

    def spend(self, seconds: float) -> None:
        """From inside a tool, model or service: make this call take so long, in simulated time."""
        if self._world.spent_ms is None:
            raise BadRequest("spend() is for a tool or model that is being called. A test lets time pass by advance().")
        self._world.spent_ms += int(1000 * seconds)

    def restart(self) -> None:
        """Forget all but the journals, as when the runs' instance dies."""
        self._world.restart()

    async def close(self) -> None:
        """Tear down the tools' resources."""
        for performer in self._performers.values():
            await performer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.call(self.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # What `Run` and `Review` call.

    def call(self, work: Work[T]) -> T:
        """In the caller's own thread where it can be, so that a debugger shows one stack."""
        if self._loop is None:
            self._loop = self._runner.get_loop()
            weakref.finalize(self, _close_loop, self._runner, self._resource_tasks)
        try:
            if asyncio._get_running_loop() is None:
                return self._runner.run(work)
            with ThreadPoolExecutor(1) as thread:  # as in a notebook
                return thread.submit(self._runner.run, work).result()
        finally:
            self._resource_tasks.clear()
            self._resource_tasks.update(asyncio.all_tasks(self._loop))

    async def call_async(self, work: Work[T]) -> T:
        return await work

    async def wait(self, agent: Agent, run: str) -> Run:
        hosted = self._find(run)
        await self._run_until(lambda: hosted.owned.state.status in (*ENDED, "waiting") or bool(_blocker(hosted)))
        return self._as_run(hosted)

    async def cancel(self, agent: Agent, run: str, force: bool) -> Run:
        self._world.feed(self._find(run), e.Stopping(0, stop("cancelled", "The caller cancelled the run."), force))
        return await self.wait(agent, run)

    async def decide(self, agent: Agent, run: str, review: str, decision: Decision) -> Run:
        hosted = self._find(review.rpartition("~r")[0])
        state, rules = hosted.owned.state, hosted.owned.rules
        asked = next((each for each in open_reviews(state) if each.id == review), None)
        if asked is None:
            raise Conflict(f"Review {review} is already closed. Its run's events say how.")
        self._world.feed(hosted, answer(asked, state, rules, decision, decision.by or _CALLER, self._world.now))
        return await self.wait(agent, run)

    async def fork(self, agent: Agent, run: str, request: ForkRequest) -> Run:
        definition, fork = agent.definition, self._new_id()
        if request.instructions is not None:
            definition = msgspec.structs.replace(definition, instructions=request.instructions)
        journal = forked(self.journal(run), definition, target_of(agent), request.turn, fork, self._world.now)
        self._world.admit(agent, journal, Rules(definition, self.config, self.state(run).request.task))
        return await self.wait(agent, fork)

    async def shown_events(self, run: str) -> list[Json]:
        return shown_events(self.journal(run))

    async def feedback(self, run: str, feedback: Feedback) -> Report:
        if self.state(run).stop is None:
            raise Conflict(f"Run {run} has not ended, so it has no outcome yet.")
        self._told[run] = feedback.success
        return await self.report(run)

    async def report(self, run: str) -> Report:
        return judged(self.state(run), self._told.get(run), None)

    def _admit(self, request: RunRequest) -> Hosted:
        world, definition, run = self._world, self.agent.definition, request.id or self._new_id()
        first = admitted(request.tenant or FIRST_TENANT, target_of(self.agent), definition, request, run, world.now)
        if run in self._admitted:
            if self._admitted[run][0] != digest(request):
                raise Conflict(f"The id {run} belongs to a different request. Choose another id.")
            return self._admitted[run][1]
        first = guarded(first, self.config) if self.config else first
        hosted = self._join_conversation(request, first) or world.admit(self.agent, [first])
        self._admitted[run] = (digest(request), hosted)
        return hosted

    def _join_conversation(self, request: RunRequest, admitted: e.Admitted) -> Hosted | None:
        """The run whose question this message answers, if there is one."""
        line = self._world.conversation_of(admitted).line if request.conversation else []
        if request.if_busy == "supersede":
            for earlier in line[::-1]:
                self._world.feed(earlier, e.Stopping(0, stop("superseded", f"Run {admitted.id} took its place.")))
        elif line:
            active = line[0]
            if asked := questions(open_reviews(active.owned.state)):
                position, by = position_of(asked[0].id), request.user or "the user"
                self._world.feed(self._find(asked[0].run), e.Reviewed(0, position, "answer", by, result=admitted.input))
                return active
            if request.if_busy == "refuse":
                raise Conflict(f"The conversation is busy with run {active.owned.state.request.id}.")
        return None

    async def _run_until(self, done: Callable[[], bool], latest: int | None = None) -> None:
        async with self._one_at_a_time:
            await self._world.run_until(done, latest)

    def _new_id(self) -> str:
        number = len(self._admitted) + 1
        while f"run-{number}" in self._world.runs or f"run-{number}" in self._admitted:
            number += 1
        return f"run-{number}"

    def _find(self, run: Run | str) -> Hosted:
        if found := self._world.runs.get(run if isinstance(run, str) else run.id):
            return found
        raise NotFound(f"This harness has no run {run!r}.")

    def _as_run(self, run: Hosted) -> Run:
        return Run(msgspec.structs.replace(run_view(run.owned.state), blocked_by=_blocker(run)), self, run.agent)

    def _rules_of(self, agent: Agent, task: str) -> Rules:
        if (agent, task) not in self._rules:
            self._rules[agent, task] = Rules(agent.definition, self.config, task)
        return self._rules[agent, task]

    def _performer_of(self, agent: Agent) -> Performer:
        if agent not in self._performers:
            given = self._models.get(agent.name, ())
            self._performers[agent] = Performer(agent, [given] if isinstance(given, Model) else given, self._stand_ins)
        return self._performers[agent]

    def _check_names(self) -> None:
        family = self.agent.family()
        tools = [name for agent in family for name in code_of(agent)]
        for kind, given, known in ("tool", self._stand_ins, tools), ("agent", self._models, [a.name for a in family]):
            for name in given.keys() - known:
                raise DefinitionError(f"There is no {kind} {name!r} to replace. There are: {', '.join(known)}.")
        for agent in family if self._models else ():
            if agent.name not in self._models and not all(isinstance(each, FunctionModel) for each in agent.models):
                raise DefinitionError(
                    f"Agent {agent.name} would call its real model. Name each agent's: model={{{agent.name!r}: ...}}."
                )


def _close_loop(runner: asyncio.Runner, tasks: set[asyncio.Task[Any]]) -> None:
    """`tasks` hold the resources of a harness that nobody closed. Cancelling them tears those down."""
    if not tasks:
        runner.get_loop().close()
    elif asyncio._get_running_loop() is None:
        runner.close()
    else:  # the collector has struck inside another loop; the thread keeps the tasks alive meanwhile
        threading.Thread(target=_close_loop, args=(runner, tasks)).start()


def _blocker(run: Hosted) -> str | None:
    if run.conversation and run in run.conversation.line[1:]:
        active = run.conversation.line[0].owned.state
        return active.request.id if active.status == "waiting" else None
    return None


def _milliseconds(moment: datetime | str) -> int:
    """A time with no zone is in UTC, so that a test means the same on every machine."""
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return round(1000 * moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
