"""The memory, router and terminator actors."""

import asyncio
import logging
import pkgutil
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from heptad.actors.base import Actor, Health, Site
from heptad.core.calls import Call
from heptad.core.values import Failure, Outcome
from heptad.errors import HeptadError, Unavailable
from heptad.mailbox import spawn
from heptad.runtime.exchange import Answer, Desk, OnAnswer, Request
from heptad.runtime.plan import Slot

log = logging.getLogger(__name__)

_SERVICES = {
    "memory": "heptad.memory.service:MemoryService",
    "router": "heptad.models.router.service:RouterService",
    "terminator": "heptad.models.termination.service:TerminatorService",
}


class Service(Protocol):
    async def serve(self) -> None: ...
    async def answer(self, call: Call) -> Any: ...


class ServiceActor(Actor):
    """Holds only caches. Any call may be repeated: those that write do so under their key."""

    def __init__(self, site: Site, name: str) -> None:
        super().__init__(site, name)
        self._service: Service = pkgutil.resolve_name(_SERVICES[Slot.named(name).role])(self.store)
        self._desk = Desk(self._start)
        self._load, self._last_used = 0, time.monotonic()
        self.keep_running(self._service.serve())

    async def exchange(self, data: bytes) -> bytes:
        return await self._desk.exchange(data)

    async def health(self) -> Health:
        return Health(self._load, 0 if self._load else time.monotonic() - self._last_used)

    async def drain(self) -> None:
        while self._load:
            await asyncio.sleep(0.05)

    def _start(self, request: Request, answer: OnAnswer) -> Callable[[], object]:
        assert request.call is not None
        self._load += 1
        task = spawn(self._service.answer(request.call))
        task.add_done_callback(partial(self._ended, request.id, answer))
        return task.cancel

    def _ended(self, request: int, answer: OnAnswer, task: asyncio.Task[Any]) -> None:
        self._load, self._last_used = self._load - 1, time.monotonic()
        if task.cancelled():
            answer(Answer(request))
        elif error := task.exception():
            answer(Answer(request, Outcome(error=_failure(error))))
        else:
            value = task.result()
            answer(Answer(request, value if isinstance(value, Outcome) else Outcome(value)))


def _failure(error: BaseException) -> Failure:
    if isinstance(error, Unavailable):
        return Failure("transient", error.code, str(error))
    if isinstance(error, HeptadError):
        return Failure("business", error.code, str(error), unapplied=True)
    log.error("A call met an internal error", exc_info=error)
    return Failure("fault", "internal_error", f"{type(error).__name__}: {error}"[:500])
