"""An event loop on a thread of its own for users' code, so that code which blocks cannot stall a lease or a timeout."""

import asyncio
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, Generic, TypeVar

import uvloop

T = TypeVar("T")
_BLOCKED_AFTER_S = 0.2


class Job(Generic[T]):
    """`done` belongs to the caller's loop."""

    __slots__ = ("_abandoned", "_begun", "_home", "_task", "_there", "_waiter", "done")

    def __init__(self, there: asyncio.AbstractEventLoop, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._home, self._there = asyncio.get_running_loop(), there
        self.done: asyncio.Future[T] = self._home.create_future()
        self._begun = self._abandoned = False
        self._task: asyncio.Task[None] | None = None
        self._waiter: asyncio.Future[None] | None = None
        there.call_soon_threadsafe(self._start, work)

    async def within(self, seconds: float) -> bool:
        """Whether it ends in that time. It goes on either way."""
        if not self.done.done():
            self._waiter = self._home.create_future()
            timer = self._home.call_later(seconds, self._stop_waiting)
            try:
                await self._waiter
            finally:
                timer.cancel()
        return self.done.done()

    def _stop_waiting(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def forestall(self) -> bool:
        """True if it has not begun, and now never will. Each thread sets its own flag before it reads the other's."""
        self._abandoned = True
        return not self._begun

    def cancel(self) -> None:
        if not self.done.done():
            self._abandoned = True
            self._there.call_soon_threadsafe(lambda: self._task and self._task.cancel())

    def _start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._task = self._there.create_task(self._run(work))

    async def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._begun = True
        try:
            if self._abandoned:
                raise asyncio.CancelledError
            result = await work()
        except BaseException as error:
            self._home.call_soon_threadsafe(self._finish, None, error)
        else:
            self._home.call_soon_threadsafe(self._finish, result, None)

    def _finish(self, result: Any, error: BaseException | None) -> None:
        self._stop_waiting()
        if self.done.done():
            return
        if isinstance(error, asyncio.CancelledError):
            self.done.cancel()
        elif error:
            self.done.set_exception(error)
        else:
            self.done.set_result(result)


class UserLoop:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="tools", daemon=True)
        self._thread.start()

    def start(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Job[T]:
        return Job(self._loop, work)

    async def blockage(self) -> list[FrameType]:
        """Waits until one task keeps the loop from turning, and gives its stack, innermost frame first."""
        while True:
            turned = threading.Event()
            if task := asyncio.current_task(self._loop):
                self._loop.call_soon_threadsafe(turned.set)
            await asyncio.sleep(_BLOCKED_AFTER_S)
            if task and asyncio.current_task(self._loop) is task and not turned.is_set():
                return [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._thread.ident or 0])]
