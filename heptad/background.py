"""An event loop on a thread of its own, so that sync code, async code and notebooks can all share one connection."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import uvloop

from heptad.errors import HeptadError

T = TypeVar("T")
A = TypeVar("A", covariant=True)
P = ParamSpec("P")
_END: Any = object()


class Background:
    def __init__(self) -> None:
        self.loop = uvloop.new_event_loop()
        self.failure: HeptadError | None = None
        self._calls: set[asyncio.Task[Any] | None] = set()
        self._thread = threading.Thread(target=self._turn, name="heptad", daemon=True)
        self._thread.start()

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

    def stop(self, last: Coroutine[Any, Any, None]) -> None:
        """Ends the calls under way, does this last work, and ends the thread."""

        async def finish() -> None:
            self.fail(HeptadError("This client is closed. Make a new one."))
            try:
                await last
            finally:
                self.loop.call_soon(self.loop.stop)

        asyncio.run_coroutine_threadsafe(finish(), self.loop)
        if threading.current_thread() is not self._thread:
            self._thread.join(5)

    def _turn(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):  # it winds up what is left on the loop
            self.loop.run_forever()

    def _schedule(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self.loop.is_closed():
            work.close()
            failed: Future[T] = Future()
            failed.set_exception(self.failure)
            return failed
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


class Blocks(Protocol[A]):
    def _async_side(self) -> tuple[Background, A]:
        """The loop on which to wait, and the object that has the async methods."""


def blocking(method: Callable[Concatenate[A, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Blocks[A], P], T]:
    @wraps(method)
    def twin(self: Blocks[A], /, *arguments: P.args, **options: P.kwargs) -> T:
        background, owner = self._async_side()
        return background.call(method(owner, *arguments, **options))

    return twin


def iterating(
    method: Callable[Concatenate[A, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Blocks[A], P], Iterator[T]]:
    @wraps(method)
    def twin(self: Blocks[A], /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        background, owner = self._async_side()
        return background.iterate(method(owner, *arguments, **options))

    return twin


async def _next(items: AsyncGenerator[T, None]) -> T:
    return await anext(items, _END)


async def _close(items: AsyncGenerator[Any, None]) -> None:
    with suppress(RuntimeError):  # it is still running, and the cancel of its call will close it
        await items.aclose()
