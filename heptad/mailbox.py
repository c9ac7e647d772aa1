"""The one way in which messages travel: at once when idle, in batches under load, with no timer."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Q = TypeVar("Q")
_background: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start a task that nobody need hold: the loop keeps only weak references."""
    task = asyncio.get_running_loop().create_task(work)
    _background.add(task)
    task.add_done_callback(_background.discard)
    return task


class Mailbox(Generic[T]):
    """Up to `window` batches are under way at a time. What is posted meanwhile makes the next, in order.

    `send` deals with its own failures.
    """

    def __init__(self, send: Callable[[list[T]], Awaitable[None]], window: int = 1, max_batch: int = 512) -> None:
        self._send, self._free, self._window, self._max_batch = send, window, window, max_batch
        self._items: list[T] = []
        self._starting = False

    def post(self, item: T) -> None:
        self._items.append(item)
        if self._free and not self._starting:
            self._free -= 1
            self._starting = True  # the task starts on the loop's next round, with all that is posted until then
            spawn(self._drain())

    @property
    def idle(self) -> bool:
        return self._free == self._window

    async def _drain(self) -> None:
        self._starting = False
        try:
            while self._items:
                batch, self._items = self._items[: self._max_batch], self._items[self._max_batch :]
                await self._send(batch)
        finally:
            self._free += 1


class Batches(Generic[Q, T]):
    """Many callers' questions, answered by one query or one call to a model."""

    def __init__(self, answer: Callable[[list[Q]], Awaitable[Sequence[T]]], most: int = 64, window: int = 3) -> None:
        self._answer = answer
        self._mailbox: Mailbox[tuple[Q, asyncio.Future[T]]] = Mailbox(self._send, window, most)

    def ask(self, question: Q) -> asyncio.Future[T]:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._mailbox.post((question, future))
        return future

    async def _send(self, batch: list[tuple[Q, asyncio.Future[T]]]) -> None:
        try:
            for (_, future), answer in zip(batch, await self._answer([each for each, _ in batch]), strict=True):
                if not future.done():
                    future.set_result(answer)
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
