"""Resources: set up on first use, shared by an executor's calls, torn down when it closes."""

import asyncio
import contextlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from heptad.core.values import Failure
from heptad.errors import DefinitionError
from heptad.tools.failures import Failed, describe
from heptad.tools.redact import safe_message, spellings
from heptad.tools.threads import Threads

Factory = Callable[[], Any]

SET_UP_TIMEOUT_S = 300.0
TEAR_DOWN_TIMEOUT_S = 10.0
_LOCK_MODULES = ("_thread", "threading", "asyncio.locks")  # entering a lock would hold it for ever


@dataclass(frozen=True)
class Secret:
    variable: str
    prefix: str = ""

    def __call__(self) -> str:
        if not (value := os.environ.get(self.variable)):
            raise LookupError(f"the environment variable {self.variable} is not set where the tool runs")
        return self.prefix + value


def secret(variable: str, *, prefix: str = "") -> Secret:
    """A resource read from the executor's environment, and masked in whatever leaves the tool. `prefix` is not."""
    return Secret(variable, prefix)


def checked_factories(resources: Mapping[str, Factory] | None) -> dict[str, Factory]:
    for name, factory in (resources or {}).items():
        if not callable(factory):
            raise DefinitionError(
                f"resource {name!r} must be a function that makes it, such as `lambda: value`, "
                f"not a {type(factory).__name__}"
            )
    return dict(resources or {})


class ResourcePool:
    """Each resource lives in a task of its own.

    So it is entered and left in one task, as many libraries demand, and a call that gives up waiting does not
    spoil the set-up for the next.
    """

    def __init__(self, threads: Threads) -> None:
        self.secrets: list[str] = []
        self._threads = threads
        self._ready: dict[tuple[str, str], asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Event, asyncio.Future[Any]]] = []

    async def get(self, owner: str, name: str, factory: Factory) -> Any:
        if (owner, name) not in self._ready:
            ready = self._ready[owner, name] = asyncio.get_running_loop().create_future()
            release = asyncio.Event()
            holder = asyncio.create_task(self._hold(owner, name, factory, ready, release))
            self._holders = [*(held for held in self._holders if not held[0].done()), (holder, release, ready)]
        resource = await asyncio.shield(self._ready[owner, name])
        if isinstance(resource, Failure):
            raise Failed(resource)
        return resource

    async def close(self) -> None:
        while self._holders:
            holder, release, ready = self._holders.pop()
            release.set()
            if not ready.done():
                holder.cancel()
            await asyncio.wait([holder], timeout=TEAR_DOWN_TIMEOUT_S)
            holder.cancel()
        self._ready.clear()

    async def _hold(
        self, owner: str, name: str, factory: Factory, ready: asyncio.Future[Any], release: asyncio.Event
    ) -> None:
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(SET_UP_TIMEOUT_S):
                    resource = await self._set_up(factory, stack)
                if isinstance(factory, Secret):
                    found = spellings([resource.removeprefix(factory.prefix)])
                    self.secrets = sorted({*self.secrets, *found}, key=len, reverse=True)
                ready.set_result(resource)
                await release.wait()
        except BaseException as error:
            if not ready.done():
                del self._ready[owner, name]  # so that the next call tries again
                message = f"resource {name!r} could not be set up: {describe(error)}"
                ready.set_result(Failure("transient", "resource_unavailable", message, unapplied=True, ended=True))
            elif not isinstance(error, asyncio.CancelledError):
                message = f"resource {name!r} of {owner} could not be torn down: {describe(error)}"
                print(safe_message(message, self.secrets, 1_000), file=sys.stderr)

    async def _set_up(self, factory: Factory, stack: contextlib.AsyncExitStack) -> Any:
        # A class is built on the loop, since async clients look for it; a plain function may block.
        made = factory() if hasattr(factory, "__aenter__") else await self._threads.run(factory)
        if inspect.iscoroutine(made):
            made = await made
        elif inspect.isasyncgen(made):
            made = contextlib.asynccontextmanager(partial(_itself, made))()
        elif inspect.isgenerator(made):
            made = contextlib.contextmanager(partial(_itself, made))()

        if type(made).__module__ in _LOCK_MODULES:
            return made
        if hasattr(type(made), "__aenter__"):
            return await stack.enter_async_context(made)
        if hasattr(type(made), "__enter__"):
            resource = await self._threads.run(made.__enter__)
            stack.push_async_callback(self._threads.run, partial(made.__exit__, None, None, None))
            return resource
        return made


def _itself(value: Any) -> Any:
    return value
