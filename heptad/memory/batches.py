"""Many callers' questions, answered by one query."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from heptad.mailbox import Mailbox

Q = TypeVar("Q")
A = TypeVar("A")


class Batches(Generic[Q, A]):
    def __init__(self, answer: Callable[[list[Q]], Awaitable[Sequence[A]]], most: int = 64, window: int = 3) -> None:
        self._answer = answer
        self._mailbox: Mailbox[tuple[Q, asyncio.Future[A]]] = Mailbox(self._send, window, most)

    def ask(self, question: Q) -> asyncio.Future[A]:
        future: asyncio.Future[A] = asyncio.get_running_loop().create_future()
        self._mailbox.post((question, future))
        return future

    async def _send(self, batch: list[tuple[Q, asyncio.Future[A]]]) -> None:
        try:
            for (_, future), answer in zip(batch, await self._answer([each for each, _ in batch]), strict=True):
                if not future.done():
                    future.set_result(answer)
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
