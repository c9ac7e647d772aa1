"""An event loop on a thread of its own, so that sync code, async code and notebooks can all share one connection."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import uvloop

from heptad.errors import HeptadError

T = TypeVar("T")
_END: Any = object()


class Background:
    def __init__(self) -> None:
        self.loop = uvloop.new_event_loop()
        self.failure: HeptadError | None = None
        self._calls: set[asyncio.Task[Any] | None] = set()
        threading.Thread(target=self.loop.run_forever, name="heptad", daemon=True).start()

    def call(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._schedule(work)
        try:
            return future.result()
        finally:
            future.cancel()

    async def call_async(self, work: Coroutine[Any, Any, T]) -> T:
        return await asyncio.wrap_future(self._schedule(work))

    def iterate(self, items: AsyncGenerator[T, None]) -> Iterator[T]:
        try:
            while (item := self.call(_next(items))) is not _END:
                yield item
        finally:
            self._schedule(_close(items))

    async def iterate_async(self, items: AsyncGenerator[T, None]) -> AsyncIterator[T]:
        try:
            while (item := await self.call_async(_next(items))) is not _END:
                yield item
        finally:
            self._schedule(_close(items))

    def fail(self, failure: HeptadError) -> None:
        """From the loop's own thread: end every call, now and later, with this error."""
        self.failure = failure
        for task in filter(None, self._calls):
            task.cancel()

    def _schedule(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(self._watched(work), self.loop)

    async def _watched(self, work: Coroutine[Any, Any, T]) -> T:
        self._calls.add(task := asyncio.current_task())
        try:
            if self.failure is None:
                return await work
            work.close()
        except asyncio.CancelledError:
            if self.failure is None:
                raise
        finally:
            self._calls.discard(task)
        assert self.failure is not None
        raise self.failure


async def _next(items: AsyncGenerator[T, None]) -> T:
    return await anext(items, _END)


async def _close(items: AsyncGenerator[Any, None]) -> None:
    with suppress(RuntimeError):  # it is still running, and the cancel of its call will close it
        await items.aclose()
