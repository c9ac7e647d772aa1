"""A process's connection to Heptad. It talks to Redis and PostgreSQL, and never imports Ray."""

import asyncio
import atexit
import getpass
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self

from heptad import stack
from heptad.background import Background
from heptad.core.values import Json
from heptad.core.view import shown_events
from heptad.errors import DefinitionError, HeptadError, StackError, Unavailable
from heptad.mailbox import spawn
from heptad.run import Review, Run
from heptad.runtime import forks
from heptad.runtime.admission import new_id
from heptad.runtime.process import EXECUTOR_MARK
from heptad.runtime.requests import Decision, ForkRequest, RunRequest
from heptad.runtime.reviews import Reviews
from heptad.runtime.runs import Runs
from heptad.settings import Settings, load_settings
from heptad.stack.layout import Layout
from heptad.store.store import Addresses, Store

if TYPE_CHECKING:
    from heptad.agent import Agent
    from heptad.deploying import Deployer

TENANT = "default"
_RENEW_EVERY_S = 2
_SUPERVISOR_PATIENCE_S = 60


class Session(Background):
    """Holds the stack, starting it if need be. Its coroutines belong to its own loop: run them with `call`."""

    def __init__(self, settings: Settings, *, ray: bool = True, progress: Callable[[str], None] | None = None) -> None:
        self.settings = settings
        self.stack = stack.attach(settings, ray=ray, progress=progress)
        super().__init__()
        endpoints = self.stack.endpoints
        self.store = Store(Addresses(endpoints.redis_urls, endpoints.postgres_url, settings.blobs))
        self.runs = Runs(self.store, settings.max_queued_runs)
        self.reviews = Reviews(self.runs)
        self._closed = False

    @cached_property
    def deployer(self) -> "Deployer":
        from heptad.deploying import Deployer

        self._keeper = spawn(self._keep_holding())
        return Deployer(self.store, self.settings)

    async def submit(self, agent: "Agent", request: RunRequest, run: str | None = None) -> Run:
        target = await self.deployer.deploy(agent)
        return Run(await self.runs.submit(TENANT, target, request, run), self, agent)

    def submit_interruptibly(self, agent: "Agent", request: RunRequest) -> Run:
        run = request.id or new_id()
        try:
            return self.call(self.submit(agent, request, run))
        except KeyboardInterrupt:
            with suppress(HeptadError):
                self.call(self.runs.cancel(TENANT, run))
            raise

    async def stream(self, agent: "Agent", request: RunRequest) -> AsyncGenerator[Json, None]:
        run = await self.submit(agent, request)
        if not run.blocked_by:
            async with aclosing(self.runs.events(TENANT, run.id, until_waiting=True)) as events:
                async for event in events:
                    yield event
        yield {"type": "result", "run": await self.wait(agent, run.id)}

    async def get(self, agent: "Agent", run: str) -> Run:
        return Run(await self.runs.get(TENANT, run), self, agent)

    async def wait(self, agent: "Agent", run: str) -> Run:
        await self.deployer.deploy(agent)
        return Run(await self.runs.wait(TENANT, run), self, agent)

    async def cancel(self, agent: "Agent", run: str, force: bool) -> Run:
        await self.deployer.deploy(agent)
        return Run(await self.runs.cancel(TENANT, run, force, wait=True), self, agent)

    async def decide(self, agent: "Agent", run: str, review: str, decision: Decision) -> Run:
        await self.deployer.deploy(agent)
        await self.reviews.decide(TENANT, review, decision, local_user())
        return await self.wait(agent, run)

    async def fork(self, agent: "Agent", run: str, request: ForkRequest) -> Run:
        return Run(await forks.fork(self.runs, TENANT, run, await self.deployer.deploy(agent), request), self, agent)

    async def shown_events(self, run: str) -> list[Json]:
        return shown_events(await self.runs.journal(TENANT, run))

    async def open_reviews(self, agent: "Agent") -> list[Review]:
        names, found, skip = {each.name for each in agent.family()}, [], 0
        while page := (await self.reviews.open(TENANT, 1000, skip))[1]:
            found += [Review(each, self, agent, each.run.partition("~")[0]) for each in page if each.agent in names]
            skip += len(page)
        return found

    def close(self) -> None:
        """Stops the stack if this was its last user and `heptad up` has not pinned it."""
        if not self._closed:
            self._closed = True
            try:
                with suppress(HeptadError, TimeoutError):
                    self.call(asyncio.wait_for(self._disconnect(), 3))
            finally:
                self.stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _disconnect(self) -> None:
        if "deployer" in vars(self):
            self._keeper.cancel()
            await self.deployer.release_all()
        self.runs.close()
        await self.store.close()

    async def _keep_holding(self) -> None:
        """Also notices when nothing will ever answer, so that callers do not wait for ever."""
        supervised_at = time.monotonic()
        while True:
            await asyncio.sleep(_RENEW_EVERY_S)
            try:
                if await self.deployer.renew(patience_s=1):
                    supervised_at = time.monotonic()
            except Unavailable:
                supervised_at = time.monotonic()
            if time.monotonic() - supervised_at > _SUPERVISOR_PATIENCE_S:
                log = Layout(self.settings.home).log_tail("keeper")
                return self.fail(StackError(f"Heptad's actors do not start on Ray. Accepted runs stay queued.\n{log}"))
            if await asyncio.to_thread(stack.status, self.settings) is None:
                return self.fail(StackError("The stack was stopped. Accepted runs go on when it is started again."))


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


_shared: Session | None = None
_sharing = threading.Lock()
refusal: str | None = None  # why agents may not run in this process just now


def shared() -> Session:
    """The session that agents' own methods use. It lasts until the process ends."""
    global _shared
    if why := refusal or (EXECUTOR_MARK in os.environ and _INSIDE_EXECUTOR):
        raise DefinitionError(why)
    with _sharing:
        if _shared is None or _shared.failure:
            _shared = Session(load_settings())
            atexit.register(_shared.close)
        return _shared


async def shared_async() -> Session:
    return _shared if _shared and not _shared.failure else await asyncio.to_thread(shared)


def _forget_shared() -> None:
    global _shared
    if _shared:
        atexit.unregister(_shared.close)
    _shared = None


os.register_at_fork(after_in_child=_forget_shared)  # its thread does not survive a fork

_INSIDE_EXECUTOR = (
    "An agent was run inside a tool, or while a tool's module was being imported. List the agent in tools= instead, "
    'and put top-level runs under `if __name__ == "__main__":`.'
)
